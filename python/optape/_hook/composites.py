"""Composite operators that take another path, with other rounding, when they see a mode.

Each gets a kernel at the autograd key that runs it with the mode off, and records it whole.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey

from optape._hook import mode, operators, state
from optape._hook.tensors import why_unreadable

_AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA")
_libraries: list[torch.library.Library] = []


def _broadcasts_a_batch(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Under a mode, matmul folds such a product into one mm, where it would run bmm."""
    if not a.dim() == b.dim() == 3 or why_unreadable(a) or why_unreadable(b):
        return False
    return (a.shape[0] == 1) != (b.shape[0] == 1)


def _always(*args: object) -> bool:
    return True


def _is_only_mode() -> bool:
    return (
        torch._C._len_torch_dispatch_stack() == 1
        and torch._C._get_dispatch_stack_at(0) is state.mode
        and not torch._C._are_functorch_transforms_active()
    )


def _kernel_for(function: Any, is_affected: Callable[..., bool]) -> Callable[..., Any]:
    operator = operators.from_schema(function)

    def composite(*args: Any, **kwargs: Any) -> Any:
        # Tracing turns the Python dispatcher on, which has its own form of the composite.
        if torch._C._dispatch_tls_is_dispatch_key_included(DispatchKey.PythonDispatcher):
            return function.decompose(*args, **kwargs)
        return function._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            if not (
                is_affected(*args)
                and _is_only_mode()
                and not any(isinstance(x, torch.Tensor) and why_unreadable(x) for x in args)
            ):
                return composite(*args, **kwargs)
            own = torch._C._pop_torch_dispatch_stack(None)
            try:
                return mode.run_and_record(operator, composite, args, kwargs)
            finally:
                torch._C._push_on_torch_dispatch_stack(own)

    return kernel


def install(hide_from_dynamo: Callable[[Callable[..., Any]], None]) -> None:
    aten = torch.ops.aten
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    for function, is_affected in (
        (aten.matmul.default, _broadcasts_a_batch),
        (aten.linalg_svdvals.default, _always),
        (aten.linalg_eigvalsh.default, _always),
    ):
        kernel = _kernel_for(function, is_affected)
        hide_from_dynamo(kernel)
        for key in _AUTOGRAD_KEYS:
            library.impl(function, kernel, key)
