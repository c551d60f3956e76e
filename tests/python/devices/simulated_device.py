"""Gives this process the device "sim". A process cannot have it taken away again."""

import ctypes
import subprocess
import types
from pathlib import Path

import torch

is_capturing = False


def build(library):
    folder = Path(torch.__file__).parent
    flags = ["-std=c++20", "-fPIC", "-shared", "-isystem", folder / "include", "-L", folder / "lib"]
    source = Path(__file__).with_suffix(".cc")
    subprocess.run(["c++", *flags, source, "-o", library, "-ltorch_cpu", "-lc10"], check=True)


def install(library):
    """Returns a function that gives the bytes copied to the host so far."""
    loaded = ctypes.CDLL(str(library))
    torch.utils.rename_privateuse1_backend("sim")
    backend = types.ModuleType("torch.sim")
    backend.is_available = backend.is_initialized = lambda: True
    backend.is_current_stream_capturing = lambda: is_capturing
    backend.current_device = lambda: 0
    backend.device_count = lambda: 1
    backend.manual_seed_all = lambda seed: None
    backend._is_in_bad_fork = lambda: False
    torch._register_device_module("sim", backend)
    loaded.start()
    loaded.bytes_copied_to_host.restype = ctypes.c_int64
    return loaded.bytes_copied_to_host
