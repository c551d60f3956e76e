"""Keeps autocast on within the operators whose kernels call others that it lowers.

A dispatch mode runs with autocast off, and cannot see whether it was on where the operator was
called: the rule of an enclosing operator may have turned it off. So each of these operators gets a
kernel at the autocast key, which runs only when autocast is on, and leaves word for the mode.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey

from optape._hook import faithful

# PyTorch's profiler shows a product or a power within these kernels, on its own operator samples.
OPERATORS = frozenset(
    ["_transformer_encoder_layer_fwd", "_trilinear", "ldexp", "linalg_matrix_exp", "linalg_pinv"]
)

_libraries: list[torch.library.Library] = []


class _Thread(threading.local):
    under_autocast: tuple[object, DispatchKey] | None = None


_thread = _Thread()


def keys_on_for(function: Any) -> list[DispatchKey]:
    """The autocast key that was on for the call of `function` that has reached the mode."""
    current = _thread.under_autocast
    return [current[1]] if current is not None and current[0] is function else []


def _kernel_for(function: Any, key: DispatchKey) -> Callable[..., Any]:
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        outer, _thread.under_autocast = _thread.under_autocast, (function, key)
        try:
            return function.redispatch(keys.remove(key), *args, **kwargs)
        finally:
            _thread.under_autocast = outer

    return kernel


def install(hide_from_dynamo: Callable[[Callable[..., Any]], None]) -> None:
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    for name in OPERATORS:
        packet = getattr(torch.ops.aten, name)
        for function in (getattr(packet, overload) for overload in packet.overloads()):
            for key in faithful.autocast_keys_of(function, has_rule=False):
                kernel = _kernel_for(function, key)
                hide_from_dynamo(kernel)
                library.impl(function, kernel, key.name, with_keyset=True)
