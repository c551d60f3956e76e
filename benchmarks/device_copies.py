"""Measures what recording copies from a device, and the host memory that it needs for that.

The device is the simulated one of the tests. scripts/gpu/check.py measures time on a real one.
"""

from __future__ import annotations

import ctypes
import importlib
import sys
import tempfile
from pathlib import Path

import torch
from llama_decode import build

import optape

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python" / "devices"))
simulated_device = importlib.import_module("simulated_device")
M_MMAP_THRESHOLD = -3


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def peak_growth(optimizer: torch.optim.Optimizer) -> float:
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = megabytes("VmRSS")
    optimizer.step()
    return megabytes("VmHWM") - before


def main() -> None:
    # A real device reuses its temporaries. This one takes them from malloc, whose heap would
    # fragment and grow unless large blocks go straight back to the system.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 20)
    with tempfile.TemporaryDirectory() as scratch:
        simulated_device.build(Path(scratch, "device.so"))
        copied = simulated_device.install(Path(scratch, "device.so"))
        model = build(torch.float32).to("sim")
        sizes = [weight.nbytes for weight in model.parameters()]
        with optape.recording(Path(scratch, "decode")), torch.no_grad():
            step = model(torch.randint(0, 32000, (1, 64)).to("sim"), use_cache=True)
            for _ in range(4):
                before = copied()
                step = model(step.logits[:, -1:].argmax(-1), past_key_values=step.past_key_values)
        share = (copied() - before) / sum(sizes)
        print(f"a later decode step copies {share:.2%} of the weights' bytes (target 2%)")

        for weight in model.parameters():
            weight.grad = torch.randn(weight.shape).to("sim")
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        optimizer.step()
        with optape.recording(Path(scratch, "step")):
            growth = peak_growth(optimizer)
        print(
            f"a fused AdamW step over {4 * sum(sizes) / 1e6:.0f} MB needs {growth:.0f} MB more, "
            f"on the host and the device together; its largest tensor has {max(sizes) / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    main()
