"""PyTorch's CUDA kernels where they differ from the CPU's, emulated on forged tapes."""

import numpy as np
import pytest

import gpu_zoo as gpu
import kernel_zoo as zoo
from forgery import forge
from kernel_zoo import bf16, f16, f32


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def verdicts(workspace, calls, device="cuda:0", numerics=()):
    tape = workspace.folder / f"tape-of-{device[:3]}"
    forge(tape, calls, device=device, numerics=numerics)
    return [call["verdict"] for call in workspace.verify(source=tape).calls()]


def dense(x, dtype=None):
    return np.ascontiguousarray(x, dtype)


def test_batch_norm_in_evaluation_returns_its_running_statistics(workspace, rng):
    x = rng.normal(size=(3, 20, 7)).astype(bf16)
    weight, bias, mean, variance = rng.uniform(0.5, 2, (4, 20)).astype(bf16)
    inverse = 1 / np.sqrt(variance.astype(f32) + f32(1e-5))
    y = (x.swapaxes(1, 2).astype(f32) - mean) * inverse * weight + bias
    y = dense(y.swapaxes(1, 2), bf16)
    arguments = {"input": x, "weight": weight, "bias": bias, "running_mean": mean}
    arguments |= {"running_var": variance, "momentum": 0.1, "eps": 1e-5}
    calls = [
        (f"aten.{name}.default", arguments | flags, [y, mean.astype(f32), saved])
        for name, flags in [
            ("native_batch_norm", {"training": False}),
            ("_native_batch_norm_legit", {"training": False}),
            ("_native_batch_norm_legit_no_training", {}),
        ]
        for saved in (inverse, variance.astype(f32))
    ]
    assert verdicts(workspace, calls) == ["pass", "fail"] * 3


