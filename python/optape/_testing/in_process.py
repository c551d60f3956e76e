"""Tests a subject that lives in this process, and so cannot be imported by a new one."""

from __future__ import annotations

import ctypes
import faulthandler
import json
import os
import threading
import warnings
from typing import Any

import torch

from optape import _wire
from optape._functions.values import tensors_in
from optape._library import checked, whole_library
from optape._testing.subject import Subject
from optape._testing.tasks import Tasks
from optape._worker import serving

_MODULE = "test"
_START = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_int))


def _serve_in_thread(descriptor: int, subject: Subject) -> threading.Thread:
    tests = {_MODULE: Tasks(subject)}
    thread = threading.Thread(target=serving.serve_on, args=(descriptor, tests), daemon=True)
    thread.start()
    return thread


def _fork_worker(own_end: int, other_end: int, subject: Subject) -> int:
    process = os.fork()
    if process == 0:
        try:
            os.close(other_end)
            warnings.simplefilter("ignore")
            faulthandler.disable()  # It would bury the finding of a crash in pytest's stack.
            serving.end_with_parent(own_end)
            # OpenMP's threads do not survive a fork, but a new thread starts others.
            _serve_in_thread(own_end, subject).join()
        finally:
            os._exit(0)
    return process


def run_test(subject: Subject, options: dict[str, Any]) -> Any:
    """Returns the answer of `optape_test`, in src/capi/testing.cc."""
    # A GPU that this process has used is lost to its forks.
    devices = {str(getattr(x, "device", "cpu")) for x in tensors_in(subject.get_inputs())}
    can_fork = {*devices, options["device"] or "cpu"} == {"cpu"} and not torch.cuda.is_initialized()

    def start(own_end: int, other_end: int, process: Any) -> None:
        if can_fork:
            process[0] = _fork_worker(own_end, other_end, subject)
        else:
            _serve_in_thread(os.dup(own_end), subject)
            process[0] = 0

    library = whole_library()
    with torch.random.fork_rng([]):
        answer = library.optape_test(_wire.dump({**options, "module": _MODULE}), _START(start))
    return json.loads(checked(answer, library))
