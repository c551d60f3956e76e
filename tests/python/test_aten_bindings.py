"""Each binding passes PyTorch's output, and fails it zeroed or scaled by 1.1."""

import re

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from harness import ROOT, recorded
from sabotage import Kernels

aten = torch.ops.aten
torch.manual_seed(0)
X, Y, Z = torch.rand(3, 6, 40) * 0.8 + 0.1
W, V, ROW = torch.randn(40, 9), torch.randn(40), torch.randn(9)
I, J = torch.randint(1, 50, (2, 6, 40))  # noqa: E741
MASK, INDEX, PLACES = X > 0.3, torch.tensor([4, 0, 2]), torch.rand(6, 40).argsort()[:, :5]
Q, K = torch.randn(2, 4, 33, 16), torch.randn(2, 2, 37, 16)
FULL_K, BIAS = K.repeat_interleave(2, 1), torch.randn(2, 4, 33, 37)
IMAGE, FILTERS = torch.randn(2, 4, 9, 8), torch.randn(6, 2, 3, 2)
A8, B8 = torch.randn(16, 32).to(torch.float8_e4m3fn), torch.randn(16, 32).to(torch.float8_e4m3fn).T
CONVOLUTION = (IMAGE, FILTERS, ROW[:6], [2, 1], [1, 0], [1, 2], False, [0, 0], 2)


UNARY = """
    acos asin atan cos erf exp exp2 expm1 log log10 log1p log2 reciprocal rsqrt sigmoid silu sin
    sqrt tan tanh abs neg relu sign gelu clone lift_fresh_copy tril triu ones_like zeros_like
    zero_ sum mean var std var_mean std_mean linalg_vector_norm max min amax amin argmax argmin
    sort
"""
BINARY = """
    add sub rsub mul div pow atan2 maximum minimum ge gt le lt ne add_ copy_ clamp_min clamp_max
"""


def names(text):
    return text.split()


