"""Describes any value that an operator takes or returns, and reads tensors through PyTorch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from optape import _quantised, _wire
from optape._hook import devices
from optape._hook.faithful import honouring_lazy_views
from optape._hook.regions import Region
from optape._hook.session import Session
from optape._hook.unobserved import unobserved
from optape._wire import Json

_LARGE_BYTES = 256 << 10
_SYMBOL_KINDS = {torch.dtype: "dtype", torch.layout: "layout", torch.memory_format: "memory_format"}


def _name_of(symbol: object) -> str:
    return str(symbol).removeprefix("torch.")


def encode_symbol(value: object) -> Json:
    if isinstance(value, torch.device):
        return {"device": str(value)}
    kind = _SYMBOL_KINDS.get(type(value))
    return {kind: _name_of(value)} if kind else {"object": type(value).__name__}


def has_own_dispatch(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl


def is_wrapper(kind: type) -> bool:
    """Whether a subclass, like DTensor, turns the call into calls on the tensors within it."""
    return has_own_dispatch(kind) and not issubclass(kind, (FakeTensor, FunctionalTensor))


def why_unreadable(tensor: torch.Tensor) -> str:
    if has_own_dispatch(type(tensor)):
        return f"it is a {type(tensor).__name__}"
    if tensor.is_meta:
        return "it is on the meta device"
    if tensor.is_nested:
        return "it is a nested tensor"
    if tensor.layout != torch.strided:
        return f"its layout is {_name_of(tensor.layout)}"
    if _name_of(tensor.dtype) not in _wire.DTYPES:
        return f"its dtype is {_name_of(tensor.dtype)}"
    if torch._is_functional_tensor(tensor) or not torch._C._has_storage(tensor):
        return "it has no memory of its own"
    if not tensor.is_cpu and devices.is_capturing(tensor.device):
        return f"a {tensor.device.type.upper()} graph was being captured"
    return ""


def named_tensors(values: dict[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    """The readable tensors, with those in a list named as "tensors[0]"."""
    for name, value in values.items():
        if isinstance(value, (list, tuple)):
            yield from named_tensors({f"{name}[{i}]": item for i, item in enumerate(value)})
        elif isinstance(value, torch.Tensor) and not why_unreadable(value):
            yield name, value


def _layout_of(tensor: torch.Tensor) -> Json:
    layout: Json = {"dtype": _name_of(tensor.dtype), "shape": [], "device": str(tensor.device)}
    # Asking a symbolic size for its value would add a guard to the program being traced.
    if not tensor.is_nested and all(type(size) is int for size in tensor.shape):
        layout["shape"] = list(tensor.shape)
        if tensor.layout == torch.strided and not has_own_dispatch(type(tensor)):
            layout["strides"] = list(tensor.stride())
            layout["offset"] = tensor.storage_offset()
    return layout


class Encoder:
    """Encodes values, and gathers the pointers to their elements."""

    def __init__(self, max_tensor_size: int, region: Region | None, recorder: int = 0) -> None:
        """With a recorder, tensors stay on their device until that asks for their bytes."""
        self._recorder = recorder
        self._on_device: dict[int, devices.DeviceTensor] = {}
        self.pointers: list[int] = []
        # For each pointer, which of the tensors met it belongs to.
        self.tensor_numbers: list[int] = []
        # The pointers lead into these, so the encoder has to outlive their use.
        self.copies: list[object] = []
        self.has_large_tensor = False
        self._tensor_count = 0
        self._max_tensor_size = max_tensor_size
        self.region = region

    @staticmethod
    def for_tape(session: Session, region: Region | None = None) -> Encoder:
        return Encoder(session.max_tensor_size, region, session.device_recorder)

    def encode(self, value: object, absent: str = "", in_region: bool = False) -> Json:
        """With `absent` its tensors are listed without data, for that reason."""

        def encode_part(part: object) -> Json:
            self.copies.append(part)
            return self.encode(part)

        def encode_other(other: Any) -> Json:
            if not absent and _quantised.has_parts(other):
                with unobserved():
                    return _quantised.encode(other, encode_part)
            if isinstance(other, torch.Tensor):
                self._tensor_count += 1
                return {"tensor": self._describe(other, absent, in_region)}
            return encode_symbol(other)

        return _wire.encode(value, encode_other)

    def _describe(self, tensor: torch.Tensor, absent: str, in_region: bool) -> Json:
        description = _layout_of(tensor)
        absent = why_unreadable(tensor) or absent
        if absent:
            return {**description, "absent": absent}
        region = self.region if in_region and self.region else None
        if region is not None and region.tensor is not tensor:
            region = None
        is_lazy = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
        if tensor.is_cpu and not is_lazy and region is None:
            self._add(tensor)
            self.has_large_tensor |= tensor.nbytes >= _LARGE_BYTES
            return description
        if self._recorder and not is_lazy and region is None and _base_address(tensor):
            devices.offer_to(self._recorder)
            lent = self._on_device.setdefault(id(tensor), devices.DeviceTensor(tensor))
            self.copies += [tensor, lent]
            self.pointers.append(id(lent))
            return {**description, "storage": _base_address(tensor), "on_device": True}
        try:
            copy = self._copy(tensor, region)
        except (RuntimeError, MemoryError) as error:
            return {**description, "absent": str(error).partition("\n")[0] or "out of memory"}
        self.copies.append(copy)
        self._add(copy)
        description["data_strides"] = list(copy.stride())
        # A conjugate and its base share memory but not values, so it is given its own.
        description["storage"] = copy.data_ptr() if is_lazy else _base_address(tensor)
        if region is not None:
            description["region"] = region.describe()
        return description

    def _add(self, tensor: torch.Tensor) -> None:
        self.pointers.append(tensor.data_ptr())
        self.tensor_numbers.append(self._tensor_count - 1)

    def _copy(self, tensor: torch.Tensor, region: Region | None) -> torch.Tensor:
        if tensor._is_zerotensor():
            return torch.zeros((), dtype=tensor.dtype, device="cpu").expand(tensor.shape)
        if tensor.numel() and not _base_address(tensor):
            raise RuntimeError("the tensor has no memory")
        distinct = [n if stride else min(n, 1) for n, stride in zip(tensor.shape, tensor.stride())]
        with honouring_lazy_views():
            part = region.extract() if region else tensor.as_strided(distinct, tensor.stride())
            if part.nbytes > self._max_tensor_size:
                raise RuntimeError("it exceeds --max-tensor-size")
            host = part.resolve_conj().resolve_neg().cpu()
        return host if region else host.expand(tensor.shape)


def _base_address(tensor: torch.Tensor) -> int:
    return max(0, tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size())
