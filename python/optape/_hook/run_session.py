"""The session of a process under `optape run`, which is opened when it is first needed."""

from __future__ import annotations

import os
import sys

from optape._hook import state

# The tape and its settings, until the session is opened.
_unopened: list[tuple[str, str]] = []
_is_under_run = False


def prepare() -> None:
    """Reads the environment now, since the program may change it."""
    global _is_under_run
    _is_under_run = True
    _unopened.append((os.environ["OPTAPE_RECORD"], os.environ.get("OPTAPE_RECORD_SETTINGS", "{}")))


def is_under_run() -> bool:
    return _is_under_run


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


def close_session() -> None:
    _unopened.clear()
    session, state.session = state.session, None
    if session is not None:
        session.close()
