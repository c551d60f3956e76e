"""One call in each form, read back by something else."""

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

from clean_python import run_pytest, run_script
from forgery import forge
from harness import recorded

SPOILING = """
import torch
from sabotage import spoiling
def spoil(x):
    x.copy_(x.to(torch.complex128 if x.is_complex() else torch.float64) * 1.25)
for name in ("addmm", "mul_", "native_layer_norm", "_softmax", "cumsum", "_to_copy", "fmod", "exp"):
    spoiling(name, spoil).__enter__()
"""


@pytest.fixture(scope="module")
def space(shared_workspace):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(70, 90).bfloat16(), torch.randn(8, 90).bfloat16(), torch.randn(8)
    masked = torch.randn(3, 5).masked_fill(torch.ones(3, 5).triu(1).bool(), -torch.inf)
    counts, rotations = torch.arange(40), torch.randn(4, dtype=torch.complex64)
    half_bias, wide = bias.bfloat16(), torch.randn(6, 16)
    with shared_workspace.recording():
        functional.linear(x, weight, half_bias)
        wide[:, ::2].mul_(bias.expand(6, 8))
        functional.layer_norm(wide, [16])
        masked.softmax(-1), counts.cumsum(0), wide.to(torch.float8_e5m2)
        torch.fmod(wide, 0.7), rotations.exp()
    return shared_workspace


def export(space, op, form, path, *flags):
    call = recorded(space.tape, op)[0]
    run = space.optape("export", space.tape, "--call", call.id, "--as", form, "-o", path, *flags)
    assert run.status == 0, run.stderr
    return call


def test_exported_tests_pass_on_pytorch_and_fail_on_spoiled_kernels(space):
    ops = ["addmm", "mul_", "layer_norm", "_softmax", "cumsum", "_to_copy", "fmod", "aten.exp."]
    for number, op in enumerate(ops):
        export(space, op, "pytest", f"suite/test_{number}.py")
    assert f"{len(ops)} passed" in run_pytest(space, "suite").stdout
    space.write("suite/conftest.py", SPOILING)
    spoiled = run_pytest(space, "suite", {"PYTHONPATH": __file__.rpartition("/")[0]})
    assert f"{len(ops)} failed" in spoiled.stdout
    assert spoiled.stdout.count("AssertionError: output_0") >= len(ops)


def test_a_script_keeps_strides(space):
    export(space, "mul_", "python", "folder")
    assert "[6, 8], [16, 2], 0" in (space.folder / "folder/reproduce.py").read_text()
    assert run_script(space, "folder/reproduce.py").stdout.startswith("passed: aten.mul_")


@pytest.mark.parametrize("op", ["addmm", "layer_norm", "_softmax", "cumsum", "_to_copy"])
def test_a_flagfile_gives_the_recorded_result(space, op):
    call = export(space, op, "flagfile", f"flags/{op}.txt")
    outputs = [f"--output=@{op}.bin", *["--output="] * (len(call.results) - 1)]
    run = space.call(f"--flagfile=flags/{op}.txt", *outputs)
    assert run.status == 0, run.stderr
    assert (space.folder / f"{op}.bin").read_bytes() == call.results[0].tobytes()


def test_tensor_files_and_a_tape(space):
    call = export(space, "addmm", "npy", "arrays")
    transposed = np.load(space.folder / "arrays/mat2.npy").view(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(transposed, call.arguments["mat2"])
    export(space, "addmm", "safetensors", "call.safetensors")
    tensors = load_file(space.folder / "call.safetensors")
    assert torch.equal(
        torch.addmm(tensors["self"], tensors["mat1"], tensors["mat2"]), tensors["result"]
    )
    export(space, "addmm", "tape", "one")
    (copy,) = recorded(space.folder / "one")
    assert (copy.line, copy.results[0].tobytes()) == (call.line, call.results[0].tobytes())
    assert space.optape("verify", "one").status == 0


def test_nothing_is_overwritten_and_one_call_is_needed(space):
    mine = space.write("mine.py", "mine")
    assert space.optape("export", space.tape, "--op=addmm", "--as=python", "-o", mine).status == 2
    assert mine.read_text() == "mine"
    assert "--call" in space.optape("export", space.tape, "--as=npy", "-o", "many").stderr


def test_a_tape_cannot_put_code_into_a_script(workspace):
    x, attack = np.ones(3, np.float32), '"""\nopen("ran", "w")  # \\ " \''
    calls = [("aten.neg.default", {"self": x}, [-x]), ("aten.neg.default(open)", {"self": x}, [-x])]
    forge(workspace.folder / "tape", calls, {"file": attack, "module": attack})
    assert workspace.optape("export", "tape", "--call=0:0", "--as=python", "-o", "a.py").status == 0
    assert run_script(workspace, "a.py").status == 0
    assert not (workspace.folder / "ran").exists()
    assert workspace.optape("export", "tape", "--call=0:1", "--as=python", "-o", "b.py").status == 1


def test_synthetic_data_has_the_statistics_and_still_fails(workspace, libraries):
    program = """
        import faulty_ops
        a = (3 + 0.5 * torch.randn(64, 128))[:, :100]
        faulty_ops.gemm(a, torch.randn(100, 8), torch.empty(64, 8))
        x = torch.zeros(4, 1000); x[0, 0] = 200; faulty_ops.softmax(x)
    """
    workspace.run(program, "--no-verify", env=libraries)
    flags = ["--allow-import=faulty_ops", "--bind=faulty::gemm=matmul", "--synthetic"]

    def export_as(op, form, path, *more):
        words = ["optape_out", f"--op=faulty::{op}", "--as", form, "-o", path, *flags, *more]
        return workspace.optape("export", *words, env=libraries)

    assert export_as("gemm", "pytest", "test_gemm.py").status == 0
    private = recorded(workspace.out, "gemm")[0].arguments["a"]
    public = load_file(workspace.folder / "test_gemm.safetensors")["a"].numpy()
    assert (public.mean(), public.std()) == pytest.approx((3, 0.5), abs=0.03)
    assert abs(np.corrcoef(private.ravel(), public.ravel())[0, 1]) < 0.06
    assert "elements are wrong" in run_pytest(workspace, "test_gemm.py", libraries).stdout
    needy = export_as("softmax", "npy", "softmax", "--bind=faulty::softmax=softmax")
    assert needy.refuses("it needs its own values")
    assert not (workspace.folder / "softmax").exists()
