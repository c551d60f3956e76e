"""Measures recording and verifying llama_decode.py beside the same program unrecorded."""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

OPTAPE = str(Path(sys.executable).with_name("optape"))
ROUNDS = 8
# One round for each line that it is sent.
PACED = f"""
import sys, time, torch
sys.path.insert(0, {str(Path(__file__).parent)!r})
from llama_decode import build, generate
torch.manual_seed(0)
torch.set_num_threads(1)
model = build(torch.float32)
print("ready", flush=True)
for _ in sys.stdin:
    start = time.perf_counter()
    generate(model)
    print(time.perf_counter() - start, flush=True)
"""


def round_times(prefixes: list[list[str]], rounds: int) -> list[list[float]]:
    """The processes take turns, so that a machine whose speed drifts slows them alike."""
    with contextlib.ExitStack() as stack:
        pipes = []
        for prefix in prefixes:
            command = [*prefix, sys.executable, "-c", PACED]
            process = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            )
            assert process.stdin
            assert process.stdout
            process.stdout.readline()
            pipes.append((process.stdin, process.stdout))
        times: list[list[float]] = [[] for _ in pipes]
        for _ in range(rounds):
            for (orders, answers), seconds in zip(pipes, times):
                orders.write(b"\n")
                seconds.append(float(answers.readline()))
        return times


def later_ratio(times: list[float], plain: list[float]) -> float:
    return statistics.median(mine / base for mine, base in zip(times[1:], plain[1:]))


def recorder(folder: Path, *flags: str) -> list[str]:
    return [
        OPTAPE,
        "run",
        "-o",
        str(folder),
        "--overwrite",
        "--no-verify",
        "--no-report",
        *flags,
        "--",
    ]


def verify(folder: Path) -> tuple[float, float]:
    """Seconds, and peak resident megabytes, which bound the heap."""
    start = time.perf_counter()
    command = [OPTAPE, "verify", str(folder), "--threads", "1", "--min-coverage", "100%"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def measure(folder: Path) -> dict[str, float]:
    sampling = recorder(folder.with_name("sampled"), "--sample", "2")
    recorded, plain, sampled = round_times([recorder(folder), [], sampling], ROUNDS)
    round_times([recorder(folder)], 1)
    verify_seconds, verify_megabytes = verify(folder)
    later = statistics.median(plain[1:])
    return {
        "unrecorded first round, s": plain[0],
        "unrecorded later round, s": later,
        "first round, x": recorded[0] / plain[0],
        "later rounds, x": later_ratio(recorded, plain),
        "later rounds with --sample 2, x": later_ratio(sampled, plain),
        "one-round tape, MB": sum(path.stat().st_size for path in folder.rglob("*")) / 1e6,
        "verifying it on one thread, x": verify_seconds / plain[0],
        "peak memory of verifying, MB": verify_megabytes,
    }


TARGETS = {
    "first round, x": 2.5,
    "later rounds, x": 1.5,
    "later rounds with --sample 2, x": 1.1,
    "one-round tape, MB": 330,
    "verifying it on one thread, x": 2,
    "peak memory of verifying, MB": 600,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    samples: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(parser.parse_args().repeats):
            for name, value in measure(Path(scratch, "out")).items():
                samples[name].append(value)
    print(f"{'':34}{'median':>8}{'lowest':>8}{'highest':>8}{'target':>8}")
    for name, values in samples.items():
        median, target = statistics.median(values), TARGETS.get(name)
        goal = "" if target is None else f"{target:8g}" + ("" if median <= target else "  MISSED")
        print(f"{name:34}{median:8.3g}{min(values):8.3g}{max(values):8.3g}{goal}")


if __name__ == "__main__":
    main()
