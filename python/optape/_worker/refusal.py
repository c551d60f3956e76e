"""How the worker declines a request."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any


class Refusal(Exception):
    """Ends a request with a status other than "error"."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


def import_for_user(name: str) -> Any:
    """Imports a module that the user named on the command line, from the current folder too."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise Refusal("unavailable", f"cannot import {name}: {error!r}") from error
