"""A process that has imported PyTorch, and forks a fresh worker whenever it is asked to.

It never reads a task or a candidate, so no worker inherits anything from an earlier one.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import resource
import socket
import struct
import sys
import traceback
import warnings

# Each of these takes a good part of a second, and nearly every worker needs it.
_WARM_IMPORTS = (
    *("optape._grading.tasks", "optape._worker.torch_calls", "torch._dynamo", "torch._decomp"),
    *("torch._meta_registrations", "triton", "triton.language", "triton.runtime.interpreter"),
)


def _limit_memory(most_bytes: int) -> None:
    """A limit on the address space would break CUDA, which reserves far more than it uses."""
    with open("/proc/self/statm") as file:
        in_use = int(file.read().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + most_bytes, in_use + most_bytes))


def _work(descriptor: int, order_descriptor: int) -> None:
    from optape._grading.tasks import GradingTasks
    from optape._worker import serving

    with open(order_descriptor, "rb") as file:
        order = json.load(file)
    if order.get("memory"):
        _limit_memory(order["memory"])
    serving.end_with_parent(descriptor)
    serving.serve_on(descriptor, {"task": GradingTasks(order)})


def _fork_worker(channel: socket.socket, descriptors: list[int]) -> None:
    """The worker is orphaned at once, so that optape itself becomes its parent."""
    ours, theirs = os.pipe()
    if (between := os.fork()) == 0:
        if (worker := os.fork()) == 0:
            try:
                channel.close()
                os.close(ours)
                os.close(theirs)
                os.setpgid(0, 0)
                _work(*descriptors)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.write(theirs, struct.pack("<q", worker))
        os._exit(0)
    os.waitpid(between, 0)
    channel.sendall(os.read(ours, 8))
    for descriptor in (ours, theirs, *descriptors):
        os.close(descriptor)


def serve() -> None:
    warnings.simplefilter("ignore")
    os.environ.update({f"{name}_LOGLEVEL": "0" for name in ("OPTAPE", "MATE", "FLASHINFER")})
    # Counting GPUs this way does not start CUDA, which no fork could then use.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    # PyTorch's extension builder looks for ninja, which may lie beside this Python.
    os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    for name in _WARM_IMPORTS:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    channel = socket.socket(fileno=3)
    while descriptors := socket.recv_fds(channel, 1, 2)[1]:
        _fork_worker(channel, descriptors)
