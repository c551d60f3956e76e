"""Operators with no budget formula of their own, and custom kernels."""

import sys

import pytest
import torch
from torch import nn

from harness import ROOT
from sabotage import Kernels, spoiling


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", ["train-transformer", "train-conv"])
def test_a_training_step_raises_no_alarm(workspace, model, dtype):
    program = [sys.executable, ROOT / "benchmarks/model_workloads.py", model, dtype]
    run = workspace.optape("run", "--json", "--", *program)
    assert run.alarms == []
    assert min(run.json["coverage"], run.json["work_coverage"]) >= 0.99
    assert run.status == 0
    assert "graph" in {call["method"] for call in run.calls("pass", "_backward")}
    assert "fallback" not in {call["method"] for call in run.calls("pass")}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_bugs_planted_in_backward_operators_fail_alone(workspace, dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(4, 8, 3), nn.GELU(), nn.LayerNorm(30), nn.Softmax(-1)).to(dtype)
    x, seed = (
        torch.randn(2, 4, 32, dtype=dtype, requires_grad=True),
        torch.randn(2, 8, 30, dtype=dtype),
    )
    bugs = {
        "gelu_backward": lambda grad: grad.mul_(1.1),
        "native_layer_norm_backward": lambda grad: grad[..., -1].zero_(),
        "_softmax_backward_data": lambda grad: grad[1].neg_(),
    }
    first, second, third = (spoiling(name, bug) for name, bug in bugs.items())
    with first, second, third, workspace.recording():
        model(x).backward(seed)
    verified = workspace.verify()
    assert {op.split(".")[1] for op, _ in verified.alarms} == set(bugs)
    assert [call["method"] for call in verified.calls("fail")] == ["graph"] * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_one_large_element_does_not_excuse_its_row(workspace, dtype):
    logits = torch.randn(8, 32000, dtype=dtype, requires_grad=True)
    drop_softmax = spoiling("_log_softmax_backward_data", lambda grad: grad.clamp_(max=0))
    with drop_softmax, workspace.recording():
        nn.functional.cross_entropy(logits, torch.arange(8)).backward()
    assert [call["op"] for call in workspace.verify().calls("fail")] == [
        "aten._log_softmax_backward_data.default"
    ]


def test_large_tensors_keep_a_tight_budget(workspace):
    x, scores = torch.randn(1 << 20), torch.randn(600, 8000)
    scaled, zeroed = (
        spoiling("softplus", lambda y: y.mul_(1.05)),
        spoiling("nll_loss_forward", torch.zero_),
    )
    with scaled, zeroed, workspace.recording():
        nn.functional.softplus(x), nn.functional.nll_loss(scores, torch.arange(600))
    assert [call["verdict"] for call in workspace.verify().calls()] == ["fail", "pass", "fail"]


def test_a_coarser_result_cannot_widen_its_own_budget(workspace):
    x = torch.randn(64)
    with Kernels(lambda op, *args: op(*args).bfloat16()), workspace.recording():
        nn.functional.softplus(x)
    assert "dtype bf16, expected f32" in workspace.verify().calls("fail")[0]["reason"]


def test_stock_kernels_on_awkward_data_raise_no_failure(workspace):
    image = (torch.randn(2, 32, 24, 24) + 50).contiguous(memory_format=torch.channels_last)
    q, x = (
        torch.randn(1, 2, 32, 16, dtype=torch.bfloat16, requires_grad=True),
        torch.rand(500).bfloat16(),
    )
    mask = torch.zeros(32, 32, dtype=torch.bfloat16).index_fill(0, torch.arange(8), -1e9)
    with workspace.recording():
        nn.functional.group_norm(image, 4), 0.3 % x
        nn.functional.scaled_dot_product_attention(q, q, q, mask).sum().backward()
    assert workspace.verify().calls("fail") == []


def test_the_same_kernel_in_float64_convicts_but_does_not_acquit(workspace):
    x = torch.linspace(0.5, 20, 16)
    with workspace.recording():
        torch.special.bessel_j0(x)
    (call,) = workspace.verify().calls("unchecked")
    assert "the same kernel in float64" in call["reason"]
    with spoiling("special_bessel_j0", lambda y: y.mul_(1.001)), workspace.recording():
        torch.special.bessel_j0(x)
    assert outcomes(workspace.verify()) == [("fail", "fallback")]


