"""What verifying 200,000 calls costs when a quarter of them fail, beside when all pass."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import optape

OPTAPE = str(Path(sys.executable).with_name("optape"))
CALLS = 200_000
SIZES = (4, 32)
REPEATS = 5

library = torch.library.Library("bench", "DEF")
library.define("gemm(Tensor a, Tensor b, float error) -> Tensor")
library.impl("gemm", lambda a, b, error: a @ b + error, "CPU")


def record(tape: Path, size: int, error: float) -> None:
    inputs, weight = list(torch.randn(1000, size, size)), torch.randn(size, size)
    with optape.recording(tape):
        for i in range(CALLS):
            torch.ops.bench.gemm(inputs[i % 1000], weight, error if i % 4 == 0 else 0.0)


def seconds(tape: Path, failures: int) -> float:
    start = time.perf_counter()
    command = [OPTAPE, "verify", str(tape), "--bind=bench::gemm=matmul"]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    elapsed = time.perf_counter() - start
    if f"{CALLS - failures} pass, {failures} fail" not in printed:
        sys.exit(f"unexpected verdicts:\n{printed}")
    return elapsed


def main() -> None:
    torch.manual_seed(0)
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            right, wrong = Path(scratch, "right"), Path(scratch, "wrong")
            record(right, size, 0.0)
            record(wrong, size, 1.0)
            turns = [(seconds(right, 0), seconds(wrong, CALLS // 4)) for _ in range(REPEATS)]
        passing, failing = (statistics.median(times) for times in zip(*turns))
        print(
            f"products of {size}^3: {passing:.2f} s when all pass, {failing:.2f} s when a quarter "
            f"fail: {failing / passing:.2f} times (at most 2)"
        )


if __name__ == "__main__":
    main()
