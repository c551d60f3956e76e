"""PyTorch's quantised tensors and packed layers as lists of plain tensors, and back.

docs/tape-format.md describes the lists.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from optape import _wire
from optape._wire import Json

_TENSOR, _LAYER = "quantized", "packed_linear"


class Mark(NamedTuple):
    """What such a list ends in, once it is decoded."""

    name: str


def _dtype_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def has_parts(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_quantized and _dtype_of(value) in _wire.CODE_DTYPES
    return isinstance(value, torch.ScriptObject) and (
        value._type().name() == "LinearPackedParamsBase"  # type: ignore[attr-defined]
    )


def _scales_of(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The scales and the zero points, which broadcast to the codes."""
    if tensor.qscheme() == torch.per_tensor_affine:
        scale = torch.tensor(tensor.q_scale(), dtype=torch.float64, device="cpu")
        return [scale, torch.tensor(tensor.q_zero_point(), device="cpu")]
    shape = [-1 if axis == tensor.q_per_channel_axis() else 1 for axis in range(tensor.dim())]
    return [
        tensor.q_per_channel_scales().view(shape),
        tensor.q_per_channel_zero_points().view(shape),
    ]


def encode(value: Any, encode_part: Callable[[Any], Json]) -> Json:
    """For a value that `has_parts`. Whoever keeps pointers to the parts has to keep them alive."""
    if not isinstance(value, torch.Tensor):
        weight, bias = torch.ops.quantized.linear_unpack(value)
        return [encode_part(weight), encode_part(bias), {"container": _LAYER}]
    parts = [encode_part(part) for part in (value.int_repr(), *_scales_of(value))]
    parts[0]["tensor"]["dtype"] = _dtype_of(value)
    return [*parts, {"container": _TENSOR}]


def restored(value: Any) -> Any:
    """Makes objects of the decoded lists within a value."""
    if not isinstance(value, list) or not value:
        return value
    *parts, last = items = [restored(item) for item in value]
    if not isinstance(last, Mark):
        return items
    if last.name == _LAYER:
        library = torch.ops.quantized
        pack = library.linear_prepack if parts[0].is_quantized else library.linear_prepack_fp16
        return pack(*parts)
    codes, scale, zero_point = parts
    if scale.dim() == 0:
        return torch._make_per_tensor_quantized_tensor(codes, scale.item(), zero_point.item())
    axis = scale.shape.index(max(scale.shape))
    return torch._make_per_channel_quantized_tensor(
        codes, scale.flatten(), zero_point.flatten(), axis
    )
