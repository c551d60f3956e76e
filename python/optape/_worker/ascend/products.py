"""Plain, quantised and grouped products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from optape._worker.ascend.layers import quantize, swiglu, to_int8, wide
from optape._worker.core_ops import matmul


def _integer_product(a: Tensor, b: Tensor) -> Tensor:
    if a.is_cpu and a.dim() == b.dim() == 2:
        return torch._int_mm(a, b)
    # Devices take only some shapes in integers. Each run of these sums is exact in f32.
    parts = zip(a.split(1024, -1), b.split(1024, -2))
    return torch.stack([(x.float() @ y.float()).int() for x, y in parts]).sum(0, dtype=torch.int32)


def _operands(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The operands, in f32 where PyTorch would multiply them in a scalar loop.

    Without oneDNN's 16-bit kernels, as on AVX2, only a product of rows by rows is vectorised.
    """
    name = {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(a.dtype)
    if name is None or not a.is_cpu or a.stride(-1) == b.mT.stride(-1) == 1:
        return a, b
    has_kernel = getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported", lambda: False)
    return (a, b) if has_kernel() else (wide(a), wide(b))


def _product(a: Tensor, b: Tensor) -> Tensor:
    return torch.matmul(*_operands(a, b)).to(a.dtype)


def _scaled(
    a: Tensor, b: Tensor, bias: Any = None, scale: Any = None, tokens: Any = None
) -> Tensor:
    if not a.is_floating_point():
        result = _integer_product(a, b)
    elif bias is None and scale is None and tokens is None:
        return _product(a, b)
    else:
        result = wide(a) @ wide(b)
    result = result if bias is None else result + bias
    result = result if scale is None else result * scale.float()
    return result if tokens is None else result * tokens[:, None].float()


def _stored(x: Tensor, dtype: torch.dtype) -> Tensor:
    return to_int8(x) if dtype is torch.int8 else x.to(dtype)


def _quantized(a: Tensor, b: Tensor, transpose_b: bool, dtype: torch.dtype, **rest: Tensor) -> Any:
    factors = rest.get("bias"), rest.get("scale"), rest.get("token_scale")
    result = _scaled(a, b.mT if transpose_b else b, *factors)
    return _stored(result + rest["offset"] if "offset" in rest else result, dtype)


def _grouped(a: Tensor, b: Tensor, transpose_b: bool, group_ends: list[int], **rest: Any) -> Tensor:
    parts = []
    for e, (start, end) in enumerate(zip([0, *group_ends], group_ends)):
        bias, scale = (rest[name][e] if name in rest else None for name in ("bias", "scale"))
        tokens = rest["token_scale"][start:end] if "token_scale" in rest else None
        if end > start:
            weight = b[e].T if transpose_b else b[e]
            parts.append(_scaled(a[start:end], weight, bias, scale, tokens))
    return torch.cat(parts)


def _unpermute(rows: Tensor, indices: Tensor, choices: int, probs: Any = None) -> Tensor:
    picked = wide(rows[indices].unflatten(0, (-1, choices)))
    return (picked if probs is None else picked * probs.view(-1, choices, 1)).sum(1).to(rows.dtype)


def _experts(x: Tensor, experts: Tensor, probs: Tensor, **rest: Any) -> tuple[Tensor, Tensor]:
    values, scales = quantize(x)
    total = torch.zeros_like(x, dtype=torch.float32)
    for e in range(len(rest["w1"])):
        tokens, places = (experts == e).nonzero().unbind(1)
        if len(tokens):
            first = _scaled(values[tokens], rest["w1"][e], None, rest["scale1"][e], scales[tokens])
            hidden, steps = quantize(swiglu(first))
            second = _scaled(hidden, rest["w2"][e], None, rest["scale2"][e], steps)
            total.index_add_(0, tokens, second * probs[tokens, places, None])
    counts = experts.flatten().bincount(minlength=len(rest["w1"]))
    return total.to(x.dtype), counts.to(rest["dtype"]).view(rest["shape"])


def _plain(a: Tensor, b: Tensor, dtype: torch.dtype, bias: Any = None, **rest: Any) -> Tensor:
    a = a.mT if rest.pop("transpose_a", False) else a
    b = b.mT if rest.pop("transpose_b", False) else b
    return matmul(*_operands(a, b), dtype, bias, **rest).to(dtype)


def _transposed(a: Tensor, b: Tensor, rows_first: bool, transpose_b: bool) -> Tensor:
    product = _product(a.transpose(0, 1) if rows_first else a, b.mT if transpose_b else b)
    return product.transpose(0, 1).contiguous()


KERNELS: dict[str, Callable[..., Any]] = {
    "BatchMatMulV2": _plain,
    "DispatchFFNCombine": _experts,
    "GroupedMatmul": lambda dtype, **arguments: _stored(_grouped(**arguments), dtype),
    "GroupedMatmulSwigluQuant": lambda **arguments: quantize(swiglu(_grouped(**arguments))),
    "MatMulV2": _plain,
    "MoeTokenUnpermute": _unpermute,
    "QuantBatchMatmulV3": _quantized,
    "TransposeBatchMatMul": _transposed,
}
