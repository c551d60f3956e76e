"""The cpu engine and the oracle, side by side with NumPy, PyTorch and IREE."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

OPTAPE = str(Path(sys.executable).with_name("optape"))
SHAPES = [[1024, 1024, 1024], [1, 4096, 4096], [64, 4096, 11008], [123, 456, 789]]
DTYPES = ["f64", "f32", "bf16", "f16", "f8E4M3FN", "i8"]
HEADS = [1, 16, 1024, 128]


class Bench:
    """Every process is confined to the same CPUs, and takes its thread count from that."""

    def __init__(self, cpus: list[int], rounds: int) -> None:
        os.sched_setaffinity(0, cpus)
        self.rounds = rounds
        unset = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
        env = {name: value for name, value in os.environ.items() if name not in unset}
        env |= {f"{name}_NUM_THREADS": str(len(cpus)) for name in ("OMP", "OPENBLAS", "MKL")}
        command = [sys.executable, str(Path(__file__).with_name("peers.py"))]
        pipe = subprocess.PIPE
        self.peers = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)

    def peer(self, *request: object) -> float:
        assert self.peers.stdin is not None
        assert self.peers.stdout is not None
        print(json.dumps(request), file=self.peers.stdin, flush=True)
        seconds = float(self.peers.stdout.readline())
        # Their threads spin for a while after the work.
        time.sleep(0.15)
        return seconds

    @staticmethod
    def engine(name: str, function: str, dtype: str, shapes: list[list[int]], flag: str) -> float:
        inputs = [f"--input={'x'.join(map(str, shape))}x{dtype}=random" for shape in shapes]
        command = [OPTAPE, "bench", "--json", "--max-time=0.15", f"--engine={name}"]
        if dtype.startswith("f8"):
            command.append("--result=bf16")
        output = subprocess.check_output([*command, f"--function={function}", flag, *inputs])
        return float(json.loads(output)["calls"][0]["median_us"]) / 1e6

    def product(self, who: str, dtype: str, shape: list[int], is_transposed: bool) -> float:
        if who in ("numpy", "torch"):
            return self.peer("matmul", who, dtype, shape, is_transposed)
        m, k, n = shape
        shapes = [[m, k], [n, k] if is_transposed else [k, n]]
        return self.engine(who, "matmul", dtype, shapes, f"--attr=transpose_b={is_transposed}")

    def products(self, shape: list[int], is_transposed: bool) -> list[float]:
        """Prints a row, and returns each type's speed over that of its best peer."""

        def time_of(who: str, dtype: str) -> float:
            return self.product(who, dtype, shape, is_transposed)

        # The iree engine is handed `b` row by row, whatever its layout was.
        peers = ["numpy", "torch"] * self.rounds + ["iree"] * (not is_transposed)
        best = {dtype: min((time_of(who, dtype), who) for who in peers) for dtype in ("f64", "f32")}
        ratios = []
        for dtype in DTYPES:
            own = "f64" if dtype == "f64" else "f32"
            # A shared machine changes speed by the second, so each time has a peer's beside it.
            pairs = [
                (time_of("cpu", dtype), time_of(best[own][1], own)) for _ in range(self.rounds)
            ]
            ratios.append(statistics.median(theirs / ours for ours, theirs in pairs))
        work = 2e-9 * shape[0] * shape[1] * shape[2]
        rates = [f"{work / time:.1f} ({who})" for time, who in best.values()]
        name = "x".join(map(str, shape)) + ", transposed" * is_transposed
        print_row(name, *rates, *(f"{ratio:.2f}" for ratio in ratios))
        return ratios

    def matmuls(self, shapes: list[list[int]]) -> None:
        print_row("M x K x N", "best f64, GFLOP/s", "best f32", *DTYPES)
        print_row(*["---"] * (3 + len(DTYPES)))
        rows = [self.products(shape, layout) for shape in shapes for layout in (False, True)]
        means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*rows)]
        print_row("geometric mean", "", "", *means)

    def others(self) -> None:
        ratios: dict[str, list[float]] = {}
        for _ in range(max(self.rounds, 3)):
            found = {}
            for dtype in ("bf16", "f32"):
                theirs = self.peer("attention", "torch", dtype, HEADS)
                ours = self.engine("cpu", "attention", dtype, [HEADS] * 3, "--attr=causal=true")
                found[f"causal attention in {dtype}, speed over PyTorch (1.25)"] = theirs / ours
            judged = self.peer("attention", "judge", "f32", HEADS)
            found["verifying it, time over PyTorch's f32 kernel (5)"] = judged / theirs
            bare = self.peer("matmul", "numpy", "f64", SHAPES[0], False)
            judged = self.peer("matmul", "judge", "f32", SHAPES[0], False)
            found["verifying an f32 matmul, time over NumPy's f64 product (1.4)"] = judged / bare
            for name, ratio in found.items():
                ratios.setdefault(name, []).append(ratio)
        for name, values in ratios.items():
            print_row(name, f"{statistics.median(values):.2f}")


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3, help="each ratio is the median of so many")
    parser.add_argument("--only", choices=["matmuls", "others"])
    parser.add_argument("--shape", type=int, nargs=3, metavar=("M", "K", "N"))
    arguments = parser.parse_args()
    # Without this IREE is several times slower.
    os.environ["OPTAPE_EXTRA_IREE_FLAGS"] = "--iree-opt-data-tiling --iree-opt-level=O3"
    cpus = sorted(os.sched_getaffinity(0))
    for threads in arguments.threads:
        print(f"\nOn {threads} of {len(cpus)} CPUs:\n")
        bench = Bench(cpus[:threads], arguments.rounds)
        if arguments.only != "others":
            bench.matmuls([arguments.shape] if arguments.shape else SHAPES)
            print()
        if arguments.only != "matmuls":
            bench.others()
        bench.peers.communicate()


if __name__ == "__main__":
    main()