def test_a_small_excess_fails(workspace):
    with spoiling("softplus", lambda result: result.mul_(1 + 1.2e-5)), workspace.recording():
        nn.functional.softplus(torch.full((16,), 2.0))
    assert [call["verdict"] for call in workspace.verify().calls()] == ["pass", "fail"]


def test_without_torch_only_decomposed_operators_are_lost(workspace):
    with workspace.recording():
        torch.ones(3, 3).diag_embed()
    assert outcomes(workspace.verify()) == [("pass", "oracle"), ("pass", "graph")]
    workspace.command(sys.executable, "-m", "venv", "--without-pip", "bare")
    for python in (workspace.folder / "bare/bin/python", "no-such-python"):
        verified = workspace.verify(env={"OPTAPE_PYTHON": str(python)})
        assert [call["verdict"] for call in verified.calls()] == ["pass", "unchecked"]
        assert str(python) in verified.calls()[1]["reason"]
        assert verified.status == 0
    for gate in ("--min-coverage=0.6", "--fail-on=unchecked", "--op=diag_embed"):
        assert workspace.verify(gate, env={"OPTAPE_PYTHON": "no-such-python"}).status == 1


KERNELS = """
    import torch

    @torch.library.custom_op("mine::gemm", mutates_args=())
    def gemm(a: torch.Tensor, b: torch.Tensor, tile: int) -> torch.Tensor:
        whole = a.shape[1] // tile * tile
        return a[:, :whole] @ b[:whole]

    @torch.library.custom_op("mine::norm", mutates_args=["out"])
    def norm(out: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, epsilon: float) -> None:
        out.copy_(torch.nn.functional.rms_norm(x, x.shape[-1:], weight, epsilon))

    def gemm_reference(a, b, tile):
        return a @ b

    def norm_reference(out, x, weight, epsilon):
        return x / (x.square().mean(-1, keepdim=True) + epsilon).sqrt() * weight
"""


@pytest.fixture(scope="module")
def custom(shared_workspace):
    shared_workspace.write("kernels.py", KERNELS)
    source = """
        import kernels
        for k in (32, 33):
            kernels.gemm(torch.randn(5, k), torch.randn(k, 20), 16)
        kernels.norm(torch.empty(4, 32), torch.randn(4, 32), torch.randn(32), 0.01)
    """
    shared_workspace.run(source, "--no-verify")
    shared_workspace.tape = shared_workspace.out
    return shared_workspace


def outcomes(finished):
    return [(call["verdict"], call["method"]) for call in finished.calls()]


def test_a_custom_kernel_is_never_its_own_reference(custom):
    assert outcomes(custom.verify("--allow-import=kernels")) == [("unchecked", None)] * 3


def test_bind_to_a_core_op(custom):
    verified = custom.verify("--bind", "mine::gemm=matmul", "--bind", "mine.norm=rms_norm")
    assert outcomes(verified) == [("pass", "oracle"), ("fail", "oracle"), ("pass", "oracle")]
    assert "matched no call" in custom.verify("--bind=gem=matmul").notices
    assert custom.verify("--bind", "norm=rms_norm,eps=0.5").calls("fail", "norm")
    assert (
        "takes 3 to 4 tensors" in custom.verify("--bind=gemm=attention").calls("error")[0]["reason"]
    )


def test_bind_to_a_function(custom):
    verified = custom.verify(
        "--bind=gemm=kernels.gemm_reference", "--bind=norm=kernels.norm_reference"
    )
    assert outcomes(verified) == [("pass", "graph"), ("fail", "graph"), ("pass", "graph")]
    assert (
        "no function absent"
        in custom.verify("--bind=gemm=kernels.absent").calls("error")[0]["reason"]
    )


def test_a_custom_kernel_replays_only_if_its_import_is_allowed(custom):
    flags = ["--engine=torch", "--bind=gemm=matmul", "--op=gemm"]
    assert "--allow-import" in custom.replay(*flags).calls()[0]["replayed"]["reason"]
    allowed = custom.replay(*flags, "--allow-import=kernels")
    assert [call["wrong"] for call in allowed.calls()] == [None, "both"]
