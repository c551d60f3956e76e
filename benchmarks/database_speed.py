"""Ring MLA beside PyTorch's forms of it, and the time to read and rewrite a large table."""

from __future__ import annotations

import json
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

REPLAY = [str(Path(sys.executable).with_name("optape")), "perfdb", "replay", "--database-path"]
HEADER = (
    "Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats"
)
RING = "2048,16,128;2048,16,64;2048,16,128;2048,16,64;2048,16,128;512,512"


def ring_in_optape(folder: Path) -> tuple[float, float]:
    """Its milliseconds, and the peak megabytes of the whole process, the oracle included."""
    table = folder / "RINGMLAPrefillBF16Kernel.csv"
    table.write_text(f'{HEADER}\n"{RING}",{"BF16;" * 6},,"2048,16,128;16,2048",BF16;FLOAT,\n')
    command = [*REPLAY, str(table), "--repeat-count=9", "--json"]
    with subprocess.Popen(["/usr/bin/env", *command], stdout=subprocess.PIPE) as process:
        peak = 0
        # The peak that wait4 gives starts from this process's own.
        while os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
            words = Path(f"/proc/{process.pid}/status").read_text().split()
            peak = int(words[words.index("VmHWM:") + 1]) if "VmHWM:" in words else peak
            time.sleep(0.01)
        (call,) = json.loads(process.communicate()[0])["calls"]
    return call["median_us"] / 1e3, peak / 1e3


def ring_in_pytorch() -> dict[str, float]:
    parts = [torch.randn(2048, 16, width).bfloat16() for width in (128, 64, 128, 64, 128)]

    def operands(dtype: torch.dtype) -> list[torch.Tensor]:
        joined = torch.cat(parts[:2], -1), torch.cat(parts[2:4], -1), parts[4]
        return [x.transpose(0, 1).to(dtype) for x in joined]

    def flash(dtype: torch.dtype) -> Any:
        q, k, v = (x[None] for x in operands(dtype))
        # It takes only values that are as wide as the keys.
        attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        out, lse = attend(q, k, torch.nn.functional.pad(v, (0, 64)), is_causal=True)
        return out[0, ..., :128].transpose(0, 1).bfloat16().contiguous(), lse

    def blocked(dtype: torch.dtype) -> Any:
        q, k, v = operands(dtype)
        outputs = []
        for start in range(0, 2048, 128):
            scores = (q[:, start : start + 128] @ k[:, : start + 128].mT).float() * 192**-0.5
            scores[..., start:] += torch.full((128, 128), -torch.inf).triu(1)
            outputs.append(
                (scores.softmax(-1).to(dtype) @ v[:, : start + 128], scores.logsumexp(-1))
            )
        return outputs

    def median(form: Callable[[torch.dtype], Any], dtype: torch.dtype) -> float:
        times = []
        for _ in range(6):
            start = time.perf_counter()
            form(dtype)
            times.append(1e3 * (time.perf_counter() - start))
        return statistics.median(times[1:])

    types = torch.bfloat16, torch.float32
    return {f"{f.__name__} in {t}": median(f, t) for f in (flash, blocked) for t in types}


def rewriting_milliseconds(folder: Path) -> float:
    """Of 100,000 rows with 36 columns, one is measured, and each gains five cells."""
    counters = "".join(f",Profiling Average c{i}(us)" for i in range(29))
    rows = "".join(
        f'"""{n},8;8""",FLOAT;FLOAT,ND;ND,"""{n},8""",FLOAT,ND,{n - 1}{",1.250000" * 29}\r\n'
        for n in range(1, 100_001)
    )
    table = folder / "large" / "Add.csv"
    table.parent.mkdir()
    table.write_text(f"{HEADER},Profiling Average Duration(us){counters}\r\n{rows}")
    command = [*REPLAY, str(table), "--update-mode=missing-only", "-o"]
    return statistics.median(milliseconds([*command, str(folder / f"out{i}")]) for i in range(5))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours, peak = ring_in_optape(Path(folder))
        theirs = ring_in_pytorch()
        for name, value in {"optape": ours, **theirs}.items():
            print(f"ring MLA, {name:40} {value:7.1f} ms")
        ratio = min(theirs.values()) / ours
        print(f"{'the best of PyTorch, over optape (target 1.5x)':50} {ratio:7.2f} x")
        print(f"{'peak memory, with the oracle (target 300 MB)':50} {peak:7.0f} MB")
        rewriting = rewriting_milliseconds(Path(folder))
        print(f"{'reading and rewriting 100,000 rows (target 2 s)':50} {rewriting / 1e3:7.2f} s")


if __name__ == "__main__":
    main()
