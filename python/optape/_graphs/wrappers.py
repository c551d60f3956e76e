"""Tensor subclasses that hold plain tensors, as torchao's quantised weights do.

A graph's inputs are the tensors within them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch.utils._python_dispatch import is_traceable_wrapper_subclass


def _is_opened(value: Any) -> bool:
    # Autograd would give the gradient to the wrapper, and not to what it holds.
    return is_traceable_wrapper_subclass(value) and not value.requires_grad  # type: ignore[attr-defined]


def opened(arguments: dict[str, Any]) -> dict[str, Any]:
    """Each wrapper gives way to its tensors, named as "weight:scale"."""
    plain = {}
    for name, value in arguments.items():
        if _is_opened(value):
            parts = value.__tensor_flatten__()[0]
            plain.update(opened({f"{name}:{part}": getattr(value, part) for part in parts}))
        else:
            plain[name] = value
    return plain


def form_of(value: Any) -> object:
    """All that tells two wrappers of equal tensors apart. None for any other value."""
    if not _is_opened(value):
        return None
    parts, facts = value.__tensor_flatten__()
    return type(value), repr(facts), value.shape, *(form_of(getattr(value, p)) for p in parts)


def refilled(value: Any, contents: Iterator[Any]) -> Any:
    """A value like this one, of the next contents in the order of `opened`."""
    if not _is_opened(value):
        return next(contents)
    parts, facts = value.__tensor_flatten__()
    inner = {part: refilled(getattr(value, part), contents) for part in parts}
    return type(value).__tensor_unflatten__(inner, facts, value.shape, value.stride())
