"""Where right kernels disagree, what is known is checked, and no more is claimed."""

import numpy as np
import pytest
import torch

import kernel_zoo as zoo
import optape
from kernel_zoo import f16, f32
from sabotage import Kernels

INF, NAN = np.inf, np.nan
aten = torch.ops.aten


def verdict(op, inputs, output, **attributes):
    return optape.judge(op, inputs, output, **attributes).verdict


def verdict_with(workspace, result, op, *args, **kwargs):
    with Kernels(lambda *_, **__: result), workspace.recording():
        op(*args, **kwargs)
    (call,) = workspace.verify().calls()
    return call["verdict"]


@pytest.mark.parametrize("dtype", [f32, f16, float])
@pytest.mark.parametrize(
    ("op", "attributes"), [("gelu", {}), ("gelu", {"approximate": "tanh"}), ("silu", {})]
)
def test_activations_have_their_limits_at_infinity(op, attributes, dtype):
    x = np.array([0, 100, INF, -INF], dtype)
    for limits, expected in [
        ((INF, 0), "pass"),
        ((INF, NAN), "pass"),
        ((NAN, 0), "fail"),
        ((-INF, 0), "fail"),
        ((1000, 0), "fail"),
        ((INF, -INF), "fail"),
        ((INF, 1), "fail"),
    ]:
        assert verdict(op, x, np.array([0, 100, *limits], dtype), **attributes) == expected, limits


@pytest.mark.parametrize(
    ("terms", "output", "expected"),
    [
        ([3e38, 3e38, -3e38], 3e38, "pass"),
        ([3e38, 3e38, -3e38], INF, "unchecked"),
        ([3e38, 3e38, -3e38], -INF, "fail"),
        ([3e38, 3e38, -3e38], NAN, "fail"),
        ([3e38, 3e38, -3e38], 7, "fail"),
        ([3e38, 3e38, -3e38, -3e38], NAN, "unchecked"),
        ([3e38, 3e38, 3e38], INF, "pass"),
        ([3e38, 3e38, 3e38], NAN, "fail"),
        ([3e38, -3e38, 1e37], INF, "fail"),
    ],
)
def test_a_sum_may_overflow_only_as_its_terms_allow(terms, output, expected):
    rows = np.ones((50, len(terms)), f32)
    rows[0] = terms
    sums = f32([output, *[len(terms)] * 49])
    assert verdict("sum", rows, sums, axis=1) == expected
    assert verdict("matmul", [rows, np.ones(len(terms), f32)], sums) == expected
    assert verdict("convolution", [rows[:, None], rows[1:2, None]], sums[:, None, None]) == expected
    means = sums / f32(len(terms))
    if np.isfinite(sum(map(f32, terms[2:]))) and sum(terms) < 4e38:
        assert verdict("mean", rows, means, axis=1) == expected


@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
def test_a_norm_whose_squares_overflow_may_collapse_and_nothing_else(op):
    x = f32([[1e20, -1e20]] + [[1, -1]] * 9)
    for row, expected in [((1, -1), "pass"), ((0, 0), "unchecked"), ((5, -5), "fail")]:
        assert verdict(op, x, f32([row] + [[1, -1]] * 9), eps=0) == expected


def test_an_intermediate_that_overflows_gives_infinity_of_its_own_sign(workspace):
    t = torch.tensor
    arguments = t([0.0, 1]), t([1e30, 1]), t([1e20, 1])
    for first, expected in [(1e30, "pass"), (INF, "unchecked"), (-INF, "fail"), (3.0, "fail")]:
        result = t([first, 1e20])
        assert verdict_with(workspace, result, aten.addcdiv, *arguments, value=1e20) == expected


@pytest.mark.parametrize("queries", [3, 40])
@pytest.mark.parametrize("poisoned", ["k", "v"])
def test_nan_behind_a_mask_is_skipped_or_spreads(poisoned, queries):
    rng = np.random.default_rng(0)
    q, k, v = (f32(rng.normal(size=(length, 2, 8))) for length in (queries, 50, 50))
    heads = [x.swapaxes(0, 1).astype(float) for x in (q, k[:-1], v[:-1])]
    right = f32(zoo.softmax(heads[0] @ heads[1].swapaxes(1, 2) / 8**0.5) @ heads[2]).swapaxes(0, 1)
    {"k": k, "v": v}[poisoned][-1, 1, 3] = NAN
    for element, expected in [(right[2, 1, 3], "pass"), (NAN, "pass"), (0.77, "fail")]:
        output = right.copy()
        output[2, 1, 3] = element
        mask = np.arange(50) < 49
        assert verdict("attention", [q, k, v, mask], output, layout="shd") == expected


def test_a_root_in_f16_is_one_of_two_values_at_minus_infinity(workspace):
    x = torch.tensor([-INF, 4]).half()
    for first, expected in [(NAN, "pass"), (INF, "pass"), (0, "fail")]:
        assert (
            verdict_with(workspace, torch.tensor([first, 2]).half(), aten.pow, x, 0.5) == expected
        )


def test_a_cast_beyond_an_integers_range_promises_nothing():
    judgement = optape.judge("copy", f32([1e20, 1, 2]), np.int32([5, 1, 2]))
    assert (judgement.verdict, judgement.undecided) == ("pass", 1)
    assert verdict("copy", f32([1e20, 1, 2]), np.int32([5, 1, 3])) == "fail"
    assert verdict("copy", f32([1e20, 1e20, 2]), np.int32([5, 6, 2])) == "unchecked"


def test_one_wrong_output_is_not_outvoted(workspace):
    x, one, zeros = torch.tensor([[1e6], [3e6]]), torch.ones(1), torch.zeros(2, 1)
    _, mean, rstd = aten.native_layer_norm(x, [1], one, 0 * one, 1e-5)
    arguments = zeros + 1, x, [1], mean, rstd, one, 0 * one, [True] * 3
    for of_weight, expected in [(0, "pass"), (30, "fail")]:
        result = zeros, of_weight * one, 2 * one
        backward = aten.native_layer_norm_backward
        assert verdict_with(workspace, result, backward, *arguments) == expected