CALLS = [
    *[(name, X) for name in names(UNARY)],
    *[(name, X * 9) for name in names("ceil floor round trunc")],
    *[(name, X, Y) for name in names(BINARY)],
    *[
        (name, I, J)
        for name in names("bitwise_and bitwise_or bitwise_xor floor_divide remainder eq")
    ],
    *[(name, MASK, Y > 0.5) for name in names("logical_and logical_or logical_xor")],
    *[
        (name, torch.tensor([-77, 100, 5, 64]).char(), torch.tensor([1, 4, 9, 0]).char())
        for name in names("bitwise_left_shift bitwise_right_shift __lshift__ __rshift__")
    ],
    *[(name, MASK) for name in names("logical_not bitwise_not all any")],
    *[(name, X, Y, Z) for name in names("addcmul addcdiv lerp")],
    *[(name, X, 1, False) for name in names("_softmax _log_softmax")],
    *[(name, [X, Y], 1) for name in names("cat stack")],
    *[(name, [3, 2]) for name in names("zeros ones")],
    *[(name, X, [3, 2]) for name in names("new_zeros new_ones repeat")],
    *[(name, X, 2.5) for name in names("full_like fill_")],
    *[(name, X, W) for name in names("mm matmul")],
    *[(name, V, V) for name in names("dot vdot")],
    *[(name, X, [INDEX, INDEX * 3]) for name in names("index _unsafe_index")],
    *[(name, X, [INDEX], Y[:3]) for name in names("index_put _index_put_impl_")],
    *[(name, X, 0, INDEX, Y[:3]) for name in names("index_copy index_add")],
    *[(name, X, 1, PLACES, Y) for name in names("scatter scatter_add")],
    *[(name, X, [40], V, V, 1e-5) for name in names("layer_norm native_layer_norm")],
    *[(name, X, [40], V, 1e-5) for name in names("rms_norm _fused_rms_norm")],
    ("leaky_relu", X - 0.5),
    ("hardtanh", X, 0.3, 0.6),
    ("threshold_backward", Y, X - 0.5, 0),
    ("roll", X, [2, -43], [0, 1]),
    ("_foreach_mul", [X, V], [2.0, 3.0]),
    ("_foreach_lerp", [X, Y], [Y, Z], 0.7),
    ("_foreach_addcdiv", [X, Y], [Y, Z], [Z, X], [0.5, -1e-4]),
    ("isinf", 1 / MASK.float()),
    ("isnan", (X - 0.5).sqrt()),
    ("where", MASK, X, Y),
    ("masked_fill", X, MASK, -2.0),
    ("clamp", X, 0.3, 0.6),
    ("full", [3], 2.5),
    ("new_full", X, [3], 2.5),
    ("scalar_tensor", 2.5),
    ("arange", 0.5, 30, 0.7),
    ("_to_copy", X),
    ("_local_scalar_dense", V[0]),
    ("flip", X, [0, 1]),
    ("constant_pad_nd", X, [1, 2], 3.0),
    ("embedding", X, INDEX),
    ("index_select", X, 1, INDEX),
    ("gather", X, 1, PLACES),
    ("take", X, PLACES),
    ("put", X, INDEX, V[:3]),
    ("index_fill", X, 0, INDEX, 2.0),
    ("cumsum", X, 1),
    ("topk", X, 5),
    ("_safe_softmax", X, 0),
    ("bmm", Q[0], FULL_K[0].mT),
    ("mv", X, V),
    ("addmm", ROW, X, W),
    ("_addmm_activation", ROW, X, W),
    ("addmv", ROW[:6], X, V),
    ("baddbmm", BIAS[0], Q[0], FULL_K[0].mT),
    ("linear", X, W.T, ROW),
    ("_int_mm", I.char(), J.char().T),
    ("_weight_int8pack_mm", torch.randn(4, 32), J[:, :32].char(), ROW[:6]),
    ("_scaled_mm", A8, B8, torch.tensor(0.5), torch.tensor(3.0), None, None, torch.bfloat16),
    ("convolution", *CONVOLUTION),
    (
        "convolution",
        torch.randn(1, 6, 5, 4),
        FILTERS,
        ROW[:4],
        [2, 3],
        [1, 0],
        [1, 1],
        True,
        [1, 2],
        2,
    ),
    ("_convolution", *CONVOLUTION, False, False, False, False),
    ("scaled_dot_product_attention", Q, FULL_K, FULL_K, BIAS > -1),
    ("_scaled_dot_product_flash_attention_for_cpu", Q, K, K, 0.0, True),
]
# PyTorch has these on accelerators only. Their stand-in returns what their schemas describe.
DEVICE_ATTENTION = [
    ("_scaled_dot_product_flash_attention", Q, K, K, 0.0, True),
    ("_scaled_dot_product_efficient_attention", Q, FULL_K, FULL_K, BIAS, True, 0.0, True),
    ("_scaled_dot_product_cudnn_attention", Q, K, K, BIAS, True),
    ("_scaled_dot_product_fused_attention_overrideable", Q, K, K, BIAS),
    ("_scaled_dot_product_attention_math_for_mps", Q, FULL_K, FULL_K, BIAS),
    ("_cudnn_attention_forward", Q, K, K, BIAS, None, None, 33, 37, True),
    (
        "_flash_attention_forward",
        *(x.transpose(1, 2) for x in (Q, K, K)),
        None,
        None,
        33,
        37,
        0.0,
        True,
        False,
    ),
    (
        "_efficient_attention_forward",
        *(x.transpose(1, 2) for x in (Q, FULL_K, FULL_K)),
        BIAS,
        None,
        None,
        None,
        None,
        0.0,
        2,
        True,
    ),
]


