"""Grades the sample solutions of SOL-ExecBench and FlashInfer Trace, and a spoiled copy of each.

`make check-grading` runs it, and `make gpu-check` does on a GPU.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SPOILER = """

_right = {name}

def {name}(*args):
    result = _right(*args)
    y = args[-1] if result is None else result[0] if isinstance(result, tuple) else result
    y[(-1,) * (y.dim() - 1)][-16:] *= 0.5
    return result
"""
# This sample has another eps than its reference, which shows on small values.
MENDS = {"rmsnorm/solution_triton.json": ("1e-6", "1e-5")}


def samples_in(folder):
    """Each is a solution, its definition and its workloads."""
    for solution in sorted(folder.glob("sol-execbench/*/solution*.json")):
        yield solution, solution.with_name("definition.json"), solution.with_name("workload.jsonl")
    for solution in folder.glob("flashinfer-bench/solutions/*.json"):
        name = json.loads(solution.read_text())["definition"]
        root = solution.parents[1]
        yield solution, next(root.rglob(f"{name}.json")), root / f"workloads/{name}.jsonl"


def versions_of(path):
    """Each with its name, and whether it is right."""
    solution = json.loads(path.read_text())
    file, _, function = solution["spec"]["entry_point"].partition("::")
    mend = MENDS.get(f"{path.parent.name}/{path.name}")
    yield "as it is", solution, mend is None
    if file.endswith(".py"):
        (source,) = (one for one in solution["sources"] if one["path"] == file)
        if mend:
            source["content"] = source["content"].replace(*mend)
            yield "mended", solution, True
        source["content"] += SPOILER.format(name=function)
        yield "spoiled", solution, False


def findings(folder, optape, pattern="", *flags):
    """What was graded, and what is wrong with its grade."""
    for path, definition, workloads in samples_in(folder):
        for version, solution, is_right in versions_of(path) if pattern in str(path) else ():
            with tempfile.TemporaryDirectory() as scratch:
                copy = Path(scratch, "solution.json")
                copy.write_text(json.dumps(solution))
                command = [optape, "test", copy, "--against", definition, "--workloads", workloads]
                command += ["--json", "--timeout=600", *flags]
                printed = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
            grade = json.loads(printed)["grade"]
            is_only_built = "it builds, but" in grade["feedback"]
            name = f"{path.parent.name}/{path.name} {version}: {grade['status']}"
            name += " (built)" * is_only_built + f", in {grade['seconds']:.0f} s"
            is_expected = is_only_built or grade["status"] == ("right" if is_right else "wrong")
            yield name, [] if is_expected else [grade["feedback"] or "its bug was not found"]


def main():
    from shared_data import shared_data

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the paths that hold this")
    options, flags = parser.parse_known_args()
    optape = shutil.which("optape", path=Path(sys.executable).parent)
    has_problems = False
    for name, problems in findings(
        shared_data("kernel-definitions"), optape, options.pattern, *flags
    ):
        print(name, *problems, flush=True)
        has_problems |= bool(problems)
    raise SystemExit(has_problems)


if __name__ == "__main__":
    main()
