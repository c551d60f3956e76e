"""The C API of include/optape/optape.h."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import c_char_p, c_int, c_int64, c_void_p
from typing import Any, TypeVar

ERROR = -2
STOPPED = 1

_RECORDING: dict[str, tuple[Any, ...]] = {
    "optape_version": (c_char_p,),
    "optape_last_error": (c_char_p,),
    "optape_tape_create": (c_int, c_char_p),
    "optape_recorder_open": (c_void_p, c_char_p, c_int64, c_int64, c_int64),
    "optape_recorder_from_environment": (c_int, c_void_p),
    "optape_wants_call": (c_int, c_void_p, c_char_p),
    "optape_log_level": (c_int64,),
    "optape_variable": (c_char_p, c_char_p),
    "optape_format_call": (c_char_p, c_char_p, c_char_p),
    "optape_format_outcome": (c_char_p, c_char_p, c_char_p),
    "optape_begin_call": (c_int64, c_void_p, c_char_p, c_char_p, c_int64, c_char_p),
    "optape_begin_lent_call": (c_int64, c_void_p, c_char_p, c_char_p, c_int64, c_char_p),
    "optape_check_inputs": (c_int, c_void_p, c_int64, c_char_p, c_char_p),
    "optape_annotate_call": (c_int, c_void_p, c_int64, c_char_p),
    "optape_end_call": (c_int, c_void_p, c_int64, c_char_p, c_char_p, c_int64),
    "optape_fail_call": (c_int, c_void_p, c_int64, c_char_p, c_int64),
    "optape_list_call": (c_int, c_void_p, c_char_p, c_char_p, c_int64, c_char_p, c_int64),
    "optape_mark_boundary": (c_int, c_void_p, c_int, c_int64, c_char_p, c_char_p, c_char_p),
    "optape_stop_on": (c_int, c_void_p, c_int),
    "optape_set_rank": (c_int, c_void_p, c_int64),
    "optape_note": (c_int, c_void_p, c_char_p),
    "optape_note_termination": (c_int, c_void_p, c_int64),
    "optape_note_python": (c_int, c_void_p, c_char_p),
    "optape_recorder_close": (c_int, c_void_p),
    # These are in src/capi/recorder/hook.h.
    "optape_hook_holding": (c_int, c_void_p, c_void_p, c_void_p),
    "optape_hook_hold": (c_int, c_void_p, c_void_p),
    "optape_hook_release": (c_int, c_void_p, c_void_p, c_int),
    "optape_hook_confirm": (c_int, c_void_p),
    "optape_hook_read_devices_with": (c_int, c_void_p, c_void_p, c_void_p),
    "optape_hook_time_of_threads": (c_int64, c_char_p, c_int64),
}
_READING: dict[str, tuple[Any, ...]] = {
    "optape_last_error": (c_char_p,),
    "optape_source_open": (c_void_p, c_char_p),
    "optape_source_size": (c_int64, c_void_p),
    "optape_source_find": (c_int64, c_void_p, c_char_p),
    "optape_source_free": (None, c_void_p),
    "optape_source_call": (c_void_p, c_void_p, c_int64),
    "optape_call_describe": (c_char_p, c_void_p),
    "optape_call_read": (c_int, c_void_p, c_int64, c_void_p, c_int64),
    "optape_call_free": (None, c_void_p),
    "optape_judge": (c_char_p, c_char_p, c_char_p, c_char_p),
    "optape_test": (c_char_p, c_char_p, c_void_p),
}


def _load(file: str, signatures: dict[str, tuple[Any, ...]]) -> ctypes.CDLL:
    loaded = ctypes.CDLL(os.path.join(os.path.dirname(__file__), file))
    for name, (result, *parameters) in signatures.items():
        getattr(loaded, name).restype = result
        getattr(loaded, name).argtypes = parameters
    return loaded


# This is all that a recorded program loads.
library = _load("liboptape_recorder.so", _RECORDING)


@functools.cache
def whole_library() -> ctypes.CDLL:
    """The library that also reads sources and judges calls."""
    return _load("liboptape.so", _READING)


_Result = TypeVar("_Result")


class OptapeError(ValueError):
    """A tape cannot be read or written, or a call is not valid."""


def last_error(source: ctypes.CDLL = library) -> str:
    return str(source.optape_last_error().decode(errors="replace"))


def check_end(status: int) -> None:
    """For optape_end_call. SystemExit passes the program's `except Exception`."""
    if checked(status) == STOPPED:
        raise SystemExit(f"optape: {last_error()}")


def checked(result: _Result | None, source: ctypes.CDLL = library) -> _Result:
    """Passes on the result of a C function, or raises its failure."""
    if result is None or result == ERROR:
        raise OptapeError(last_error(source))
    return result
