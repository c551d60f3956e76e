"""Which node holds a tensor's value, in a program that writes in place and through views."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from optape._graphs.graph import UntraceableError
from optape._wire import Json

AddNode = Callable[[str, dict[str, Any], torch.dtype], Json]


class Layout(NamedTuple):
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_lazy: bool = False  # A conjugate or negative view has other values than its memory.

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        where = int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()
        return Layout(tensor.dtype, *where, tensor.is_conj() or tensor.is_neg())

    def numbers(self) -> list[int]:
        return [self.offset, *self.shape, *self.strides]

    def end(self) -> int:
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return 0 if 0 in self.shape else self.offset + reach + 1


class Memory:
    """One storage. A write makes all other views of it stale, and those are then read anew."""

    def __init__(self, is_outside: bool) -> None:
        self.is_outside = is_outside  # It was there before the trace.
        self.is_written = False
        self.views: dict[Layout, Json] = {}
        self._parts: dict[Layout, Json] = {}  # All that has been put into it, the oldest first.

    def put(self, layout: Layout, value: Json) -> None:
        self.views[layout] = self._parts[layout] = value

    def put_beneath(self, layout: Layout, value: Json) -> None:
        """Adds what the memory held before any write."""
        self._parts = {layout: value, **self._parts}
        if not self.is_written:
            self.views[layout] = value

    def write(self, layout: Layout, value: Json) -> None:
        self.is_written = True
        self._parts.pop(layout, None)
        self.views.clear()
        self.put(layout, value)

    def read(self, layout: Layout, add_node: AddNode) -> Json:
        if layout in self.views:
            return self.views[layout]
        if any(one.dtype != layout.dtype or one.is_lazy for one in [layout, *self._parts]):
            raise UntraceableError("it reads memory through a view of another type")
        size = max(one.end() for one in [layout, *self._parts])
        flat = Layout(layout.dtype, 0, (size,), (1,))
        if [*self._parts] != [flat]:
            parts, layouts = [*self._parts.values()], [one.numbers() for one in self._parts]
            arguments = {"parts": parts, "layouts": layouts, "size": size}
            self._parts = {flat: add_node("optape.overlay", arguments, layout.dtype)}
        arguments = {"self": self._parts[flat], "layout": layout.numbers()}
        self.views[layout] = add_node("optape.window", arguments, layout.dtype)
        return self.views[layout]
