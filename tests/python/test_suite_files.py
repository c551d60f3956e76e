"""`optape matmul-tests generate`, against IREE's generator, compiler and runtime."""

import csv
import re
import sys
from pathlib import Path

import iree.runtime
import numpy as np
import pytest

from shared_data import shared_data

COMPILER = Path(sys.executable).with_name("iree-compile")
CPU = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]


def gpu(device, target):
    prefix = "rocm" if device == "hip" else device
    return [f"--iree-hal-target-device={device}", f"--iree-{prefix}-target={target}"]


def generate(workspace, *flags):
    outputs = ["--output_matmul_mlir=matmuls.mlir", "--output_calls_mlir=calls.mlir"]
    return workspace.optape("matmul-tests", "generate", *outputs, *flags)


def generated(workspace, *flags):
    finished = generate(workspace, *flags)
    assert finished.status == 0, finished.stderr
    return [(workspace.folder / name).read_text() for name in ("matmuls.mlir", "calls.mlir")]


def names(text):
    return re.findall(r"^func.func @(\w+)", text, re.MULTILINE)


def compiled(workspace, name, flags):
    finished = workspace.command(COMPILER, f"{name}.mlir", "-o", f"{name}.vmfb", *flags)
    assert finished.status == 0, finished.stderr[:3000]
    return workspace.folder / f"{name}.vmfb"


def fit_for_python(calls):
    """IREE's Python modules crash on a reference after an i32."""
    calls = re.sub(r"(%transpose_rhs(:| = .* :)) i32", r"\1 i64", calls)
    return calls.replace("i64, i32, !hal.buffer_view", "i64, i64, !hal.buffer_view")


def test_counts_names_and_seeds_are_those_of_iree(workspace):
    lines = shared_data("matmul-suite/counts.tsv").read_text().splitlines()
    rows = list(csv.DictReader((x for x in lines if not x.startswith("#")), delimiter="\t"))
    assert len(rows) == 143
    for row in rows:
        flags = [*row["flags"].split(), "--dialect=2024"]
        # Where IREE's suite is empty, ours is refused unless today's IREE has the instructions.
        if row["calls"] == "0":
            assert generate(workspace, *flags).status == (0 if "bf16" in row["flags"] else 2), flags
            continue
        matmuls, calls = generated(workspace, *flags)
        assert len(names(calls)) == int(row["calls"]), flags
        assert re.findall(r"_seed = arith.constant (\d+)", calls)[-1] == row["last_seed"], flags
        if "--compilation_info" not in row["flags"]:
            assert len(names(matmuls)) == int(row["functions"]), flags
            assert names(calls)[:: len(names(calls)) - 1] == [row["first_call"], row["last_call"]]


@pytest.mark.parametrize("dynamicity", ["static", "dynamic", "mixed"])
def test_the_files_run_together_on_irees_runtime(workspace, dynamicity):
    """NumPy stands in for the module of IREE's test runner, which the wheels lack."""
    shapes = ["--mnk=15,7,37", "--mnk=3,4,5,acc", "--mnk=10,1,10", "--mnk=2,6,3"]
    _, calls = generated(
        workspace, "--lhs_rhs_type=f32", "--transpose_rhs", f"--dynamicity={dynamicity}", *shapes
    )
    workspace.write("calls.mlir", fit_for_python(calls))
    config = iree.runtime.Config("local-sync")
    checked = []

    def array_of(reference):
        view = reference.deref(iree.runtime.HalBufferView, True)
        if view is None:
            return 0
        return iree.runtime.DeviceArray(config.device, view).to_host().copy()

    class Runner:
        def __init__(self, _interface):
            pass

        def generate(self, _device, rows, columns, _type, seed):
            values = np.random.default_rng(seed).integers(-8, 9, (rows, columns))
            return iree.runtime.asdevicearray(config.device, np.float32(values))._buffer_view.ref

        def check(self, _device, m, k, n, transposed, *views):
            lhs, rhs, acc, result = map(array_of, views)
            checked.append(((m, n, k), transposed, np.array_equal(result, lhs @ rhs.T + acc)))

    runner = iree.runtime.PyModuleInterface("matmul_test", Runner)
    runner.export("generate_random_matrix", "0rIIii_r", Runner.generate)
    runner.export("check_matmul_results", "0rIIIIrrrr_v", Runner.check)
    instance = config.vm_instance
    modules = [
        iree.runtime.VmModule.copy_buffer(instance, compiled(workspace, name, CPU).read_bytes())
        for name in ("matmuls", "calls")
    ]
    context = iree.runtime.VmContext(
        instance, [*config.default_vm_modules, runner.create(), *modules]
    )
    for name in names((workspace.folder / "calls.mlir").read_text()):
        nothing = [iree.runtime.VmVariantList(0) for _ in range(2)]
        context.invoke(modules[1].lookup_function(name), *nothing)
    assert checked == [(s, 1, True) for s in [(15, 7, 37), (3, 4, 5), (10, 1, 10), (2, 6, 3)]]


