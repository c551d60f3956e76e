"""Times one piece of work in NumPy or PyTorch, or optape's judging of it, on request.

It reads a JSON request from each line of stdin, and prints the median seconds. It is a process of
its own because thread counts are fixed as these libraries load.
"""

from __future__ import annotations

import functools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import optape

TYPES = {"f64": torch.float64, "f32": torch.float32, "bf16": torch.bfloat16}


def median_seconds(work: Callable[[], object]) -> float:
    work()
    samples: list[float] = []
    while len(samples) < 5 or sum(samples) < 0.1:
        start = time.perf_counter()
        work()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


@functools.lru_cache(maxsize=4)
def operand(dtype: str, *shape: int, seed: int = 0) -> torch.Tensor:
    # NumPy asks for huge pages, as optape does.
    values = torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, "f4"))
    return (
        torch.from_numpy(values.numpy().astype("f8")) if dtype == "f64" else values.to(TYPES[dtype])
    )


def matmul(who: str, dtype: str, shape: list[int], is_transposed: bool) -> Callable[[], object]:
    m, k, n = shape
    a = operand(dtype, m, k)
    b = operand(dtype, n, k, seed=1).T if is_transposed else operand(dtype, k, n, seed=1)
    if who == "judge":
        return functools.partial(judge, "matmul", [a, b], a @ b)
    if who == "numpy":
        return functools.partial(np.matmul, a.numpy(), b.numpy())
    return functools.partial(torch.mm, a, b)


def attention(who: str, dtype: str, shape: list[int]) -> Callable[[], object]:
    q, k, v = (operand(dtype, *shape, seed=seed) for seed in range(3))
    run = functools.partial(
        torch.nn.functional.scaled_dot_product_attention, q, k, v, is_causal=True
    )
    return (
        functools.partial(judge, "attention", [q, k, v], run(), causal=True)
        if who == "judge"
        else run
    )


def judge(*arguments: Any, **attributes: Any) -> None:
    assert optape.judge(*arguments, **attributes).verdict == "pass"


if __name__ == "__main__":
    works: dict[str, Callable[..., Callable[[], object]]] = {
        "matmul": matmul,
        "attention": attention,
    }
    for line in sys.stdin:
        name, *parameters = json.loads(line)
        print(median_seconds(works[name](*parameters)), flush=True)
