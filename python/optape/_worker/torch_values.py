"""Described values to torch's, and back."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from optape import _quantised, _wire
from optape._functions.values import Describer, is_array
from optape._wire import Json
from optape._worker.functions import enum_member
from optape._worker.refusal import Refusal
from optape._worker.renewal import RenewedInput

_SYMBOL_TYPES = {"dtype": torch.dtype, "layout": torch.layout, "memory_format": torch.memory_format}
_FOUR_BITS = ("int4", "uint4", "float4_e2m1fn_x2")
# Kernels choose their path by the alignment of an address, up to this many elements.
_ALIGNMENT = 256
# A thin view of a larger buffer should not cost the memory of all of it.
_MOST_POISONED_BYTES = 256 << 20


def _end_of(tensor: Json) -> int:
    reach = sum((n - 1) * stride for n, stride in zip(tensor["shape"], tensor["strides"]))
    return int(tensor["offset"] + reach + 1)


def torch_symbol(kind: str, name: str) -> Any:
    value = vars(torch).get(name)
    if not isinstance(value, _SYMBOL_TYPES.get(kind, ())):
        raise Refusal("unsupported", f"an argument is the {kind} '{name}'")
    return value


class Rebuilder:
    """Makes tensors with their recorded strides, alignment and aliasing."""

    def __init__(self, device: torch.device, request: Json, buffers: list[bytearray]) -> None:
        self.renewed: list[RenewedInput] = []
        self._device = device
        self._runs = request["repeats"]
        self._buffers = enumerate(buffers)
        # The last buffers hold second values, for those whose indices the request lists.
        indices = request["renewed"]
        self._seconds = dict(zip(indices, buffers[len(buffers) - len(indices) :]))
        self._extents: dict[object, tuple[int, int]] = {}
        self._storages: dict[object, torch.Tensor] = {}
        self._has_device_tensor = False

    def rebuild(self, values: dict[str, Json]) -> dict[str, Any]:
        _wire.decode(list(values.values()), self._measure)
        return {
            name: _quantised.restored(_wire.decode(value, self.build))
            for name, value in values.items()
        }

    def allocate(self, count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        return torch.empty(count, dtype=dtype, device=device)

    @staticmethod
    def _storage_key(tensor: Json) -> object:
        return (tensor["storage"], tensor["dtype"]) if tensor["storage"] else id(tensor)

    def _measure(self, kind: str, tensor: Json) -> None:
        if kind != "tensor":
            return
        self._has_device_tensor |= tensor["device"] != "cpu"
        if 0 not in tensor["shape"]:
            key, start = self._storage_key(tensor), tensor["offset"] // _ALIGNMENT * _ALIGNMENT
            first, end = self._extents.get(key, (start, 0))
            self._extents[key] = min(first, start), max(end, _end_of(tensor))

    def build(self, kind: str, content: Json) -> Any:
        if kind == "tensor":
            return self._build_tensor(content)
        if kind == "device":
            return self._device
        if kind == "container":
            return dict if content == "dict" else _quantised.Mark(content)
        if kind == "enum":
            return enum_member(content)
        return torch_symbol(kind, content)

    def _build_tensor(self, tensor: Json) -> torch.Tensor:
        dtype = self.build("dtype", _wire.CODE_DTYPES.get(tensor["dtype"], tensor["dtype"]))
        shape = tensor["shape"]
        # Device kernels take scalars and lengths on the host.
        stays_on_host = self._has_device_tensor and tensor["device"] == "cpu"
        device = torch.device("cpu") if stays_on_host else self._device
        if tensor.get("absent", _wire.UNNEEDED) != _wire.UNNEEDED:
            raise Refusal("unsupported", f"a tensor has no data: {tensor['absent']}")
        index, buffer = (-1, None) if "absent" in tensor else next(self._buffers)
        if 0 in shape:
            return torch.empty(shape, dtype=dtype, device=device)
        key = self._storage_key(tensor)
        first, end = self._extents[key]
        if key not in self._storages:
            storage = self._storages[key] = self.allocate(end - first, dtype, device)
            # A kernel that reads between the rows of a view meets NaN, and fails alike each time.
            if storage.nbytes <= _MOST_POISONED_BYTES:
                storage.view(torch.uint8).fill_(1 if dtype == torch.bool else 255)
        result = self._storages[key].as_strided(shape, tensor["strides"], tensor["offset"] - first)
        distinct = [n if stride else 1 for n, stride in zip(shape, tensor["strides"])]
        # PyTorch can neither copy nor fill its 4-bit types.
        dtype = torch.uint8 if tensor["dtype"] in _FOUR_BITS else dtype
        target = result.view(dtype).as_strided(distinct, tensor["strides"])
        if buffer is not None:

            def view(data: bytearray) -> torch.Tensor:
                stored = torch.frombuffer(data, dtype=dtype)
                return stored.as_strided(distinct, tensor["data_strides"])

            target.copy_(view(buffer))
            if index in self._seconds:
                second = view(self._seconds[index])
                self.renewed.append(RenewedInput(target, view(buffer), second, self._runs))
        elif dtype.is_floating_point:
            # An element that the kernel leaves unwritten then shows.
            target.fill_(torch.nan)
        else:
            target.fill_(111)
        return result


class Exporter:
    """Describes values, and collects the row-major bytes of their tensors."""

    def __init__(self, keeps_layouts: bool = False) -> None:
        self.buffers: list[bytearray] = []
        self._keeps_layouts = keeps_layouts
        self._parts: list[object] = []

    def export(self, value: object) -> Json:
        return _wire.encode(value, self._export_other)

    def export_any(self, value: object) -> Json:
        """Whatever a function may return, as the decorator describes it."""
        return _Returned(self).encode(value)

    def _export_part(self, part: object) -> Json:
        # A tensor is known by its id, which another could get once it is freed.
        self._parts.append(part)
        return self.export(part)

    def _export_other(self, value: object) -> Json:
        if _quantised.has_parts(value):
            return _quantised.encode(value, self._export_part)
        if not isinstance(value, torch.Tensor):
            raise Refusal("unsupported", f"it returns a {type(value).__name__}")
        dtype = str(value.dtype).removeprefix("torch.")
        if value.layout != torch.strided or value.is_nested or dtype not in _wire.DTYPES:
            raise Refusal("unsupported", "it returns a tensor that optape cannot read")
        plain = value.view(torch.uint8) if dtype in _FOUR_BITS else value
        host = plain.resolve_conj().resolve_neg().cpu().contiguous()
        if host._is_zerotensor():
            host = torch.zeros(host.shape, dtype=host.dtype)
        memory = bytearray(host.nbytes)
        if memory:
            start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            ctypes.memmove(start, host.data_ptr(), host.nbytes)
        self.buffers.append(memory)
        # The identity tells which results are the written arguments.
        identity: Json = {"storage": id(value), "device": str(value.device)}
        if self._keeps_layouts:
            identity["storage"] = value.untyped_storage().data_ptr()
            identity |= {"strides": value.stride(), "offset": value.storage_offset()}
        return {"tensor": {"dtype": dtype, "shape": list(value.shape), **identity}}


class _Returned(Describer):
    def __init__(self, exporter: Exporter) -> None:
        super().__init__(with_data=False)
        self._exporter = exporter

    def _other(self, value: Any, absent: str) -> Json:
        if is_array(value):
            value = torch.from_numpy(value.copy())
        is_tensor = isinstance(value, torch.Tensor)
        return self._exporter.export(value) if is_tensor else super()._other(value, absent)
