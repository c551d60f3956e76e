"""What `optape test` finds, and what it leaves alone, through assert_matches."""

import os

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from optape import OptapeError
from optape.testing import assert_matches
from subject_sweep import complaint
from torch_subjects import function_of, leaf, rms_norm
from triton_subjects import doubled

TRIGGERS = {
    "partial_tile": "only when the last axis of `a` is no multiple of 64",
    "eps_outside_the_root": "only when `x` has tiny values",
    "dropped_relu": "only when `x` has negative values",
    "ignored_weight": "only when `weights.gain` has other values than 1",
    "repeated_indices": "only in backward, when `indices` has repeated indices",
    "mean_over_ignored_targets": "only when `target` has ignored indices",
    "overwritten_input": "only when the first axis of `x` is 1",
    "cache_by_address": "only when it is called again with new values at the same addresses",
    "gradient_of_tied_maxima": "only in backward, when `x` has exact zeros or ties",
    "segments_of_equal_length": "only when `offsets` has segments of other lengths",
    "unwritten_rows": "only when the first axis of `x` is over 1024",
    "store_without_a_mask": "only when the length of `x` is no multiple of 256",
    "first_block_wholly_masked": "only when `x` has values of -inf",
}


def triggers_in(text):
    return [line.removeprefix("FAIL ") for line in text.splitlines() if line.startswith("FAIL")]


def report_of(*args, **options):
    with pytest.raises(AssertionError) as raised:
        assert_matches(*args, **options)
    return str(raised.value)


@pytest.mark.parametrize("case", TRIGGERS)
def test_a_bug_is_named_by_its_trigger_and_its_fix_passes(case):
    assert triggers_in(complaint(case, True, seed=7)) == [TRIGGERS[case]]
    assert complaint(case, False, seed=7) == ""


def test_each_of_two_bugs_keeps_to_itself_as_it_shrinks():
    def kernel(x):
        return x.sum(-1) * (2 if len(x) == 1 else 1) if x.shape[1] <= 100 else x[:, :100].sum(-1)

    text = report_of(kernel, lambda x: x.sum(-1), [torch.randn(8, 32)])
    assert sorted(triggers_in(text)) == [
        "only when the first axis of `x` is 1",
        "only when the last axis of `x` is over 100",
    ]
    assert "smallest input: (f32[2, 101])" in text
    assert "smallest input: (f32[1, 1])" in text


def rotated(x):
    return torch.cat([-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], -1)


def half_tables():
    """The kernel relies on each angle being there twice."""

    def kernel(x, cos, sin):
        (a, b), cos, sin = (
            x.unflatten(-1, (2, -1)).unbind(-2),
            cos.chunk(2, -1)[0],
            sin.chunk(2, -1)[0],
        )
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    angles = torch.randn(12, 8).repeat(1, 2)
    return (
        kernel,
        lambda x, cos, sin: x * cos + rotated(x) * sin,
        [torch.randn(3, 12, 16), angles.cos(), angles.sin()],
    )


def probabilities():
    """The kernel relies on each row of the target summing to 1."""

    def kernel(logits, target):
        return logits.logsumexp(-1) - (logits * target).sum(-1)

    def reference(logits, target):
        return -(logits.log_softmax(-1) * target).sum(-1)

    return kernel, reference, [torch.randn(6, 20), torch.randn(6, 20).softmax(-1)]


def positive_domain():
    return (lambda x: x.abs().sqrt()), (lambda x: x.sqrt()), [torch.rand(8, 16)]


def sizes_as_numbers():
    def kernel(x, out, width):
        out.copy_(x.cumsum(-1)[:, :width])

    def reference(x, out, width):
        return x.cumsum(-1)

    return kernel, reference, [torch.randn(6, 24), torch.empty(6, 24), 24]


def gate_twice_as_wide():
    def kernel(x, bias):
        return functional.glu(x) + bias

    def reference(x, bias):
        value, gate = x.chunk(2, -1)
        return value * gate.sigmoid() + bias

    return kernel, reference, [torch.randn(5, 48), torch.randn(24)]


def modules_with_buffers():
    def block():
        return nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.Tanh())

    return block(), block(), [torch.randn(4, 3, 12)]


def two_inputs_of_one_batch():
    """The reference would take batches that differ, but nothing says that they may."""

    def kernel(q, k):
        return q.sin(), k[: len(q)].cos()

    return kernel, lambda q, k: (q.sin(), k.cos()), [*torch.randn(2, 4, 8)]


