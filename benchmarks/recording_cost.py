"""Measures recording and verifying llama_decode.py beside the same program unrecorded."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

OPTAPE = str(Path(sys.executable).with_name("optape"))
WORKLOAD = [sys.executable, str(Path(__file__).with_name("llama_decode.py"))]
ROUNDS = 8


def round_times(prefix: list[str], rounds: int) -> list[float]:
    command = [*prefix, *WORKLOAD, "--rounds", str(rounds)]
    finished = subprocess.run(command, check=True, capture_output=True, text=True)
    return [float(seconds) for seconds in json.loads(finished.stdout.splitlines()[-1])]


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
    plain = round_times([], ROUNDS)
    recorded = round_times(recorder(folder), ROUNDS)
    sampled = round_times(recorder(folder, "--sample", "2"), ROUNDS)
    round_times(recorder(folder), 1)
    verify_seconds, verify_megabytes = verify(folder)
    later = statistics.median(plain[1:])
    return {
        "unrecorded first round, s": plain[0],
        "unrecorded later round, s": later,
        "first round, x": recorded[0] / plain[0],
        "later rounds, x": statistics.median(recorded[1:]) / later,
        "later rounds with --sample 2, x": statistics.median(sampled[1:]) / later,
        "one-round tape, MB": sum(path.stat().st_size for path in folder.rglob("*")) / 1e6,
        "verifying it on one thread, x": verify_seconds / plain[0],
        "peak memory of verifying, MB": verify_megabytes,
    }


TARGETS = {
    "first round, x": 3.5,
    "later rounds, x": 1.7,
    "later rounds with --sample 2, x": 1.35,
    "one-round tape, MB": 330,
    "verifying it on one thread, x": 3,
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
