"""Answers the messages of src/engines/worker/worker.h until the other side closes."""

from __future__ import annotations

import io
import json
import os
import select
import socket
import struct
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

from optape._wire import Json
from optape._worker.refusal import Refusal


def end_with_parent(descriptor: int) -> None:
    """A long or hung kernel must not outlive a parent that was killed."""

    def wait() -> None:
        watch = select.poll()
        watch.register(descriptor, select.POLLRDHUP)
        watch.poll()
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._reader: io.BufferedReader = self._socket.makefile("rb")

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        if self._reader.readinto(data) != size:
            sys.exit(0)
        return data

    def receive(self) -> tuple[Json, list[bytearray]]:
        (count,) = struct.unpack("<Q", self._read(8))
        text, *buffers = map(self._read, struct.unpack(f"<{count}Q", self._read(8 * count)))
        return json.loads(text), buffers

    def send(self, reply: Json, buffers: Sequence[Any] = ()) -> None:
        text = json.dumps(reply).encode()
        sizes = [len(part) for part in (text, *buffers)]
        self._socket.sendall(struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes) + text)
        for buffer in buffers:
            self._socket.sendall(buffer)

    def send_failure(self, error: Exception, status: str) -> None:
        first_line = str(error).strip().partition("\n")[0][:300]
        if isinstance(error, Refusal):
            self.send({"status": error.status, "message": first_line})
        else:
            # A bare assertion says nothing, but its line does.
            text = first_line or traceback.extract_tb(error.__traceback__)[-1].line
            self.send({"status": status, "message": f"{type(error).__name__}: {text}"})


def serve() -> None:
    warnings.simplefilter("ignore")
    # A replayed library must not dump its calls again.
    os.environ.update({f"{name}_LOGLEVEL": "0" for name in ("OPTAPE", "MATE", "FLASHINFER")})
    end_with_parent(3)
    serve_on(3, {})


def serve_on(descriptor: int, tests: dict[str, Any]) -> None:
    """`tests` answer for kernels under test that need no import, by the name of their module."""
    channel = _Channel(descriptor)
    hello, _ = channel.receive()
    try:
        try:
            from optape._worker.torch_calls import Runner
        except ImportError as error:
            remedy = "set OPTAPE_PYTHON to a Python that has it"
            message = f"{sys.executable} cannot import PyTorch ({error}); {remedy}"
            raise Refusal("unavailable", message) from error
        runner = Runner(hello["imports"], tests)
    except Exception as error:
        channel.send_failure(error, "unavailable")
        return
    channel.send({"status": "ok"})
    while True:
        request, buffers = channel.receive()
        try:
            reply = runner.run(request, buffers)
        except NotImplementedError as error:
            is_refusal = runner.is_under_test(request["call"])
            channel.send_failure(error, "error" if is_refusal else "unsupported")
        except Exception as error:
            # A kernel under test says itself whether it has left its device broken.
            is_harmless = request["device"] == "cpu" or runner.is_under_test(request["call"])
            channel.send_failure(error, "error" if is_harmless else "fault")
        else:
            channel.send(*reply)
