"""Runs source text as a module."""

from __future__ import annotations

import importlib.util
import os
import sys
from types import ModuleType


def write_source(folder: str, name: str, text: str) -> str:
    path = os.path.normpath(os.path.join(folder, name))
    if not path.startswith(folder + os.sep):
        raise ValueError(f"the path {name} leads out of the solution's folder")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
    return path


def import_path(path: str) -> ModuleType:
    """Triton reads a kernel's source from its file, so the text has to lie in one."""
    spec = importlib.util.spec_from_file_location(os.path.basename(path).removesuffix(".py"), path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{os.path.basename(path)} is no Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
