"""Measures the memory and the disk that `run --keep failures` needs as a run grows."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OPTAPE = str(Path(sys.executable).with_name("optape"))
# One call, at 99% of the run, gets a wrong result.
PROGRAM = """
import sys, torch
library = torch.library.Library("aten", "IMPL")
library.impl("exp2", lambda x: torch.ones_like(x) + is_wrong, "CPU")
count, x, zeros = int(sys.argv[1]), torch.zeros(16), torch.zeros(16)
for step in range(count):
    is_wrong = step == count // 100 * 99
    x = x + 1
    if step % 1000 == 0:
        zeros.exp2()
"""


def megabytes_of(process: int) -> float:
    words = Path(f"/proc/{process}/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) * 1024 / 1e6


def measure(folder: Path, calls: int) -> dict[str, float]:
    command = [OPTAPE, "run", "-o", str(folder), "--keep=failures", "--no-report", "--json", "--"]
    figures = {"peak disk, MB": 0.0}
    start = time.perf_counter()
    with subprocess.Popen(
        [*command, sys.executable, "-c", PROGRAM, str(calls)], stdout=subprocess.PIPE
    ) as run:
        while run.poll() is None:
            time.sleep(0.05)
            # Files and processes go while they are looked at.
            with contextlib.suppress(OSError, ValueError, IndexError):
                disk = sum(path.stat().st_size for path in folder.rglob("*")) / 1e6
                figures["peak disk, MB"] = max(figures["peak disk, MB"], disk)
                figures["peak memory of optape, MB"] = megabytes_of(run.pid)
                children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
                figures["peak memory of the program, MB"] = megabytes_of(int(children[0]))
        results = json.loads(run.communicate()[0])
    figures["seconds"] = time.perf_counter() - start
    figures["share of the calls that was checked"] = results["coverage"]
    figures["failures found, of 1"] = results["summary"]["fail"]
    return figures


def main() -> None:
    sizes = (200_000, 1_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (measure(Path(scratch, str(calls)), calls) for calls in sizes)
    print(f"{'calls':38}{sizes[0]:>10,}{sizes[1]:>10,}")
    for name in small:
        print(f"{name:38}{small[name]:10.3g}{large[name]:10.3g}")


if __name__ == "__main__":
    main()
