"""Records additions without end, and prints the number of each once it has finished.

With "torch" they are real operators. Otherwise it uses the C API, and starts in no time.
With a number it ends after so many, and keeps only the last few.
"""

import array
import atexit
import ctypes
import itertools
import os
import sys
import time

SIZE = 40_000
COUNT = int(sys.argv[-1]) if sys.argv[-1].isdigit() else None


def torch_adder():
    import torch

    base = torch.zeros(SIZE, dtype=torch.int32)
    return lambda number: base + number


def c_api_adder():
    from optape import _wire
    from optape._library import library

    tape = os.fsencode(os.environ["OPTAPE_RECORD"])
    recorder = library.optape_recorder_open(tape, 800_000 if COUNT else 0, 0, 0)
    atexit.register(library.optape_recorder_close, recorder)
    tensor = {"tensor": {"dtype": "int32", "shape": [SIZE]}}
    base = (ctypes.c_int32 * SIZE)()

    def add(number):
        call = {"op": "aten.add.Tensor", "arguments": {"self": tensor, "other": number}}
        inputs = _wire.pack_pointers([ctypes.addressof(base)])
        token = library.optape_begin_call(recorder, _wire.dump(call), None, 0, inputs)
        result = array.array("i", [number]) * SIZE
        outputs = _wire.pack_pointers([result.buffer_info()[0]])
        library.optape_end_call(recorder, token, _wire.dump({"results": [tensor]}), outputs, 0)

    return add


add = torch_adder() if "torch" in sys.argv else c_api_adder()
print(os.getpid(), flush=True)
for number in itertools.islice(itertools.count(), COUNT):
    time.sleep(0.003 if "slowly" in sys.argv else 0)
    add(number)
    print(number, flush=True)
