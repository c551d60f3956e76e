"""Reads tensors on a device for the recorder, as src/tape/device_reader.h asks."""

from __future__ import annotations

import ctypes
import functools
import random
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from optape._hook.unobserved import unobserved
from optape._library import library

_BUFFER_BYTES = 16 << 20  # The most that the recorder asks for at once.
# A block's products take four times its size on the device.
_BLOCK_BYTES = 16 << 20
_LARGEST_CHUNK_BYTES = 256 << 10


class DeviceTensor:
    """Its `id` is the recorder's handle on the tensor, for as long as it lives."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        _lent[id(self)] = self

    def stored_bytes(self) -> torch.Tensor:
        """In the order of docs/tape-format.md. Only a tensor with gaps is copied."""
        x = self.tensor
        axes = [(n, step) for n, step in zip(x.shape, x.stride()) if n > 1 and step != 0]
        axes.sort(key=lambda axis: -axis[1])
        shape, strides = zip(*axes) if axes else ((1,), (1,))
        self.tensor = x.as_strided(shape, strides).contiguous().view(-1)
        return self.tensor.view(torch.uint8)


class _Thread(threading.local):
    buffer: torch.Tensor | None = None
    fingerprints: torch.Tensor | None = None
    # What a signal handler raised, which cannot pass through the recorder.
    interruption: BaseException | None = None


_lent: weakref.WeakValueDictionary[int, DeviceTensor] = weakref.WeakValueDictionary()
_thread = _Thread()


def is_capturing(device: torch.device) -> bool:
    """Whether its kernels are being put into a graph. They do not run then."""
    backend = getattr(torch, device.type, None)
    if hasattr(backend, "is_current_stream_capturing"):
        return bool(backend.is_current_stream_capturing())  # type: ignore[union-attr]
    return False


@functools.cache
def _keys_on(device: torch.device) -> torch.Tensor:
    keys = bytearray(random.Random(0).randbytes(4 * _LARGEST_CHUNK_BYTES))
    return torch.frombuffer(keys, dtype=torch.int64).view(2, -1).to(device)


def _fingerprints_of(chunks: torch.Tensor) -> torch.Tensor:
    """Two sums for each row of bytes, of its 32-bit words times random 64-bit keys.

    Whatever the change, the chance that both sums miss it is at most 2**-66.
    """
    parts = []
    for block in chunks.split(max(1, _BLOCK_BYTES // chunks.shape[1])):
        if block.shape[1] % 4 or block.stride(0) % 4 or block.storage_offset() % 4:
            padded = block.new_zeros(len(block), -(-block.shape[1] // 4) * 4)
            padded[:, : block.shape[1]] = block
            block = padded
        words = block.view(torch.int32).unsqueeze(1)
        parts.append((words * _keys_on(block.device)[:, : words.shape[2]]).sum(2))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _fingerprint(stored: torch.Tensor, period: int, chunk_size: int) -> torch.Tensor:
    rows, whole = stored.view(-1, period), period // chunk_size * chunk_size
    pieces = [rows[:, :whole].reshape(-1, chunk_size), rows[:, whole:]]
    parts = [_fingerprints_of(one).view(len(rows), -1, 2) for one in pieces if one.numel()]
    _thread.fingerprints = (parts[0] if len(parts) == 1 else torch.cat(parts, 1)).cpu()
    return _thread.fingerprints


def _host_buffer() -> torch.Tensor:
    if _thread.buffer is None:
        can_pin = torch.accelerator.is_available() and not torch.backends.mps.is_available()
        with torch.inference_mode(False):
            _thread.buffer = torch.empty(
                _BUFFER_BYTES, dtype=torch.uint8, device="cpu", pin_memory=can_pin
            )
    return _thread.buffer


def _copy(stored: torch.Tensor, ranges: Any, count: int) -> torch.Tensor:
    numbers = ranges[: 2 * count]
    parts = [stored[start : start + size] for start, size in zip(numbers[::2], numbers[1::2])]
    wanted = parts[0] if count == 1 else torch.cat(parts)
    return _host_buffer()[: len(wanted)].copy_(wanted)


def _callback(read: Callable[..., torch.Tensor], *types: Any) -> Any:
    def call(handle: int, *args: Any) -> int:
        try:
            with unobserved():
                return read(_lent[handle].stored_bytes(), *args).data_ptr()
        except (RuntimeError, TypeError):
            return 0  # The device lacks the memory or an operator, or has had a fault.
        except BaseException as error:
            _thread.interruption = error
            return 0

    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, *types)(call)


_CALLBACKS = (
    _callback(_fingerprint, ctypes.c_int64, ctypes.c_int64),
    _callback(_copy, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64),
)


@functools.cache
def offer_to(recorder: int) -> None:
    library.optape_hook_read_devices_with(recorder, *_CALLBACKS)


def raise_interruption() -> None:
    if (error := _thread.interruption) is not None:
        _thread.interruption = None
        raise error
