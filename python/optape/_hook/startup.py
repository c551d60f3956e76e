"""Arms a process of `optape run`. Nothing more happens unless it imports PyTorch or a hook."""

from __future__ import annotations

import atexit
import os

from optape._hook import imports, run_session, state, threads


def start() -> None:
    run_session.prepare()
    threads.follow_new_threads()
    # The first to be registered is the last to run, so the program's own are recorded.
    atexit.register(_finish)
    imports.when_imported("torch", _attach, before=_prepare_for_torch)
    if globs := os.environ.get("OPTAPE_RECORD_HOOKS", "").split():
        from optape._functions import hooks

        for glob in globs:
            hooks.install(glob)


def _prepare_for_torch() -> None:
    if state.session is None:
        run_session.open_session()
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
    run_session.close_session()
