"""The oracle against NumPy in float64, and the rules at the edges."""

import ml_dtypes
import numpy as np
import pytest
import torch

import kernel_zoo as zoo
import optape
from kernel_zoo import bf16, f16, f32
from optape.testing import assert_correct

rng = np.random.default_rng(0)
INF, NAN = np.inf, np.nan


def normal(*shape, dtype=float):
    return rng.normal(size=shape).astype(dtype)


def verdict(op, inputs, output, **attributes):
    return optape.judge(op, inputs, output, **attributes).verdict


def attention(q, k, v, bias=0.0, scale=None):
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5) + bias
    return zoo.softmax(scores) @ v, np.log(np.exp(scores).sum(-1))


def hidden_above(rows, columns, shift):
    return np.where(np.tri(rows, columns, shift), 0, -INF)


def convolution(x, w, b):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows[:, :, ::2, ::2], w) + b[:, None, None]


QKV = [(2, 4, 101, 16), (2, 2, 130, 16), (2, 2, 130, 24)]
IN_NUMPY = [
    *[
        ("matmul", [(m, k), (k, n)], {}, np.matmul)
        for m, k, n in [(1, 33, 7), (5, 257, 31), (97, 300, 401)]
    ],
    ("matmul", [(2, 1, 7, 9), (3, 9, 5)], {}, np.matmul),
    ("matmul", [(9,), (3, 9, 5)], {}, np.matmul),
    (
        "matmul",
        [(7, 9), (5, 9), (5,)],
        {"transpose_b": True, "alpha": 2, "beta": -3},
        lambda a, b, c: 2 * a @ b.T - 3 * c,
    ),
    ("softmax", [(5, 33)], {}, zoo.softmax),
    ("softmax", [(31, 4)], {"axis": 0}, lambda x: zoo.softmax(x.T).T),
    ("log_softmax", [(5, 32)], {}, lambda x: np.log(zoo.softmax(x))),
    (
        "rms_norm",
        [(5, 33), (33,)],
        {"eps": 0.1},
        lambda x, w: x / np.sqrt(zoo.mean_square(x) + 0.1) * w,
    ),
    (
        "layer_norm",
        [(5, 33), (33,), (33,)],
        {"eps": 0.1},
        lambda x, w, b: zoo.centered(x) / np.sqrt(x.var(-1, keepdims=True) + 0.1) * w + b,
    ),
    ("attention", QKV, {"scale": 0.3}, lambda *x: attention(*x, scale=0.3)),
    ("attention", QKV, {"causal": True}, lambda *x: attention(*x, hidden_above(101, 130, 0))),
    (
        "attention",
        QKV,
        {"causal": "bottom_right"},
        lambda *x: attention(*x, hidden_above(101, 130, 29)),
    ),
    ("attention", [*QKV, (4, 1, 130)], {}, attention),
    ("convolution", [(2, 3, 31, 30), (4, 3, 3, 2), (4,)], {"stride": 2, "padding": 1}, convolution),
    ("sum", [(4, 5, 6)], {"axis": [0, 2]}, lambda x: x.sum((0, 2))),
    ("mean", [(4, 50)], {"axis": 1, "keepdims": True}, lambda x: x.mean(1, keepdims=True)),
    ("gelu", [(99,)], {}, lambda x: x / 2 * (1 + zoo.erf(x / 2**0.5))),
    ("silu", [(99,)], {}, lambda x: x / (1 + np.exp(-x))),
    ("div", [(4, 1), (33,)], {}, np.divide),
    *[(name, [(99,)], {}, getattr(np, name)) for name in ("exp", "expm1", "sin", "cos", "tanh")],
]


@pytest.mark.parametrize(("op", "shapes", "attributes", "reference"), IN_NUMPY)
def test_the_oracle_agrees_with_numpy_to_eleven_digits(op, shapes, attributes, reference):
    inputs = [normal(*shape) for shape in shapes]
    outputs = reference(*inputs)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    assert_correct(op, inputs, outputs, **attributes)
    for output in outputs:
        index = np.unravel_index(np.abs(output).argmax(), output.shape)
        true_value = output[index]
        output[index] *= 1 + 1e-11
        mismatch = optape.judge(op, inputs, outputs, **attributes).mismatch
        assert (mismatch["outside"], tuple(mismatch["index"])) == (1, index)
        assert mismatch["expected"] == pytest.approx(true_value, rel=1e-13)
        output[index] = true_value


NARROW = [
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
]


