"""Products and attention on quantised operands, as core ops and as PyTorch's operators."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from torchao.prototype.mx_formats.utils import to_blocked

import optape
import quantised_zoo as zoo
from forgery import forge
from harness import recorded
from sabotage import Kernels, spoiling

aten, F8, f32, bf16 = torch.ops.aten, torch.float8_e4m3fn, np.float32, ml_dtypes.bfloat16
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def verdict(op, inputs, output, attributes):
    return optape.judge(op, inputs, output, **attributes).verdict


@pytest.mark.parametrize("bug", zoo.BUGS)
def test_planted_bugs_fail(rng, bug):
    assert verdict(*zoo.BUGS[bug](rng)) == "pass"
    assert verdict(*zoo.BUGS[bug](rng, bug)) == "fail"


@pytest.mark.parametrize("dtype", [bf16, np.float16, f32])
@pytest.mark.parametrize(("depth", "group"), [(1000, 128), (4096, 32), (2048, 2048)])
def test_4_bit_weights_at_other_sizes(rng, dtype, depth, group):
    sizes = {"dtype": dtype, "depth": depth, "group": group, "rows": 40}
    assert verdict(*zoo.int4_product(rng, **sizes)) == "pass"
    assert (
        verdict(*zoo.int4_product(rng, "a zero point off by one", is_rare=True, **sizes)) == "fail"
    )


@pytest.mark.parametrize("mean", [0, 1, 30])
def test_ways_to_dequantise_in_16_bits(rng, mean):
    x = (rng.standard_normal((16, 2048), f32) + mean).astype(bf16)
    codes = rng.integers(0, 16, (96, 2048), np.uint8)
    scale = rng.uniform(0.01, 0.02, (96, 1)).astype(bf16)
    offset = (scale.astype(f32) * rng.uniform(-8, -7, (96, 1))).astype(bf16)
    wide, s, z = x.astype(f32), scale.astype(f32), offset.astype(f32)
    outputs = [
        wide @ (codes * s + z).astype(bf16).astype(f32).T,
        wide @ (codes.astype(bf16) * scale + offset).astype(f32).T,
        wide @ codes.astype(f32).T * s.T + wide.sum(-1, keepdims=True) * z.T,
    ]
    attributes = {"b_format": "u4x2", "b_scale": scale, "b_offset": offset, "transpose_b": True}
    for output in outputs:
        assert verdict("matmul", [x, zoo.pack(codes)], output.astype(bf16), attributes) == "pass"


def test_a_product_of_codes_alone_is_exact(rng):
    a, codes = rng.integers(0, 256, (3, 64), np.uint8), rng.integers(0, 16, (5, 64), np.uint8)
    output = (a.astype(np.int32) - 100) @ codes.T.astype(np.int32)
    attributes = {"a_zero_point": 100, "b_format": "u4x2", "transpose_b": True}
    assert verdict("matmul", [a, zoo.pack(codes)], output, attributes) == "pass"
    assert verdict("matmul", [a, zoo.pack(codes)], output + 1, attributes) == "fail"


def test_weights_packed_down_the_columns_of_words(rng):
    """As GPTQ stores them."""
    x, codes = rng.standard_normal((2, 3, 64), f32), rng.integers(0, 16, (64, 5), np.uint8)
    words = zoo.pack(np.ascontiguousarray(codes.T)).view(np.int32).T.copy()
    scale = rng.random((2, 5), f32)
    output = x @ ((codes - f32(8)) * np.repeat(scale, 32, 0))
    attributes = {"b_format": "u4x2", "b_scale": scale, "b_zero_point": 8}
    assert verdict("matmul", [x, words], output, attributes) == "pass"
    assert verdict("matmul", [x, words], output, {**attributes, "b_zero_point": 7}) == "fail"
    with pytest.raises(optape.OptapeError, match=r"rows of 64 values, and b .* has columns of 56"):
        verdict("matmul", [x, words[:7]], output, attributes)


@pytest.mark.parametrize("dtype", [f32, bf16])
@pytest.mark.parametrize(
    ("setting", "group", "top"),
    [
        ("int8", 512, 127),
        ("int8", 32, 127),
        ("int8", 512, 127.5),
        ("fp8", 128, 448),
        ("fp8", 4096, 448),
    ],
)
def test_a_kernel_that_quantises_its_activations_has_to_say_so(rng, dtype, setting, group, top):
    x = rng.standard_normal((8, 512), f32).astype(dtype)
    x[3] *= 50
    codes, scale = rng.integers(-127, 128, (512, 64), np.int8), rng.random(64, f32)
    groups = x.astype(f32).reshape(-1, group)
    steps = np.abs(groups).max(-1, keepdims=True) / f32(top)

    def judged(rounding, **options):
        used = (rounding(groups / steps).astype(f32) * steps).reshape(x.shape)
        output = (used @ codes.astype(f32) * scale).astype(dtype)
        return optape.judge("matmul", [x, codes], output, b_scale=scale, **options)

    def rounding(q):
        return np.round(q).clip(-128, 127) if setting == "int8" else q.astype(zoo.e4m3)

    name = f"activations-{setting}"
    assert judged(rounding, numerics=name).ok
    assert judged(lambda q: q, numerics=name).ok
    assert (
        judged(
            lambda q: np.floor(q / 4) * 4 if dtype is bf16 else np.trunc(q), numerics=name
        ).verdict
        == "fail"
    )
    if dtype is f32:
        undeclared = judged(rounding)
        assert (undeclared.verdict, undeclared.explained_by) == ("fail", (name,))


def test_the_setting_holds_for_a_traced_reference(workspace):
    def reference(x, codes, scale):
        return x @ (codes * scale).T

    @optape.api(reference=reference)
    def product(x, codes, scale):
        step = x.abs().amax(-1, keepdim=True) / 127
        return reference((x / step).round() * step, codes, scale)

    with workspace.recording():
        product(torch.randn(8, 256), torch.randint(-127, 128, (32, 256)).char(), torch.rand(32, 1))
    (call,) = workspace.verify().calls(op="product")
    assert call["verdict"] == "fail"
    assert "activations-int8" in call["explained_by"]
    assert workspace.verify("--numerics=activations-int8").calls("pass", "product")


def verdicts_with(workspace, result, op, *args, **kwargs):
    """For an operator that has no kernel here: of this result, and of one that is 3% too large."""
    for factor in (1, 1.03):
        output = (result * factor).bfloat16()
        with Kernels(lambda *_, y=output, **__: y), workspace.recording():
            op(*args, **kwargs)
        yield from (call["verdict"] for call in workspace.verify().calls())


def block_scaled(kind, rows, depth=256):
    """Codes, their plain scales and their values."""
    x = torch.randn(rows, depth) * torch.rand(rows, depth // 32).repeat_interleave(32, 1)
    if kind == "nvfp4":
        own = NVFP4Tensor.to_nvfp4(x)
    else:
        own = MXTensor.to_mx(x, F8 if kind == "mxfp8" else torch.float4_e2m1fn_x2)
    codes = own.qdata if kind == "mxfp8" else own.qdata.view(torch.float4_e2m1fn_x2)
    return codes, own.scale, own.dequantize(torch.float32)


@pytest.mark.parametrize("kind", ["mxfp8", "mxfp4", "nvfp4"])
def test_scaled_mm_with_swizzled_scales(workspace, kind):
    (a, a_scale, x), (b, b_scale, y) = block_scaled(kind, 130), block_scaled(kind, 48)
    a_scale, b_scale, bias = to_blocked(a_scale), to_blocked(b_scale), torch.randn(48).bfloat16()
    arguments = a, b.T, a_scale, b_scale, bias, None, torch.bfloat16
    assert [*verdicts_with(workspace, x @ y.T + bias, aten._scaled_mm, *arguments)] == [
        "pass",
        "fail",
    ]
    extra = [torch.tensor(0.5)] * (kind == "nvfp4")
    recipe = [2, 0] if extra else [3]
    arguments = a, b.T, [a_scale, *extra], recipe, [1], [b_scale, *extra], recipe, [1]
    result = x @ y.T / (4 if extra else 1)
    found = verdicts_with(workspace, result, aten._scaled_mm_v2, *arguments, None, torch.bfloat16)
    assert [*found] == ["pass", "fail"]


def test_scaled_mm_with_blocks_of_128(workspace):
    a, b = torch.randn(16, 384).to(F8), torch.randn(256, 384).to(F8).T
    a_scale, b_scale = torch.rand(16, 3), torch.rand(3, 2)
    result = (a.float() * a_scale.repeat_interleave(128, 1)) @ (
        b.float() * b_scale.kron(torch.ones(128, 128))
    )
    arguments = a, b, a_scale, b_scale, None, None, torch.bfloat16, True
    assert [*verdicts_with(workspace, result, aten._scaled_mm, *arguments)] == ["pass", "fail"]
    padded = torch.cat([b_scale, torch.zeros(1, 2)])
    arguments = a, b, [a_scale], [4], [], [padded], [5], [], None, torch.bfloat16
    assert [*verdicts_with(workspace, result, aten._scaled_mm_v2, *arguments)] == ["pass", "fail"]


@pytest.mark.parametrize("ranks", [(2, 3), (3, 3), (3, 2), (2, 2)])
def test_scaled_grouped_mm(workspace, ranks):
    sizes = [16, 0, 32] if 2 in ranks else [16] * 3
    parts = []
    for size in sizes:
        rows, columns, depth = {(2, 3): (size, 16, 32), (3, 2): (16, size, 32)}.get(
            ranks, (16, 16, size)
        )
        parts.append(
            [torch.randn(n, depth).to(F8).float() for n in (rows, columns)]
            + [torch.rand(rows), torch.rand(columns)]
        )
    products = [a @ b.T * s[:, None] * t for a, b, s, t in parts]
    a, b, a_scale, b_scale = zip(*parts)

    def joined(tensors, rank, axis):
        return torch.stack(tensors) if rank == 3 else torch.cat(tensors, axis)

    axis = -(ranks == (2, 2))
    operands = joined(a, ranks[0], axis).to(F8), joined(b, ranks[1], axis).to(F8).mT
    scales = joined(a_scale, ranks[0], 0), joined(b_scale, ranks[1], 0)
    ends = torch.tensor(sizes).cumsum(0).int() if 2 in ranks else None
    result = joined(products, 3 if ranks[0] == ranks[1] else 2, ranks[0] - 2)
    found = verdicts_with(workspace, result, aten._scaled_grouped_mm, *operands, *scales, ends)
    assert [*found] == ["pass", "fail"]


def test_scaled_grouped_mm_pads_each_groups_scales(workspace):
    tokens, experts = (
        [block_scaled("mxfp8", n) for n in (32, 160)],
        [block_scaled("mxfp8", 32) for _ in "ab"],
    )
    a, b = torch.cat([x[0] for x in tokens]), torch.stack([x[0] for x in experts]).mT
    a_scale = torch.cat([to_blocked(x[1]).view(torch.uint8) for x in tokens]).view(
        torch.float8_e8m0fnu
    )
    b_scale = torch.stack([to_blocked(x[1]).view(torch.uint8) for x in experts]).view(a_scale.dtype)
    result = torch.cat([x[2] @ w[2].T for x, w in zip(tokens, experts)])
    arguments = (
        a,
        b,
        [a_scale.view(-1, 8)],
        [3],
        [1],
        [b_scale],
        [3],
        [1],
        torch.tensor([32, 192]).int(),
    )
    assert [*verdicts_with(workspace, result, aten._scaled_grouped_mm_v2, *arguments)] == [
        "pass",
        "fail",
    ]


INT4_PROGRAM = """
    for rows, dtype in [(16, torch.float32), (80, torch.bfloat16), (192, torch.float16)]:
        packed = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (rows, 256)).int(), 1)
        x, numbers = torch.randn(5, 256).to(dtype), torch.rand(4, rows, 2).to(dtype)
        torch._weight_int4pack_mm_for_cpu(x, packed, 64, numbers)
