"""Puts one call on the tape: its inputs before the kernel starts, and its outputs after.

This is the hot path.
"""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter_ns
from typing import Any

import torch

from optape import _switches, _wire
from optape._hook import concurrency, descriptions, devices, regions
from optape._hook.descriptions import Description, fingerprint, kept
from optape._hook.operators import Operator
from optape._hook.session import Session
from optape._hook.surroundings import Surroundings
from optape._hook.tensors import Encoder, named_tensors, why_unreadable
from optape._hook.unobserved import unobserved
from optape._hook.watching import Watch
from optape._library import ERROR, check_end, last_error, library

_SMALLEST_SUBNORMAL = 5e-324
_OWN_PACKAGES = ("optape", "torch", "json", "contextlib")
_UNDESCRIBED = "optape could not describe it"

_begin_call = library.optape_begin_call
_begin_hashing_later = library.optape_begin_lent_call
_end_call = library.optape_end_call
_list_call = library.optape_list_call

# Another thread reads these until their call ends. A signal handler that raises can keep it from
# ending, and they must live on then.
_being_hashed: dict[int, object] = {}


def _switches_for_graph(families: list[str], args: tuple[Any, ...]) -> tuple[str, ...]:
    kinds = {(x.device.type, x.dtype) for x in args if isinstance(x, torch.Tensor)}
    found = {s for kind in kinds for family in families for s in _switches.declared(family, *kind)}
    return tuple(sorted(found))


def numerics_for(operator: Operator, device_type: str, dtype: Any) -> tuple[str, ...]:
    """The settings in force for a call whose first operand has this device and dtype, if any."""
    numerics = operator.numerics
    if operator.family and dtype is not None:
        numerics += _switches.declared(operator.family, device_type, dtype)
    # torch.set_flush_denormal has no getter, but it governs Python's arithmetic too.
    return (*numerics, "flush-subnormals") if _SMALLEST_SUBNORMAL == 0.0 else numerics


def _numerics_of(operator: Operator, args: tuple[Any, ...]) -> tuple[str, ...]:
    if operator.inner_families:
        return _switches_for_graph(operator.inner_families, args) + numerics_for(operator, "", None)
    for value in args[operator.first_operand :] if operator.family else ():
        if isinstance(value, torch.Tensor):
            return numerics_for(operator, "cpu" if value.is_cpu else value.device.type, value.dtype)
    return numerics_for(operator, "", None)


