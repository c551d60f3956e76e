"""Runs the samples of PyTorch's own operator tests, forward and backward, under optape.

It lists each operator whose results change under the hook, and each alarm that verifying raises.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import fnmatch
import itertools
import json
import math
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

import optape

OPTAPE = str(Path(sys.executable).with_name("optape"))
MODES: dict[str, Any] = {
    "backward": contextlib.nullcontext,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
}
# Their results differ from run to run anyway.
UNREPEATABLE = ("*empty*", "resize*", "linalg.lstsq")
# In 16 bits, PyTorch 2.13's CPU kernels return NaN or Inf where the answer is an ordinary number.
REAL_FAULTS = (
    "aten.linalg_matrix_exp.default",
    "aten.soft_margin_loss.default",
    "aten.soft_margin_loss_backward.default",
)


def results_of(info: Any, sample: Any, backward: bool) -> list[Any]:
    torch.manual_seed(0)
    results = tree_leaves(info.op(sample.input, *sample.args, **sample.kwargs))
    if backward:
        leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
        inputs = [x for x in leaves if isinstance(x, torch.Tensor) and x.requires_grad]
        outputs = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
        seeds = [torch.randn_like(y) for y in outputs]
        results += torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)
    return results


def difference(a: Any, b: Any) -> float:
    """The largest difference over the largest magnitude; infinite where they do not compare."""
    if type(a) is not type(b):
        return math.inf
    if not isinstance(a, torch.Tensor):
        return 0 if a == b or a != a else math.inf
    try:
        torch.testing.assert_close(a, b, rtol=0, atol=0, equal_nan=True)
    except AssertionError:
        is_comparable = a.shape == b.shape and a.dtype == b.dtype != torch.bool
        return float((a - b).abs().max() / a.abs().max()) if is_comparable else math.inf
    return 0


def largest_difference(a: list[Any], b: list[Any]) -> float:
    return max(map(difference, a, b), default=0) if len(a) == len(b) else math.inf


def samples_of(info: Any, dtype: torch.dtype, backward: bool, most: int) -> Iterator[Any]:
    torch.manual_seed(0)
    return itertools.islice(info.sample_inputs("cpu", dtype, requires_grad=backward), most)


def run_all(infos: list[Any], dtype: torch.dtype, mode: str, most: int) -> Iterator[list[Any]]:
    for info in infos:
        backward = mode == "backward" and dtype in info.supported_backward_dtypes("cpu")
        results: list[Any] = []
        for sample in samples_of(info, dtype, backward and info.supports_autograd, most):
            try:
                with MODES[mode]():
                    results += results_of(info, sample, backward)
            except Exception as error:
                results.append(type(error).__name__)
        yield results


def check(name: str, mode: str, pattern: str, most: int, folder: Path) -> bool:
    dtype = getattr(torch, name)
    infos = [
        info
        for info in op_db
        if dtype in info.supported_dtypes("cpu")
        and fnmatch.fnmatch(info.name, pattern)
        and not any(fnmatch.fnmatch(info.name, glob) for glob in UNREPEATABLE)
    ]
    plain = list(run_all(infos, dtype, mode, most))
    with optape.recording(folder):
        recorded = list(run_all(infos, dtype, mode, most))
    changed = [
        f"{info.name} ({size:.1g})"
        for info, before, after in zip(infos, plain, recorded)
        if (size := largest_difference(before, after)) != 0
    ]
    verified = subprocess.run([OPTAPE, "verify", folder, "--json"], stdout=subprocess.PIPE)
    report = json.loads(verified.stdout)
    print(f"{name}, {mode}: {len(infos)} operators; {report['summary']}")
    print("  changed by the hook:", ", ".join(changed) or "none")
    alarms = collections.defaultdict(list)
    for call in report["calls"]:
        if call["verdict"] not in ("pass", "unchecked"):
            alarms[call["verdict"], call["method"], call["op"]].append(call)
    for (verdict, method, op), calls in alarms.items():
        print(f"  {verdict} {method} {op} x{len(calls)}: {calls[0]['id']} {calls[0]['reason']}")
    return all(op in REAL_FAULTS for _, _, op in alarms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtypes", default="float32,bfloat16,float16,float64,int64,bool")
    parser.add_argument("--mode", choices=MODES, default="backward")
    parser.add_argument("--op", default="*", help="a glob on PyTorch's names for its tests")
    parser.add_argument("--samples", type=int, default=12, help="at most so many for each operator")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the tapes in")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        passed = [
            check(name, arguments.mode, arguments.op, arguments.samples, folder / name)
            for name in arguments.dtypes.split(",")
        ]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
