"""Recorded calls as NumPy arrays."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from optape import _wire
from optape._library import ERROR, OptapeError, checked, whole_library

library = whole_library()


@dataclass(frozen=True)
class TensorInfo:
    """Stands in for a tensor that was not stored whole.

    Where the call could touch only a part, `data` holds that part and `region` maps each narrowed
    axis (-1: the flattened tensor) to the positions kept. Otherwise `absent` gives the reason.
    """

    dtype: str
    shape: tuple[int, ...]
    absent: str = ""
    region: dict[int, list[int]] | None = None
    data: np.ndarray[Any, Any] | None = None


class Call:
    """One recorded call. Its tensors are read when first asked for."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        weakref.finalize(self, library.optape_call_free, handle)
        fields = self._fields = json.loads(library.optape_call_describe(handle))
        self.id: str = fields["id"]
        self.op: str = fields["op"]
        self.role: str = fields["role"]
        self.state: str = fields["state"]
        self.remark: str = fields["remark"]
        self.duration_us: float = fields["duration_us"]
        self.numerics: list[str] = fields["numerics"]
        self.file: str = fields["file"]
        self.line: int = fields["line"]
        self.code: str = fields["code"]
        self.module: str = fields["module"]
        self.backward: str = fields["backward"]
        self.step: int = fields["step"]
        self.rank: int | None = fields["rank"]
        self.process: int = fields["process"]
        self.thread: int = fields["thread"]
        self._number_buffers()

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """By name, as they were before the call."""
        return {name: self._read(value) for name, value in self._fields["arguments"].items()}

    @cached_property
    def results(self) -> list[Any]:
        return [self._read(value) for value in self._fields["results"]]

    @cached_property
    def writes(self) -> dict[str, Any]:
        """The arguments that were written in place, as they were afterwards."""
        return {name: self._read(value) for name, value in self._fields["writes"].items()}

    def __repr__(self) -> str:
        return f"<optape.Call {self.id} {self.op}>"

    def _number_buffers(self) -> None:
        tensors: list[_wire.Json] = []

        def collect(kind: str, content: _wire.Json) -> None:
            if kind == "tensor" and "absent" not in content:
                content["buffer"] = len(tensors)
                tensors.append(content)

        fields = self._fields
        values = [*fields["arguments"].values(), *fields["results"], *fields["writes"].values()]
        _wire.decode(values, collect)

    def _read(self, value: _wire.Json) -> Any:
        return _wire.decode(
            value, lambda kind, content: self._read_tensor(content) if kind == "tensor" else content
        )

    def _read_tensor(self, tensor: _wire.Json) -> Any:
        name, shape = tensor["dtype"], tuple(tensor["shape"])
        if "absent" in tensor:
            return TensorInfo(name, shape, tensor["absent"])
        region = {item["axis"]: item["positions"] for item in tensor.get("region", ())}
        stored = [len(region[axis]) if axis in region else n for axis, n in enumerate(shape)]
        if "element_bytes" in tensor:
            dtype = np.dtype(f"V{tensor['element_bytes']}")
        else:
            dtype = np.dtype(getattr(ml_dtypes, name, _wire.CODE_DTYPES.get(name, name)))
        array = np.empty(len(region[-1]) if -1 in region else stored, dtype)
        checked(
            library.optape_call_read(
                self._handle, tensor["buffer"], array.ctypes.data, array.nbytes
            ),
            library,
        )
        if "element_bytes" in tensor:
            array = np.atleast_1d(array).view(np.uint8)
        return TensorInfo(name, shape, region=region, data=array) if region else array


class Source:
    """The calls of a tape, in order. It can be indexed by position or by id."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._handle = checked(library.optape_source_open(os.fsencode(path)), library)
        self._free = weakref.finalize(self, library.optape_source_free, self._handle)

    def __len__(self) -> int:
        return int(library.optape_source_size(self._open_handle()))

    def __getitem__(self, key: int | str) -> Call:
        if isinstance(key, str):
            index = library.optape_source_find(self._open_handle(), key.encode())
            if index == ERROR:
                raise KeyError(key)
        else:
            index = range(len(self))[key]
        return Call(checked(library.optape_source_call(self._open_handle(), index), library))

    def __iter__(self) -> Iterator[Call]:
        return (self[index] for index in range(len(self)))

    def close(self) -> None:
        """Calls that were taken from it stay readable."""
        self._free()

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_handle(self) -> Any:
        if not self._free.alive:
            raise OptapeError("the source is closed")
        return self._handle


def open(path: str | os.PathLike[str]) -> Source:
    """Opens a tape, or an output folder of `optape run`."""
    return Source(path)
