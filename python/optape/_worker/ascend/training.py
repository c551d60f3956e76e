"""Gradients, convolutions, pooling and the steps of optimisers.

Where PyTorch can derive a gradient it does, so that no formula here repeats the oracle's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional, grad

from optape._worker.ascend.layers import rope, swiglu, wide

_LANES = 8


def _by_head(x: Tensor, layout: str, heads: int) -> Tensor:
    x = x.unflatten(2, (heads, -1)) if x.dim() == 3 else x
    return x.permute([layout.index(axis) for axis in "BNSD"])


def _in_layout(x: Tensor, layout: str, like: Tensor) -> Tensor:
    x = x.permute(["BNSD".index(axis) for axis in layout]).to(like.dtype)
    return x.flatten(2) if like.dim() == 3 else x.contiguous()


def _heads_of(q: Tensor, k: Tensor, v: Tensor, layout: str, heads: list[int]) -> list[Tensor]:
    """In f32, with each head of keys and values repeated for the queries that share it."""
    shared = (
        _by_head(x, layout, heads[1]).repeat_interleave(heads[0] // heads[1], 1) for x in (k, v)
    )
    return [wide(x) for x in (_by_head(q, layout, heads[0]), *shared)]


def _scores(q: Tensor, k: Tensor, causal: bool, scale: float) -> Tensor:
    scores = q @ k.mT * scale
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill_(hidden, -torch.inf) if causal else scores


def _attention(q: Tensor, k: Tensor, v: Tensor, layout: str, heads: list[int], **how: Any) -> Any:
    parts = []
    for own_q, own_k, own_v in zip(*(x.unbind(1) for x in _heads_of(q, k, v, layout, heads))):
        scores = _scores(own_q, own_k, **how)
        largest = scores.amax(-1, keepdim=True)
        total = scores.sub_(largest).exp_().sum(-1, keepdim=True)
        parts.append((largest, total, scores @ own_v / total))
    largest, total, out = (torch.stack(part, 1) for part in zip(*parts))
    statistics = (x.expand(-1, -1, -1, _LANES).contiguous() for x in (largest, total))
    return *statistics, None, _in_layout(out, layout, q)


def _attention_gradient(
    q: Tensor, k: Tensor, v: Tensor, layout: str, heads: list[int], **rest: Any
) -> tuple[Tensor, ...]:
    gradient, out = (wide(_by_head(rest[name], layout, heads[0])) for name in ("gradient", "out"))
    sums = (rest["softmax_max"] + rest["softmax_sum"].log())[..., :1]
    operands = (*_heads_of(q, k, v, layout, heads), gradient, out, sums)
    parts = []
    for own_q, own_k, own_v, own_gradient, own_out, own_sums in zip(
        *(x.unbind(1) for x in operands)
    ):
        p = _scores(own_q, own_k, rest["causal"], rest["scale"]).sub_(own_sums).exp_()
        ds = (own_gradient @ own_v.mT).sub_((own_gradient * own_out).sum(-1, keepdim=True))
        ds.mul_(p).mul_(rest["scale"])
        parts.append((ds @ own_k, ds.mT @ own_q, p.mT @ own_gradient))
    dq, dk, dv = (torch.stack(part, 1) for part in zip(*parts))
    dk, dv = (x.unflatten(1, (heads[1], -1)).sum(2) for x in (dk, dv))
    return tuple(_in_layout(x, layout, q) for x in (dq, dk, dv))


def _derived(function: Callable[..., Tensor], gradient: Tensor, *inputs: Tensor) -> Any:
    _, pull_back, *_ = torch.func.vjp(function, *map(wide, inputs))
    return tuple(x.to(gradient.dtype) for x in pull_back(wide(gradient)))


def _rms_norm_gradient(gradient: Tensor, x: Tensor, rstd: Tensor, gamma: Tensor) -> Any:
    unit, weighted = wide(x) * rstd, wide(gradient) * gamma
    mean = (weighted * unit).mean(tuple(range(-gamma.dim(), 0)), keepdim=True)
    return ((weighted - unit * mean) * rstd).to(x.dtype), (gradient * unit).sum_to_size(gamma.shape)


def _rotary_gradient(gradient: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None = None) -> Any:
    if x is not None:
        return _derived(rope, gradient, x, cos, sin)
    return _derived(functools.partial(rope, cos=cos, sin=sin), gradient, gradient)


def _in_f32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(dtype: torch.dtype, **arguments: Any) -> Tensor:
        widened = {n: wide(x) if isinstance(x, Tensor) else x for n, x in arguments.items()}
        return function(**widened).to(dtype)

    return run


def _max_pool_gradient(gradient: Tensor, indices: Tensor, shape: list[int], **_: Any) -> Tensor:
    planes = wide(gradient).new_zeros(shape).flatten(2)
    planes.scatter_add_(2, indices.flatten(2), wide(gradient).flatten(2))
    return planes.view(shape).to(gradient.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    "AxpyV2": lambda x, y, scalar: x.add(y, alpha=scalar),
    "Conv2D": _in_f32(
        lambda x, filter, bias=None, **how: functional.conv2d(x, filter, bias, **how)
    ),
    "Conv2DBackpropFilter": _in_f32(
        lambda x, gradient, shape, **how: grad.conv2d_weight(x, shape, gradient, **how)
    ),
    "Conv2DBackpropInput": _in_f32(
        lambda gradient, filter, shape, **how: grad.conv2d_input(shape, filter, gradient, **how)
    ),
    "FlashAttentionScore": _attention,
    "FlashAttentionScoreGrad": _attention_gradient,
    "ForeachAddList": lambda xs, ys, scalar: tuple(torch._foreach_add(xs, ys, alpha=scalar)),
    "ForeachMulScalar": lambda xs, scalar: tuple(torch._foreach_mul(xs, scalar)),
    "MaxPoolGradWithArgmaxV1": _max_pool_gradient,
    "MaxPoolWithArgmaxV1": lambda x, window, **how: functional.max_pool2d(x, window, **how),
    "ReluGrad": lambda gradient, x: _derived(torch.relu, gradient, x),
    "RmsNormGrad": _rms_norm_gradient,
    "RotaryPositionEmbeddingGrad": _rotary_gradient,
    "SwiGluGrad": lambda gradient, x: _derived(swiglu, gradient, x),
}