def _region_of(
    operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> regions.Region | None:
    with unobserved():
        if why_unreadable(args[0]) or args[0].nbytes < regions.SMALLEST_BYTES:
            return None
        return regions.find(operator.base_name, args[0], operator.named(args, kwargs))


def _raise_if_the_programs(error: Exception) -> None:
    """A signal handler can raise in the middle of the hook, and that is not the hook's fault."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _OWN_PACKAGES:
            raise error


def _look_up(
    key: list[object], values: Iterable[Any], region: regions.Region | None
) -> tuple[Description | None, list[int]]:
    """Completes the key, or empties it where the description cannot be kept."""
    pointers: list[int] = []
    try:
        fingerprint(values, key, pointers)
        if region is None:
            return kept.get(tuple(key)), pointers
    except RuntimeError as error:
        _raise_if_the_programs(error)
    key.clear()
    return None, pointers


def _first_use(
    description: Description, key: list[object], pointers: list[int]
) -> tuple[Description, bytes]:
    packed = description.pack(*description.encoder.pointers)
    if key and not description.encoder.copies:
        description.keep(tuple(key), len(pointers))
    return description, packed


def _describe_call(
    session: Session, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Description, bytes]:
    numerics = _numerics_of(operator, args)
    region = _region_of(operator, args, kwargs) if operator.is_indexing else None
    key: list[object] = [operator, numerics]
    values = args
    if kwargs:
        names = [name for name in operator.names or kwargs if name in kwargs]
        key += names
        values += tuple(kwargs[name] for name in names)
    known, pointers = _look_up(key, values, region)
    if known is not None:
        return known, known.pack(*pointers)
    encoder = Encoder.for_tape(session, region)
    description = descriptions.of_call(operator, operator.named(args, kwargs), numerics, encoder)
    is_trusted = operator.is_built_in and not operator.is_foreign
    description.hashes_later = is_trusted and not operator.written and encoder.has_large_tensor
    return _first_use(description, key, pointers)


def describe_outcome(
    session: Session,
    results: tuple[Any, ...],
    writes: dict[str, Any],
    call: Description | None = None,
) -> tuple[Description, bytes]:
    region, absent = (call.encoder.region, call.absent) if call else (None, "")
    key: list[object] = [absent, len(results), *writes]
    known, pointers = _look_up(key, (*results, *writes.values()) if writes else results, region)
    if known is not None:
        return known, known.pack(*pointers)
    encoder = Encoder.for_tape(session, region)
    return _first_use(descriptions.of_outcome(results, writes, absent, encoder), key, pointers)


def wait_for_device(values: Iterable[Any]) -> bool:
    """Waits for the stream that the call ran on, so that its fault is raised in it."""
    for value in values:
        if isinstance(value, (list, tuple)) and wait_for_device(value):
            return True
        if isinstance(value, torch.Tensor) and not value.is_cpu and not why_unreadable(value):
            torch.accelerator.current_stream(value.device).synchronize()
            return True
    return False


def _wait_for_launch(operator: Operator, values: Iterable[Any]) -> None:
    """A collective is not waited for: it may need the program to go on."""
    if operator.role in ("collective", "view", "allocation") or wait_for_device(values):
        return
    device = torch.accelerator.current_accelerator() if operator.role == "opaque" else None
    is_in_use = device and getattr(torch.get_device_module(device), "is_initialized", bool)()
    if device and is_in_use and not devices.is_capturing(device):
        torch.accelerator.current_stream().synchronize()


def _watch(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watch | None:
    # Inductor reuses the inputs of a graph for its own buffers, and is not watched for that.
    if operator.role not in ("compute", "random") or not (
        operator.is_built_in or operator.is_foreign
    ):
        return None
    if not (operator.is_foreign or concurrency.has_other_processes()):
        return Watch(())
    with unobserved():
        tensors = [*named_tensors(operator.named(args, kwargs))]
        written = [*named_tensors(operator.writes(args, kwargs))]
        updated = [tensor for name, tensor in written if name not in operator.unneeded]
        watch = Watch([tensor for _, tensor in tensors], updated)
        if operator.is_foreign and written:
            watch.guards.append(Surroundings(written, are_outputs=True).stray_writes)
    return watch


def _end_watch(
    session: Session,
    token: int,
    watch: Watch,
    operator: Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> None:
    # The buffer behind `out=` is listed without its address, so an input that is a view of it
    # would seem to have changed by itself.
    if not operator.has_buffer and (operator.is_foreign or watch.was_concurrent()):
        call, pointers = _describe_call(session, operator, args, kwargs)
        library.optape_check_inputs(session.recorder, token, call.text, pointers)
    with unobserved() if watch.guards else contextlib.nullcontext():
        watch.report(session.recorder, token)


def fail(session: Session, token: int, error: BaseException, duration: int) -> None:
    summary = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
    library.optape_fail_call(session.recorder, token, summary.encode(errors="replace"), duration)


def _update_holds(
    session: Session,
    operator: Operator,
    call: Description,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> None:
    held = session.held
    if call.hashes_later and session.records_everything():
        held.review((*args, *kwargs.values()))
    elif held.holds and (operator.is_foreign or not operator.is_built_in):
        held.release_among((*args, *kwargs.values()))
    elif held.holds and operator.written:
        held.release_among(operator.writes(args, kwargs).values())


class OpenCall:
    """A call whose inputs are on the tape. No fault of the recording reaches the program."""

    __slots__ = ("args", "call", "kwargs", "operator", "session", "site", "token", "watch")

    def __init__(
        self,
        session: Session,
        operator: Operator,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        site: bytes,
    ) -> None:
        self.session, self.site = session, site
        try:
            self._begin(operator, args, kwargs)
        except Exception as error:
            _raise_if_the_programs(error)
            self._begin(Operator(operator.name, "opaque", f"{_UNDESCRIBED}: {error!r}"), (), {})

    def _begin(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        session = self.session
        self.operator, self.args, self.kwargs = operator, args, kwargs
        is_watched = operator.is_foreign or concurrency.has_company()
        self.watch = _watch(operator, args, kwargs) if is_watched else None
        call, pointers = _describe_call(session, operator, args, kwargs)
        self.call, self.token = call, None
        _update_holds(session, operator, call, args, kwargs)
        if call.outcome:
            return  # It is a familiar view, which is listed once it has returned.
        if call.hashes_later:
            _being_hashed[id(self)] = self
        begin = _begin_hashing_later if call.hashes_later else _begin_call
        self.token = begin(session.recorder, call.text, self.site, session.step, pointers)
        if self.token == ERROR:
            raise ValueError(last_error())

    def fail(self, error: BaseException, duration: int) -> None:
        if self.token is not None:
            fail(self.session, self.token, error, duration)
        _being_hashed.pop(id(self), None)

    def end(self, result: Any, duration: int) -> None:
        session, operator, call, token = self.session, self.operator, self.call, self.token
        recorder = session.recorder
        if token is None:
            _list_call(recorder, call.text, self.site, session.step, call.outcome, duration)
            return
        try:
            if self.watch is not None:
                _end_watch(session, token, self.watch, operator, self.args, self.kwargs)
            has_writes = operator.written and not call.absent
            writes = operator.writes(self.args, self.kwargs) if has_writes else {}
            if operator.findings is not None and not call.absent:
                writes.update(operator.findings())
            results = (result or ()) if operator.returns_tuple else (result,)
            outcome, outputs = describe_outcome(session, results, writes, call)
            if status := _end_call(recorder, token, outcome.text, outputs, duration):
                check_end(status)
            operator.has_plain_results |= outcome.is_kept
            if operator.is_view:
                call.outcome = outcome.text
        except Exception as error:
            _raise_if_the_programs(error)
            text = _wire.dump({"results": [{"object": f"result that {_UNDESCRIBED}: {error!r}"}]})
            _end_call(recorder, token, text, b"", duration)
        _being_hashed.pop(id(self), None)


def run_timed(
    opened: Sequence[OpenCall],
    run: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> tuple[Any, int]:
    """Runs the one kernel of these calls. Returns its result, and each call's share of its time."""
    first, start = opened[0], perf_counter_ns()
    try:
        result = run(*args, **kwargs)
        # A factory has no device tensor among its arguments, and names the device instead.
        if not first.call.is_kept or "device" in kwargs or first.operator.role == "opaque":
            _wait_for_launch(first.operator, (result, *args))
    except BaseException as error:
        for call in opened:
            call.fail(error, (perf_counter_ns() - start) // len(opened))
        raise
    return result, (perf_counter_ns() - start) // len(opened)


def record(
    session: Session,
    operator: Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    site: bytes,
    run: Callable[..., Any],
) -> Any:
    """Returns `run(*args, **kwargs)`."""
    call = OpenCall(session, operator, args, kwargs, site)
    result, duration = run_timed((call,), run, args, kwargs)
    call.end(result, duration)
    return result
