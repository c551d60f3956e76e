"""Kernels that are judged by a `reference=` of the user's, forward and backward."""

import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import kernelbench_sweep
import optape
from harness import recorded
from shared_data import shared_data

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def judged(workspace, reference, kernels, *args, backward=False):
    """The calls of each kernel, in order."""
    with workspace.recording(include="*kernel*"):
        for kernel in kernels:
            kernel.__qualname__ = "kernel"
            output = optape.api(reference=reference)(kernel)(*args)
            if backward:
                output.backward(torch.randn_like(output))
    return workspace.verify().calls()


def verdicts(*args, **options):
    return [call["verdict"] for call in judged(*args, **options)]


def swiglu(gate, up):
    return functional.silu(gate) * up


def add_and_norm(x, residual):
    total = (x + residual).float()
    return (total * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def fused(reference, factor=1):
    """It computes in f32 throughout, and rounds once."""
    return lambda a, b: (reference(a.float(), b.float()) * factor).to(a.dtype)


@pytest.mark.parametrize("reference", [swiglu, add_and_norm])
@pytest.mark.parametrize(("dtype", "error"), [(torch.bfloat16, 1e-2), (torch.float32, 1e-5)])
def test_a_small_error_that_all_elements_share_fails(workspace, reference, dtype, error):
    inputs = torch.randn(2, 16, 256).to(dtype)
    kernels = [lambda a, b: reference(a, b), *(fused(reference, 1 + e) for e in (0, error, -error))]
    assert verdicts(workspace, reference, kernels, *inputs) == ["pass", "pass", "fail", "fail"]


def test_a_small_error_in_one_column_is_named(workspace):
    factor = torch.ones(64).index_fill(0, torch.tensor(41), 1.03)
    inputs = torch.randn(2, 256, 64).bfloat16()
    (call,) = judged(workspace, swiglu, [fused(swiglu, factor)], *inputs)
    assert call["verdict"] == "fail"
    assert "41]" in call["reason"]


def test_the_wrong_output_type_fails(workspace):
    inputs = torch.randn(2, 4, 32).bfloat16()
    (call,) = judged(workspace, swiglu, [lambda a, b: swiglu(a.float(), b.float())], *inputs)
    assert "dtype f32, expected bf16" in call["reason"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_kernel_may_store_its_probabilities_in_16_bits(workspace, dtype):
    def reference(q, k, v):
        return ((q.float() @ k.float().mT / 8).softmax(-1) @ v.float()).to(dtype)

    def flash(q, k, v, scale=1 / 8):
        scores = q.float() @ k.float().mT * scale
        terms = (scores - scores.amax(-1, keepdim=True)).exp()
        return (terms.to(dtype).float() @ v.float() / terms.sum(-1, keepdim=True)).to(dtype)

    kernels = [flash, lambda q, k, v: flash(q, k, v, 1 / 7.8)]
    inputs = torch.randn(3, 4, 100, 64).to(dtype)
    assert verdicts(workspace, reference, kernels, *inputs) == ["pass", "fail"]


def test_either_side_of_a_kink_passes(workspace):
    def reference(x, y):
        return torch.where(x / 3 * 3 > y, x, -x)

    x = torch.rand(64, 64) + 1
    y = torch.where(torch.rand(64, 64) < 0.05, x, torch.rand(64, 64) + 1)
    kernels = [
        lambda x, y: torch.where(x > y, x, -x),
        lambda x, y: reference(x, y),
        lambda x, y: torch.where(x > y * 1.01, x, -x),
    ]
    assert verdicts(workspace, reference, kernels, x, y) == ["pass", "pass", "fail"]


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.norm = nn.Linear(24, 48), nn.BatchNorm1d(24)

    def forward(self, x):
        hidden = swiglu(*self.up(self.norm(x)).chunk(2, -1))
        return hidden if (x > 0).sum() > 5 else -hidden


def test_a_module_with_weights_and_control_flow(workspace):
    module, twin = Gated(), Gated()
    twin.load_state_dict(module.state_dict())
    with torch.no_grad():
        for x in (torch.randn(16, 24), -torch.rand(16, 24)):
            kernels = [lambda x: twin(x), lambda x: -twin(x)]
            assert verdicts(workspace, module, kernels, x) == ["pass", "fail"]
    assert (module.norm.num_batches_tracked, module.norm.running_mean.any()) == (0, False)


def test_arguments_that_overlap_do_so_for_the_reference_too(workspace):
    def reference(head, tail):
        return head.mul_(5) + tail

    def stale(head, tail):
        before = tail.clone()
        return head.mul_(5) + before

    line = torch.randn(80)
    kernels = [lambda head, tail: reference(head, tail), stale]
    assert verdicts(workspace, reference, kernels, line[:60], line[20:]) == ["pass", "fail"]


def test_a_reference_in_numpy_is_run_and_its_outputs_are_stored(workspace):
    def reference(x):
        return np.cumsum(np.exp(x), -1)

    kernels = [lambda x: np.exp(x) @ np.tri(40, dtype="f4").T, lambda x: reference(x * 1.001)]
    calls = judged(workspace, reference, kernels, torch.randn(8, 40).numpy())
    assert [(c["verdict"], c["method"]) for c in calls] == [
        ("pass", "fallback"),
        ("fail", "fallback"),
    ]


def rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * weight).to(x.dtype)


class FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, bug):
        context.save_for_backward(x, weight)
        context.bug = bug
        return rms_norm(x, weight)

    @staticmethod
    def backward(context, upstream):
        x, weight, upstream = (one.float() for one in (*context.saved_tensors, upstream))
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
        unit, weighted = x * scale, upstream * weight
        along = 0 if context.bug == "no projection" else (weighted * unit).mean(-1, keepdim=True)
        rows = (upstream * unit)[: -1 if context.bug == "last row dropped" else None]
        return (
            (weighted - unit * along) * scale,
            None if context.bug == "none" else rows.sum(0),
            None,
        )


