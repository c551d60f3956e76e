"""Notices a kernel that writes next to its output, in the buffer of which that is a view.

The memory may be on any device, so it is read through PyTorch, or NumPy for an array.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_MARGIN_BYTES = 4096
# A thin slice of a huge buffer is watched at its two ends, and not in the gaps between its rows.
_MOST_GAP_BYTES = 64 << 20


class _View(NamedTuple):
    """A tensor as bytes of its buffer. The last axis runs over the bytes of an element."""

    name: str
    buffer: Any
    address: int  # Of the buffer.
    start: int
    shape: list[int]
    strides: list[int]

    @property
    def end(self) -> int:
        return self.start + 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def margin(self) -> int:
        """It reaches into the row after the last, where a missing bounds check would write."""
        row = max(self.strides) if self.size < self.end - self.start else 0
        return _MARGIN_BYTES + min(row, _MOST_GAP_BYTES // 2)


def _view_of(name: str, tensor: Any) -> _View | None:
    """None where the tensor is empty, or fills its buffer and so has nothing next to it."""
    if hasattr(tensor, "untyped_storage"):
        storage, item = tensor.untyped_storage(), tensor.element_size()
        if not 0 < tensor.numel() * item < storage.nbytes():
            return None
        torch = sys.modules["torch"]
        buffer = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        address, start = storage.data_ptr(), tensor.storage_offset() * item
        strides = [step * item for step in tensor.stride()]
    else:
        base, item, strides = tensor.base, tensor.itemsize, list(tensor.strides)
        if not (hasattr(base, "flags") and base.flags.forc and 0 < tensor.nbytes < base.nbytes):
            return None
        buffer, address = base.ravel("A").view("uint8"), base.ctypes.data
        start = tensor.ctypes.data - address
    axes = [(n, step) for n, step in zip(tensor.shape, strides) if n > 1 and step != 0]
    start += sum((n - 1) * step for n, step in axes if step < 0)
    shape, strides = [n for n, _ in axes], [abs(step) for _, step in axes]
    return _View(name, buffer, address, start, [*shape, item], [*strides, 1])


def _groups_of(views: Iterable[_View]) -> Iterator[list[_View]]:
    """Views that lie within each other's margins are watched together."""
    group: list[_View] = []
    for view in sorted(views, key=lambda view: (view.address, view.start - view.margin)):
        if group and not (
            view.address == group[0].address
            and any(view.start - view.margin < other.end + other.margin for other in group)
        ):
            yield group
            group = []
        group.append(view)
    if group:
        yield group


def _part(flags: Any, view: _View, offset: int) -> Any:
    if hasattr(flags, "as_strided"):
        return flags.as_strided(view.shape, view.strides, offset)
    return sys.modules["numpy"].ndarray(view.shape, bool, flags, offset, view.strides)


class _Window:
    """A copy of a stretch of a buffer, in which `views` may change."""

    def __init__(self, name: str, buffer: Any, start: int, end: int, views: list[_View]) -> None:
        self.name, self.views, self.start = name, views, max(start, 0)
        self.live = buffer[self.start : end]
        self.copy = self.live.clone() if hasattr(self.live, "clone") else self.live.copy()

    def has_stray_write(self, needs_own_write: bool) -> bool:
        changed = self.live != self.copy
        parts = [_part(changed, view, view.start - self.start) for view in self.views]
        if needs_own_write and parts and not any(part.any() for part in parts):
            return False
        for part in parts:
            part[...] = False
        return bool(changed.any())


class Surroundings:
    """Copies the memory around tensors before a kernel runs, and compares it afterwards."""

    def __init__(self, tensors: Iterable[tuple[str, Any]], are_outputs: bool) -> None:
        """Unless they `are_outputs`, only those that the kernel turns out to write count."""
        self._are_outputs = are_outputs
        self._windows: list[_Window] = []
        views = (_view_of(name, tensor) for name, tensor in tensors)
        for group in _groups_of(view for view in views if view is not None):
            name = " and ".join(f"`{view.name}`" for view in group)
            start, end = min(view.start for view in group), max(view.end for view in group)
            buffer = group[0].buffer
            before = min(view.start - view.margin for view in group)
            after = max(view.end + view.margin for view in group)
            if end - start - sum(view.size for view in group) <= _MOST_GAP_BYTES:
                self._windows.append(_Window(name, buffer, before, after, group))
            else:
                self._windows.append(_Window(name, buffer, before, start, []))
                self._windows.append(_Window(name, buffer, end, after, []))

    def stray_writes(self) -> list[str]:
        names = [w.name for w in self._windows if w.has_stray_write(not self._are_outputs)]
        return [f"the memory next to {name}" for name in dict.fromkeys(names)]
