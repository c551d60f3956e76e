"""Describes whatever a function takes or returns, with or without PyTorch."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Iterator
from typing import Any

from optape import _wire
from optape._wire import Json

_DEEPEST = 7
_NO_LIMIT = 1 << 62


def loaded(name: str) -> Any:
    """A module, if the program has finished importing it."""
    module = sys.modules.get(name)
    is_loading = getattr(getattr(module, "__spec__", None), "_initializing", False)
    return None if is_loading else module


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def tensors_in(value: object, depth: int = 0) -> Iterator[Any]:
    if is_tensor(value) or is_array(value):
        yield value
    elif isinstance(value, (list, tuple, dict)) and depth < _DEEPEST:
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item, depth + 1)


def is_workspace(name: str) -> bool:
    return "workspace" in name


def may_be_written(name: str, value: object) -> bool:
    holds_any = isinstance(value, (list, dict)) or any(True for _ in tensors_in(value))
    return holds_any and not is_workspace(name)


def tuples_in(name: str, value: object, depth: int = 0) -> Iterator[str]:
    """Their names, as "caches[0]"."""
    if isinstance(value, tuple):
        yield name
        if type(value).__name__ == "Size":
            yield f"Size:{name}"
    if isinstance(value, (list, tuple, dict)) and depth < _DEEPEST:
        items = map(list, value.items()) if isinstance(value, dict) else value
        for i, item in enumerate(items):
            yield from tuples_in(f"{name}[{i}]", item, depth + 1)


class Recollection:
    """A value that is not kept alive: `recall` gives it, or None once it has gone or changed."""

    def __init__(self, description: Json, recall: Callable[[], Any] = lambda: None) -> None:
        self.description, self.recall = description, recall


class Describer:
    """Encodes values, and keeps alive what its pointers lead into."""

    def __init__(self, with_data: bool, max_size: int = _NO_LIMIT, recorder: int = 0) -> None:
        self.pointers: list[int] = []
        self.regions: dict[int, Any] = {}  # By the id of their tensor.
        self._absent = "" if with_data else _wire.UNNEEDED
        self._kept: list[object] = []
        self._torch_encoder = None
        if loaded("torch") is not None:
            from optape._hook.tensors import Encoder

            self._torch_encoder = Encoder(max_size, None, recorder)
            self.pointers = self._torch_encoder.pointers

    def named(self, values: dict[str, Any]) -> Json:
        return {
            name: self.encode(value, _wire.UNNEEDED if is_workspace(name) else "")
            for name, value in values.items()
        }

    def encode(self, value: Any, absent: str = "", depth: int = 0) -> Json:
        if isinstance(value, Recollection):
            recalled = value.recall()
            return value.description if recalled is None else self.encode(recalled, absent, depth)
        if isinstance(value, enum.Enum):
            return {"enum": f"{type(value).__name__}.{value.name}"}
        if not isinstance(value, (list, tuple, dict)):
            return _wire.encode(value, lambda other: self._other(other, absent or self._absent))
        if depth >= _DEEPEST:
            return {"object": f"deeply nested {type(value).__name__}"}
        if not isinstance(value, dict):
            return [self.encode(item, absent, depth + 1) for item in value]
        pairs = [[self.encode(x, absent, depth + 1) for x in pair] for pair in value.items()]
        return [*pairs, {"container": "dict"}]

    def _other(self, value: Any, absent: str) -> Json:
        numpy = sys.modules.get("numpy")
        if numpy is not None and isinstance(value, numpy.dtype):
            return {"dtype": value.name}
        if numpy is not None and isinstance(value, numpy.generic):
            item = value.item()
            return _wire.encode(item, lambda _: {"object": type(value).__name__})
        if is_array(value):
            return {"tensor": self._array(value, absent)}
        if self._torch_encoder is None:
            return {"object": type(value).__name__}
        self._kept.append(value)
        self._torch_encoder.region = self.regions.get(id(value))
        return self._torch_encoder.encode(value, absent, in_region=True)

    def _array(self, array: Any, absent: str) -> Json:
        if array.dtype.name not in _wire.DTYPES:
            absent = f"its dtype is {array.dtype.name}"
        if absent:
            return {"dtype": array.dtype.name, "shape": list(array.shape), "absent": absent}
        array, description = _wire.describe_array(array)
        self._kept.append(array)
        self.pointers.append(array.ctypes.data)
        return description
