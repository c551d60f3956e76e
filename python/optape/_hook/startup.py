"""Arms a process of `optape run`. Nothing more happens unless it imports PyTorch."""

from __future__ import annotations

import atexit
import os
import sys

from optape._hook import imports, state, threads


def start() -> None:
    # Read now, since the program may change its environment.
    tape = os.environ["OPTAPE_RECORD"]
    settings = os.environ.get("OPTAPE_RECORD_SETTINGS", "{}")
    threads.follow_new_threads()
    # The first to be registered is the last to run, so the program's own are recorded.
    atexit.register(_finish)
    imports.when_imported("torch", _attach, before=lambda: _open_session(tape, settings))


def _open_session(tape: str, settings: str) -> None:
    try:
        import json

        from optape._hook.session import Session
        from optape._hook.settings import Settings

        if state.session is None:
            state.session = Session(tape, Settings(**json.loads(settings)))
            state.session.note_python()
    except (OSError, ValueError) as error:
        print(f"optape: process {os.getpid()} is not recorded: {error}", file=sys.stderr)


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
    session, state.session = state.session, None
    if session is not None:
        session.close()
