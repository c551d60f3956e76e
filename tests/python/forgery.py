"""Writes tapes through the C API, to hold what no honest program would record."""

import os

import numpy as np

from optape import _wire
from optape._library import checked, library


def forge(tape, calls, site=None, device="cpu", numerics=()):
    """Each call is (op, arguments, results), with arrays for tensors that lay on `device`."""
    checked(library.optape_tape_create(os.fsencode(tape)))
    recorder = checked(library.optape_recorder_open(os.fsencode(tape), 0, 0, 0))
    for op, arguments, results in calls:
        text, pointers = _describe(
            lambda encode, a=arguments, op=op: {
                "op": op,
                "arguments": {k: encode(v) for k, v in a.items()},
                "numerics": list(numerics),
            },
            device,
        )
        token = checked(
            library.optape_begin_call(recorder, text, _wire.dump(site or {}), 0, pointers)
        )
        text, pointers = _describe(
            lambda encode, results=results: {"results": encode(results)}, device
        )
        checked(library.optape_end_call(recorder, token, text, pointers, 0))
    library.optape_recorder_close(recorder)


def _describe(build, device):
    pointers = []

    def encode_other(value):
        if not isinstance(value, np.ndarray):
            return value
        pointers.append(value.ctypes.data)
        # A record of one field stands for the type that the field is named after.
        (dtype,) = value.dtype.names or [value.dtype.name]
        return {"tensor": {"dtype": dtype, "shape": value.shape, "device": device}}

    text = _wire.dump(build(lambda value: _wire.encode(value, encode_other)))
    return text, _wire.pack_pointers(pointers)
