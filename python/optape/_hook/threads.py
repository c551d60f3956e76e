"""Keeps the mode on each thread's stack: PyTorch gives a new thread an empty one."""

from __future__ import annotations

import _thread
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from optape._hook import state

# The kernel's ids of the threads that were started under the hook, and have not ended.
running: set[int] = set()

_entered: set[int] = set()
_is_following = False
_pending_calls: list[object] = []


def enter() -> bool:
    """Puts the mode on this thread's stack. Returns False if there is no need."""
    if state.mode is None or state.session is None or _thread.get_ident() in _entered:
        return False
    sys.modules["torch"]._C._push_on_torch_dispatch_stack(state.mode)
    _entered.add(_thread.get_ident())
    return True


def leave() -> None:
    """A thread that ends with the mode on its stack can abort the process at exit."""
    if _thread.get_ident() not in _entered:
        return
    _entered.discard(_thread.get_ident())
    native = sys.modules["torch"]._C
    modes = [native._get_dispatch_stack_at(i) for i in range(native._len_torch_dispatch_stack())]
    if state.mode not in modes:
        return
    above = modes[modes.index(state.mode) + 1 :]
    for _ in range(len(above) + 1):
        native._pop_torch_dispatch_stack(None)
    for mode in above:
        native._push_on_torch_dispatch_stack(mode)


def _recorded(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        # After a fork, the id of a vanished thread may be given out again.
        _entered.discard(_thread.get_ident())
        running.add(_thread.get_native_id())
        enter()
        try:
            return function(*args, **kwargs)
        finally:
            running.discard(_thread.get_native_id())
            leave()

    return run


def follow_new_threads() -> None:
    global _is_following
    if _is_following:
        return
    _is_following = True
    thread_class: Any = threading.Thread
    thread_class._bootstrap_inner = _recorded(thread_class._bootstrap_inner)
    start = _thread.start_new_thread

    @functools.wraps(start)
    def start_new_thread(function: Callable[..., Any], *rest: Any) -> int:
        return start(_recorded(function), *rest)

    vars(_thread)["start_new_thread"] = start_new_thread


def enter_main_thread() -> None:
    """Has the main thread enter, as soon as it next runs, where another imported PyTorch."""
    if threading.current_thread() is threading.main_thread():
        return
    import ctypes

    def call(_: object) -> int:
        enter()
        return 0

    _pending_calls.append(ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(call))
    ctypes.pythonapi.Py_AddPendingCall(_pending_calls[-1], None)


def note_threads_left_out() -> None:
    names = [
        thread.name
        for thread in threading.enumerate()
        if thread.ident not in _entered
        and not (_pending_calls and thread is threading.main_thread())
    ]
    if names and state.session is not None:
        state.session.note(
            f"operators in threads older than the recording are not recorded ({', '.join(names)}); "
            "import torch, or enter optape.recording(), before starting them"
        )
