"""Grades generated kernels from a training loop, with workers that stay warm."""

from __future__ import annotations

import json
import os
import subprocess
import threading
from dataclasses import dataclass
from typing import Any

from optape._library import OptapeError

__all__ = ["Grade", "Grader"]


@dataclass(frozen=True)
class Grade:
    status: str  # "right", "wrong", "own_shape_only", "error" or "unchecked".
    feedback: str  # What went wrong, for the model that wrote the candidate.
    speedup: float | None  # Over the eager reference, if it is right and was timed.
    details: dict[str, Any]  # As under `grade` in the output of --json.

    @property
    def ok(self) -> bool:
        return self.status == "right"


class Grader:
    """Each keyword is an option of `optape test`, as in `Grader(bench=True, timeout=30)`."""

    def __init__(self, **options: Any) -> None:
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in options.items()
            if value is not False and value is not None
        ]
        program = os.path.join(os.path.dirname(__file__), "optape")
        self._command = [program, "test", "-", "--against", "-", *flags]
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def grade(self, candidate: str, task: str, workloads: str = "") -> Grade:
        """Takes the text of a candidate and its task, or of a solution and its definition."""
        request = json.dumps({"candidate": candidate, "task": task, "workloads": workloads})
        with self._lock:
            if self._process is None:
                pipe = subprocess.PIPE
                self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, text=True)
            line = ""
            try:
                print(request, file=self._process.stdin, flush=True)
                line = next(self._process.stdout or iter(()), "")
            finally:
                # After Ctrl-C, the next answer would be this request's.
                if not line:
                    self.close()
        answer = json.loads(line or '{"refusal": "the grader ended; see its message above"}')
        if "refusal" in answer:
            raise OptapeError(answer["refusal"])
        return Grade(answer["status"], answer["feedback"], answer["speedup"], answer)

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.terminate()
            process.communicate()

    def __enter__(self) -> Grader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
