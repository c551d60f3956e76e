"""The core ops, as PyTorch computes them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Optional, Union

import torch
from torch import Tensor
from torch.nn import functional

Axes = Optional[Union[int, list[int]]]

_NOT_IN_PYTORCH = frozenset(
    [
        "a_scale",
        "b_scale",
        "a_format",
        "b_format",
        "a_zero_point",
        "b_zero_point",
        "a_offset",
        "b_offset",
        "a_global_scale",
        "b_global_scale",
        "scale_format",
        "scale_layout",
        "group_size",
        "q_scale",
        "k_scale",
        "v_scale",
        "window_left",
        "window_right",
        "soft_cap",
        "query_starts",
        "key_starts",
        "key_lengths",
        "page_table",
        "layout",
    ]
)


def matmul(
    a: Tensor,
    b: Tensor,
    dtype: torch.dtype,
    addend: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transpose_a: bool = False,
    transpose_b: bool = False,
    accumulator: object = None,
) -> Tensor:
    a, b = a.mT if transpose_a else a, b.mT if transpose_b else b
    is_native = a.dtype == b.dtype == dtype and alpha == 1 and dtype.itemsize > 1
    has_addmm = is_native and a.dim() == b.dim() == 2 and beta == 1
    if has_addmm and addend is not None and addend.dtype == dtype:
        return torch.addmm(addend, a, b)
    # PyTorch stores a product in the type of its operands, and so would round it once more.
    if not is_native or addend is not None:
        wide = torch.float64 if torch.float64 in (a.dtype, dtype) else torch.float32
        a, b = (x.to(wide if dtype.is_floating_point else torch.int64) for x in (a, b))
    product = a @ b
    if alpha != 1:
        product = alpha * product
    return product if addend is None or beta == 0 else product + beta * addend.to(product.dtype)


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    causal: bool | str = False,
    scale: float | None = None,
) -> Tensor:
    if causal and (mask is not None or causal == "bottom_right"):
        queries, keys = q.shape[-2], k.shape[-2]
        visible = q.new_ones(queries, keys, dtype=torch.bool)
        visible = visible.tril(keys - queries if causal == "bottom_right" else 0)
        hidden = False if mask is None or mask.dtype == torch.bool else -torch.inf
        mask, causal = visible if mask is None else torch.where(visible, mask, hidden), False
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=bool(causal), scale=scale, enable_gqa=q.dim() > 2
    )


def _convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, transposed: bool = False, **options: Any
) -> Tensor:
    name = f"conv{'_transpose' if transposed else ''}{x.dim() - 2}d"
    result: Tensor = getattr(functional, name)(x, weight, bias, **options)
    return result


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return function(x, axis, keepdims)

    return reduce


_OPS: dict[str, Callable[..., Tensor]] = {
    "attention": _attention,
    "convolution": _convolution,
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "log_softmax": lambda x, axis=-1: x.log_softmax(axis),
    "rms_norm": lambda x, **rest: functional.rms_norm(x, x.shape[-1:], **rest),
    "layer_norm": lambda x, **rest: functional.layer_norm(x, x.shape[-1:], **rest),
    "sum": _reduction(torch.sum),
    "mean": _reduction(torch.mean),
    "gelu": lambda x, **rest: functional.gelu(x, **rest),
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "trunc_divide": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "copy": lambda x: x.clone(),
}


def bind_core_op(name: str, arguments: dict[str, Any], dtype: torch.dtype) -> Callable[[], Tensor]:
    """`name` is known to be a core op, and `dtype` is the type of its result."""
    given = {key: value for key, value in arguments.items() if value is not None}
    if lacking := sorted(_NOT_IN_PYTORCH.intersection(given)):
        raise NotImplementedError(f"PyTorch's {name} has no {lacking[0]}")
    if name == "matmul":
        run = functools.partial(matmul, dtype=dtype, **given)
    elif name in _OPS:
        run = functools.partial(_OPS[name], **given)
    elif hasattr(torch.ops.aten, name) and name != "dequantize":
        run = functools.partial(getattr(torch.ops.aten, name), *map(given.get, sorted(given)))
    else:
        raise NotImplementedError(f"PyTorch has no {name}")
    return lambda: run().to(dtype)
