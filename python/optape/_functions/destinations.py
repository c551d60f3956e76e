"""Where the environment wants a function's calls: a log, a tape, both or neither."""

from __future__ import annotations

import atexit
import ctypes
import functools
import multiprocessing.util
import os
import sys
import threading
from typing import TextIO

from optape._hook import run_session, state
from optape._hook.session import Session
from optape._hook.settings import Settings
from optape._library import ERROR, checked, last_error, library

level: int = checked(library.optape_log_level())
_destination = os.fsdecode(library.optape_variable(b"OPTAPE_LOGDEST"))
_lock = threading.Lock()
_dump_sessions: list[Session | None] = []


@functools.cache
def warn(text: str) -> None:
    print(f"optape: {text}", file=sys.stderr)


@functools.cache
def _log_file(process: int) -> TextIO:
    path = _destination.replace("%i", str(process))
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        return open(path, "a", encoding="utf-8")
    except OSError as error:
        warn(f"cannot open OPTAPE_LOGDEST, and logs to stderr: {error}")
        return sys.stderr


def log(text: str) -> None:
    """Flushed at once: after a crash the last lines are the ones that matter."""
    is_standard = _destination in ("stdout", "stderr")
    stream = getattr(sys, _destination) if is_standard else _log_file(os.getpid())
    stream.write(text)
    stream.flush()


def _close(session: Session) -> None:
    if library.optape_recorder_close(session.recorder) == ERROR:
        warn(f"the calls are on the tape, and were not exported: {last_error()}")


def _close_when_worker_ends(session: Session) -> None:
    # A forked worker ends in os._exit, which skips atexit.
    multiprocessing.util.Finalize(None, _close, (session,), exitpriority=-1000)


def _open_dump_session() -> Session | None:
    recorder = ctypes.c_void_p()
    if library.optape_recorder_from_environment(ctypes.byref(recorder)) == ERROR:
        warn(f"no calls are dumped: {last_error()}")
    if recorder.value is None:
        return None
    session = Session("", Settings(), recorder.value)
    atexit.register(_close, session)
    multiprocessing.util.register_after_fork(session, _close_when_worker_ends)
    if multiprocessing.parent_process() is not None:
        _close_when_worker_ends(session)
    return session


def session() -> Session | None:
    """That of `optape run` or optape.recording(), else that of level 10."""
    if state.session is None:
        run_session.open_session()
    if state.session is not None or level < 10 or run_session.is_under_run():
        return state.session
    if not _dump_sessions:
        with _lock:
            if not _dump_sessions:
                _dump_sessions.append(_open_dump_session())
    return _dump_sessions[0]
