"""The time to diff two long tapes, and to shrink a large call."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OPTAPE = str(Path(sys.executable).with_name("optape"))
CHAIN = """
import sys, torch
torch.manual_seed(0)
x = torch.rand(4, 4)
for i in range(100_000):
    if i == 50_000 and sys.argv[1] == "b":
        x.numpy()[0, 0] += 1
    x = (x * 0.9999).add(0.001)
"""
CALLS = """
import torch
a, wide, tall = torch.randn(1024, 1024), torch.randn(1024, 1030), torch.randn(1030, 1024)
b, (q, k, v) = a.clone(), torch.randn(3, 2, 2, 1024, 32)
a @ b, wide @ tall, a @ b.T
torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
"""
BUGS = {
    "tail_tile": ("0:0", "op=matmul"),
    "remainder": ("0:1", "op=matmul"),
    "stride": ("0:2", "op=matmul,strided=true"),
    "crash": ("0:0", "op=matmul"),
    "mask": ("0:3", "op=attention,arguments=q:k:v:out:scale:causal"),
}


def seconds(status: int, *words: str) -> float:
    start = time.perf_counter()
    run = subprocess.run([OPTAPE, *words], capture_output=True, text=True, check=False)
    if run.returncode != status:
        sys.exit(run.stderr + run.stdout)
    return time.perf_counter() - start


def main() -> None:
    kernels = Path(__file__).resolve().parents[1] / "tests/python/programs/faulty.cc"
    record = ["run", "--no-verify", "--no-report", "-o"]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in "ab":
            seconds(0, *record, name, "--", sys.executable, "-c", CHAIN, name)
        print(f"diff of 200,000 calls: {seconds(1, 'diff', 'a', 'b'):.2f} s (target 5 s)")
        print(f"verify of one of them: {seconds(0, 'verify', 'a'):.2f} s")
        chosen = ["--include=mm", "--include=*attention*"]
        seconds(0, *record, "calls", *chosen, "--", sys.executable, "-c", CALLS)
        shutil.copy(kernels, folder)
        for bug, (call, settings) in BUGS.items():
            engine = f"--engine=module:faulty.cc,function={bug},{settings}"
            taken = seconds(0, "shrink", "calls", "--call", call, engine, "-o", bug)
            print(f"shrinking {bug}: {taken:.1f} s (target 60 s)")


if __name__ == "__main__":
    main()
