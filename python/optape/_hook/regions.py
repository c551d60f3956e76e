"""The part of a large tensor that an indexing operator can touch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from optape._wire import Json

# Below this, hashing the whole tensor is as quick as working out a region.
SMALLEST_BYTES = 1 << 20
_FLATTENED = -1

_ROWS = ("embedding", "_embedding_bag", "_embedding_bag_forward_only")
_SLICES = ("index_select", "index_copy_", "index_add_", "index_fill_", "index_reduce_")
_ELEMENTS = ("gather", "scatter_", "scatter_add_", "scatter_reduce_")
_ADVANCED = ("index", "_unsafe_index", "index_put_", "_index_put_impl_")
_FLAT = ("take", "put_")
# Each takes the large tensor first.
INDEXING_OPERATORS = frozenset(_ROWS + _SLICES + _ELEMENTS + _ADVANCED + _FLAT)

_SAME_SIZE_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Selection:
    axis: int
    positions: torch.Tensor
    indexed_by: str = ""
    item: int = -1


@dataclass(frozen=True)
class Region:
    tensor: torch.Tensor
    selections: list[Selection]

    def describe(self) -> Json:
        return [{**vars(one), "positions": one.positions.tolist()} for one in self.selections]

    def element_count(self) -> int:
        count = self.tensor.numel()
        for one in self.selections:
            size = count if one.axis == _FLATTENED else self.tensor.shape[one.axis]
            count = count // size * len(one.positions)
        return count

    def extract(self) -> torch.Tensor:
        """The selected elements, on the tensor's device."""
        dtype = self.tensor.dtype
        # Not every dtype has indexing kernels.
        part = self.tensor.view(_SAME_SIZE_INTEGERS.get(dtype.itemsize, dtype))
        positions = [one.positions.to(part.device) for one in self.selections]
        if self.selections[0].axis == _FLATTENED:
            return part.take(positions[0]).view(dtype)
        if len(positions) == 1:
            return part.index_select(self.selections[0].axis, positions[0]).contiguous().view(dtype)
        axes, front = [one.axis for one in self.selections], list(range(len(positions)))
        grid = torch.meshgrid(*positions, indexing="ij")
        return part.movedim(axes, front)[grid].movedim(front, axes).contiguous().view(dtype)

    def guard_other_rows(self, name: str) -> Callable[[], list[str]]:
        """For a selection of rows, such as the pages of a cache. The others are not stored, so a
        checksum of each stands in: the function names the first that has changed since."""
        rows = self.tensor.view(_SAME_SIZE_INTEGERS[self.tensor.itemsize])
        with contextlib.suppress(RuntimeError):  # Where the layout allows, wider words are safer.
            rows = self.tensor.view(torch.int32)

        def checksums() -> torch.Tensor:
            return rows.sum(tuple(range(1, rows.dim())), dtype=rows.dtype).cpu()

        before = checksums()

        def stray_writes() -> list[str]:
            changed = before != checksums()
            changed[self.selections[0].positions] = False
            return [
                f"the unused page {page} of `{name}`" for [page] in changed.nonzero()[:1].tolist()
            ]

        return stray_writes


def _positions(index: torch.Tensor, size: int) -> torch.Tensor:
    index = index.cpu()
    if index.dtype is torch.bool:
        if index.shape != (size,):
            raise IndexError("only a mask of one axis has a region")
        return index.nonzero().flatten()
    if index.dtype not in (torch.int32, torch.int64) or ((index < -size) | (index >= size)).any():
        raise IndexError("the operator will raise")
    positions: torch.Tensor = (index.long() % size).unique()
    return positions


def _select(name: str, tensor: torch.Tensor, arguments: dict[str, Any]) -> list[Selection]:
    def along(axis: int, argument: str, item: int = -1) -> Selection:
        index = arguments[argument] if item < 0 else arguments[argument][item]
        size = tensor.numel() if axis == _FLATTENED else tensor.shape[axis]
        return Selection(axis, _positions(index, size), argument, item)

    if name in _ROWS:
        # A bag passes over its padding row by number, and regions renumber rows.
        is_padded = name != "embedding" and arguments["padding_idx"] >= 0
        return [] if is_padded else [along(0, "indices")]
    if name in _FLAT:
        return [along(_FLATTENED, "index")]
    if name in _ADVANCED:
        indices = arguments["indices"]
        return [along(i, "indices", i) for i, index in enumerate(indices) if index is not None]
    axis = range(tensor.dim())[arguments["dim"]]
    if name in _SLICES:
        return [along(axis, "index")]
    return [
        along(axis, "index") if i == axis else Selection(i, torch.arange(size, device="cpu"))
        for i, size in enumerate(arguments["index"].shape)
        if i == axis or size < tensor.shape[i]
    ]


def find(name: str, tensor: torch.Tensor, arguments: dict[str, Any]) -> Region | None:
    """None where the call may touch much of the tensor."""
    try:
        region = Region(tensor, _select(name, tensor, arguments))
    except IndexError:
        return None
    return region if 2 * region.element_count() <= tensor.numel() else None
