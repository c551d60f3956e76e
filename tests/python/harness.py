"""Drives the installed command, as a user would."""

import contextlib
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import optape

OPTAPE = str(Path(sys.executable).with_name("optape"))
PROGRAMS = Path(__file__).with_name("programs")
ROOT = Path(__file__).parents[2]
# Unseeded data sometimes sums to nearly zero, and such a sum is rightly `unchecked`.
SEEDED_TORCH = "import torch; torch.default_generator.manual_seed(0)\n"


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout[self.stdout.index('{"') :])

    def calls(self, verdict=None, op=""):
        return [
            call
            for call in self.json["calls"]
            if op in call["op"] and verdict in (None, call["verdict"])
        ]

    @property
    def values(self):
        """The results that run-module printed."""
        assert self.status == 0, self.stderr
        lines = [line.split("]: ")[-1] for line in self.stdout.splitlines()[1:]]
        return [line for line in lines if line != "hal.buffer_view"]

    def refuses(self, message):
        assert self.status == 1
        assert message in self.stderr
        return True

    @property
    def alarms(self):
        quiet = ("pass", "unchecked")
        return [(c["op"], c["reason"]) for c in self.json["calls"] if c["verdict"] not in quiet]

    @property
    def notices(self):
        return "\n".join(notice["text"] for notice in self.json["notices"])


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "optape_out"
        self._tapes = (folder / f"tape-{number}" for number in itertools.count())

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return path

    def command(self, *words, env=None, **options):
        finished = subprocess.run(
            [str(word) for word in words],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )
        return Finished(finished.returncode, finished.stdout, finished.stderr)

    def optape(self, *words, **options):
        return self.command(OPTAPE, *words, **options)

    def call(self, *flags, inputs=(), **options):
        """`optape run-module`."""
        return self.optape("run-module", *flags, *(f"--input={x}" for x in inputs), **options)

    def run(self, source, *flags, **options):
        """`optape run --json` on a program that has torch imported and seeded."""
        program = self.write("program.py", SEEDED_TORCH + textwrap.dedent(source))
        return self.optape("run", "--json", *flags, "--", sys.executable, program, **options)

    def start(self, source, *flags, **options):
        program = self.write("program.py", source)
        command = [OPTAPE, "run", *flags, "--", sys.executable, str(program)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, text=True, **pipes, **options)

    @contextlib.contextmanager
    def recording(self, **options):
        """Records in this process, to `self.tape`."""
        self.tape = next(self._tapes)
        with optape.recording(self.tape, **options):
            yield

    def verify(self, *flags, source=None, **options):
        return self.optape("verify", source or self.tape, "--json", *flags, **options)

    def replay(self, *flags, **options):
        return self.optape("replay", self.tape, "--json", *flags, **options)


def iree_tool(name):
    runtime = Path(importlib.util.find_spec("iree._runtime_libs").origin).parent
    return runtime / name


def recorded(source, op=""):
    return [call for call in optape.open(source) if op in call.op]


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
