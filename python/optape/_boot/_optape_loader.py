"""Imports optape by its path, into an interpreter that need not have it installed."""

import importlib.util
import os
import sys

BOOT_FOLDER = os.path.dirname(os.path.abspath(__file__))


def load_package() -> None:
    """Also takes this folder off sys.path, so that the program sees the path it always has."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != BOOT_FOLDER]
    folder = os.path.dirname(BOOT_FOLDER)
    spec = importlib.util.spec_from_file_location("optape", os.path.join(folder, "__init__.py"))
    if spec is None or spec.loader is None:
        raise ImportError("there is no package in " + folder)
    sys.modules["optape"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
