"""Correct kernels never fail, and clearly wrong ones nearly always do."""

import collections
import itertools

import numpy as np
import pytest

import kernel_zoo as zoo
import optape
from kernel_zoo import bf16, f16, f32


def with_outliers(rng, shape):
    x = rng.standard_t(3, shape)
    x[..., ::17] *= 20
    return x


DATA = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "positive": lambda rng, shape: rng.uniform(0.1, 1, shape),
    "outliers": with_outliers,
    "offset": lambda rng, shape: rng.normal(5, 1, shape),
    "small": lambda rng, shape: rng.normal(0, 3e-3, shape),
    "constant": lambda rng, shape: np.full(shape, 0.3),
    "sign-ordered": lambda rng, shape: np.sort(rng.normal(size=shape), -1),
    "repeated": lambda rng, shape: np.broadcast_to(rng.normal(size=shape[-1]), shape),
}

# For each op: input shapes, attributes, correct kernels, and faulty ones.
FAMILIES = {
    "matmul": ([[(5, k), (k, 6)] for k in (2, 31, 257, 2048)], {}, zoo.MATMUL, zoo.MATMUL_BUGS),
    "softmax": ([[(6, n)] for n in (31, 33, 1000)], {}, zoo.SOFTMAX, zoo.SOFTMAX_BUGS),
    "rms_norm": (
        [[(6, n), (n,)] for n in (33, 896)],
        {"eps": zoo.EPS},
        zoo.RMS_NORM,
        zoo.RMS_NORM_BUGS,
    ),
    "layer_norm": (
        [[(6, n), (n,)] for n in (33, 768)],
        {"eps": zoo.EPS},
        zoo.LAYER_NORM,
        zoo.LAYER_NORM_BUGS,
    ),
    "gelu": ([[(40, 33)]], {}, zoo.GELU, zoo.GELU_BUGS),
    "attention": (
        [[(4, n, d), (2, n, d), (2, n, d)] for n, d in ((33, 16), (130, 64))],
        {"causal": True},
        zoo.ATTENTION,
        zoo.ATTENTION_BUGS,
    ),
}

Trial = collections.namedtuple("Trial", "op kernel problem verdict is_clearly_wrong")


def errors(output, exact):
    error = np.nan_to_num(np.abs(output.astype(float) - exact), nan=np.inf)
    return np.array([error.max(), np.sqrt(np.mean(error**2))])


def trials_of(op, shapes, data, dtype, rng):
    _, attributes, correct, faulty = FAMILIES[op]
    inputs = [DATA[data](rng, shape).astype(dtype) for shape in shapes]
    exact = next(iter(correct.values()))(*(x.astype(float) for x in inputs), float)
    outputs = {
        name: kernel(*(x.astype(f32) for x in inputs), dtype).astype(dtype)
        for name, kernel in {**correct, **faulty}.items()
    }
    # Clearly wrong: the largest or the RMS error is over twice that of the worst correct kernel.
    worst_correct = np.max([errors(outputs[name], exact) for name in correct], axis=0)
    for name, output in outputs.items():
        is_clearly_wrong = (errors(output, exact) > 2 * worst_correct).any()
        verdict = optape.judge(op, inputs, output, **attributes).verdict
        yield Trial(op, name, (shapes, data, dtype.__name__), verdict, is_clearly_wrong)


@pytest.fixture(scope="module")
def trials():
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        return [
            trial
            for op, (all_shapes, *_) in FAMILIES.items()
            for shapes, data, dtype in itertools.product(all_shapes, DATA, (f32, f16, bf16))
            for trial in trials_of(op, shapes, data, dtype, rng)
        ]


def test_no_correct_kernel_raises_an_alarm(trials):
    correct = [trial for trial in trials if trial.kernel in FAMILIES[trial.op][2]]
    assert [trial for trial in correct if trial.verdict in ("fail", "suspect")] == []
    passed = sum(trial.verdict == "pass" for trial in correct)
    print(f"{len(correct)} correct outputs, {passed} passed, the rest unchecked")
    assert passed >= 0.95 * len(correct)


def test_at_least_90_percent_of_the_clearly_wrong_fail(trials):
    wrong = [trial for trial in trials if trial.is_clearly_wrong]
    caught = [trial for trial in wrong if trial.verdict == "fail"]
    kinds = {name for *_, faulty in FAMILIES.values() for name in faulty}
    print(f"{len(kinds)} kinds of bug; {len(caught)} of {len(wrong)} clearly wrong outputs failed")
    assert len(kinds) >= 15
    assert {trial.kernel for trial in caught} == kinds
    assert len(caught) >= 0.9 * len(wrong)
