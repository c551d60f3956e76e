"""Loads the native hook, shim/torch_hook.cc, and tells it what the Python mode would do."""

from __future__ import annotations

import ctypes
import functools
import os
import subprocess
import threading
from ctypes import c_char_p, c_int, py_object
from typing import Any

import torch

from optape import _wire
from optape._hook import calls, concurrency, state
from optape._hook.operators import Operator
from optape._library import library

_HAS_DATA, _IS_VIEW, _IS_WATCHED, _HAS_BUFFER, _IS_WRITTEN, _SETS_NUMERICS, _MUST_BE_ZERO = (
    1 << bit for bit in range(7)
)
_UNUSUAL, _PLAIN, _PASSED_OVER = range(3)
_TO_PYTHON, _UNRECORDED = (), (0,)
_ENUMS = ("ScalarType", "Layout", "MemoryFormat")
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class _Thread(threading.local):
    error: BaseException | None = None  # What `_plan` raised. The shim puts it here.


thread = _Thread()
_shim: ctypes.PyDLL | None = None
_dump_numerics = functools.cache(_wire.dump)


def load(mode: object) -> None:
    """Where this fails, the Python mode does all the work."""
    global _shim
    if library.optape_variable(b"OPTAPE_NATIVE_HOOK").lower() in (b"0", b"false"):
        return
    abi = str(int(torch.compiled_with_cxx11_abi()))
    command = [os.path.join(_PACKAGE, "optape"), "build-hook", os.path.dirname(torch.__file__), abi]
    try:
        built = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        if built.returncode != 0:
            return
        # The shim is not linked to the recorder, and finds it among the global symbols.
        ctypes.CDLL(library._name, os.RTLD_GLOBAL)
        shim = ctypes.PyDLL(os.fsdecode(built.stdout))
    except OSError:
        return
    shim.optape_shim_start.argtypes = [py_object, py_object, py_object, c_char_p]
    shim.optape_shim_take_over.argtypes = [c_char_p, c_char_p, py_object, c_char_p, c_int, c_char_p]
    shim.optape_shim_start(mode, _plan, thread, f" {' '.join(_wire.DTYPES)} ".encode())
    _shim = shim


def take_over(function: Any, operator: Operator) -> None:
    """For one of PyTorch's operators that the mode would run just as it is called."""
    schema = function._schema
    if _shim is None or any(
        # Python shows such a default as a number, and the same value as a name if it is given.
        one.default_value is not None and any(name in str(one.real_type) for name in _ENUMS)
        for one in schema.arguments
    ):
        return
    has_data = operator.role == "compute" or operator.has_data
    traits = (
        _HAS_DATA * has_data
        | _IS_VIEW * operator.is_view
        | _IS_WATCHED * (operator.role in ("compute", "random"))
        | _HAS_BUFFER * operator.has_buffer
    )
    parameters = bytes(
        _HAS_DATA * (has_data and one.name not in operator.unneeded)
        | _IS_WRITTEN * (one.name in operator.written)
        | _SETS_NUMERICS * (place >= operator.first_operand and not one.kwarg_only)
        | _MUST_BE_ZERO * (one.name in ("dropout_p", "dropout"))
        for place, one in enumerate(schema.arguments)
    )
    head = _wire.dump({"op": operator.name, "role": operator.role, "arguments": {}})
    names = schema.name.encode(), schema.overload_name.encode()
    _shim.optape_shim_take_over(*names, operator, head.removesuffix(b"}}"), traits, parameters)


def pass_over() -> None:
    if _shim is not None:
        _shim.optape_shim_pass_over()


def forget() -> None:
    if _shim is not None:
        _shim.optape_shim_forget()


def _plan(operator: Operator, dtype: str, kind: int, may_be_shared: int) -> tuple[Any, ...]:
    session = state.session
    if session is not None and session.sample and kind != _PASSED_OVER:
        return _TO_PYTHON
    if session is None or (site := session.admit(operator)) is None or kind == _PASSED_OVER:
        return _UNRECORDED
    if (
        not (kind == _PLAIN and operator.has_plain_results)
        or operator.is_foreign
        or operator.is_indexing
        or session.settings.stop_on
        or (may_be_shared and concurrency.has_other_processes())
    ):
        return _TO_PYTHON
    numerics = calls.numerics_for(operator, "cpu", getattr(torch, dtype) if dtype else None)
    threads = b""
    if concurrency.has_other_threads():
        threads = b" ".join(b"%d" % one for one in concurrency.other_threads())
    return session.recorder, session.step, site, _dump_numerics(numerics), threads