@pytest.mark.parametrize("dtype", FLOATS)
def test_gradients_are_compared_with_the_references(workspace, dtype):
    x, weight = (torch.randn(shape, dtype=dtype, requires_grad=True) for shape in [(32, 96), 96])
    bugs = ["", "no projection", "last row dropped", "none"]
    kernels = [lambda x, weight, bug=bug: FusedNorm.apply(x, weight, bug) for bug in bugs]
    kernels.append(lambda x, weight: rms_norm(x, weight.detach()))
    calls = judged(workspace, rms_norm, kernels, x, weight, backward=True)
    assert [call["op"].endswith(".backward") for call in calls] == [False, True] * 5
    assert [call["verdict"] for call in calls] == ["pass", "pass", *["pass", "fail"] * 4]
    named = ["`x`" in call["reason"] for call in calls if call["verdict"] == "fail"]
    assert named == [True, False, False, False]


def hooked_weight(x, weight):
    weight.register_hook(lambda gradient: gradient * 2)
    return lambda x: x * weight


def derived_weight(x, weight):
    scale = weight.exp()
    scale.retain_grad()
    return lambda x: x * scale + weight


def input_captured_too(x, weight):
    return lambda same: same.sin() * x * weight


def hooked_weight_in_a_function(x, weight):
    weight.register_hook(lambda gradient: gradient * 2)
    return lambda x: FusedNorm.apply(x, weight, "") * weight


def hook_on_the_input(x, weight):
    def function(x):
        x.register_hook(torch.neg)
        return x * weight

    return function


def hook_on_the_output(x, weight):
    def function(x):
        output = x * weight
        output.register_hook(torch.neg)
        return output

    return function


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        *((make, ["pass", "fail"]) for make in (hooked_weight, derived_weight, input_captured_too)),
        (hooked_weight_in_a_function, ["unchecked"] * 2),
        (hook_on_the_input, ["unchecked"] * 2),
        (hook_on_the_output, ["unchecked"] * 2),
    ],
)
def test_tracing_leaves_the_programs_own_gradients_alone(workspace, make, expected):
    def gradients(declare, factor):
        torch.manual_seed(0)
        x, weight = (torch.randn(shape, requires_grad=True) for shape in [(32, 96), 96])
        reference = make(x, weight)

        def kernel(x):
            output = reference(x)
            return output if factor == 1 else output + (factor - 1) * (x - x.detach())

        declare(reference=reference)(kernel)(x).backward(torch.randn(32, 96))
        return x.grad, weight.grad

    with workspace.recording(include="*kernel*"):
        found = [gradients(optape.api, factor) for factor in (1, 2)]
    plain = [gradients(lambda reference: lambda kernel: kernel, factor) for factor in (1, 2)]
    torch.testing.assert_close(found, plain, rtol=0, atol=0)
    calls = workspace.verify().calls()
    assert [call["verdict"] for call in calls if call["op"].endswith(".backward")] == expected


def test_without_a_reference_a_wrong_backward_is_suspect(workspace):
    x, weight = (torch.randn(shape, requires_grad=True) for shape in [(32, 96), 96])
    with workspace.recording():
        for bug in ("", "no projection"):
            FusedNorm.apply(x, weight, bug).backward(torch.randn(32, 96))
    verified = workspace.verify()
    assert [call["verdict"] for call in verified.calls(op="FusedNorm")] == ["pass", "suspect"]
    assert len(verified.alarms) == 1