"""


@pytest.mark.parametrize("unit", ["default", "avx2", None])
def test_the_int4_layout_of_each_processor(workspace, unit):
    run = workspace.run(INT4_PROGRAM, env=unit and {"ATEN_CPU_CAPABILITY": unit})
    assert [call["verdict"] for call in run.calls(op="int4pack")] == ["pass"] * 6


@pytest.mark.parametrize("tiles", [2, 8])
def test_the_int4_layout_of_cuda(workspace, rng, tiles):
    codes = rng.integers(0, 16, (16, 256), np.uint8)
    # A column is (step, word, quarter, lane, parity), and a row is (tile, lane group).
    split = codes.reshape(2, 8, -1, tiles // 2, 4, 4, 2).transpose(0, 2, 1, 5, 3, 6, 4)
    packed = zoo.pack(split.reshape(-1)).view(np.int32).reshape(2, -1, 32, tiles // 2)
    x, numbers = rng.standard_normal((3, 256)).astype(bf16), rng.random((8, 16, 2)).astype(bf16)
    scale, offset = np.repeat(numbers.astype(f32), 32, 0).transpose(2, 0, 1)
    weights = ((codes.T - f32(8)) * scale + offset).astype(bf16).astype(f32)
    arguments = {"self": x, "mat2": packed, "qGroupSize": 32, "qScaleAndZeros": numbers}
    even_first = zoo.pack(codes.reshape(16, -1, 2)[..., ::-1].reshape(16, -1))
    calls = [
        (
            "aten._convert_weight_to_int4pack.default",
            {"self": even_first, "innerKTiles": tiles},
            [packed],
        )
    ]
    for used in (weights, np.roll(weights, 1, 0)):
        calls.append(
            ("aten._weight_int4pack_mm.default", arguments, [(x.astype(f32) @ used).astype(bf16)])
        )
    forge(workspace.folder / "tape", calls, device="cuda:0")
    assert [call["verdict"] for call in workspace.verify(source="tape").calls()] == [
        "pass",
        "pass",
        "fail",
    ]


def test_a_wrong_int4_product_fails_and_is_replayed(workspace):
    packed = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (64, 128)).int(), 1)
    x, numbers = torch.randn(3, 128).bfloat16(), torch.rand(4, 64, 2).bfloat16()
    with spoiling("_weight_int4pack_mm_for_cpu", lambda y: y.mul_(1.01)), workspace.recording():
        torch._weight_int4pack_mm_for_cpu(x, packed, 32, numbers)
    for engine in ("torch", "cpu"):
        (call,) = workspace.replay(f"--engine={engine}").calls()
        assert (call["recorded"]["verdict"], call["replayed"]["verdict"]) == ("fail", "pass")


@pytest.mark.parametrize("per_channel", [False, True])
def test_the_layers_of_torch_ao(workspace, per_channel):
    library, weight, bias, x = (
        torch.ops.quantized,
        torch.randn(24, 96),
        torch.randn(24),
        torch.randn(2, 5, 96),
    )

    def run():
        scales, zeros = torch.rand(24).double() / 50 + 0.02, torch.zeros(24).long()
        codes = (
            torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
            if per_channel
            else torch.quantize_per_tensor(weight, 0.03, 0, torch.qint8)
        )
        layer, halves = (
            library.linear_prepack(codes, bias),
            library.linear_prepack_fp16(weight, bias),
        )
        library.linear_dynamic(x, layer, True), library.linear_relu_dynamic(x, layer, True)
        library.linear_dynamic(x * 1e-5, library.linear_prepack(codes), True)
        library.linear_dynamic_fp16(x, halves)
        library.linear(
            torch.quantize_per_tensor(x, 0.06, 64, torch.quint8), layer, 0.3, 120
        ).dequantize()
        codes.int_repr()

    with workspace.recording(
        include=["quantized.*", "*quantize*", "int_repr"], exclude=["*prepack_fp16*"]
    ):
        run()
    calls = workspace.replay("--engine=torch").calls()
    assert len(calls) == 11
    assert [
        (c["op"], c[side])
        for c in calls
        for side in ("recorded", "replayed")
        if c[side]["verdict"] != "pass"
    ] == []
    codes = recorded(workspace.tape, "int_repr")[0].arguments["self"][0]
    np.testing.assert_array_equal(codes, recorded(workspace.tape, "int_repr")[0].results[0])
    with spoiling("linear_dynamic", lambda y: y.mul_(1.003)), workspace.recording():
        run()
    assert [call["verdict"] for call in workspace.verify().calls(op="linear_dynamic.")] == [
        "fail"
    ] * 2


def test_mslks_products(workspace):
    library = torch.library.Library("mslk", "FRAGMENT")
    library.define("bf16i4bf16_rowwise(Tensor X, Tensor W, Tensor scale, Tensor zero) -> Tensor")
    library.define(
        "f8f8bf16_rowwise(Tensor XQ, Tensor WQ, Tensor x_scale, Tensor w_scale, Tensor? bias=None,"
        " bool use_fast_accum=True) -> Tensor"
    )
    x, codes = torch.randn(4, 128).bfloat16(), torch.randint(-8, 8, (16, 128)).char()
    scale, offset = torch.rand(2, 4, 16).bfloat16()
    weights = codes.T * scale.float().repeat_interleave(32, 0) + offset.repeat_interleave(32, 0)
    arguments = x, codes[:, ::2] & 15 | codes[:, 1::2] << 4, scale, offset
    assert [
        *verdicts_with(
            workspace, x.float() @ weights, torch.ops.mslk.bf16i4bf16_rowwise, *arguments
        )
    ] == ["pass", "fail"]
    a, b, s, t = x.to(F8), codes.to(F8), torch.rand(4, 1), torch.rand(16, 1)
    result = a.float() * s @ (b.float() * t).T
    assert [*verdicts_with(workspace, result, torch.ops.mslk.f8f8bf16_rowwise, a, b, s, t)] == [
        "pass",
        "fail",
    ]


@pytest.mark.parametrize("per_head", [False, True])
def test_attention_with_an_fp8_cache(per_head):
    q, (k, v) = torch.randn(2, 4, 3, 32).bfloat16(), (torch.randn(2, 2, 2, 40, 32) * 30).to(F8)
    k_scale, v_scale = torch.rand(2, *[2, 2] * per_head) / 30 + 0.02

    def judged(used_k, used_v):
        keys, values = (
            (x.float() * s[..., None, None]).bfloat16() for x, s in ((k, used_k), (v, used_v))
        )
        output = torch.nn.functional.scaled_dot_product_attention(q, keys, values, enable_gqa=True)
        return optape.judge(
            "attention", [q, k, v], output, k_scale=k_scale, v_scale=v_scale
        ).verdict

    assert judged(k_scale, v_scale) == "pass"
    assert (judged(k_scale * 1.2, v_scale), judged(k_scale, v_scale * 1.1)) == ("fail", "fail")


def test_attention_with_fp8_queries():
    q, k, v = (torch.randn(3, 2, 8, 32) * 4).to(F8)
    scales = {"q_scale": 0.5, "k_scale": 0.25, "v_scale": 2}
    powers = torch.exp((scores := q.float() @ k.float().mT / 8 / 32**0.5) - scores.amax(-1, True))
    output = (powers.to(F8).float() @ v.float() * 2 / powers.sum(-1, True)).bfloat16()
    assert optape.judge("attention", [q, k, v], output, **scales).verdict in ("pass", "unchecked")
    assert optape.judge("attention", [q, k, v], output / 2, **scales).verdict == "fail"
