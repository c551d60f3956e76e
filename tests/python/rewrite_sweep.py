"""Diffs a trained model against right and wrong rewrites of it, and times that beside `verify`."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

import optape
import rewrites
from harness import OPTAPE

TEXT = (
    "The river rose through the night, and by morning the lower fields were under water. Farmers "
    "moved their sheep to the ridge, while the council argued over who should pay for a new wall. "
    "Nobody could remember a wetter spring, although the oldest of them said so every year, and "
    "the baker, whose shop stood highest, sold more bread that week than in all of the winter."
)


def timed(*words: str) -> tuple[Any, float]:
    """The output, and the shortest of three times."""
    command, times = [OPTAPE, *words, "--json"], []
    for _ in range(3):
        start = time.perf_counter()
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        times.append(time.perf_counter() - start)
    return json.loads(run.stdout), min(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--keep", help="a folder for the tapes")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids[0, :64].view(4, 16)
    misjudged = 0
    verifying = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch)
        for name, stock, run, wrong in rewrites.cases(model, tokens):
            with torch.no_grad(), optape.recording(folder / name):
                run()
            verifying[name] = timed("verify", str(folder / name))[1]
            if stock is None:
                continue
            diff, seconds = timed("diff", str(folder / stock), str(folder / name))
            first = next((found["module"] for found in diff["calls"]), None)
            misjudged += first != wrong
            print(
                f"{name:20} {'right' if first == wrong else 'MISJUDGED':9} names {first!s:32}"
                f"{max(diff['compared'].values()):7.1%} compared, {seconds:5.2f} s, "
                f"{seconds / (verifying[stock] + verifying[name]):.2f} of verifying both",
                flush=True,
            )
    return int(misjudged > 0)


if __name__ == "__main__":
    sys.exit(main())