def test_a_tensor_that_a_function_gets_twice_has_the_sum_of_its_gradients(workspace):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, a, b, factor):
            context.save_for_backward(a, b)
            context.factor = factor
            return a * b.exp()

        @staticmethod
        def backward(context, upstream):
            a, b = context.saved_tensors
            return upstream * b.exp() * context.factor, upstream * a * b.exp(), None

    x = torch.randn(64, requires_grad=True)
    with workspace.recording():
        for other, factor in [(x, 1), (x, 2), (x.detach(), 1), (x.view(64), 1)]:
            Product.apply(x, other, factor).backward(torch.randn(64))
    verdicts = [call["verdict"] for call in workspace.verify().calls(op="Product")]
    assert verdicts == ["pass", "suspect", "unchecked", "unchecked"]


def test_a_backward_whose_forward_is_hidden_is_not_counted_as_checked(workspace):
    class Hidden(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return torch.from_numpy(np.sin(x.detach().numpy()))

        @staticmethod
        def backward(context, upstream):
            return upstream

    with workspace.recording():
        Hidden.apply(torch.randn(8, requires_grad=True)).backward(torch.ones(8))
    assert [call["verdict"] for call in workspace.verify().calls(op="Hidden")] == ["unchecked"]


LIBRARY = """
    import optape, torch

    def slow(x, weight):
        return (x.float().softmax(-1) * weight).to(x.dtype)

    @optape.api(reference=slow)
    def fast(x, weight):
        result = slow(x, weight)
        result[:, 16:] = 0
        return result
"""


def test_a_tape_needs_none_of_the_references_code(workspace):
    workspace.write("library.py", LIBRARY)
    source = """
        import library, optape, torch
        with optape.recording("tape", include="*fast"):
            for width in (16, 40):
                library.fast(torch.randn(12, width), torch.randn(width))
    """
    assert workspace.command(sys.executable, workspace.write("program.py", source)).status == 0
    workspace.tape, without_torch = "tape", {"OPTAPE_PYTHON": "no-such-python"}
    calls = workspace.verify(env=without_torch).calls()
    assert [call["verdict"] for call in calls] == ["pass", "fail"]

    workspace.write("library.py", LIBRARY.replace("(reference=slow)", ""))
    replayed = workspace.replay("--allow-import=library").calls()
    assert [call["replayed"]["verdict"] for call in replayed] == ["pass", "fail"]
    flags = ["--call", calls[1]["id"], "--allow-import=library", "-o", "small"]
    workspace.optape("shrink", "tape", *flags)
    assert recorded(workspace.folder / "small")[0].arguments["x"].shape == (1, 17)


def test_results_depend_on_neither_the_threads_nor_the_run(workspace):
    def reference(x, y):
        return (functional.gelu(x @ y).softmax(-1) @ y).sum(0)

    judged(workspace, reference, [fused(reference, 1.02)], *torch.randn(2, 400, 400).half())
    found = [workspace.verify(f"--threads={count}").calls("fail") for count in (1, 2, 2, 5)]
    assert found[0]
    assert found[1:] == found[:1] * 3


@pytest.mark.parametrize(
    ("task", "dtype"),
    [("level1/36_", torch.float16), ("level2/52_", torch.float32), ("level2/99_", torch.bfloat16)],
)
def test_a_sample_of_kernelbench(task, dtype):
    (path,) = shared_data("kernelbench").glob(task + "*.py")
    row = kernelbench_sweep.study(path, dtype, compiles=False, probes=("signed",))
    assert row["alarms"] == []
    assert row["right"]["eager forward pass"] == row["right"]["eager backward pass"] == 1
    assert dict(row["bugs"])["gradient 5% too large"]
    assert dict(row["bugs"])["last element unwritten"]


@pytest.mark.parametrize(
    ("task", "dtype", "probe", "seed"),
    [
        pytest.param("level2/37_", torch.bfloat16, "large", 0, id="a norm of two equal elements"),
        pytest.param("level2/75_", torch.float16, "given", 0, id="cancellation behind a tie"),
        pytest.param("level1/90_", torch.float32, "large", 0, id="NaN where the result overflows"),
        pytest.param("level1/90_", torch.float16, "given", 0, id="just above underflow"),
        pytest.param("level1/36_", torch.float16, "small", 0, id="just above overflow"),
        pytest.param("level2/26_", torch.float16, "large", 0, id="a running sum overflows"),
        pytest.param("level2/18_", torch.float32, "small", 0, id="a column of one value"),
        pytest.param("level2/15_", torch.float16, "large", 2, id="a small mean is lost"),
    ],
)
def test_rare_errors_of_right_gradients_raise_no_alarm(task, dtype, probe, seed):
    (path,) = shared_data("kernelbench").glob(task + "*.py")
    row = kernelbench_sweep.study(path, dtype, compiles=False, probes=(probe,), seed=seed)
    assert row["alarms"] == []
    assert sum(count for name, count in row["right"].items() if "backward" in name) == 3
