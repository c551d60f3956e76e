"""Puts one call on the tape: its inputs before the kernel starts, and its outputs after.

This is the hot path. A program repeats a few signatures endlessly, so the description of a call
on plain CPU tensors is kept under a cheap fingerprint, and only its pointers are gathered anew.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from time import perf_counter_ns
from typing import Any, NamedTuple

import torch

from optape import _switches, _wire
from optape._hook import regions
from optape._hook.operators import Operator
from optape._hook.session import Session
from optape._hook.tensors import Description, why_unreadable
from optape._library import ERROR, last_error, library

_MOST_KEPT = 16384
_SMALLEST_SUBNORMAL = 5e-324
_OWN_KEYS = frozenset((int, str, type(None)))
_TAGGED_KEYS = frozenset((bool, torch.dtype, torch.device, torch.layout, torch.memory_format))
_UNDESCRIBED = "optape could not describe it"

_Tensor, _Parameter = torch.Tensor, torch.nn.Parameter
_begin_call, _end_call = library.optape_begin_call, library.optape_end_call


class _Known(NamedTuple):
    text: bytes
    pack: Callable[..., bytes]
    tensor_numbers: list[int] | None  # Which tensors have a buffer; None for all.
    absent: str  # Why the outputs will have no data.


_known: dict[tuple[object, ...], _Known] = {}


def _fingerprint(values: Iterable[Any], key: list[object], pointers: list[int]) -> None:
    """Raises RuntimeError, as PyTorch does for tensors without strides, unless all is plain."""
    for value in values:
        kind = type(value)
        if kind is _Tensor or kind is _Parameter:
            if not value.is_cpu or value.is_conj() or value.is_neg():
                raise RuntimeError
            key += (value.dtype, value.shape, value.stride(), value.storage_offset())
            pointers.append(value.data_ptr() or _null_pointer(value))
        elif kind in _OWN_KEYS:
            key.append(value)
        elif kind is list or kind is tuple:
            key += (list, len(value))
            _fingerprint(value, key, pointers)
        elif kind is float:
            # 1.0 equals 1, and 0.0 equals -0.0.
            key += (float, value.hex())
        elif kind in _TAGGED_KEYS:
            key += (kind, value)
        else:
            raise RuntimeError


def _null_pointer(tensor: torch.Tensor) -> int:
    if tensor.numel():
        raise RuntimeError
    return 0


def _look_up(
    key: list[object], values: Iterable[Any], describe: Callable[..., Any], *context: Any
) -> tuple[_Known, bytes, object]:
    """The description of `values`, their packed pointers, and what keeps those alive."""
    pointers: list[int] = []
    try:
        _fingerprint(values, key, pointers)
        fingerprint = tuple(key)
    except RuntimeError:
        fingerprint = ()
    known = _known.get(fingerprint)
    if known is not None:
        if known.tensor_numbers is not None:
            pointers = [pointers[number] for number in known.tensor_numbers]
        return known, known.pack(*pointers), None
    with _unobserved():
        json, description, absent = describe(*context)
    numbers = description.tensor_numbers
    pack = struct.Struct(f"{len(numbers)}P").pack
    known = _Known(
        _wire.dump(json), pack, None if len(numbers) == len(pointers) else numbers, absent
    )
    if fingerprint and not description.copies:
        if len(_known) >= _MOST_KEPT:
            _known.clear()
        _known[fingerprint] = known
    return known, pack(*description.pointers), description


class _unobserved:
    """Hides the hook's own use of PyTorch from modes, subclasses and autograd."""

    def __enter__(self) -> None:
        self._guards: list[Any] = [
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch.no_grad(),
        ]
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *exception: object) -> None:
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)


def _describe_call(
    session: Session,
    operator: Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    numerics: tuple[str, ...],
    region: regions.Region | None,
) -> tuple[_wire.Json, Description, str]:
    arguments = operator.named(args, kwargs)
    role = operator.role_for(arguments)
    absent = "" if role == "compute" else _wire.UNNEEDED
    description = Description(session.max_tensor_size, region)
    # Tensors have no defaults, so this is the order in which the fingerprint met them.
    encoded = {
        name: description.encode(
            value, _wire.UNNEEDED if name in operator.unneeded else absent, in_region=i == 0
        )
        for i, (name, value) in enumerate(arguments.items())
    }
    json = {
        "op": operator.name,
        "role": role,
        "remark": operator.remark,
        "numerics": numerics,
        "arguments": encoded,
        "written": [name for name in operator.written if arguments[name] is not None],
    }
    return json, description, absent