def device_attention(op, q, k, v, *rest, **kwargs):
    name, schema = op.overloadpacket.__name__, op._schema
    arguments = dict(zip([argument.name for argument in schema.arguments[3:]], rest))
    dtype = q.dtype
    heads_inner = name in ("_flash_attention_forward", "_efficient_attention_forward")
    q, k, v = (x.transpose(1, 2).double() if heads_inner else x.double() for x in (q, k, v))
    k, v = (x.repeat_interleave(4 // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / 4 + sum(x.double() for x in rest if isinstance(x, torch.Tensor))
    if arguments.get("is_causal") or arguments.get("custom_mask_type"):
        shift = 4 if "flash" in name or heads_inner else 0
        scores = scores.masked_fill(torch.ones(33, 37).tril(shift) == 0, -torch.inf)
    output, lse = scores.softmax(-1) @ v, scores.logsumexp(-1)
    lse = lse if dtype is torch.float64 else lse.float()
    if "efficient" in name:
        lse = torch.nn.functional.pad(lse, (0, 31), value=torch.inf)
    results = [torch.empty(0) if "Tensor" in str(result.type) else 0 for result in schema.returns]
    results[:2] = (
        output.transpose(1, 2) if heads_inner else output,
        lse[..., None] if "cudnn" in name else lse,
    )
    return tuple(results)


def spoiled(value, factor):
    if not isinstance(value, torch.Tensor):
        return value * factor
    if value.is_floating_point() and value.any():
        return value.mul_(factor)
    return value.copy_(value == 0)


def record_all(workspace, calls, dtype, factor=None):
    def kernel(op, *args, **kwargs):
        if any(op.overloadpacket.__name__ == name for name, *_ in DEVICE_ATTENTION):
            output, *rest = device_attention(op, *args, **kwargs)
            result = (output.to(dtype), *rest)
        else:
            result = op(*args, **kwargs)
        if factor is None:
            return result
        # A `_foreach_` operator is judged as a call for each of its tensors.
        count = len(result) if "_foreach_" in op.name() else 1
        first, *_ = [spoiled(leaf, factor) for leaf in tree_leaves(result)[:count]]
        return result if isinstance(result, (tuple, list)) else first

    def prepare(x):
        return x.to(dtype, copy=True) if x.dtype is torch.float32 and x.dim() else x.clone()

    prepared = tree_map_only(torch.Tensor, prepare, calls)
    with torch.inference_mode(), Kernels(kernel), workspace.recording():
        for name, *args in prepared:
            getattr(aten, name)(*args)


ALL = CALLS + DEVICE_ATTENTION
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


def test_every_binding_has_a_call_here():
    sources = "".join(path.read_text() for path in (ROOT / "src/bindings/aten").glob("*.cc"))
    bound = set(re.findall(r'table\["(\w+)"\]', sources))
    for listed in re.findall(r"const char\* name :\s*\{(.*?)\}", sources, re.DOTALL):
        bound |= set(re.findall(r'"(\w+)"', listed))
    bound |= {"_scaled_dot_product_" + name for name in re.findall(r'prefix \+ "(\w+)"', sources)}
    assert len(bound) > 140
    quantised = "".join(path.read_text() for path in ROOT.glob("tests/python/test_quantised_*.py"))
    bound -= set(re.findall(r"\.(\w+)", quantised))
    # Dropout is random, and has its own test in test_training_operators.py.
    assert bound - {re.sub("(?<!_)_$", "", name) for name, *_ in ALL} == {"native_dropout"}


def calls_for(dtype):
    return [call for call in ALL if dtype is not torch.float64 or call[0] != "_weight_int8pack_mm"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch_and_the_cpu_engine_pass_by_the_oracle(workspace, dtype):
    record_all(workspace, calls_for(dtype), dtype)
    replayed = workspace.replay("--engine=cpu").calls()
    assert len(replayed) >= len(calls_for(dtype))
    for side in ("recorded", "replayed"):
        others = [
            (c["op"], c[side])
            for c in replayed
            if (c[side]["verdict"], c[side]["method"]) != ("pass", "oracle")
        ]
        assert others == []


@pytest.mark.parametrize("factor", [0, 1.1])
@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_spoiled_outputs_fail(workspace, dtype, factor):
    record_all(workspace, ALL, dtype, factor)
    assert [call["op"] for call in workspace.verify().calls() if call["verdict"] != "fail"] == []


def test_the_torch_engine_runs_them_all(workspace):
    record_all(workspace, CALLS, torch.float32)
    replayed = workspace.replay("--engine=torch", "--fail-on=unchecked")
    assert [
        (c["op"], c["replayed"]) for c in replayed.calls() if c["replayed"]["verdict"] != "pass"
    ] == []


def verdict_with(workspace, result, op, *args, **kwargs):
    with Kernels(lambda *_, **__: result), workspace.recording():
        op(*args, **kwargs)
    (call,) = workspace.verify().calls()
    return call["verdict"]


def test_ties_leave_a_choice_and_nothing_more(workspace):
    x, t = torch.tensor([5.0, 7, 5, 7, 1]), torch.tensor
    for expected, result, op, args, options in [
        ("pass", t(3), aten.argmax, [x], {}),
        ("fail", t(2), aten.argmax, [x], {}),
        ("pass", (t([7.0, 7, 5]), t([3, 1, 2])), aten.topk, [x, 3], {}),
        ("fail", (t([7.0, 7, 5]), t([1, 1, 2])), aten.topk, [x, 3], {}),
        ("fail", (t([5.0, 7, 7]), t([0, 1, 3])), aten.topk, [x, 3], {}),
        ("pass", (t([5.0, 7, 7]), t([0, 1, 3])), aten.topk, [x, 3], {"sorted": False}),
        ("pass", (t([1.0, 5, 5, 7, 7]), t([4, 2, 0, 1, 3])), aten.sort, [x], {}),
        ("fail", (t([1.0, 5, 5, 7, 7]), t([4, 2, 0, 1, 3])), aten.sort, [x], {"stable": True}),
        ("pass", t([5.0, 0]), aten.index_put, [t([0.0, 0]), [t([0, 0])], x[:2]], {}),
        ("fail", t([12.0, 0]), aten.index_put, [t([0.0, 0]), [t([0, 0])], x[:2]], {}),
    ]:
        assert verdict_with(workspace, result, op, *args, **options) == expected, (op, result)


def test_a_result_of_a_coarser_dtype_fails(workspace):
    assert verdict_with(workspace, (X @ W).half(), aten.mm, X, W) == "fail"


def test_a_wrong_log_sum_exp_fails(workspace):
    op = aten._scaled_dot_product_flash_attention_for_cpu
    output, lse = op(Q, K, K)
    assert verdict_with(workspace, (output, lse + 1e-3), op, Q, K, K) == "fail"


def test_an_option_that_is_not_modelled_goes_to_the_fallback(workspace):
    with workspace.recording():
        torch.round(X, decimals=1)
    (call,) = workspace.verify().calls()
    assert (call["verdict"], call["method"]) == ("unchecked", "fallback")


def test_torchs_switches_are_recorded_and_honoured(workspace):
    coarse = X.bfloat16().float() @ W.bfloat16().float()
    assert verdict_with(workspace, coarse, aten.mm, X, W) == "fail"
    torch.set_float32_matmul_precision("medium")
    try:
        assert verdict_with(workspace, coarse, aten.mm, X, W) == "pass"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert recorded(workspace.tape)[0].numerics == ["bf16-products"]
    tiny = torch.full((4,), 1e-30)
    with workspace.recording():
        torch.set_flush_denormal(True)
        flushed = tiny * 1e-10
        torch.set_flush_denormal(False)
    assert not flushed.any()
    assert workspace.verify().calls("pass")[0]["numerics"] == ["flush-subnormals"]


def test_cudas_defaults_apply_to_cuda_alone():
    from optape._switches import declared

    assert declared("conv", "cuda", torch.float32) == ("tf32",)
    assert declared("matmul", "cuda", torch.bfloat16) == ("split-k-16",)
    assert declared("matmul", "cuda", torch.float32) == ()
    assert declared("conv", "cpu", torch.float32) == declared("matmul", "cpu", torch.bfloat16) == ()
