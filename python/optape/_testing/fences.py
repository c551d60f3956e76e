"""Memory that shows what a kernel does with it. It starts as NaN, and lies between fences."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from optape._wire import Json
from optape._worker.torch_values import Rebuilder

_FENCE_BYTES = 1 << 16
_POISON = 255  # NaN in every float type, and -1 as an index.
# Beyond this, allocations are still poisoned, but not kept for their fences to be checked.
_MOST_KEPT_BYTES = 1 << 30


def _as_bytes(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class FencedRebuilder(Rebuilder):
    """The fences are outside each tensor's storage, so its offset is the one that was asked for."""

    def __init__(self, device: torch.device, request: Json, buffers: list[bytearray]) -> None:
        super().__init__(device, request, buffers)
        self._fenced: dict[int, torch.Tensor] = {}  # By the address of the storage within.

    def allocate(self, count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        size = count * dtype.itemsize
        whole = torch.full([size + 2 * _FENCE_BYTES], _POISON, dtype=torch.uint8, device=device)
        inner = whole.untyped_storage()[_FENCE_BYTES : _FENCE_BYTES + size]
        self._fenced[inner.data_ptr()] = whole
        return torch.empty(0, dtype=dtype, device=device).set_(inner)

    def watch(self, tensors: dict[str, torch.Tensor]) -> Any:
        """Returns a function that names the tensors next to which memory has changed since."""
        places = [
            (
                name,
                x.untyped_storage().data_ptr(),
                x.shape,
                x.stride(),
                x.storage_offset(),
                x.itemsize,
            )
            for name, x in tensors.items()
        ]
        before = {address: whole.clone() for address, whole in self._fenced.items()}

        def strays() -> list[str]:
            changed = {at: whole != before[at] for at, whole in self._fenced.items()}
            for _, at, shape, strides, offset, item in (p for p in places if p[1] in changed):
                steps, start = [*(item * step for step in strides), 1], _FENCE_BYTES + offset * item
                changed[at].as_strided([*shape, item], steps, start).fill_(False)
            return [name for name, at, *_ in places if at in changed and changed[at].any()]

        return strays


class Allocations:
    """Poisons what the kernel allocates, and puts a fence behind it."""

    def __init__(self) -> None:
        self._kept: list[tuple[torch.Tensor, int]] = []
        self._bytes = 0

    def _allocate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        tensor = original.call_boxed(*args, **kwargs)
        storage = tensor.untyped_storage()
        if (size := storage.nbytes()) > 0:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                storage.resize_(0)
                storage.resize_(size + _FENCE_BYTES)
                memory = _as_bytes(storage).fill_(_POISON)
                if tensor.dtype is torch.bool:
                    memory[:size] = 1
            self._bytes += size + _FENCE_BYTES
            if self._bytes < _MOST_KEPT_BYTES:
                self._kept.append((tensor, size))
        return tensor

    @contextlib.contextmanager
    def watched(self, device: torch.device) -> Iterator[None]:
        """It replaces the allocating kernels, since a mode would not see into custom operators."""
        key = torch._C._dispatch_key_for_device(device.type)
        library = torch.library.Library("aten", "IMPL")
        try:
            # Before PyTorch 2.9 a replaced kernel cannot be called.
            for name in ("empty.memory_format", "empty_strided") * hasattr(
                torch.library, "get_kernel"
            ):
                allocate = functools.partial(
                    self._allocate, torch.library.get_kernel(f"aten::{name}", key)
                )
                library.impl(name, allocate, key, with_keyset=True)
            yield
        finally:
            library._destroy()

    def overruns(self) -> list[str]:
        """The shapes of the tensors whose fence was written. One that has grown has none."""
        return [
            str([*tensor.shape])
            for tensor, size in self._kept
            if tensor.untyped_storage().nbytes() == size + _FENCE_BYTES
            and tensor.nbytes <= size
            and bool((_as_bytes(tensor.untyped_storage())[size:] != _POISON).any())
        ]