@pytest.mark.parametrize("name", [*NARROW, "float8_e8m0fnu"])
def test_every_bit_pattern_reads_as_ml_dtypes_reads_it(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    patterns = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        assert_correct("copy", patterns, patterns.astype(float))


@pytest.mark.parametrize("name", NARROW)
def test_a_cast_must_give_the_nearest_value(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    x = normal(4000, dtype=f32) * np.exp2(rng.integers(-12, 5, 4000)).astype(f32)
    assert_correct("copy", x, x.astype(dtype))
    wrong = zoo.truncated(x, dtype)
    as_near = np.abs(wrong.astype(float) - x) <= np.abs(x.astype(dtype).astype(float) - x)
    assert optape.judge("copy", x, wrong).mismatch["outside"] == (~as_near).sum()


@pytest.mark.parametrize(
    ("value", "output", "dtype", "expected"),
    [
        (1.0, NAN, f32, "fail"),
        (NAN, NAN, f32, "pass"),
        (NAN, 1.0, f32, "fail"),
        (INF, INF, f32, "pass"),
        (INF, -INF, f32, "fail"),
        (INF, NAN, f32, "fail"),
        (INF, 65504, f16, "fail"),
        (-0.0, 0.0, f32, "pass"),
        (65520, INF, f16, "pass"),
        (65519, INF, f16, "fail"),
        (70000, 65504, f16, "fail"),
        (500, 448, ml_dtypes.float8_e4m3fn, "pass"),
        (500, NAN, ml_dtypes.float8_e4m3fn, "pass"),
        (400, NAN, ml_dtypes.float8_e4m3fn, "fail"),
        (1 - 3 * 2.0**-13, 1.0, f16, "fail"),
    ],
)
def test_nan_infinity_and_overflow(value, output, dtype, expected):
    assert verdict("copy", f32([value]), f32([output]).astype(dtype)) == expected


def test_nan_in_the_inputs_excuses_only_the_elements_that_it_reaches():
    a, b = normal(4, 8, dtype=f32), normal(8, 4, dtype=f32)
    a[0, 0], a[1, 0] = NAN, INF
    assert verdict("matmul", [a, b], a @ b) == "pass"
    for row, value in ((0, 0), (1, 0), (1, NAN), (2, NAN)):
        wrong = a @ b
        wrong[row, 1] = value
        assert verdict("matmul", [a, b], wrong) == "fail"


@pytest.mark.parametrize(("fill", "expected"), [(0, "pass"), (NAN, "pass"), (0.25, "fail")])
def test_a_fully_masked_row_is_zero_or_nan(fill, expected):
    x = f32([[-INF] * 4, [0, 0, -INF, -INF]])
    assert verdict("softmax", x, f32([[fill] * 4, [0.5, 0.5, 0, 0]])) == expected
    q, v = np.zeros((2, 4), f32), np.eye(4, dtype=f32)
    output = f32([[fill] * 4, [0.5, 0.5, 0, 0]])
    assert verdict("attention", [q, v, v], output, mask=x == 0) == expected


def test_a_huge_negative_mask_hides_no_bug():
    q, k, v = (normal(1, 8, 16, dtype=f32) for _ in range(3))
    mask = np.where(np.tri(8), 0, np.finfo(f32).min).astype(f32)
    output = attention(q, k, v, mask)[0].astype(f32)
    assert verdict("attention", [q, k, v, mask], output) == "pass"
    output[0, 3, 3] += 1e-3
    assert verdict("attention", [q, k, v, mask], output) == "fail"


def test_a_failure_names_the_setting_that_would_explain_it():
    a, b = normal(16, 64, dtype=f32), normal(64, 16, dtype=f32)
    output = zoo.tf32(a) @ zoo.tf32(b)
    judgement = optape.judge("matmul", [a, b], output)
    assert (judgement.verdict, judgement.explained_by[0]) == ("fail", "tf32")
    assert verdict("matmul", [a, b], output, numerics="tf32") == "pass"
    assert optape.judge("matmul", [a, b], output + 1).explained_by == ()


def test_each_setting_admits_its_own_kernel():
    a, b = normal(16, 64, dtype=f16), normal(64, 16, dtype=f16)
    terms = zoo.products(a.astype(f32), b.astype(f32))
    wide = [normal(16, 64, dtype=f32), normal(64, 16, dtype=f32)]
    tiny = [f32([[1e-39, 1e-30]]), f32([[1e7], [1]])]
    q, k, v = (normal(1, 32, 16, dtype=f16) * f16(2) for _ in range(3))
    stored_scores = (q.astype(f32) @ k[0].T.astype(f32) / 4).astype(f16).astype(f32)
    eight = [normal(*shape, dtype=ml_dtypes.float8_e4m3fn) for shape in ((8, 128), (128, 8))]
    sums = eight[0].astype(f32) @ eight[1].astype(f32)
    for setting, op, inputs, output in [
        ("split-k-16", "matmul", [a, b], zoo.split_sum(terms, 4, f16).astype(f16)),
        ("accumulate-16", "matmul", [a[:, :8], b[:8]], zoo.running_sum(terms[:8], f16).astype(f16)),
        ("bf16-products", "matmul", wide, np.matmul(*(x.astype(bf16).astype(f32) for x in wide))),
        ("flush-subnormals", "matmul", tiny, f32([[1e-30]])),
        ("scores-16", "attention", [q, k, v], (zoo.softmax(stored_scores) @ v).astype(f16)),
        ("fp8-accumulator", "matmul", eight, sums * f32(1 - 2**-11)),
    ]:
        assert setting in optape.judge(op, inputs, output).explained_by
        assert verdict(op, inputs, output, numerics=[setting]) == "pass"


def test_a_failure_says_whether_it_breaks_the_worst_case_bound():
    a, b = normal(1, 4096, dtype=f32), normal(4096, 1, dtype=f32)
    assert optape.judge("matmul", [a, b], a @ b + f32(0.2)).exceeds_hard_bound is False
    assert optape.judge("matmul", [a, b], a @ b + f32(5)).exceeds_hard_bound is True


def test_a_check_that_cannot_fail_is_unchecked():
    a, b = normal(4, 4096, dtype=bf16), normal(4096, 4, dtype=bf16)
    output = (a.astype(f32) @ b.astype(f32)).astype(bf16)
    assert verdict("matmul", [a, b], output) == "pass"
    judgement = optape.judge("matmul", [a, b], output, accumulator="bf16")
    assert (judgement.verdict, judgement.ok, bool(judgement)) == ("unchecked", False, False)
    with pytest.raises(AssertionError, match=r"scaled by 1\.1"):
        assert_correct("matmul", [a, b], output, accumulator="bf16")


def test_truncation_within_the_budget_is_suspect():
    q, k, v = (np.abs(normal(2, 64, 32)).astype(bf16) for _ in range(3))
    exact = attention(*(x.astype(f32) for x in (q, k, v)))[0].astype(f32)
    exact *= (scales := np.exp2(np.arange(32, dtype=f32)))
    v = (v.astype(f32) * scales).astype(bf16)
    assert verdict("attention", [q, k, v], exact.astype(bf16)) == "pass"
    with pytest.warns(UserWarning, match="truncated"):
        assert_correct("attention", [q, k, v], zoo.truncated(exact, bf16))


def test_integers_are_exact():
    a, b = (rng.integers(-128, 128, shape).astype(np.int8) for shape in ((9, 5000), (5000, 7)))
    product = a.astype(np.int32) @ b.astype(np.int32)
    assert verdict("matmul", [a, b], product) == "pass"
    product[8, 6] += 1
    assert optape.judge("matmul", [a, b], product).mismatch["index"] == [8, 6]
    large = np.array([2**60 + 1])
    assert verdict("add", [large, large], 2 * large) == "pass"
    assert f"expected {2**61 + 2}" in optape.judge("add", [large, large], 2 * large + 1).message


def test_tensors_and_arrays_of_any_layout_are_read():
    a, b = (
        torch.randn(9, 20).bfloat16()[:, ::2],
        torch.randn(5, 10, requires_grad=True).bfloat16().T,
    )
    assert_correct("matmul", (a, b), a @ b)
    x = normal(6, 8, dtype=">f4")[::-1, ::2]
    assert_correct("exp", x, np.asfortranarray(np.exp(x)))


def test_a_wrong_shape_fails_even_if_it_broadcasts():
    x = np.ones((4, 4), f32)
    assert "shape [1, 4], expected [4, 4]" in optape.judge("matmul", [x, x], 4 * x[:1]).message


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "complaint"),
    [
        ("matmol", [(2, 2)], {}, "not a core op"),
        ("matmul", [(2, 3), (2, 3)], {}, r"\[2, 3\] and \[2, 3\] cannot be multiplied"),
        ("matmul", [(2, 3)], {}, "takes 2 to 3 tensors"),
        ("rms_norm", [(2, 3)], {}, "eps"),
        ("rms_norm", [(2, 3), (4,)], {"eps": 1e-6}, "weight has 4 elements"),
        ("softmax", [(2, 3)], {"temperature": 2}, "no attribute 'temperature'"),
        ("softmax", [(2, 3)], {"axis": 2}, "axis 2"),
    ],
)
def test_an_invalid_call_raises_with_its_cause(op, shapes, attributes, complaint):
    with pytest.raises(optape.OptapeError, match=complaint):
        optape.judge(op, [normal(*shape) for shape in shapes], normal(2, 3), **attributes)


