"""How the worker declines a request."""

from __future__ import annotations

import importlib.util
import os
import sys
import traceback
from typing import Any


class Refusal(Exception):
    """Ends a request with a status other than "error"."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


def place_of(error: BaseException, file: str) -> str:
    """The last line of that file through which the error passed, as " at FILE:LINE"."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [one.lineno for one in frames if one.filename == os.path.abspath(file)]
    return f" at {file}:{lines[-1]}" if lines else ""


def module_name(name: str) -> str:
    return os.path.basename(name).removesuffix(".py")


def _import_file(path: str) -> Any:
    import torch

    from optape._testing.subject import seed_all

    if not torch.cuda.is_available():
        os.environ.setdefault("TRITON_INTERPRET", "1")
    sys.argv[:] = [path]
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    spec: Any = importlib.util.spec_from_file_location(module_name(path), os.path.abspath(path))
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    # Each process that imports the file has to make the same weights.
    seed_all(0)
    spec.loader.exec_module(module)
    return module


def import_for_user(name: str) -> Any:
    """Imports a module or a .py file that the user named, from the current folder too."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return _import_file(name) if name.endswith(".py") else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        message = f"cannot import {name}: {error!r}{place_of(error, name)}"
        raise Refusal("unavailable", message) from error
