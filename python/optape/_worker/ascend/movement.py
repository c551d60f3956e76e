"""Copies, choices and indexing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _copied(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def _padded(x: Tensor, shape: list[int]) -> Tensor:
    pairs = [(0, wanted - size) for wanted, size in zip(shape, x.shape)]
    return functional.pad(x, [side for pair in reversed(pairs) for side in pair])


def _trans_data(x: Tensor, shape: list[int], unpacks: bool, **tiling: list[int]) -> Tensor:
    plain, whole, parts, order = (tiling[name] for name in ("plain", "whole", "parts", "order"))
    if not unpacks:
        return _padded(x.reshape(plain), whole).view(parts).permute(order).reshape(shape)
    tiles = x.reshape([parts[axis] for axis in order]).movedim(list(range(len(order))), order)
    return _copied(tiles.reshape(whole)[tuple(map(slice, plain))]).view(shape)


def _nonzero(x: Tensor, transposed: bool, shape: list[int], dtype: torch.dtype) -> Tensor:
    places: Tensor = torch.atleast_1d(x).nonzero()
    return (places.T if transposed else places).reshape(shape).to(dtype)


def _write_cache(k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor) -> Any:
    return put_rows(k_cache, slots, k), put_rows(v_cache, slots, v)


def _gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    picked = x.index_select(axis, indices.flatten())
    return picked.view(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def _index(x: Tensor, indices: list[Tensor], axis: int = 0) -> Tensor:
    leading: list[slice | Tensor] = [slice(None)] * axis
    return x[(*leading, *indices)]


def put_rows(cache: Tensor, slots: Tensor, rows: Tensor) -> Tensor:
    rows = rows.reshape(len(slots), -1)
    cache.view(-1, rows.shape[1]).index_copy_(0, slots.long(), rows.to(cache.dtype))
    return cache


def _permute_tokens(tokens: Tensor, experts: Tensor) -> tuple[Tensor, Tensor]:
    order = experts.flatten().argsort(stable=True)
    return tokens[order // (experts.numel() // len(tokens))], order.argsort().int()


KERNELS: dict[str, Callable[..., Any]] = {
    "AsStrided": lambda x, shape, strides: _copied(x.as_strided(shape, strides)),
    "BroadcastTo": lambda x, shape: _copied(x.expand(shape)),
    "Cast": lambda x, dtype: x.to(dtype, copy=True),
    "ClipByValueV2": lambda x, low, high: x.clamp(low, high),
    "ConcatD": lambda parts, axis: torch.cat(parts, axis),
    "Fill": lambda x, shape: x.new_empty(shape).fill_(x),
    "GatherElements": lambda x, indices, axis: x.gather(axis, indices.long()),
    "GatherV2": _gather,
    "Index": _index,
    "IndexFill": lambda x, indices, values, axis: x.index_fill(axis, indices.long(), values),
    "IndexPutV2": lambda x, indices, values: x.index_put_(indices, values.to(x.dtype)),
    "MaskedFill": lambda condition, x, y: y.masked_fill_(condition, x),
    "MoeTokenPermute": _permute_tokens,
    "NonZero": _nonzero,
    "OnesLike": lambda x: torch.ones_like(x),
    "Pack": lambda parts, axis: torch.stack(parts, axis),
    "PadV3": _padded,
    "Range": lambda count, dtype: torch.arange(count).to(dtype),
    "RepeatInterleave": lambda x, counts, axis: x.repeat_interleave(counts, axis),
    "ReshapeAndCacheNdKernel": _write_cache,
    "ScatterElementsV2": lambda x, indices, values, axis: x.scatter_(axis, indices.long(), values),
    "ScatterNdUpdate": lambda x, indices, values: x.index_put_(indices.unbind(-1), values),
    "ScatterPaKvCache": _write_cache,
    "SelectV2": lambda condition, x, y: torch.where(condition, x.to(y.dtype), y),
    "Slice": lambda x, shape: _copied(x[tuple(map(slice, shape))]),
    "TensorMove": _copied,
    "Tile": lambda x, repeats: x.repeat(repeats),
    "TransData": _trans_data,
    "Transpose": lambda x, permutation: _copied(x.permute(permutation)),
    "ZerosLike": lambda x: torch.zeros_like(x),
}
