"""Turns a `reference=` into data as the call is recorded, so that a tape needs no code.

A reference in PyTorch is traced. Any other is run three times: in float64, the same from nudged
inputs, and in the call's own types.
"""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from optape._functions import values

_FRACTION_BITS = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7}


# It takes a copy of the owners, as (self,) or (), and copies of the arguments by name.
Caller = Callable[[Any, dict[str, Any]], Any]


class Reference(NamedTuple):
    context: dict[str, Any]  # The arguments that carry it on a tape.
    traced: Any = None  # What the backward pass needs, if it was traced.


def _dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _mapped(owner: Any, arguments: dict[str, Any], convert: Callable[[Any], Any]) -> Any:
    """Deep copies of both, so that a reference cannot touch the program's own state."""
    held = [getattr(one, "__dict__", None) for one in owner]
    for one in owner:
        if hasattr(type(one), "named_buffers") and not isinstance(one, type):
            held += [[*one.parameters(), *one.buffers()]]
    tensors = {id(tensor): tensor for tensor in values.tensors_in([arguments, held])}
    return copy.deepcopy((owner, arguments), {key: convert(t) for key, t in tensors.items()})


def _copy(tensor: Any) -> Any:
    return tensor.copy() if values.is_array(tensor) else tensor.detach().to("cpu", copy=True)


def _widened(tensor: Any, nudge: float = 0) -> Any:
    if "float" not in _dtype_name(tensor):
        return _copy(tensor)
    is_array = values.is_array(tensor)
    wide = tensor.astype("float64") if is_array else _copy(tensor).double()
    if nudge:
        # A function of the value: equal ones move alike, and no generator is disturbed.
        library = values.loaded("numpy" if is_array else "torch")
        wide *= 1 + nudge * library.sin(library.frexp(library.nan_to_num(wide))[0] * math.pi * 1e9)
    return wide


def _differs(before: Any, after: Any) -> bool:
    def differs(a: Any, b: Any) -> bool:
        return a.shape != b.shape or bool(((a != b) & ((a == a) | (b == b))).any())

    return any(map(differs, values.tensors_in(before), values.tensors_in(after)))


def caller_of(reference: Callable[..., Any], positional: int) -> Caller:
    def call(owners: Any, arguments: dict[str, Any]) -> Any:
        items = list(arguments.items())
        args = [value for _, value in items[:positional]]
        return reference(*owners, *args, **dict(items[positional:]))

    return call


def run(caller: Caller, owners: Any, arguments: dict[str, Any]) -> Reference:
    tensors = list(values.tensors_in(arguments))
    if tensors and all(map(values.is_tensor, tensors)):
        from optape._graphs import references

        # If the function itself is at fault, running it again says so.
        with contextlib.suppress(Exception):
            traced = references.trace(caller, owners, arguments)
            return Reference(traced.context, traced)
    return Reference(stored_runs(caller, owners, arguments))


def stored_runs(caller: Caller, owner: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    names = [_dtype_name(tensor) for tensor in values.tensors_in(arguments)]
    bits = min((_FRACTION_BITS.get(name, 3) for name in names if "float" in name), default=23)
    nudge = (2.0 ** -(bits + 1) if bits < 23 else 0) + 8 * 2.0 ** -max(bits, 23)
    context: dict[str, Any] = {}
    written: list[str] = []
    runs = {"exact": _widened, "probe": lambda x: _widened(x, nudge), "plain": _copy}
    for label, convert in runs.items():
        try:
            first, own = _mapped(owner, arguments, convert)
            result = caller(first, own)
        except Exception as error:
            if label == "exact":
                return {"reference.error": f"{error!r}, in float64 on the CPU"[:300]}
            continue
        if label == "exact":
            before = _mapped((), arguments, convert)[1]
            written = [name for name in own if _differs(before[name], own[name])]
        context[f"reference.{label}"] = result
        context.update((f"reference.{label}.{name}", own[name]) for name in written)
    return context
