"""Keeps alive the storages whose tensors the recorder takes to be unchanged, and has them read.

src/tape/known_inputs.h decides which are worth it. A storage is held only while PyTorch alone can
be expected to write to it, and is let go before any write that the hook sees.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import Any, NamedTuple

from optape._library import library

_HOLD_WANTED = 1
_IS_EXPORTED = "_optape_is_exported"
_SMALLEST_BYTES = 256 << 10
_SHORTEST_INTERVAL = 1.0
_LONGEST_INTERVAL_IN_CALLS = 20_000
_INTERVAL_PER_READING = 20  # So that confirming takes at most a twentieth of the time.


class _Hold(NamedTuple):
    storage: Any
    address: int
    size: int

    def is_in_place(self) -> bool:
        return bool(self.storage.data_ptr() == self.address and self.storage.nbytes() >= self.size)


def _large_tensors(values: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Each with its storage."""
    torch = sys.modules["torch"]
    for value in values:
        if isinstance(value, (list, tuple)):
            yield from _large_tensors(value)
        elif type(value) in (torch.Tensor, torch.nn.Parameter) and value.is_cpu:
            is_dense = value.layout is torch.strided and torch._C._has_storage(value)
            if is_dense and (storage := value.untyped_storage()).nbytes() >= _SMALLEST_BYTES:
                yield value, storage


class HeldStorages:
    def __init__(self, recorder: int) -> None:
        self._recorder = recorder
        self.holds: dict[int, _Hold] = {}
        self._due = 0.0
        self._calls = 0
        self._is_confirmed = True
        # A child has a recorder of its own, which holds nothing.
        os.register_at_fork(after_in_child=self.holds.clear)

    def review(self, inputs: Iterable[Any]) -> None:
        """Call it before one of PyTorch's kernels that only reads these."""
        for tensor, storage in _large_tensors(inputs):
            # PyTorch stops resizing memory that it has shared with NumPy, or did not allocate.
            if not storage.resizable() or _IS_EXPORTED in vars(storage):
                self._release(storage._cdata)
                continue
            address = storage.data_ptr()
            if (
                library.optape_hook_holding(self._recorder, tensor.data_ptr(), address)
                == _HOLD_WANTED
            ):
                self._release(storage._cdata)
                if self._is_confirmed:
                    self._due, self._is_confirmed = monotonic() + _SHORTEST_INTERVAL, False
                self.holds[storage._cdata] = _Hold(storage, address, storage.nbytes())
                library.optape_hook_hold(self._recorder, address)

    def note_export(self, tensor: Any) -> None:
        """Another library can write to it from now on."""
        for _, storage in _large_tensors([tensor]):
            vars(storage)[_IS_EXPORTED] = True
            self._release(storage._cdata)

    def release_among(self, values: Iterable[Any]) -> None:
        """Call it before anything that may write to these."""
        for _, storage in _large_tensors(values) if self.holds else ():
            self._release(storage._cdata)

    def _release(self, key: int) -> None:
        if (hold := self.holds.pop(key, None)) is not None:
            library.optape_hook_release(self._recorder, hold.address, hold.is_in_place())

    def confirm_if_due(self) -> None:
        if self._is_confirmed:
            return
        self._calls += 1
        if self._calls < _LONGEST_INTERVAL_IN_CALLS and monotonic() < self._due:
            return
        start, self._calls = monotonic(), 0
        use_count = sys.modules["torch"]._C._storage_Use_Count
        for key, hold in [*self.holds.items()]:
            if use_count(key) == 1 or not hold.is_in_place():
                self._release(key)
        library.optape_hook_confirm(self._recorder)
        self._is_confirmed = not self.holds
        self._due = monotonic() + max(
            _SHORTEST_INTERVAL, _INTERVAL_PER_READING * (monotonic() - start)
        )

    def release_all(self) -> None:
        if self._is_confirmed:
            return
        for key in [*self.holds]:
            self._release(key)
        library.optape_hook_confirm(self._recorder)
        self._is_confirmed = True