def scan_in_blocks(x, block):
    """Sklansky's scan of each block, whose first element takes on the total so far."""
    sums = x.copy()
    for start in range(0, x.shape[1], block):
        part = sums[:, start : start + block]
        if start:
            part[:, 0] += sums[:, start - 1]
        for step in 2 ** np.arange(int(np.log2(block))):
            targets = np.flatnonzero(np.arange(part.shape[1]) & step)
            part[:, targets] += part[:, targets // step * step - 1]
    return sums


@pytest.mark.parametrize("dtype", [bf16, f16])
def test_a_16_bit_cumsum_stores_its_partial_sums(workspace, rng, dtype):
    def call(x, sums):
        return "aten.cumsum.default", {"self": x, "dim": 1}, [sums]

    inputs = [dense(draw(rng, (40, 300)), dtype) for draw in gpu.DATA.values()]
    right = [
        call(x, sums)
        for x in inputs
        for sums in (np.cumsum(x, 1, dtype), scan_in_blocks(x, 32), scan_in_blocks(x, 512))
    ]
    wrong = [call(x, np.cumsum(x, 1, dtype) - x) for x in inputs]
    found = verdicts(workspace, right + wrong)
    assert found[len(right) :] == ["fail"] * len(wrong)
    # Adding equal terms one by one in bf16 loses over a tenth of the sum: legal, and no check.
    assert set(found[: len(right)]) <= {"pass", "unchecked"}
    assert found[:9] == ["pass"] * 9
    assert verdicts(workspace, right[:1], "cpu") == ["fail"]


def test_other_16_bit_scans_do_too(workspace, rng):
    x = rng.normal(1, 0.01, (8, 2000)).astype(f16)
    sums = x.copy()
    for i in range(1, x.shape[1]):
        sums[:, i] = np.logaddexp(sums[:, i - 1].astype(f32), x[:, i])
    calls = [
        ("aten.cumprod.default", {"self": x, "dim": 1}, [np.cumprod(x, 1, f16)]),
        ("aten.logcumsumexp.default", {"self": x, "dim": 1}, [sums]),
    ]
    assert set(verdicts(workspace, calls)) <= {"pass", "unchecked"}


def test_addmm_activation_has_the_tanh_gelu_on_cuda_alone(workspace, rng):
    a, b, bias = (f32(rng.normal(size=shape)) for shape in [(30, 4), (4, 30), 30])
    arguments = {"self": bias, "mat1": a, "mat2": b, "beta": 1, "alpha": 1, "use_gelu": True}
    forms = zoo.GELU["erf"], zoo.GELU_BUGS["tanh for erf"], zoo.GELU_BUGS["sigmoid for erf"]
    erf, tanh, sigmoid = (
        ("aten._addmm_activation.default", arguments, [f32(form(a @ b + bias, f32))])
        for form in forms
    )
    assert verdicts(workspace, [tanh, sigmoid]) == ["pass", "fail"]
    assert verdicts(workspace, [erf, tanh], "cpu") == ["pass", "fail"]


def test_addmv_rounds_its_scalars(workspace, rng):
    matrix, vector, addend = (rng.normal(size=shape).astype(bf16) for shape in [(300, 9), 9, 300])
    arguments = {"self": addend, "mat": matrix, "vec": vector, "beta": 0.3, "alpha": 0.7}
    result = float(bf16(0.7)) * gpu.exact(matrix, vector) + float(bf16(0.3)) * addend.astype(float)
    calls = [("aten.addmv.default", arguments, [(x * result).astype(bf16)]) for x in (1, 1.03)]
    assert verdicts(workspace, calls) == ["pass", "fail"]


def test_scaled_mm_with_fast_accumulation(workspace, rng):
    a, b = map(dense, gpu.operands("gaussian", rng, gpu.e4m3, 4096, 16, 16))
    arguments = {"self": a, "mat2": b, "scale_a": f32([0.5]), "scale_b": f32([3])}
    arguments |= {"out_dtype": "float32", "use_fast_accum": True}
    result = 1.5 * gpu.fp8_unit(a, b, period=None)
    calls = [("aten._scaled_mm.default", arguments, [dense(x * result, f32)]) for x in (1, 1.03)]
    assert verdicts(workspace, calls, numerics=["fp8-accumulator"]) == ["pass", "fail"]


@pytest.mark.parametrize(
    ("dtype", "numerics", "narrow"),
    [(f32, [], f32), (f32, ["tf32"], zoo.tf32), (f16, [], lambda x: x.astype(f16).astype(f32))],
)
def test_cudnn_may_convolve_by_a_transform(workspace, rng, dtype, numerics, narrow):
    calls = []
    for channels in (3, 256):
        x = np.maximum(rng.normal(size=(2, channels, 18, 18)), 0).astype(dtype)
        x[1, :, :7] = 0
        weight = rng.normal(size=(16, channels, 3, 3)).astype(dtype)
        arguments = {"input": x, "weight": weight, "bias": None, "stride": [1, 1]}
        arguments |= {"padding": [0, 0], "dilation": [1, 1], "transposed": False}
        arguments |= {"output_padding": [0, 0], "groups": 1}
        tiled = gpu.winograd(x, weight, narrow)
        for result in (tiled, gpu.by_fourier(x, weight), 1.03 * tiled):
            calls.append(("aten.convolution.default", arguments, [dense(result, dtype)]))
    assert verdicts(workspace, calls, numerics=numerics) == ["pass", "pass", "fail"] * 2


def test_a_median_may_point_at_any_of_its_equals(workspace):
    arguments = {"self": f32([[2, 1, 2, 2, 3]]), "dim": 1, "keepdim": False}
    calls = [("aten.median.dim", arguments, [f32([2]), np.array([i])]) for i in range(4)]
    assert verdicts(workspace, calls) == ["pass", "fail", "pass", "pass"]


def test_outputs_that_were_not_asked_for_may_be_missing(workspace):
    arguments = {"self": f32([[2], [1], [2]]), "dim": 0, "sorted": True, "return_inverse": False}
    results = [f32([[1], [2]]), np.zeros(0, int), np.zeros(0, int)]
    calls = [
        ("aten.unique_dim.default", arguments | {"return_counts": x}, results)
        for x in (False, True)
    ]
    assert verdicts(workspace, calls) == ["pass", "fail"]


def test_an_embeddings_gradient_is_summed_in_16_bits(workspace, rng):
    gradient = rng.normal(size=(3072, 64)).astype(bf16)
    arguments = {"grad_output": gradient, "indices": np.zeros(3072, int), "num_weights": 1}
    arguments |= {"padding_idx": -1, "scale_grad_by_freq": False}
    chunks = gradient.astype(f32).reshape(-1, 32, 1, 64).sum(1)
    call = (
        "aten.embedding_dense_backward.default",
        arguments,
        [zoo.running_sum(chunks, bf16).astype(bf16)],
    )
    assert verdicts(workspace, [call])[0] in ("pass", "unchecked")


def attention_and_its_backward(seed, dropout):
    """The same calls for each seed, but for the memory that holds the random state."""
    q = np.ones((1, 1, 1, 8), f32)
    sums = np.full((1, 1, 1), 8**0.5, f32)
    state = {"philox_seed": np.array(seed), "philox_offset": np.array(3 * seed)}
    common = {"query": q, "key": q, "value": q, "attn_bias": None, "dropout_p": dropout}
    name = "aten._scaled_dot_product_efficient_attention"
    return [
        (f"{name}.default", common | {"compute_log_sumexp": True}, [q, sums, *state.values()]),
        (f"{name}_backward.default", common | {"grad_out_": q} | state, [0 * q, 0 * q, q, None]),
    ]


@pytest.mark.parametrize(("dropout", "status"), [(0.0, 0), (0.5, 1)])
def test_a_random_state_that_was_never_written_is_no_difference(workspace, dropout, status):
    for seed in (1, 2):
        forge(
            workspace.folder / str(seed), attention_and_its_backward(seed, dropout), device="cuda:0"
        )
    assert workspace.optape("diff", "1", "2", "--exact").status == status


@pytest.mark.parametrize(("row", "status"), [(3, 0), (2, 1)])
def test_nor_are_the_rows_beyond_a_grouped_products_last_group(workspace, row, status):
    arguments = {"self": np.ones((4, 8), bf16), "mat2": np.ones((2, 8, 8), bf16)}
    for garbage in (1, 2):
        result = np.full((4, 8), 8, bf16)
        result[row] = garbage
        call = "aten._grouped_mm.default", arguments | {"offs": np.int32([1, 3])}, [result]
        forge(workspace.folder / str(garbage), [call], device="cuda:0")
    assert workspace.optape("diff", "1", "2", "--exact").status == status


def test_a_replay_need_not_repeat_a_workspace(workspace):
    arguments = {"log_probs": np.zeros((2, 1, 2), f32), "targets": np.array([[1]])}
    arguments |= {"input_lengths": [1], "target_lengths": [1], "blank": 0, "zero_infinity": False}
    workspace.tape = workspace.folder / "tape"
    losses = [-np.zeros(1, f32), np.ones(1, f32)]
    garbage = np.full((1, 2, 3), 77, f32)
    forge(workspace.tape, [("aten._ctc_loss.default", arguments, [x, garbage]) for x in losses])
    calls = workspace.replay("--engine=torch", "--rtol=1e-6").calls()
    assert [call["replayed"]["verdict"] for call in calls] == ["pass", "fail"]
