"""Runs an operator from within the mode as it would have run without one.

A mode's handler runs with most dispatch keys switched off, which changes what some kernels do.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C import DispatchKey

from optape._hook.operators import BACKENDS, Operator

_callers_state = vars(torch._C)["_RestorePythonTLSSnapshot"]
_LAZY_VIEW_KEYS = (DispatchKey.Conjugate, DispatchKey.Negative, DispatchKey.ZeroTensor)
_AUTOCAST_KEYS = [getattr(DispatchKey, f"Autocast{backend}") for backend in BACKENDS]
_OWN_KERNEL_KEYS = (
    *BACKENDS,
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)
# Under inference_mode composites arrive whole. These are judged best that way, or would take
# another path if they saw a mode.
_KEPT_WHOLE = frozenset(
    [
        "matmul",
        "linear",
        "scaled_dot_product_attention",
        "layer_norm",
        "rms_norm",
        "linalg_svdvals",
        "linalg_eigvalsh",
        "linalg_eigvals",
    ]
)


def _has_kernel(function: Any, key: str) -> bool:
    name = function.name()
    return bool(
        torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
    )


def autocast_keys_of(function: Any, has_rule: bool) -> list[DispatchKey]:
    """An operator's own autocast rule turns autocast off within it; else it stays on."""
    return [key for key in _AUTOCAST_KEYS if _has_kernel(function, key.name) == has_rule]


@contextlib.contextmanager
def _switching(keys: Sequence[DispatchKey], on: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for key in keys:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, not on))
        yield


def honouring_lazy_views() -> contextlib.AbstractContextManager[None]:
    """Without this, a conjugate view made inside a kernel is read as its base."""
    return _switching(_LAZY_VIEW_KEYS, on=True)


def _on_for_caller(keys: Sequence[DispatchKey]) -> list[DispatchKey]:
    with _callers_state():
        excluded = torch._C._dispatch_tls_local_exclude_set()
    return [key for key in keys if not excluded.has(key)]


def is_split(function: Any, operator: Operator) -> bool:
    """Whether to record the operators inside a composite, as happens outside inference_mode."""
    return (
        operator.is_built_in
        and operator.base_name not in _KEPT_WHOLE
        and _has_kernel(function, "CompositeImplicitAutograd")
        and not any(_has_kernel(function, key) for key in _OWN_KERNEL_KEYS)
    )


def splitter_for(function: Any) -> Callable[..., Any]:
    """Runs a composite's body, with the mode back on the stack."""
    ruled_keys = autocast_keys_of(function, has_rule=True)
    # A view such as narrow has been marked as one already, and must not be marked twice.
    if _has_kernel(function, "ADInplaceOrView"):
        ruled_keys.append(DispatchKey.ADInplaceOrView)

    def run(mode: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_callers_state())
            stack.enter_context(_switching(ruled_keys, on=False))
            torch._C._push_on_torch_dispatch_stack(mode)
            stack.callback(torch._C._pop_torch_dispatch_stack, None)
            return function._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

    return run


def runner_for(function: Any, operator: Operator) -> Callable[..., Any]:
    """How to run an operator on real tensors."""
    run: Callable[..., Any] = function._op
    name = operator.base_name
    if not operator.is_built_in and operator.is_listed:
        return with_callers_keys(run, autocast_keys_of(function, has_rule=False))
    if name.startswith("_foreach_") and name.endswith("_"):
        return run if _has_kernel(function, "ADInplaceOrView") else _with_version_counts(run)
    if "linalg" in name or "fft" in name:
        return with_callers_keys(run)
    return run


def with_keys(run: Callable[..., Any], keys: Sequence[DispatchKey]) -> Callable[..., Any]:
    def run_with_keys(*args: Any, **kwargs: Any) -> Any:
        with _switching([*_LAZY_VIEW_KEYS, *keys], on=True):
            return run(*args, **kwargs)

    return run_with_keys


def with_callers_keys(
    run: Callable[..., Any], autocast_keys: Sequence[DispatchKey] = ()
) -> Callable[..., Any]:
    if not autocast_keys:
        return with_keys(run, ())
    return lambda *args, **kwargs: with_keys(run, _on_for_caller(autocast_keys))(*args, **kwargs)


def _with_version_counts(run: Callable[..., Any]) -> Callable[..., Any]:
    """Autograd would otherwise miss that an optimizer step changed a saved tensor."""

    def run_and_count(tensors: list[torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        versions = [(tensor, tensor._version) for tensor in tensors if not tensor.is_inference()]
        result = run(tensors, *args, **kwargs)
        torch.autograd.graph.increment_version([t for t, old in versions if t._version == old])
        return result

    return run_and_count
