"""Wraps what the globs of --hook name, in each module as soon as it has been imported."""

from __future__ import annotations

import fnmatch
import functools
import re
import sys
from types import ModuleType
from typing import Any

from optape._hook import imports


def _home_of(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _matches(glob: str, path: str) -> bool:
    """A wildcard passes over private names."""
    name = path.rpartition(".")[2]
    is_private = name.startswith("_") and name not in ("__init__", "__call__")
    return fnmatch.fnmatchcase(path, glob) and (not is_private or "._" in glob)


def _hook_class(glob: str, module: str, name: str, kind: type) -> None:
    from optape._functions import wrapping

    path = f"{module}.{name}"
    owner, _, last = glob.rpartition(".")
    methods = [
        method
        for method in wrapping.methods_of(kind)
        if _matches(glob, path) or _matches(glob, f"{path}.{method}")
    ]
    if owner == path and hasattr(kind, last):
        methods.append(last)
    if methods:
        wrapping.wrap_methods(kind, module, name, methods)


def _hook_module(glob: str, module: ModuleType) -> None:
    from optape._functions import wrapping

    package = glob.partition(".")[0]
    for name, value in list(vars(module).items()):
        path = f"{module.__name__}.{name}"
        is_named = glob == path or glob.startswith(path + ".")
        is_kernel = wrapping.is_triton_kernel(value)
        if not (is_kernel or callable(value)):
            continue
        # A wildcard is not meant for what the module imported from elsewhere.
        source = wrapping.python_function_of(value) if is_kernel else value
        if not is_named and _home_of(source) != package:
            continue
        if isinstance(value, type):
            if is_named or not name.startswith("_") or "._" in glob:
                _hook_class(glob, module.__name__, name, value)
        elif _matches(glob, path) and (is_named or is_kernel or hasattr(value, "__name__")):
            wrapper = wrapping.wrap(value, module.__name__, name)
            # Where it was defined too, or it could no longer be pickled.
            for holder in (module, sys.modules.get(getattr(value, "__module__", None) or "")):
                if holder is not None and vars(holder).get(name) is value:
                    setattr(holder, name, wrapper)


def install(glob: str) -> None:
    start = re.split(r"[*?[]", glob)[0]

    def may_hold_one(module: str) -> bool:
        return start.startswith(module + ".") or (start != glob and module.startswith(start))

    imports.when_any_imported(may_hold_one, functools.partial(_hook_module, glob))
