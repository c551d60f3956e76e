"""Records the tensor-kernel calls of a program and tells which one computed a wrong answer."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from optape import testing
    from optape._api import api
    from optape._judge import Judgement, judge
    from optape._library import OptapeError
    from optape._reading import Call, Source, TensorInfo, open
    from optape._recording import recording, step

__all__ = [
    "Call",
    "Judgement",
    "OptapeError",
    "Source",
    "TensorInfo",
    "api",
    "judge",
    "open",
    "recording",
    "step",
    "testing",
]

# Every Python process under `optape run` imports this package, so it loads nothing until asked.
_HOMES = {
    "Call": "_reading",
    "Judgement": "_judge",
    "OptapeError": "_library",
    "Source": "_reading",
    "TensorInfo": "_reading",
    "api": "_api",
    "judge": "_judge",
    "open": "_reading",
    "recording": "_recording",
    "step": "_recording",
}


def __getattr__(name: str) -> object:
    if name == "testing":
        return importlib.import_module("optape.testing")
    if name == "__version__":
        return importlib.import_module("optape._library").library.optape_version().decode()
    if name in _HOMES:
        value = globals()[name] = getattr(importlib.import_module(f"optape.{_HOMES[name]}"), name)
        return value
    raise AttributeError(f"module 'optape' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
