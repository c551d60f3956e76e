"""Arms a process of `optape run`. Nothing more happens unless it imports PyTorch or a hook."""

from __future__ import annotations

import atexit
import os
import sys

from optape._hook import imports, state, threads

# The tape and its settings, until the session is opened.
_unopened: list[tuple[str, str]] = []
_is_started = False


def start() -> None:
    global _is_started
    _is_started = True
    # Read now, since the program may change its environment.
    settings = os.environ.get("OPTAPE_RECORD_SETTINGS", "{}")
    _unopened.append((os.environ["OPTAPE_RECORD"], settings))
    threads.follow_new_threads()
    # The first to be registered is the last to run, so the program's own are recorded.
    atexit.register(_finish)
    imports.when_imported("torch", _attach, before=_prepare_for_torch)
    if '"hooks":["' in settings:
        import json

        from optape._functions import hooks

        for glob in json.loads(settings)["hooks"]:
            hooks.install(glob)


def is_under_run() -> bool:
    return _is_started


def open_session() -> None:
    """Once, and only in a process of `optape run`."""
    if not _unopened:
        return
    tape, settings = _unopened.pop()
    try:
        import json

        from optape._hook.session import Session
        from optape._hook.settings import Settings

        state.session = Session(tape, Settings(**json.loads(settings)))
    except (OSError, ValueError) as error:
        print(f"optape: process {os.getpid()} is not recorded: {error}", file=sys.stderr)


def _prepare_for_torch() -> None:
    if state.session is None:
        open_session()
    if state.session is not None:
        state.session.note_python()


def _attach(torch: object) -> None:
    if state.session is None:
        return
    try:
        from optape._hook import installation

        installation.install()
    except Exception as error:
        version = getattr(torch, "__version__", "of unknown version")
        state.session.note(
            f"PyTorch {version} was not recorded: the hook needs 2.8 or newer ({error!r})"
        )
        return
    threads.enter()
    threads.enter_main_thread()
    threads.note_threads_left_out()


def _finish() -> None:
    # An operator in a late __del__ must not reach Python code that is being torn down.
    threads.leave()
    _unopened.clear()
    session, state.session = state.session, None
    if session is not None:
        session.close()
