"""A code passes if some value within the budget rounds to it, and the scale is judged apart."""

import gguf
import numpy as np
import pytest
import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.quantization.quant_primitives import (
    MappingType,
    choose_qparams_affine,
    quantize_affine,
)

import optape
from sabotage import Kernels


def judged(x, output, **attributes):
    return optape.judge("quantize", [x], output, **attributes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("block", [(1, 256), (1, 32), (32, 256), (16, 64)])
@pytest.mark.parametrize("mapping", [MappingType.SYMMETRIC, MappingType.ASYMMETRIC])
def test_torchaos_integer_quantisers(dtype, block, mapping):
    x = (torch.randn(32, 256) + 0.5).to(dtype)
    x[5] = 0
    scale, zero = choose_qparams_affine(x, mapping, block, torch.int8, eps=1e-4)
    codes = quantize_affine(x, block, scale, zero, torch.int8)
    scale, zero = (y.reshape(32 // block[0], -1) for y in (scale, zero))
    assert (judgement := judged(x, [codes, scale, zero])).ok, judgement
    assert (judgement := judged(x, codes, scale=scale, zero_point=zero)).ok, judgement
    assert judged(x, codes, scale=scale, zero_point=zero + 1).verdict == "fail"


def test_a_tie_may_go_either_way_and_nothing_else_may():
    x, codes = np.float32([2.5, 2.5, 2.501, 300, -300, -300]), np.int8([2, 3, 3, 127, -128, -127])
    assert judged(x, codes, scale=1.0).ok
    for place, wrong in enumerate([1, 4, 2, 44, 127, -126]):
        assert (
            judged(x, np.where(np.arange(6) == place, np.int8(wrong), codes), scale=1.0).verdict
            == "fail"
        )


def test_the_scale_is_judged_on_its_own():
    x = torch.randn(16, 128)

    def with_scale(scale):
        return judged(x, [(x / scale).round().clamp(-128, 127).char(), scale])

    largest = x.abs().amax(-1, keepdim=True)
    assert all(with_scale(largest / top).ok for top in (127, 127.5, 128))
    mixed = largest / torch.tensor([127, 128]).repeat(8)[:, None]
    for wrong in (largest / 120, x.amax(-1, keepdim=True) / 127, mixed, largest.roll(1) / 127):
        judgement = with_scale(wrong)
        assert (judgement.verdict, judgement.mismatch["output"]) == ("fail", "result[1]")


def test_a_block_of_zeros_must_not_become_nan():
    x, scale = torch.zeros(1, 8), torch.zeros(1, 1)
    assert judged(x, [x.to(torch.float8_e4m3fn), scale]).ok
    assert judged(x, [(x / scale).to(torch.float8_e4m3fn), scale]).verdict == "fail"


@pytest.mark.parametrize("mode", ScaleCalculationMode)
@pytest.mark.parametrize("element", [torch.float8_e4m3fn, torch.float4_e2m1fn_x2])
def test_each_way_to_choose_an_mx_scale(mode, element):
    x = torch.randn(64, 256).bfloat16()
    scale, codes = to_mx(x, element, 32, mode)
    assert (judgement := judged(x, [codes, scale], format=element)).ok, judgement
    doubled = (scale.view(torch.uint8) + 2).view(scale.dtype)
    assert judged(x, [codes, doubled], format=element).verdict == "fail"


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "mxfp4"])
def test_ggufs_quantisers(name):
    x = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    x[:8] *= 1e-4
    blocks = gguf.quants.quantize(x, gguf.GGMLQuantizationType[name.upper()])
    assert (judgement := judged(x, blocks, format=name)).ok, judgement
    for byte in (0, 9):
        wrong = blocks.copy()
        wrong[20, byte] ^= 2
        assert judged(x, wrong, format=name).verdict == "fail"


def test_what_cannot_be_judged_is_not_passed():
    x, codes = np.float32([1, np.inf]), np.int8([5, 6])
    assert judged(x, [codes, np.float32([7])]).verdict == "unchecked"
    with pytest.raises(optape.OptapeError, match="there is no scale"):
        judged(x, codes)


def test_a_searched_scale_is_not_passed():
    assert (
        judged(np.ones(256, np.float32), np.zeros(144, np.uint8), format="q4_k").verdict
        == "unchecked"
    )


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_pytorchs_quantiser_fails_if_it_truncates(workspace):
    def truncating(op, x, scale, *rest):
        return op((x / scale).trunc() * scale, scale, *rest)

    x = torch.randn(100)
    with Kernels(truncating), workspace.recording():
        torch.quantize_per_tensor(x, 0.05, 3, torch.qint8)
    assert [call["verdict"] for call in workspace.verify().calls()] == ["fail"]


def test_a_quantiser_that_writes_to_its_arguments(workspace):
    @optape.api(like="quantize", arguments={"x": "x", "out": ["codes", "scales"]})
    def quantise(codes, scales, x, rounding):
        scales.copy_(x.abs().amax(-1, keepdim=True) / 127)
        codes.copy_(getattr(torch, rounding)(x / scales))

    x = torch.randn(4, 64)
    with workspace.recording():
        for rounding in ("round", "floor"):
            quantise(torch.empty(4, 64, dtype=torch.int8), torch.empty(4, 1), x, rounding)
    assert [call["verdict"] for call in workspace.verify().calls(op="quantise")] == ["pass", "fail"]


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_a_norm_that_quantises_its_result(workspace, dtype):
    def fused(x, wide=torch.float32, rounding=torch.round):
        y = torch.nn.functional.rms_norm(x.to(wide), x.shape[-1:], eps=1e-6)
        scale = y.abs().amax(-1, keepdim=True) / 127
        codes = rounding(y / scale) if dtype is torch.int8 or rounding is torch.trunc else y / scale
        return codes.to(dtype), scale.float()

    x, declare = torch.randn(64, 512), optape.api(reference=lambda x: fused(x))
    with workspace.recording():
        declare(lambda x: fused(x, torch.float64))(x)
        declare(lambda x: fused(x, rounding=torch.trunc))(x)
    assert [call["verdict"] for call in workspace.verify().calls(op="lambda")] == ["pass", "fail"]