def heads_of_one_size():
    """The size of `v`'s heads is tied to the gate's width, and `k`'s is free only by accident."""

    def reference(k, v, gate):
        return (k.sum(-1, keepdim=True) * v).flatten(1) * gate

    def kernel(k, v, gate):
        return reference(k[..., : v.shape[-1]], v, gate)

    return kernel, reference, [*torch.randn(2, 4, 3, 8), torch.randn(4, 24)]


def halves_of_even_width():
    def rotated(x, table, middle):
        return torch.cat([-x[:, middle:], x[:, :middle]], -1) * table

    inputs = [torch.randn(4, 16), torch.randn(4, 8).repeat(1, 2)]
    return (
        lambda x, table: rotated(x, table, x.shape[1] // 2),
        lambda x, table: rotated(x, table, (x.shape[1] + 1) // 2),
        inputs,
    )


def other_tie_among_the_largest():
    def kernel(x):
        values, indices = x.flip(-1).topk(2)
        return values, x.shape[-1] - 1 - indices

    return kernel, lambda x: tuple(x.topk(2)), [torch.randn(6, 16)]


def in_numpy():
    def kernel(x):
        return np.exp(x - np.logaddexp.reduce(x.astype("f8"), -1, keepdims=True)).astype(x.dtype)

    def reference(x):
        terms = np.exp(x - x.max(-1, keepdims=True))
        return terms / terms.sum(-1, keepdims=True)

    return kernel, reference, [torch.randn(4, 24).numpy()]


@pytest.mark.parametrize(
    "case",
    [
        half_tables,
        probabilities,
        positive_domain,
        sizes_as_numbers,
        gate_twice_as_wide,
        modules_with_buffers,
        two_inputs_of_one_batch,
        heads_of_one_size,
        halves_of_even_width,
        other_tie_among_the_largest,
        in_numpy,
    ],
)
def test_probes_keep_what_a_right_kernel_may_rely_on(case):
    kernel, reference, inputs = case()
    assert_matches(kernel, reference, inputs)

    def doubled(*args):
        return kernel(args[0] * (2 if len(args[0]) == 7 else 1), *args[1:])

    if not isinstance(kernel, nn.Module):
        assert " is 7" in report_of(doubled, reference, inputs)


def test_a_kernel_that_zeroes_its_input_fails_unless_it_may():
    def kernel(x):
        result = x.sin()
        x.zero_()
        return result

    x = torch.randn(4, 8)
    assert "it changed its input `x`" in report_of(kernel, lambda x: x.sin(), [x])
    assert_matches(kernel, lambda x: x.sin(), [x], may_write="x")
    assert x.all()


def test_a_backward_may_overwrite_its_upstream_gradient_if_it_says_so():
    kernel = function_of(torch.sin, lambda upstream, x: upstream.contiguous().mul_(x.cos()))
    arguments = kernel, lambda x: x.sin(), [leaf(4, 8)]
    assert "it changed its input `grad_output[0]`" in report_of(*arguments)
    assert_matches(*arguments, may_write="grad_output")


def test_an_ignored_upstream_gradient_is_named():
    kernel = function_of(torch.sum, lambda upstream, x: torch.ones_like(x))
    text = report_of(kernel, lambda x: x.sum(), [leaf(4, 8)])
    assert triggers_in(text) == ["only in backward, when the upstream gradient is not all ones"]


def test_labels_that_are_only_compared_are_ignored_too():
    def reference(x, labels):
        return x * (labels != -100)

    text = report_of(lambda x, labels: x * 1, reference, [torch.randn(16), torch.randint(9, (16,))])
    assert triggers_in(text) == ["only when `labels` has ignored indices"]


def test_a_reference_whose_results_hold_infinity_still_tests():
    def reference(x):
        return x.masked_fill(x < -0.5, -torch.inf)

    text = report_of(lambda x: reference(x) + (len(x) == 3), reference, [torch.randn(8, 32)])
    assert triggers_in(text) == ["only when the first axis of `x` is 3"]


def test_a_detached_gradient_fails():
    text = report_of(lambda x, w: rms_norm(x, w.detach()), rms_norm, [leaf(4, 8), leaf(8)])
    assert triggers_in(text) == ["in backward, even on ordinary inputs"]
    assert "it gives `weight` no gradient" in text


def test_another_slope_at_a_kink_is_only_suspect():
    kernel = function_of(torch.relu, lambda upstream, x: upstream * (x >= 0))
    with pytest.warns(UserWarning, match="SUSPECT only in backward, when `x` has exact zeros"):
        assert_matches(kernel, lambda x: x.relu(), [leaf(4, 8)])


def test_pins_keep_an_axis_a_range_and_a_layout():
    def kernel(x):
        return x.as_strided(x.shape, (x.shape[1], 1))[:, : x.shape[1] // 8 * 8].abs().sum(-1)

    arguments = kernel, lambda x: x.sum(-1), [torch.rand(4, 32)]
    pins = ["x.shape[-1]=multiple:8", "x.range=0:5", "x.layout"]
    assert_matches(*arguments, pins=pins)
    for freed in pins:
        assert len(triggers_in(report_of(*arguments, pins=[p for p in pins if p != freed]))) == 1
    with pytest.raises(OptapeError, match="there is no input `y`"):
        assert_matches(*arguments, pins="y.layout")


def test_a_crash_is_one_probes_finding():
    def kernel(x):
        return os.abort() if len(x) == 0 else x.sin()

    text = report_of(kernel, lambda x: x.sin(), [torch.randn(16)])
    assert triggers_in(text) == ["only when the length of `x` is 0"]
    assert "signal 6" in text


def test_a_hang_is_too():
    def kernel(x):
        while x.stride(0) > 1:
            pass
        return x.sin()

    text = report_of(kernel, lambda x: x.sin(), [torch.randn(16)], timeout=3)
    assert triggers_in(text) == ["only when `x` is not contiguous (strided)"]


def test_a_core_op_is_a_reference_forward_and_backward():
    inputs = [leaf(4, 32), leaf(32)]
    assert_matches(rms_norm, "rms_norm", inputs, eps=1e-6)
    assert "tiny values" in report_of(rms_norm, "rms_norm", inputs, eps=1.1e-6)
    assert "in backward" in report_of(
        lambda x, w: rms_norm(x.detach(), w), "rms_norm", inputs, eps=1e-6
    )


def test_other_types_on_request():
    def kernel(x):
        return sum(x.unbind(-1), x.new_zeros(len(x)))

    arguments = kernel, lambda x: x.sum(-1), [torch.rand(4, 64)]
    pins = ["x.shape[1]"]
    assert_matches(*arguments, pins=pins)
    assert "the inputs are bfloat16" in report_of(*arguments, pins=pins, dtypes=[torch.bfloat16])


def test_tensors_past_32_bit_offsets_on_request():
    def kernel(x):
        result = x.clone()
        result.view(-1)[2**31 :] = 0
        return result

    arguments = kernel, lambda x: x.clone(), [torch.randint(1, 99, (4, 64), dtype=torch.uint8)]
    text = report_of(*arguments, huge=True, pins="layout")
    assert triggers_in(text) == ["only when a tensor has over 2^31 elements"]


def test_a_serial_sum_of_equal_rows_is_no_bug():
    def serial_sum(x):
        return x.new_zeros(1, x.shape[1]).index_add(0, torch.zeros(len(x), dtype=torch.int64), x)

    for seed in range(3):
        probe = "pass=forward x.layout=expanded x.shape[0]=4099"
        assert_matches(
            serial_sum, lambda x: x.sum(0, True), [torch.ones(9, 16)], probe=probe, seed=seed
        )


def test_a_few_steps_of_f32_on_extreme_values_are_no_bug():
    def off_by(share):
        return lambda x: x * (3 + 3 * share * bool(x.mean() > 100))

    arguments = lambda x: x * 3, [torch.randn(4, 16)]
    assert_matches(off_by(1.5e-6), *arguments, pins="shape")
    assert "a large mean" in report_of(off_by(1e-4), *arguments, pins="shape")


def test_the_forward_pass_is_tried_at_sizes_that_the_backward_cannot_afford():
    def forward(x):
        y = doubled(x, block=2**17)
        y[32768:] = 0
        return y

    kernel = function_of(forward, lambda upstream, x: doubled(upstream, block=16))
    text = report_of(kernel, lambda x: x * 2, [leaf(64)], pins=["layout", "values"])
    assert triggers_in(text) == ["only when the length of `x` is over 32768"]