@pytest.mark.parametrize("huge", [-1e9, np.finfo(f32).min])
@pytest.mark.parametrize("garbage", [NAN, -30])
def test_rows_wholly_under_a_huge_mask_may_not_hold_garbage(huge, garbage):
    q, k, v = (torch.randn(1, 16, 8) for _ in range(3))
    mask = torch.zeros(16, 16).index_fill(0, torch.arange(4), huge)
    scores = q @ k.mT + mask
    attended = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
    for op, inputs, output in (
        ("softmax", scores, scores.softmax(-1)),
        ("attention", [q, k, v, mask], attended),
    ):
        assert verdict(op, inputs, output) == "pass"
        output[0, :4] = garbage
        assert verdict(op, inputs, output) == "fail"


def test_python_numbers_take_the_tensors_type():
    x = normal(50, dtype=f16)
    assert_correct("add", [x, 0.1], x + f16(0.1))
    assert_correct("eq", [f32([0.1, 0.2]), 0.1], np.array([True, False]))
    assert verdict("add", [x, 0.1], x + f16(0.11)) == "fail"


def test_floats_may_not_come_back_as_integers():
    a = normal(8, 8, dtype=f32)
    assert "dtype i32" in optape.judge("matmul", [a, a], (a @ a).astype(np.int32)).message
