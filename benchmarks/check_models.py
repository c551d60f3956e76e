"""Records and verifies trained models and training steps, for false alarms and one planted bug."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

OPTAPE = str(Path(sys.executable).with_name("optape"))
WORKLOADS = str(Path(__file__).with_name("model_workloads.py"))
LEAST_SHARE = 0.99
MODELS = ["distilgpt2", "smollm2", "bert", "train-transformer", "train-conv", "train-smollm2"]
MODELS += ["compiled-train-conv", "compiled-train-smollm2"]


def check(name: str, dtype: str, attention: str, folder: Path) -> bool:
    model, _, quantiser = name.removeprefix("compiled-").partition(":")
    program = [
        sys.executable,
        WORKLOADS,
        model,
        dtype,
        *[f"--quantise={quantiser}"] * bool(quantiser),
    ]
    program += ["--attention", attention, *["--compile"] * name.startswith("compiled-")]
    command = [OPTAPE, "run", "-o", str(folder), "--overwrite", "--no-report", "--json"]
    command += ["--max-size=16G", "--", *program]
    finished = subprocess.run(command, capture_output=True, text=True)
    report = json.loads(finished.stdout)
    calls, coverage, work = report["calls"], report["coverage"], report["work_coverage"]
    alarms = [call for call in calls if call["verdict"] not in ("pass", "unchecked")]
    print(f"{name:26}{dtype:10}{len(calls):7}{coverage:9.1%}{work:9.1%}{len(alarms):8}", flush=True)
    for call in alarms[:10]:
        print(
            f"  {call['verdict']} {call['id']} {call['op']} {call['signature']}: {call['reason']}"
        )
    if finished.returncode != 0 and not alarms:
        print(finished.stderr[-2000:])
    return finished.returncode == 0 and work >= LEAST_SHARE


def names_planted_bug(folder: Path) -> bool:
    layer = "model.layers.17.mlp.down_proj"
    program = [sys.executable, WORKLOADS, "smollm2", "bfloat16", "--plant", layer]
    command = [OPTAPE, "run", "-o", str(folder), "--overwrite", "--no-report", "--json"]
    command += ["--bind=planted::linear=matmul", "--", *program]
    calls = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)["calls"]
    alarms = [call["module"] for call in calls if call["verdict"] not in ("pass", "unchecked")]
    print(f"a bug planted in {layer}: {len(alarms)} alarms, in {', '.join(sorted(set(alarms)))}")
    return bool(alarms) and all(module.endswith(layer) for module in alarms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--dtypes", default="float32,bfloat16")
    parser.add_argument("--attention", choices=["sdpa", "eager"], default="sdpa")
    arguments = parser.parse_args()
    print(f"{'':36}{'calls':>7}{'checked':>9}{'of work':>9}{'alarms':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        passed = [
            check(name, dtype, arguments.attention, Path(scratch, "out"))
            for name in arguments.models.split(",")
            for dtype in arguments.dtypes.split(",")
        ]
        if "smollm2" in arguments.models.split(","):
            passed.append(names_planted_bug(Path(scratch, "out")))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
