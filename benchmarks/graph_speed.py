"""Times the judging of graphs beside one eager float64 run in PyTorch, on the same threads."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import optape

OPTAPE = str(Path(sys.executable).with_name("optape"))
CALLS = 4


def swiglu(gate: Any, up: Any) -> Any:
    return functional.silu(gate) * up


def add_and_norm(x: Any, residual: Any, weight: Any) -> Any:
    total = x + residual
    return total * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-6) * weight


def mlp(x: Any, up: Any, down: Any) -> Any:
    return x + functional.gelu(functional.layer_norm(x, x.shape[-1:]) @ up / 32) @ down / 64


def attention(q: Any, k: Any, v: Any) -> Any:
    return (q @ k.mT / 8).softmax(-1) @ v


def conv_block(x: Any, weight: Any) -> Any:
    return functional.group_norm(functional.conv2d(x, weight, padding=1), 8).relu()


GRAPHS: dict[Callable[..., Any], list[tuple[int, ...]]] = {
    swiglu: [(2048, 4096)] * 2,
    add_and_norm: [(2048, 4096), (2048, 4096), (4096,)],
    mlp: [(512, 1024), (1024, 4096), (4096, 1024)],
    attention: [(16, 1024, 64)] * 3,
    conv_block: [(16, 64, 56, 56), (64, 64, 3, 3)],
}


def seconds_of(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def ratio(graph: Callable[..., Any], dtype: torch.dtype, threads: int, tape: Path) -> float:
    def kernel(*inputs: Any) -> Any:
        return graph(*inputs)

    batches = [[torch.randn(shape).to(dtype) for shape in GRAPHS[graph]] for _ in range(CALLS)]
    with optape.recording(tape, include="*kernel"):
        for inputs in batches:
            optape.api(reference=graph)(kernel)(*inputs)
    wide = [[x.double() for x in inputs] for inputs in batches]
    verify = [OPTAPE, "verify", str(tape), f"--threads={threads}", "--min-coverage=1"]
    return statistics.median(
        seconds_of(lambda: subprocess.run(verify, check=True, stdout=subprocess.DEVNULL))
        / seconds_of(lambda: [graph(*inputs) for inputs in wide])
        for _ in range(3)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    threads = parser.parse_args().threads
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    print(f"{'time of verify / time of eager f64':36}{'f32':>8}{'bf16':>8}")
    for graph in GRAPHS:
        with tempfile.TemporaryDirectory() as folder:
            f32, bf16 = (
                ratio(graph, dtype, threads, Path(folder, str(dtype)))
                for dtype in (torch.float32, torch.bfloat16)
            )
        print(f"{graph.__name__:36}{f32:8.1f}{bf16:8.1f}", flush=True)


if __name__ == "__main__":
    main()
