"""Grades KernelBench's tasks as their own candidates, and with planted bugs.

`make check-grading` runs it all. It exits 1 on a false alarm.
"""

import argparse
import collections
import json
import random
import statistics
import subprocess
import tempfile
from pathlib import Path

import torch

import kernelbench_sweep
import small_tasks
from harness import OPTAPE
from shared_data import shared_data

PLANTED = """
import sys
sys.path.append({folder!r})
from planted_bugs import with_bug

class ModelNew(Model):
    def forward(self, *inputs):
        with with_bug({bug!r}, []):
            return super().forward(*inputs)
"""


def bugs_in(path):
    """Those that change the result on some input of ours."""
    source = small_tasks.small_source(path)
    found = set()
    for probe in small_tasks.PROBES if source else ():
        trial = kernelbench_sweep.Trial(source, probe, torch.float32)
        for bug in set(trial.bugs) - found:
            with torch.no_grad():
                output = trial.kernel(bug)(*trial.inputs, *trial.weights.values())
            if not torch.allclose(output, trial.right, rtol=1e-6, atol=0, equal_nan=True):
                found.add(bug)
    return sorted(found)


def graded(run, jobs, *flags):
    command = [OPTAPE, "test", run, "--against", shared_data("kernelbench"), "--threads=1", *flags]
    quiet = {"stdout": subprocess.DEVNULL}
    for shard in [
        subprocess.Popen([*command, f"--shard={i}/{jobs}"], **quiet) for i in range(jobs)
    ]:
        shard.wait()
    printed = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, check=False).stdout
    return json.loads(printed)["batch"]["grades"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--levels", default="123")
    parser.add_argument("--every", type=int, default=1, help="only one task in so many")
    parser.add_argument("--bugs", type=int, default=8, help="at most so many for each task")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--run", help="a folder to keep the run in, and to resume it from")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run, bugs = Path(options.run or scratch), {}
        run.mkdir(exist_ok=True)
        for path in sorted(shared_data("kernelbench").glob(f"level[{options.levels}]/*.py")):
            level, number = int(path.parent.name[-1]), int(path.stem.split("_")[0])
            if number % options.every:
                continue
            own = bugs_in(path) if level < 3 and options.bugs else []
            random.Random(number).shuffle(own)
            for sample, bug in enumerate([None, *own[: options.bugs]]):
                ending = PLANTED.format(folder=str(Path(__file__).parent), bug=bug)
                name = f"level_{level}_problem_{number}_sample_{sample}_kernel.py"
                (run / name).write_text(
                    path.read_text() + (ending if bug else "\nModelNew = Model\n")
                )
                bugs[name] = bug
        grades = graded(run, options.jobs, "--full-size=never", "--max-time=60")
    right = [grade for grade in grades if not bugs[grade["name"]]]
    wrong = [grade for grade in grades if bugs[grade["name"]]]
    for grade in grades:
        if (grade["status"] == "right") == bool(bugs[grade["name"]]):
            print(
                grade["name"], bugs[grade["name"]] or "", grade["status"], grade["feedback"][:300]
            )
    print("as their own candidates:", dict(collections.Counter(g["status"] for g in right)))
    print("with a planted bug:", dict(collections.Counter(g["status"] for g in wrong)))
    print("of those, KernelBench's rule fails", sum(g["benchmark_rule"] is False for g in wrong))
    seconds = [grade["seconds"] for grade in right if grade["level"] < 3] or [0]
    print(f"a right candidate of level 1 or 2 takes a median of {statistics.median(seconds):.2f} s")
    raise SystemExit(any(grade["status"] not in ("right", "unchecked") for grade in right))


if __name__ == "__main__":
    main()