@pytest.mark.parametrize(("operands", "sums"), [("f32", "f16"), ("i8", "f32"), ("bf16", "i32")])
def test_a_pair_of_types_that_converts_its_operands_compiles_and_is_not_run(
    workspace, operands, sums
):
    flags = [f"--lhs_rhs_type={operands}", f"--acc_type={sums}", "--mnk=15,7,37,acc"]
    generated(workspace, *flags)
    assert all(compiled(workspace, name, CPU).stat().st_size for name in ("matmuls", "calls"))
    refused = workspace.optape("matmul-tests", "run", *flags)
    assert (refused.status, "can be generated, but not run" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("collection", "dtype", "target"),
    [
        ("LLVMGPUVectorDistributeMFMA", "f8E4M3FNUZ", gpu("hip", "gfx942")),
        ("LLVMGPUVectorDistributeMFMA", "bf16", gpu("hip", "gfx942")),
        ("LLVMGPUVectorDistributeWMMA", "i8", gpu("hip", "gfx1100")),
        ("SPIRVCooperativeMatrixVectorize", "f16", gpu("vulkan", "rdna3")),
        ("SPIRVVectorizeMali", "f32", gpu("vulkan", "valhall4")),
        ("SPIRVVectorizeNVIDIA", "f16", gpu("vulkan", "ampere")),
    ],
)
def test_each_collection_compiles_for_its_gpu(workspace, collection, dtype, target):
    generated(
        workspace,
        f"--lhs_rhs_type={dtype}",
        "--mnk=512,512,128,acc",
        f"--compilation_info={collection}",
        "--requirements=+avx2,+fma",
    )
    assert all(compiled(workspace, name, target).stat().st_size for name in ("matmuls", "calls"))


def test_each_schedule_gets_its_own_function(workspace):
    flags = [
        "--lhs_rhs_type=f16",
        "--shapes=gpu_large_aligned",
        "--compilation_info=LLVMGPUVectorDistributeMFMA",
    ]
    matmuls, calls = generated(workspace, *flags)
    assert len(set(names(matmuls))) == 22
    assert re.findall(r"call @module\.(\w+)", calls) == names(matmuls)
    assert all("_into_512x512xf32_" in name for name in names(matmuls))
    assert "workgroup = [128, 128, 0], reduction = [0, 0, 32]" in matmuls


def test_mixed_sizes_take_every_form(workspace):
    matmuls, _ = generated(workspace, "--lhs_rhs_type=i8", "--shapes=small", "--dynamicity=mixed")
    forms = re.findall(r"%lhs: tensor<(\S+)x(\S+)xi8>, %rhs: tensor<\S+x(\S+)xi8>", matmuls)
    counts = {tuple(size == "?" for size in form) for form in forms}
    assert len(counts) == 6
    assert all(0 < sum(form) < 3 for form in counts)


def test_the_dialect_of_2024(workspace):
    flags = [
        "--lhs_rhs_type=f16",
        "--mnk=64,64,64",
        "--transpose_rhs",
        "--compilation_info=LLVMGPUMatmulSimt",
    ]
    finished = generate(workspace, *flags)
    assert (finished.status, list(workspace.folder.iterdir())) == (2, [])
    assert "--dialect=2024" in finished.stderr
    matmuls, _ = generated(workspace, *flags, "--dialect=2024")
    assert "linalg.matmul_transpose_b {compilation_info = #compilation6}" in matmuls
    assert "<LLVMGPUMatmulSimt workgroup_size = [32, 8, 1], {pipeline_depth = 3," in matmuls


def test_flags_are_read_as_argparse_reads_them(workspace):
    plain = generated(workspace, "--lhs_rhs_type=f16", "--shapes=large", "--transpose_rhs")
    loose = ["--compilation_info=", "--lhs", "i8", "--requirements=", "--shape", "large", "--tr"]
    assert generated(workspace, *loose, "--acc_type", "", "--l=f16") == plain
    _, calls = generated(workspace, "--lhs=i8", "--shapes=small", "--req", "+avx2,+fma")
    assert 'target_features = "avx2,fma"' in calls


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shapes=small", "--lhs_rhs_type is missing"),
        ("--lhs=f32", "give --shapes"),
        ("--lhs=f32 --shapes=huge", "choose from small, large"),
        (
            "--lhs=f16 --shapes=small --acc_type=f16 --comp=LLVMGPUVectorDistributeWMMA",
            "f16 in f32",
        ),
        ("--lhs=f16 --shapes=small --acc_type=bf16", "cannot compile the conversion"),
        ("--lhs=f32 --shapes=small --comp=LLVMGPUVectorDistributeWMMA", "would be empty"),
        ("--lhs=f32 --mnk=4,0,4", "from 1 up"),
        ("--lhs=f32 --mnk=4,99999999999,99999999999", "2^31"),
        ('--lhs=f32 --mnk=4,4,4 --requirements=a"b', "no name of a CPU feature"),
        ("--lhs=f32 --mnk=4,4,4 --output_calls_mlir=./matmuls.mlir", "for both files"),
    ],
)
def test_wrong_usage_writes_nothing(workspace, flags, message):
    finished = generate(workspace, *flags.split())
    assert (finished.status, list(workspace.folder.iterdir())) == (2, [])
    assert message in finished.stderr
