"""run-module without a module: core ops and bound operators, on the engines."""

import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from harness import ROOT, recorded

# The op, its inputs' shapes, its attributes, and the same in PyTorch.
CALLS = [
    ("matmul", [(2, 5, 7), (7, 3)], [], torch.matmul),
    ("matmul", [(5, 7), (3, 7), (3,)], ["transpose_b=true"], functional.linear),
    ("softmax", [(4, 9)], ["axis=0"], lambda x: x.softmax(0)),
    ("rms_norm", [(4, 9), (9,)], ["eps=0.1"], lambda x, w: functional.rms_norm(x, [9], w, 0.1)),
    ("layer_norm", [(4, 9)], ["eps=0.1"], lambda x: functional.layer_norm(x, [9], eps=0.1)),
    (
        "attention",
        [(1, 4, 5, 8), (1, 2, 6, 8), (1, 2, 6, 8)],
        ["causal=true"],
        lambda *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True),
    ),
    ("aten.addmm", [(3,), (5, 7), (7, 3)], ["beta=2"], lambda *x: torch.addmm(*x, beta=2)),
    ("sum", [(4, 9)], ["axis=[1]", "keepdims=true"], lambda x: x.sum(1, keepdim=True)),
    ("convolution", [(1, 2, 9), (3, 2, 3)], ["stride=2"], lambda *x: torch.conv1d(*x, stride=2)),
    ("atan2", [(4,), (4,)], [], torch.atan2),
    ("cat", [(2, 3), (2, 1)], ["dim=1"], lambda *x: torch.cat(x, 1)),
]


@pytest.mark.parametrize(
    ("engine", "call"),
    [("cpu", call) for call in CALLS]
    + [("iree", call) for call in CALLS[:7]]
    + [("torch", CALLS[i]) for i in (1, 5, 6)],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_call_gives_what_pytorch_does(workspace, engine, call):
    op, shapes, attributes, reference = call
    tensors = [torch.randn(shape) for shape in shapes]
    for index, tensor in enumerate(tensors):
        np.save(workspace.folder / f"{index}.npy", tensor.numpy())
    flags = [f"--function={op}", f"--engine={engine}", "--verify", "--output=@out.npy"]
    flags += [f"--attr={attribute}" for attribute in attributes]
    finished = workspace.call(*flags, inputs=[f"@{i}.npy" for i in range(len(shapes))])
    assert finished.values[0].startswith("PASS ")
    result = torch.from_numpy(np.load(workspace.folder / "out.npy"))
    torch.testing.assert_close(result, reference(*tensors), atol=1e-5, rtol=1e-4)


def test_recorded_calls_add_up_to_a_tape_that_every_engine_replays(workspace):
    for op, shapes, attributes, _ in CALLS:
        inputs = ["x".join(map(str, shape)) + "xf32=random" for shape in shapes]
        flags = [f"--attr={attribute}" for attribute in attributes]
        assert workspace.call(f"--function={op}", "--record=tape", *flags, inputs=inputs).values
    workspace.tape = workspace.folder / "tape"
    assert len(recorded(workspace.tape)) == len(CALLS)
    assert len(workspace.verify().calls("pass")) == len(CALLS)
    assert len(workspace.replay("--engine=torch").calls("pass")) == len(CALLS)


def test_result_types(workspace):
    product = ["--function=matmul", "--input=1x2xi8=100", "--input=2x1xi8=100"]
    assert workspace.call(*product).values == ["1x1xi32=[20000]"]
    halves = ["1x2xf16=300", "2x1xf16=300"]
    wide = workspace.call("--function=matmul", "--result=f32", inputs=halves)
    assert wide.values == ["1x1xf32=[180000]"]
    assert workspace.call("--function=lt", inputs=["2xf32=1 3", "2"]).values == ["2xi1=01 00"]
    assert workspace.call(*product, "--result=3x3xi32").refuses("matmul gives 1x1xi32")


def test_any_operator_runs_on_torch(workspace):
    call = ["--function=aten.flip", "--input=3xf32=1 2 3", "--attr=dims=[0]"]
    assert workspace.call(*call, "--engine=torch").values == ["3xf32=3 2 1"]


@pytest.mark.parametrize(
    ("flags", "inputs", "message"),
    [
        (["--function=matmol"], [], "--list_functions"),
        (["--function=matmul"], ["2x3xf32"], "lacks `b`"),
        (["--function=matmul"], ["2x3xf32", "2x3xf32"], "[2, 3]"),
        (["--function=rms_norm"], ["2x3xf32"], "eps"),
        (["--function=softmax", "--attr=axes=1"], ["3xf32"], "no attribute 'axes'"),
        (["--function=aten.mm"], ["2x2xf32"], "mat2"),
        (["--function=exp", "--engine=iree"], ["3xf32"], "no kernel"),
    ],
)
def test_a_wrong_call_says_why(workspace, flags, inputs, message):
    assert workspace.call(*flags, inputs=inputs).refuses(message)


def test_json_is_alone_on_stdout(workspace):
    finished = workspace.call("--function=exp", "--json", inputs=["3xf32=random"])
    assert finished.stdout.startswith("{")
    assert finished.json["summary"]["pass"] == 1


def test_the_stored_signatures_are_pytorchs(workspace):
    printed = workspace.command(sys.executable, ROOT / "scripts" / "aten_signatures.py").stdout
    assert printed == (ROOT / "src" / "bindings" / "aten" / "signatures.inc").read_text()


@pytest.mark.parametrize("engine", ["cpu", "iree"])
def test_the_op_to_verify_need_not_be_the_one_that_ran(workspace, engine):
    flags = ["--function=softmax", "--verify=log_softmax", "--json", f"--engine={engine}"]
    assert workspace.call(*flags, inputs=["2x4xf32=random"]).calls("fail")


def test_a_result_that_cannot_be_checked_is_no_success(workspace):
    finished = workspace.call("--function=matmul", "--verify", inputs=["2xf32=3e38", "2xf32=9 -9"])
    assert (finished.status, "UNCHECKED" in finished.stdout) == (1, True)
