"""The settings that a GPU has on by default admit its arithmetic, and no bug of a few percent."""

import numpy as np
import pytest

import budget_sweep as sweep
import gpu_zoo as gpu
import kernel_zoo as zoo
import optape
from kernel_zoo import bf16, f16, f32

pytestmark = pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def verdict(op, inputs, output, numerics, **attributes):
    return optape.judge(op, inputs, output, numerics=numerics, **attributes).verdict


@pytest.mark.parametrize("k", sweep.DEPTHS)
@pytest.mark.parametrize("data", sweep.MAIN_DATA)
def test_right_splits_pass(data, k):
    assert set(sweep.right_verdicts("split-k-16", data, k, range(8))) == {"pass"}


@pytest.mark.parametrize("k", [8, 136, 4096])
@pytest.mark.parametrize("setting", sweep.SETTINGS)
def test_no_right_kernel_raises_an_alarm(setting, k):
    verdicts = {data: set(sweep.right_verdicts(setting, data, k, range(2))) for data in gpu.DATA}
    assert verdicts["gaussian"] == {"pass"}
    assert {data for data, found in verdicts.items() if found & {"fail", "suspect"}} == set()


@pytest.mark.parametrize("k", sweep.DEPTHS)
@pytest.mark.parametrize("setting", sweep.SETTINGS)
def test_bugs_of_a_few_percent_fail(setting, k):
    assert not sweep.missed_bugs(setting, k, range(1))


def test_they_fail_in_a_single_row():
    assert not sweep.missed_bugs("split-k-16", 4096, range(1), m=1, n=4096)


@pytest.mark.parametrize("data", sweep.MAIN_DATA)
def test_eight_parts_may_be_interleaved_and_added_in_any_order(rng, data):
    a, b = gpu.operands(data, rng, bf16, 4096, 32, 32)
    shares = np.arange(4096) // 64 % 8
    parts = [gpu.exact(a[:, shares == i], b[shares == i]) for i in rng.permutation(8)]
    total = zoo.running_sum(np.stack(parts), bf16).astype(bf16)
    assert verdict("matmul", [a, b], total, "split-k-16") == "pass"


def test_a_part_may_overflow_f16_but_terms_that_only_add_up_large_may_not(rng):
    a = np.repeat(f16([[200, -200]]), 4, 1)
    b = np.full((8, 1), 200, f16)
    assert verdict("matmul", [a, b], f16([[np.nan]]), "split-k-16") == "unchecked"
    a, b = (x * f16(6) for x in gpu.operands("gaussian", rng, f16, 4096))
    product = gpu.exact(a, b).astype(f16)
    assert verdict("matmul", [a, b], product, "split-k-16") == "pass"
    product[0, 0] = np.inf
    assert verdict("matmul", [a, b], product, "split-k-16") == "fail"


def test_fp8_products_with_block_scales(rng):
    a, b = gpu.operands("gaussian", rng, gpu.e4m3, 4096, 16, 16)
    scales = {
        "a_scale": f32(rng.uniform(1, 2, (16, 32))),
        "b_scale": f32(rng.uniform(1, 2, (32, 1))),
    }
    product = sum(
        gpu.fp8_unit(a[:, 128 * i :][:, :128], b[128 * i :][:128])
        * (scales["a_scale"][:, i, None] * scales["b_scale"][i])
        for i in range(32)
    )
    assert verdict("matmul", [a, b], product, "fp8-accumulator", **scales) == "pass"
    assert verdict("matmul", [a, b], product * f32(1.02), "fp8-accumulator", **scales) == "fail"


def test_fast_accumulation_must_be_declared_and_hides_no_dropped_terms(rng):
    a, b = gpu.operands("one-signed", rng, gpu.e4m3, 4096)
    fast = gpu.fp8_unit(a, b, period=None)
    assert verdict("matmul", [a, b], fast, "fp8-accumulator") == "fail"
    a, b = gpu.operands("gaussian", rng, gpu.e4m3, 4096, 16, 16)
    short = gpu.fp8_unit(a[:, :-64], b[:-64], period=None)
    assert verdict("matmul", [a, b], short, "fp8-accumulator", fast_accum=True) == "fail"


@pytest.mark.parametrize("narrow", [zoo.tf32, gpu.rounded_to_tf32])
def test_tf32_convolution(rng, narrow):
    x, weight = f32(rng.normal(size=(1, 512, 5, 5))), f32(rng.normal(size=(8, 512, 3, 3)))
    patches = np.lib.stride_tricks.sliding_window_view(narrow(x).astype(float), (3, 3), (2, 3))
    result = f32(np.einsum("nchwij,ocij->nohw", patches, narrow(weight)))
    assert verdict("convolution", [x, weight], result, "tf32") == "pass"
    assert verdict("convolution", [x, weight], result * f32(1.01), "tf32") == "fail"


@pytest.mark.parametrize("narrow", [zoo.tf32, gpu.rounded_to_tf32])
@pytest.mark.parametrize("data", ["gaussian", "one-signed", "constant", "two-level"])
def test_tf32_attention(rng, data, narrow):
    q, k, v = (f32(gpu.DATA[data](rng, (length, 128))) for length in (16, 512, 512))
    # As Triton's kernels do, it scales q before the product, and normalises last.
    scores = gpu.narrowed_product(q * f32(128**-0.5 * np.log2(np.e)), k.T, narrow)
    powers = np.exp2(scores - scores.max(-1, keepdims=True))
    result = gpu.narrowed_product(powers, v, narrow) / powers.sum(-1, keepdims=True)
    assert verdict("attention", [q, k, v], result, "tf32") == "pass"
    if data == "gaussian":
        assert verdict("attention", [q, k, v], result * f32(1.08), "tf32") == "fail"


@pytest.mark.parametrize("setting", sweep.SETTINGS)
def test_a_result_that_is_twice_too_large_breaks_the_worst_case_bound(rng, setting):
    _, operand, result, _ = sweep.SETTINGS[setting]
    a, b = gpu.operands("one-signed", rng, operand, 256)
    judgement = optape.judge(
        "matmul", [a, b], (2 * gpu.exact(a, b)).astype(result), numerics=setting
    )
    assert (judgement.verdict, judgement.exceeds_hard_bound) == ("fail", True)
