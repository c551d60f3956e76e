"""Elementwise kernels, reductions, norms, rotary embeddings and quantisers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from optape._worker.ascend.movement import put_rows

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "Cos": torch.cos,
    "Equal": torch.eq,
    "Exp": torch.exp,
    "FloorDiv": torch.floor_divide,
    "FloorMod": torch.remainder,
    "Greater": torch.gt,
    "GreaterEqual": torch.ge,
    "Less": torch.lt,
    "LessEqual": torch.le,
    "Log": torch.log,
    "LogicalAnd": torch.logical_and,
    "LogicalNot": torch.logical_not,
    "LogicalOr": torch.logical_or,
    "Mul": torch.mul,
    "Muls": torch.mul,
    "Neg": torch.neg,
    "NotEqual": torch.ne,
    "Pows": torch.pow,
    "RealDiv": torch.div,
    "Relu": torch.relu,
    "Sin": torch.sin,
    "Sub": torch.sub,
}


def _elementwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, y=None: function(x) if y is None else function(x, y)


def wide(x: Tensor) -> Tensor:
    return x if x.dtype is torch.float64 else x.float()


def _rms(x: Tensor, gamma: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    x = wide(x)
    inverse = (x.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + eps).rsqrt()
    return x * inverse * gamma, inverse


def _rms_norm(x: Tensor, gamma: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    y, inverse = _rms(x, gamma, eps)
    return y.to(x.dtype), inverse


def _add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, eps: float, beta: Any = 0) -> Any:
    total = wide(x1) + x2
    y, inverse = _rms(total, gamma, eps)
    return (y + beta).to(x1.dtype), inverse, total.to(x1.dtype)


def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, eps: float, dtype: torch.dtype) -> Any:
    y, mean, inverse = torch.native_layer_norm(wide(x), gamma.shape, wide(gamma), wide(beta), eps)
    return y.to(x.dtype), mean.to(dtype), inverse.to(dtype)


def swiglu(x: Tensor) -> Tensor:
    gate, up = wide(x).chunk(2, -1)
    return (functional.silu(gate) * up).to(x.dtype)


def to_int8(x: Tensor) -> Tensor:
    return x.round().clamp(-128, 127).to(torch.int8)


def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    scales = x.float().abs().amax(-1) / 127
    return to_int8(x / scales[..., None]), scales


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = wide(x).chunk(2, -1)
    return wide(x) * cos + torch.cat([-second, first], -1) * sin


def _interleaved_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return rope(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin).to(x.dtype)


def _kv_cache(kv: Tensor, gamma: Tensor, slots: Tensor, eps: float, **rest: Tensor) -> Any:
    norm = _rms_norm(kv[..., : len(gamma)], gamma, eps)[0]
    turned = _interleaved_rope(kv[..., len(gamma) :], rest["cos"], rest["sin"])
    caches = (
        put_rows(rest["rope_cache"], slots, turned),
        put_rows(rest["latent_cache"], slots, norm),
    )
    return *caches, turned, norm


def _split_qkv(
    qkv: Tensor, table: Tensor, positions: Tensor, widths: list[int], eps: float, **gammas: Tensor
) -> Any:
    cos, sin = (half.repeat(1, 2)[:, None] for half in table[positions].chunk(2, -1))
    q, k, v = qkv.tensor_split([widths[0], sum(widths)], 1)

    def turned(x: Tensor, gamma: Tensor) -> Tensor:
        heads = _rms(x.unflatten(1, (-1, len(gamma))), gamma, eps)[0]
        return rope(heads, cos, sin).flatten(1).to(x.dtype)

    return turned(q, gammas["q_gamma"]), turned(k, gammas["k_gamma"]), v.clone()


def _largest(x: Tensor, dtype: torch.dtype, count: int | None = None) -> tuple[Tensor, Tensor]:
    values, indices = x.sort(descending=True) if count is None else x.topk(count)
    return values, indices.to(dtype)


def _argmax_with_value(x: Tensor, axes: list[int], keepdims: bool, dtype: torch.dtype) -> Any:
    values, indices = x.max(axes[0], keepdims)
    return indices.to(dtype), values


def _gate(x: Tensor, count: int, bias: Any = 0) -> tuple[Tensor, Tensor, Tensor]:
    scores = wide(x).sigmoid()
    experts = (scores + bias).topk(count).indices
    chosen = scores.gather(1, experts)
    return (chosen / chosen.sum(1, keepdim=True)).to(x.dtype), experts.int(), scores


def _lp_norm(x: Tensor, axes: list[int], keepdims: bool, p: float) -> Tensor:
    # PyTorch's own norm adds in one long chain, which loses most of a huge sum.
    return wide(x).abs().pow_(p).sum(axes, keepdims).pow(1 / p).to(x.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(function) for name, function in _FUNCTIONS.items()},
    "AddRmsNormBias": _add_rms_norm,
    "ArgMaxV2": lambda x, axes, keepdims, dtype: x.argmax(axes[0], keepdims).to(dtype),
    "ArgMaxWithValue": _argmax_with_value,
    "AscendQuantV2": lambda x, scale, offset=0: to_int8(x.float() * scale + offset),
    "Cumsum": lambda x, axis: x.cumsum(axis, dtype=x.dtype),
    "DynamicQuant": quantize,
    "InterleaveRope": _interleaved_rope,
    "KvRmsNormRopeCache": _kv_cache,
    "LayerNormV3": _layer_norm,
    "LogSoftmaxV2": lambda x, axis: wide(x).log_softmax(axis).to(x.dtype),
    "LpNormV2": _lp_norm,
    "MoeGatingTopK": _gate,
    "ReduceSum": lambda x, axes, keepdims: x.sum(axes, keepdims, dtype=x.dtype),
    "RmsNorm": _rms_norm,
    "RotaryPositionEmbedding": lambda x, cos, sin: rope(x, cos, sin).to(x.dtype),
    "SoftmaxV2": lambda x, axis: wide(x).softmax(axis).to(x.dtype),
    "Sort": _largest,
    "SwiGlu": swiglu,
    "TopKV2": _largest,
    "split_qkv_rmsnorm_rope_kernel": _split_qkv,
}