def _describe_outcome(
    session: Session,
    results: Iterable[Any],
    writes: dict[str, Any],
    absent: str,
    region: regions.Region | None,
) -> tuple[_wire.Json, Description, str]:
    description = Description(session.max_tensor_size, region)
    json = {
        "results": [description.encode(value, absent, in_region=True) for value in results],
        "writes": {
            name: description.encode(v, absent, in_region=True) for name, v in writes.items()
        },
    }
    return json, description, absent


def _numerics_of(operator: Operator, args: tuple[Any, ...]) -> tuple[str, ...]:
    numerics: tuple[str, ...] = ()
    if operator.family:
        # The bias of addmm comes first, and may have another dtype than the product.
        tensors = [value for value in args[:2] if isinstance(value, _Tensor)]
        if tensors:
            tensor = tensors[-1] if operator.base_name.startswith("add") else tensors[0]
            device_type = "cpu" if tensor.is_cpu else tensor.device.type
            numerics = _switches.declared(operator.family, device_type, tensor.dtype)
    # torch.set_flush_denormal has no getter, but it governs Python's arithmetic too.
    return numerics if _SMALLEST_SUBNORMAL > 0.0 else (*numerics, "flush-subnormals")


def _region_of(
    operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> regions.Region | None:
    with _unobserved():
        if why_unreadable(args[0]) or args[0].nbytes < regions.SMALLEST_BYTES:
            return None
        return regions.find(operator.base_name, args[0], operator.named(args, kwargs))


def _begin(
    session: Session, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], site: bytes
) -> tuple[int, str, regions.Region | None, bool]:
    numerics = _numerics_of(operator, args)
    region = None
    if operator.base_name in regions.INDEXING_OPERATORS:
        region = _region_of(operator, args, kwargs)
    values = args
    key: list[object] = [operator, numerics]
    if kwargs:
        order = [name for name in operator.names if name in kwargs] or list(kwargs)
        key += order
        values += tuple(kwargs[name] for name in order)
    if region is not None:
        values = (region,)
    known, pointers, description = _look_up(
        key, values, _describe_call, session, operator, args, kwargs, numerics, region
    )
    token = _begin_call(session.recorder, known.text, site, session.step, pointers)
    if token == ERROR:
        raise ValueError(last_error())
    return token, known.absent, region, description is not None and not known.absent


def _wait_for_device(values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(value, _Tensor) and not value.is_cpu and not why_unreadable(value):
            torch.accelerator.current_stream(value.device).synchronize()
            return


def record(
    session: Session,
    operator: Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    site: bytes,
    run: Callable[..., Any],
) -> Any:
    """Returns `run(*args, **kwargs)`. No fault of the recording reaches the program."""
    try:
        token, absent, region, may_be_on_device = _begin(session, operator, args, kwargs, site)
    except Exception as error:
        opaque = Operator(operator.name, "opaque", f"{_UNDESCRIBED}: {error!r}")
        return record(session, opaque, (), {}, site, lambda: run(*args, **kwargs))
    start = perf_counter_ns()
    try:
        result = run(*args, **kwargs)
        if may_be_on_device:
            _wait_for_device((result, *args))
    except BaseException as error:
        summary = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
        duration = perf_counter_ns() - start
        library.optape_fail_call(
            session.recorder, token, summary.encode(errors="replace"), duration
        )
        raise
    duration = perf_counter_ns() - start
    try:
        results = (result or ()) if operator.returns_tuple else (result,)
        values, writes = results, {}
        key: list[object] = [absent, len(results)]
        if operator.written and not absent:
            arguments = operator.named(args, kwargs)
            writes = {
                name: arguments[name] for name in operator.written if arguments[name] is not None
            }
            values = (*results, *writes.values()) if region is None else (region,)
            key += writes
        known, pointers, _alive = _look_up(
            key, values, _describe_outcome, session, results, writes, absent, region
        )
        if _end_call(session.recorder, token, known.text, pointers, duration) == ERROR:
            raise ValueError(last_error())
    except Exception as error:
        outcome = _wire.dump({"results": [{"object": f"result that {_UNDESCRIBED}: {error!r}"}]})
        _end_call(session.recorder, token, outcome, b"", duration)
    return result
