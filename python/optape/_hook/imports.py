"""Runs code around the import of a module, without importing it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    def __init__(self) -> None:
        self.watched: dict[str, tuple[Callable[[], None] | None, Callable[[Any], None]]] = {}
        self.families: list[tuple[Callable[[str], bool], Callable[[ModuleType], None]]] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.watched and not any(is_of(name) for is_of, _ in self.families):
            return None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    self._wrap_loader(name, spec.loader)
                    return spec
        return None

    def _wrap_loader(self, name: str, loader: Any) -> None:
        execute = getattr(loader, "exec_module", None)
        if execute is None:
            return

        def exec_module(module: ModuleType) -> None:
            # Some loaders serve many modules.
            if module.__name__ != name:
                execute(module)
                return
            before, after = self.watched.get(name, (None, None))
            if before is not None:
                before()
            execute(module)
            for is_of, visit in self.families:
                if is_of(name):
                    visit(module)
            self.watched.pop(name, None)
            if after is not None:
                after(module)

        loader.exec_module = exec_module


_finder = _Finder()


def _call_both(first: Callable[[Any], None], second: Callable[[Any], None], module: Any) -> None:
    first(module)
    second(module)


def when_imported(
    name: str, after: Callable[[Any], None], before: Callable[[], None] | None = None
) -> None:
    """Calls `after` with the module: at once if it is there, else when it has been imported."""
    if name in sys.modules:
        if before is not None:
            before()
        after(sys.modules[name])
        return
    if name in _finder.watched:
        before, earlier = _finder.watched[name]
        after = functools.partial(_call_both, earlier, after)
    _finder.watched[name] = before, after
    _install()


def when_any_imported(is_of: Callable[[str], bool], visit: Callable[[ModuleType], None]) -> None:
    """The same for every module whose name `is_of` a family."""
    _finder.families.append((is_of, visit))
    _install()
    for name, module in list(sys.modules.items()):
        if is_of(name):
            visit(module)


def _install() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
