"""Undoes what a function does to the Python objects that it can reach, so that it can run twice."""

from __future__ import annotations

import collections
import contextlib
import functools
import io
import operator
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from optape._graphs.graph import UntraceableError
from optape._hook import sites

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
# The other objects of Python and PyTorch, such as loggers and queues, are left alone.
_HOLDERS = (
    types.SimpleNamespace,
    torch.nn.Module,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
)
_FILL: dict[type, str] = {list: "extend", collections.deque: "extend", set: "update"}


@functools.cache
def _origin_of(module: str) -> str:
    """A module is the `user`'s, from an installed `package`, or `basic`: Python's or PyTorch's."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == "__main__" or module not in sys.modules:
        return "user"
    if not file or file.startswith(sites.LIBRARY_FOLDERS):
        return "basic"
    if "-packages" in file:
        return "package"
    return "basic" if file.startswith(_STANDARD_LIBRARY) else "user"


def _is_users_module(module: types.ModuleType) -> bool:
    return type(module) is types.ModuleType and _origin_of(module.__name__) == "user"


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(one) for one in code.co_consts if isinstance(one, types.CodeType))
    return set(code.co_names).union(*inner)


def _are_same(before: list[Any], now: list[Any]) -> bool:
    return len(before) == len(now) and all(map(operator.is_, before, now))


class _Saved:
    """Each `_save` method notes how to restore one object, and returns those that it refers to."""

    def __init__(self, roots: list[Any]) -> None:
        self.steps: list[Callable[[], object]] = []
        seen: dict[int, Any] = {}
        while roots:
            value = roots.pop()
            if not isinstance(value, (int, float, str, type(None))) and id(value) not in seen:
                seen[id(value)] = value
                roots += self._save(value)

    def _save(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in _MAPPINGS:
            return self._save_mapping(value)
        if kind in _FILL:
            return self._save_items(value)
        if kind is types.FunctionType:
            return self._save_function(value)
        if isinstance(value, type):
            return self._save_class(value) if _origin_of(value.__module__) == "user" else []
        if isinstance(value, types.ModuleType):
            return []
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise UntraceableError("it can reach an iterator, which cannot be rewound")
        if kind is types.MethodType:
            return [value.__self__, value.__func__]
        if kind in (staticmethod, classmethod):
            return [value.__func__]
        if kind is functools.partial:
            return [value.func, value.args, value.keywords]
        if kind is types.CellType:
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                return [self._save_attribute(value, "cell_contents")]
        elif isinstance(value, torch.Tensor):
            # The tracer undoes writes to its elements.
            if value.is_leaf and value.requires_grad:
                self._save_attribute(value, "grad")
        elif isinstance(value, np.random.Generator):
            self._save_attribute(value.bit_generator, "state")
        elif isinstance(value, np.random.RandomState):
            self.steps.append(functools.partial(value.set_state, value.get_state()))
        elif kind is random.Random:
            self.steps.append(functools.partial(value.setstate, value.getstate()))
        elif isinstance(value, _HOLDERS) or _origin_of(kind.__module__) != "basic":
            return [kind, getattr(value, "__dict__", None)]
        return [*value] if isinstance(value, tuple) else []

    def _save_attribute(self, owner: Any, name: str) -> Any:
        before = getattr(owner, name)
        self.steps.append(functools.partial(setattr, owner, name, before))
        return before

    def _save_mapping(self, mapping: dict[Any, Any]) -> list[Any]:
        before = dict(mapping)

        def restore() -> None:
            for key in mapping.keys() - before.keys():
                del mapping[key]
            for key, value in before.items():
                if key not in mapping or mapping[key] is not value:
                    mapping[key] = value

        self.steps.append(restore)
        return [*before.values()]

    def _save_items(self, items: Any) -> list[Any]:
        before = [*items]

        def restore() -> None:
            if not _are_same(before, [*items]):
                items.clear()
                getattr(items, _FILL[type(items)])(before)

        self.steps.append(restore)
        return [*before]

    def _save_class(self, kind: type) -> list[Any]:
        before = dict(vars(kind))

        def restore() -> None:
            for name, value in dict(vars(kind)).items():
                if name not in before:
                    delattr(kind, name)
                elif value is not before[name]:
                    setattr(kind, name, before[name])

        self.steps.append(restore)
        return [*before.values(), *kind.__bases__]

    def _save_function(self, function: types.FunctionType) -> list[Any]:
        found = [function.__closure__, function.__defaults__, vars(function)]
        # A library's globals are registries and caches, which must not be filled a second time.
        if _origin_of(function.__globals__.get("__name__", "")) != "user":
            return found
        names, scopes, seen = _names_in(function.__code__), [function.__globals__], set()
        while scopes:
            scope = scopes.pop()
            self._save_mapping(scope)
            for value in (scope[name] for name in names & scope.keys()):
                if not isinstance(value, types.ModuleType):
                    found.append(value)
                elif _is_users_module(value) and value not in seen:
                    seen.add(value)
                    scopes.append(vars(value))
        return found


@contextlib.contextmanager
def restored(function: Any) -> Iterator[None]:
    """Raises UntraceableError if the function can reach something that cannot be restored."""
    with torch._C.DisableTorchFunction():
        saved = _Saved([function])
    python_random, numpy_random = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_random)
        np.random.set_state(numpy_random)
        with torch._C.DisableTorchFunction():
            for step in saved.steps:
                step()
