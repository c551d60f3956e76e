"""The Python functions that a graph of version 1 may name, to index tuples and compute sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

_NAMES = {
    operator: "getitem add sub mul truediv floordiv mod pow neg pos abs eq ne lt le gt ge and_ or_",
    math: "floor ceil trunc sqrt",
    torch: "sym_int sym_float sym_max sym_min sym_not sym_ite sym_sum _sym_sqrt",
}

SCALAR_FUNCTIONS: dict[str, Callable[..., Any]] = {
    f"python.{name}": getattr(module, name)
    for module, names in _NAMES.items()
    for name in names.split()
    if hasattr(module, name)
}
