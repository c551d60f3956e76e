"""How the cost of each job grows from 100,000 calls to 1,000,000."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OPTAPE = str(Path(sys.executable).with_name("optape"))
SIZES = (100_000, 1_000_000)
REPEATS = 3
# It prints the seconds of its loop alone, and its peak megabytes.
PROGRAM = """
import sys, time, torch
x, start = torch.zeros(16), time.perf_counter()
for _ in range(int(sys.argv[1])):
    x = x + 1
seconds = time.perf_counter() - start
words = open("/proc/self/status").read().split()
print(seconds, int(words[words.index("VmHWM:") + 1]) / 1e3)
"""


def record(folder: str, calls: int, *flags: str) -> list[float]:
    command = [OPTAPE, "run", "-o", folder, "--overwrite", "--no-verify", "--no-report", *flags]
    printed = subprocess.check_output([*command, "--", sys.executable, "-c", PROGRAM, str(calls)])
    return [float(word) for word in printed.split()[:2]]


def seconds(*words: str) -> float:
    start = time.perf_counter()
    subprocess.run([OPTAPE, *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def measure(folder: str, calls: int) -> dict[str, float]:
    figures = {"record, s": record(folder, calls)[0]}
    for job in ("list", "verify", "report"):
        figures[f"{job}, s"] = seconds(job, folder)
    figures["memory with --keep-last 1000, MB"] = record(folder, calls, "--keep-last=1000")[1]
    return figures


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        turns = [[measure(f"{scratch}/out", calls) for calls in SIZES] for _ in range(REPEATS)]
    small, large = (
        {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        for runs in zip(*turns)
    )
    print(f"{'':34}{SIZES[0]:>10,}{SIZES[1]:>10,}  growth  target")
    for name in small:
        growth, target = large[name] / small[name], 1.02 if "MB" in name else 12
        verdict = "" if growth <= target else "  MISSED"
        print(f"{name:34}{small[name]:10.3g}{large[name]:10.3g}{growth:8.3g}{target:8g}{verdict}")


if __name__ == "__main__":
    main()
