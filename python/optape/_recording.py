"""Recording from within a program."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence

from optape._hook import state


@contextlib.contextmanager
def recording(
    path: str | os.PathLike[str],
    *,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    hook: str | Sequence[str] = (),
    sample: int = 0,
    max_size: int = 0,
    max_tensor_size: int = 0,
    keep_last: int = 0,
) -> Iterator[None]:
    """Records the PyTorch operators of the block to a new tape.

    It covers this thread, and the threads and forked processes that start within the block. The
    options are those of `optape run`, with sizes in bytes and 0 for the default.
    """
    from optape._functions import early_decorators, hooks
    from optape._hook import installation, native, threads
    from optape._hook.session import Session
    from optape._hook.settings import Settings
    from optape._library import checked, library

    settings = Settings(
        include=[include] if isinstance(include, str) else list(include),
        exclude=[exclude] if isinstance(exclude, str) else list(exclude),
        sample=sample,
        max_size=max_size,
        max_tensor_size=max_tensor_size,
        keep_last=keep_last,
    )
    checked(library.optape_tape_create(os.fsencode(path)))
    session = Session(os.fspath(path), settings)
    outer, state.session = state.session, session
    if outer is not None:
        outer.held.release_all()
        outer.note(f"the calls within optape.recording() went to {os.fspath(path)} instead")
    threads.follow_new_threads()
    installation.install()
    for glob in [hook] if isinstance(hook, str) else hook:
        hooks.install(glob)
    entered = threads.enter()
    threads.note_threads_left_out()
    try:
        with early_decorators.honoured(session):
            yield
    except BaseException as error:
        session.note(f"the recorded block ended in {error!r}"[:300])
        raise
    finally:
        if entered:
            threads.leave()
        state.session = outer
        native.forget()
        session.close()


def step() -> None:
    """Marks the end of a step for `--steps`. Once it is used, optimizer steps no longer count."""
    if state.session is not None:
        state.session.count_step(is_marked=True)
