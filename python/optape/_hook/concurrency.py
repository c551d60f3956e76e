"""Tells whether anything but a call's kernel may have written to its tensors while it ran."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterable
from typing import Any

from optape._hook import threads

_python_threads: dict[int, threading.Thread] = vars(threading)["_active"]


def _cpu_time(thread_id: int) -> int:
    # This is how Linux numbers a thread's clock. Unlike pthread_getcpuclockid, it is safe for a
    # thread that has just ended.
    try:
        return time.clock_gettime_ns(~thread_id << 3 | 6)
    except OSError:
        return 0


def has_other_threads() -> bool:
    return len(_python_threads) > 1 or bool(threads.running)


def time_of_other_threads() -> dict[int, int]:
    """It differs between two moments if another of Python's threads ran between them."""
    ids = {*threads.running, *(thread.native_id or 0 for thread in [*_python_threads.values()])}
    return {one: _cpu_time(one) for one in ids - {0, threading.get_native_id()}}


def has_other_processes() -> bool:
    process = sys.modules.get("multiprocessing.process")
    return process is not None and bool(process._children or process._parent_process)


def has_company() -> bool:
    return has_other_threads() or has_other_processes()


def any_is_shared(tensors: Iterable[Any]) -> bool:
    """Whether one of these PyTorch tensors lies in memory that other processes can write."""
    return any(tensor.is_cpu and tensor.untyped_storage().is_shared() for tensor in tensors)
