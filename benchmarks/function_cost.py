"""What logging, recording and replaying a library function cost, beside not doing so."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from call_latency import milliseconds

import optape

OPTAPE = str(Path(sys.executable).with_name("optape"))


def level_5_ratio() -> float:
    """The linear, attention and norm calls of a round of llama_decode.py, logged over plain."""
    workload: Any = __import__("llama_decode")
    model = workload.build(torch.float32)
    functional: Any = torch.nn.functional
    calls: list[tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]] = []

    def noting(function: Callable[..., Any]) -> Callable[..., Any]:
        def note(*args: Any, **kwargs: Any) -> Any:
            calls.append((function, args, kwargs))
            return function(*args, **kwargs)

        return note

    def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
        return weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps))

    functional.linear = noting(functional.linear)
    functional.scaled_dot_product_attention = noting(functional.scaled_dot_product_attention)
    norm = noting(rms_norm)
    type(model.model.norm).forward = lambda self, x: norm(x, self.weight, self.variance_epsilon)
    workload.generate(model)
    logged = {function: optape.api(function) for function, _, _ in calls}

    @torch.no_grad()
    def seconds(is_logged: bool) -> float:
        start = time.perf_counter()
        for function, args, kwargs in calls:
            (logged[function] if is_logged else function)(*args, **kwargs)
        return time.perf_counter() - start

    return statistics.median(seconds(True) / seconds(False) for _ in range(9))


def paged_milliseconds(tape: Path) -> float:
    """The time that recording adds to decoding 8 sequences of 512 tokens from a 4 GB cache."""

    def flash_attn_with_kvcache(q: Any, k_cache: Any, v_cache: Any, **options: Any) -> Any:
        return q

    flash_attn_with_kvcache.__module__ = "mate"
    caches = torch.ones(2, 65536, 16, 8, 128, dtype=torch.float16)
    q, lengths = torch.randn(8, 1, 32, 128).half(), torch.full((8,), 512, dtype=torch.int32)
    times = []
    with optape.recording(tape, include="mate.*"):
        recorded = optape.api(flash_attn_with_kvcache)
        table = torch.randperm(65536)[:256].view(8, 32).int()
        caches[:, table.long()] = torch.randn(2, 8, 32, 16, 8, 128).half()
        for step in range(21):
            caches[:, table[:, -1].long(), step % 16] = step
            start = time.perf_counter()
            recorded(q, *caches, cache_seqlens=lengths, page_table=table)
            times.append(1e3 * (time.perf_counter() - start))
    print(f"{'the first paged call, which stores its pages':52} {times[0]:6.1f} ms")
    return statistics.median(times[1:])


def replay_milliseconds(folder: Path) -> float:
    with optape.recording(folder / "small", hook="torch.nn.functional.linear"):
        torch.nn.functional.linear(torch.randn(5, 32), torch.randn(16, 32))
    dump = str(folder / "dump")
    milliseconds([OPTAPE, "export", str(folder / "small"), "--as", "level10", "-o", dump])
    return statistics.median(milliseconds([OPTAPE, "replay", "--dir", dump]) for _ in range(40))


def main() -> None:
    torch.set_num_threads(1)
    if "OPTAPE_LOGLEVEL" in os.environ:
        print(f"{'level 5, over the plain calls (target 2x)':52} {level_5_ratio():6.2f} x")
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        level_5 = {"OPTAPE_LOGLEVEL": "5", "OPTAPE_LOGDEST": str(folder / "log")}
        subprocess.run([sys.executable, __file__], env={**os.environ, **level_5}, check=True)
        paged = paged_milliseconds(folder / "paged")
        print(f"{'recording a paged decode call (target 20 ms)':52} {paged:6.1f} ms")
        print(f"{'replaying a small dump (target 50 ms)':52} {replay_milliseconds(folder):6.1f} ms")
    suite = ["matmul-tests", "run", "--lhs_rhs_type=f32", "--shapes=large", "--data=integers"]
    checked = statistics.median(milliseconds([OPTAPE, *suite, "--engine=cpu"]) for _ in range(5))
    print(f"{'the large f32 matmul suite (target 2000 ms)':52} {checked:6.1f} ms")


if __name__ == "__main__":
    main()
