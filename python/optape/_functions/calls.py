"""Logs and records one call of a function. No fault of that reaches the program."""

from __future__ import annotations

import contextlib
import functools
import inspect
import linecache
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from optape import _wire
from optape._functions import destinations, objects, paged_wrappers, references, values
from optape._functions.declarations import Declaration
from optape._hook import state
from optape._hook.session import Session
from optape._hook.surroundings import Surroundings
from optape._hook.watching import Watch
from optape._library import check_end, checked, library

_MOST_KEPT = 4096
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class _Thread(threading.local):
    is_inside = False
    receiver: object = None


_thread = _Thread()


@functools.cache
def _pytorch_helpers() -> Any:
    from optape._functions import pytorch

    return pytorch


def _pytorch() -> Any:
    return None if values.loaded("torch") is None else _pytorch_helpers()


@functools.lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("[%Y-%m-%d %H:%M:%S]", time.localtime(second))


def _site() -> bytes:
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    code = linecache.getline(file, line).strip()[:200]
    return _wire.dump({"file": file, "line": line, "code": code})


def _tape_describer(session: Session, level: int) -> values.Describer:
    # From level 5 the log has statistics, which need the tensors on the host.
    recorder = session.device_recorder if level < 5 else 0
    return values.Describer(True, session.max_tensor_size, recorder)


class Function:
    """`name` is "f" or "Class.f"."""

    def __init__(self, module: str, name: str, function: Any, declaration: Declaration) -> None:
        self.module, self.name, self.op = module, name, f"{module}.{name}"
        self.declaration = declaration
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):
            signature = None
        self.parameters = dict(signature.parameters) if signature else {}
        self.names = [p.name for p in self.parameters.values() if p.kind in _POSITIONAL]
        self.first = self.names[0] if "." in name and self.names[:1] in (["self"], ["cls"]) else ""
        if signature is not None and self.first == "cls":
            signature = signature.replace(parameters=list(self.parameters.values())[1:])
        self.names = self.names[1:] if self.first else self.names
        self.signature = str(signature or "")
        self.role = objects.context_role(name.rpartition(".")[2]) if self.first == "self" else ""
        self.outline = _wire.dump({"op": self.op, "invocation": {"module": module}})
        # Descriptions for the log, by the fingerprint of their values.
        self.kept: dict[tuple[object, ...], bytes] = {}

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        extra = map(str, range(len(self.names), len(args)))
        return {**dict(zip([*self.names, *extra], args)), **kwargs}

    def call(
        self,
        run: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        launch: dict[str, Any] | None = None,
    ) -> Any:
        """Returns `run(*args, **kwargs)`. `launch` is the context of a Triton launch."""
        pytorch = _pytorch()
        if pytorch is None and "torch" in sys.modules:
            return run(*args, **kwargs)  # PyTorch is calling it as it is imported.
        if (self.first and not args) or state.thread.is_tuning:
            return run(*args, **kwargs)
        call = _Call(self, args, kwargs, launch, pytorch)
        outer = _thread.is_inside, _thread.receiver
        is_own_helper = outer[0] and outer[1] is call.receiver
        if call.receiver is not None:
            is_new = self.role == "__init__" and not is_own_helper
            call.history = objects.history_of(call.receiver, is_new)
        session = None if outer[0] else call.choose_session()
        level = 0 if outer[0] else destinations.level
        _thread.is_inside = outer[0] or session is not None or level > 0
        _thread.receiver = call.receiver
        hides = state.mode is not None and pytorch is not None and session is not None
        try:
            with pytorch.left_off() if hides else contextlib.nullcontext():
                result = call.run(run, session, level)
                if call.history is not None:
                    call.update_history(call.history, is_own_helper)
                return result
        finally:
            _thread.is_inside, _thread.receiver = outer


