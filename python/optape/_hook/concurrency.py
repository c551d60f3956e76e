"""Tells whether anything but a call's kernel may have written to its tensors while it ran."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable
from typing import Any

from optape import _wire
from optape._hook import threads
from optape._library import library

_python_threads: dict[int, threading.Thread] = vars(threading)["_active"]


def has_other_threads() -> bool:
    return len(_python_threads) > 1 or bool(threads.running)


def other_threads() -> list[int]:
    """The kernel's ids of Python's other threads."""
    ids = {*threads.running, *(thread.native_id or 0 for thread in [*_python_threads.values()])}
    return [*(ids - {0, threading.get_native_id()})]


def time_of(thread_ids: list[int]) -> int:
    """It differs between two moments if one of these threads ran between them."""
    packed = _wire.pack_pointers(thread_ids)
    return int(library.optape_hook_time_of_threads(packed, len(thread_ids))) if packed else 0


def has_other_processes() -> bool:
    process = sys.modules.get("multiprocessing.process")
    return process is not None and bool(process._children or process._parent_process)


def has_company() -> bool:
    return has_other_threads() or has_other_processes()


def any_is_shared(tensors: Iterable[Any]) -> bool:
    """Whether one of these PyTorch tensors lies in memory that other processes can write."""
    return any(tensor.is_cpu and tensor.untyped_storage().is_shared() for tensor in tensors)
