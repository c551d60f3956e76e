"""Measures verifying a 4-bit product beside verifying a bf16 one of the same shape."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OPTAPE = str(Path(sys.executable).with_name("optape"))
SHAPES = [(1, 8192, 8192), (16, 8192, 8192), (512, 4096, 4096)]
# A child's peak memory starts from its parent's, so PyTorch stays out of this process.
RECORD = f"""
import sys, torch, optape
for rows, columns, depth in {SHAPES}:
    x, weight = torch.randn(rows, depth).bfloat16(), torch.randn(columns, depth).bfloat16()
    codes = torch.randint(16, (columns, depth), dtype=torch.int32)
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    numbers = torch.rand(depth // 32, columns, 2).bfloat16()
    with optape.recording(f"{{sys.argv[1]}}/bf16-{{rows}}"):
        x @ weight.T
    with optape.recording(f"{{sys.argv[1]}}/int4-{{rows}}"):
        torch._weight_int4pack_mm_for_cpu(x, packed, 32, numbers)
"""


def verify(tape: Path) -> tuple[float, float]:
    """Seconds, and peak resident megabytes."""
    start = time.perf_counter()
    command = [OPTAPE, "verify", str(tape), "--min-coverage=100%"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-c", RECORD, scratch], check=True)
        for rows, columns, depth in SHAPES:
            runs = [
                [verify(Path(scratch, f"{kind}-{rows}")) for kind in ("int4", "bf16")]
                for _ in range(7)
            ]
            ratio = statistics.median(int4[0] / bf16[0] for int4, bf16 in runs)
            int4, bf16 = runs[-1]
            print(
                f"{rows}x{columns}x{depth}: {ratio:.2f}x the time (target 1.5), {int4[0]:.3f} s; "
                f"{int4[1]:.0f} MB against {bf16[1]:.0f} MB, "
                f"where the weight in bf16 has {columns * depth * 2 / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main()