class _Call:
    def __init__(
        self,
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        launch: dict[str, Any] | None,
        pytorch: Any,
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.launch, self.pytorch = launch, pytorch
        self.passed = args[1:] if function.first else args
        self.receiver = args[0] if function.first == "self" else None
        self.history: objects.History | None = None
        self.regions: dict[int, Any] = {}
        self.token = -1
        self.watch: Watch | None = None
        self.traced: Any = None

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        return self.function.named(self.passed, self.kwargs)

    def choose_session(self) -> Session | None:
        session, function = destinations.session(), self.function
        if session is None or not (session.is_in_scope and session.switch[0]):
            return None
        if not library.optape_wants_call(session.recorder, function.outline):
            return None
        if session.has_globs:
            module = self.pytorch.locate().module if self.pytorch else ""
            if not session.selects(function.op, module, function.name):
                return None
        if session.sample:
            key = (function, *((t.dtype, t.shape) for t in values.tensors_in(self.arguments)))
            session.sample_counts[key] = count = session.sample_counts.get(key, 0) + 1
            if count > session.sample:
                return None
        return session

    def run(self, run: Callable[..., Any], session: Session | None, level: int) -> Any:
        self._safely(self._begin, session, level)
        start = time.perf_counter_ns()
        try:
            result = run(*self.args, **self.kwargs)
            if session is not None and self.pytorch:
                self.pytorch.wait_for_device(values.tensors_in((result, self.arguments)))
        except BaseException as error:
            summary = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
            if session is not None:
                text, duration = summary.encode(errors="replace"), time.perf_counter_ns() - start
                library.optape_fail_call(session.recorder, self.token, text, duration)
            if level >= 3:
                self._safely(destinations.log, f"  raised {summary}\n")
            raise
        duration = time.perf_counter_ns() - start
        self._safely(self._end, session, level, None if self.launch else result, duration)
        return result

    def update_history(self, history: objects.History, is_own_helper: bool) -> None:
        function = self.function
        if function.role:
            count = len(self.passed)
            history.remember(self.receiver, function.role, function.op, count, self.arguments)
        elif history.turn >= 0 and not is_own_helper:
            history.turn += 1

    def _safely(self, step: Callable[..., None], *args: Any) -> None:
        try:
            step(*args)
        except Exception as error:
            text = f"a call of {self.function.op} was not logged or recorded whole: {error!r}"
            destinations.warn(text)
            session = destinations.session()
            if session is not None:
                session.note(text)

    def _unobserved(self) -> Any:
        return self.pytorch.unobserved() if self.pytorch else contextlib.nullcontext()

    def _readable_tensors(self) -> list[tuple[str, Any]]:
        return [*self.pytorch.named_tensors(self.arguments)] if self.pytorch else []

    def _guard_memory(self, watch: Watch, tensors: list[tuple[str, Any]]) -> None:
        arrays = [(name, x) for name, x in self.arguments.items() if values.is_array(x)]
        # A workspace is scratch memory, which a function may use to the end of its buffer.
        watched = [pair for pair in tensors + arrays if not values.is_workspace(pair[0])]
        with self._unobserved():
            watch.guards.append(Surroundings(watched, are_outputs=False).stray_writes)
            for name, tensor in tensors:
                if id(tensor) in self.regions:
                    watch.guards.append(self.regions[id(tensor)].guard_other_rows(name))

    def _begin(self, session: Session | None, level: int) -> None:
        text = f"{_stamp(int(time.time()))} optape: {self.function.op}\n" if level else ""
        if session is not None:
            with self._unobserved():
                tensors = self._readable_tensors()
                watch = Watch([tensor for _, tensor in tensors])
                session.held.release_among(tensor for _, tensor in tensors)
            describer = _tape_describer(session, level)
            call, pointers = self._describe(describer, for_tape=True)
            site = self.pytorch.locate().text if self.pytorch else _site()
            begin = library.optape_begin_call
            self.token = checked(begin(session.recorder, call, site, session.step, pointers))
            self.watch = watch
            self._guard_memory(watch, tensors)
        if level >= 3:
            if session is None or level < 5:
                describer = values.Describer(level >= 5)
                key: list[object] = [level, *self.kwargs, None]
                call, pointers = self._recall(
                    key, (*self.passed, *self.kwargs.values()), describer, self._describe
                )
            text += checked(library.optape_format_call(call, pointers)).decode()
        if text:
            destinations.log(text)

    def _end(self, session: Session | None, level: int, result: Any, duration: int) -> None:
        results = result if isinstance(result, tuple) else (result,)

        def describe(describer: values.Describer, for_tape: bool = False) -> tuple[bytes, bytes]:
            describer.regions = self.regions
            # Nothing says which arguments it writes. A tape stores unchanged ones for free.
            writes = {
                name: value
                for name, value in (self.arguments.items() if for_tape else ())
                if values.may_be_written(name, value)
            }
            with self._unobserved():
                json = {"results": describer.encode(results), "writes": describer.named(writes)}
            return _wire.dump(json), _wire.pack_pointers(describer.pointers)

        if session is not None:
            describer = _tape_describer(session, level)
            outcome, pointers = describe(describer, for_tape=True)
            if self.watch is not None:
                with self._unobserved():
                    self.watch.report(session.recorder, self.token)
            end = library.optape_end_call
            check_end(end(session.recorder, self.token, outcome, pointers, duration))
            if self.traced is not None and self.traced.targets:
                self.pytorch.watch_gradients(self.function, self.arguments, result, self.traced)
        if level >= 3:
            if session is None or level < 5:
                describer = values.Describer(level >= 5)
                outcome, pointers = self._recall([-level], results, describer, describe)
            destinations.log(checked(library.optape_format_outcome(outcome, pointers)).decode())

    def _recall(
        self,
        key: list[object],
        given: tuple[Any, ...],
        describer: values.Describer,
        describe: Callable[[values.Describer], tuple[bytes, bytes]],
    ) -> tuple[bytes, bytes]:
        """A description of plain CPU tensors is made once, and only their pointers anew."""
        pointers: list[int] = []
        kept = self.function.kept
        try:
            self.pytorch.fingerprint(given, key, pointers)
        except (RuntimeError, AttributeError):
            return describe(describer)
        text = kept.get(tuple(key))
        if text is not None:
            return text, _wire.pack_pointers(pointers)
        text, packed = describe(describer)
        if not self.regions and describer.pointers in (pointers, []):
            if len(kept) >= _MOST_KEPT:
                kept.clear()
            kept[tuple(key)] = text
        return text, packed

    def _context(self) -> dict[str, Any]:
        declaration = self.function.declaration
        context = {**(self.launch or {}), **declaration.context()}
        reference = declaration.reference
        if reference is not None and not self.function.role:
            # A module is its own `self`.
            is_module = self.pytorch is not None and self.pytorch.is_module(reference)
            owners = self.args[:1] if self.function.first and not is_module else ()
            caller = references.caller_of(reference, len(self.passed))
            made = references.run(caller, owners, self.arguments)
            self.traced = made.traced
            context.update(made.context)
        return context

    def _describe(self, describer: values.Describer, for_tape: bool = False) -> tuple[bytes, bytes]:
        function, history, arguments = self.function, self.history, self.arguments
        tensors = list(values.tensors_in(arguments))
        invocation = {
            "module": function.module,
            "positional": len(self.passed),
            "signature": function.signature,
            "tuples": [path for item in arguments.items() for path in values.tuples_in(*item)],
            "numpy": bool(tensors) and all(map(values.is_array, tensors)),
            "receiver": history.receiver if history else 0,
            "turn": history.turn if history else 0,
        }
        json = {"op": function.op, "invocation": invocation}
        context = self._context() if for_tape else {}
        with self._unobserved():
            earlier = {}
            if for_tape and history is not None and not function.role:
                earlier = history.present_context(self.receiver)
            first = next(filter(values.is_tensor, tensors), None)
            if first is not None:
                json.update(self.pytorch.settings_for(function.op, first))
                if function.module.partition(".")[0] in ("flashinfer", "mate"):
                    from optape._functions import pages

                    self.regions = pages.find(function.name, {**arguments, **earlier})
            if function.role or paged_wrappers.is_fast_plan(function.op):
                json["role"] = "allocation"
            json["numerics"] = [*json.get("numerics", ()), *function.declaration.numerics]
            describer.regions = self.regions
            json["arguments"] = describer.named({**arguments, **earlier, **context})
        return _wire.dump(json), _wire.pack_pointers(describer.pointers)
