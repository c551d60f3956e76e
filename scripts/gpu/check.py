"""Checks the cuda engine and recording on a GPU. It needs PyTorch and `optape` on PATH alone."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import unittest.mock
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
OPTAPE = shutil.which("optape") or "optape"
ATTENTION = ["1x4x19x24xf16=random", "1x2x70x24xf16=random", "1x2x70x40xf16=random"]
HEADER = (
    "Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats"
)
RING = "40,2,128;40,2,64;40,2,128;40,2,64;40,2,128;512,512"

# What was checked, and what is wrong with it.
Finding = tuple[str, list[str]]


def optape(*words: str) -> Any:
    finished = subprocess.run([OPTAPE, *words], capture_output=True, text=True, check=False)
    if '{"' not in finished.stdout:
        sys.exit(f"optape {' '.join(words)}\n{finished.stderr}")
    if "Traceback" in finished.stderr:
        print(finished.stderr, file=sys.stderr)
    return json.loads(finished.stdout[finished.stdout.index('{"') :])


def record(*words: str, script: str = "programs.py") -> Any:
    program = [sys.executable, str(HERE / script), *words]
    return optape("run", "--json", "--overwrite", "--no-report", "--", *program)


def judged(name: str, results: Any, least_coverage: float = 1) -> Finding:
    quiet = ("pass",) if least_coverage == 1 else ("pass", "unchecked")
    problems = [
        f"{call['verdict']} {call['op']}{call['signature']}: {call['reason']}"
        for call in results["calls"]
        if call["verdict"] not in quiet
    ]
    problems += [notice["text"] for notice in results["notices"] if notice["failure"]]
    problems += [
        notice["text"]
        for notice in results["notices"]
        if "exited" in notice["text"] and not notice["failure"]
    ]
    if results["coverage"] < least_coverage:
        problems.append(f"only {results['coverage']:.0%} was checked")
    return f"{name}, {len(results['calls'])} calls", problems


def with_coverage(finding: Finding, results: Any) -> Finding:
    """Adds the shares that were checked, and the operators that were not."""
    name, problems = finding
    name += f"; checked {results['coverage']:.1%} of calls, {results['work_coverage']:.1%} of work"
    unchecked = {call["op"] for call in results["calls"] if call["verdict"] == "unchecked"}
    return name + "".join(f"\n       unchecked: {op}" for op in sorted(unchecked)), problems


def call(function: str, inputs: list[str], *flags: str) -> Any:
    words = [f"--function={function}", *(f"--input={value}" for value in inputs), *flags]
    return optape("run-module", "--engine=cuda", "--json", *words)


def conformance(device: str) -> Iterator[Finding]:
    record("conformance", "cpu")
    replayed = optape("replay", "optape_out", "--engine=cuda", "--json")
    for each in replayed["calls"]:
        each.update(each["replayed"])
    yield judged("PyTorch's operators", replayed)
    for dtype in ("f64", "f32", "f16", "bf16", "f8E4M3FN", "f8E5M2", "i8", "ui8", "i32"):
        for m, k, n in [(5, 33, 9), (16, 64, 32)]:
            inputs = [f"{m}x{k}x{dtype}=random", f"{k}x{n}x{dtype}=random"]
            yield judged(f"matmul {m}x{k}x{n} {dtype}", call("matmul", inputs))
    inputs = ["9x70xf32=random", "70x9xf32=random"]
    yield judged("matmul tf32", call("matmul", inputs, "--numerics=tf32"))
    inputs = ["3x700xbf16=random", "700xbf16=random"]
    yield judged("rms_norm", call("rms_norm", inputs, "--attr=eps=1e-6"))
    for attributes in ("causal=bottom_right", "soft_cap=2", "window_left=9 window_right=3"):
        flags = [f"--attr={attribute}" for attribute in attributes.split()]
        yield judged(f"attention {attributes}", call("attention", ATTENTION, *flags))
    for dtype, sums in [("f32", "f32"), ("f16", "f32"), ("i8", "i32")]:
        flags = [f"--lhs_rhs_type={dtype}", f"--acc_type={sums}", "--mnk=33,40,20", "--json"]
        yield judged(f"suite {dtype}", optape("matmul-tests", "run", "--engine=cuda", *flags))
    table = Path("RINGMLAPrefillBF16Kernel.csv")
    table.write_text(f'{HEADER}\n"{RING}",{"BF16;" * 6},,"40,2,128;2,40",BF16;FLOAT,\n')
    flags = [f"--database-path={table}", "--engine=cuda", "--repeat-count=1", "--json"]
    yield judged("ring MLA", optape("perfdb", "replay", *flags))


def planted(device: str) -> Iterator[Finding]:
    listing = Path("launches.json")
    with unittest.mock.patch.dict(os.environ, TRITON_INTERPRET=str(int(device == "cpu"))):
        results = record(device, str(listing), script="planted.py")
    if not listing.exists():
        yield "planted bugs", [notice["text"] for notice in results["notices"]] or ["none ran"]
        return
    launches = json.loads(listing.read_text())
    for kernel in dict.fromkeys(launch["kernel"] for launch in launches):
        own = [launch for launch in launches if launch["kernel"] == kernel]
        calls = [call for call in results["calls"] if call["op"].endswith(f".{kernel}")]
        problems = [
            f"{launch['case']}: {call['verdict']}, not {launch['verdict']}. {call['reason']}"
            for launch, call in zip(own, calls)
            if call["verdict"] != launch["verdict"]
        ]
        if len(calls) != len(own):
            problems = [f"{len(calls)} of its {len(own)} launches were recorded"]
        bugs = sum(launch["verdict"] == "fail" for launch in own)
        yield f"{kernel}, {bugs} planted bugs and {len(own) - bugs} right twins", problems
    others = {**results, "calls": [c for c in results["calls"] if c["op"].startswith("aten.")]}
    yield with_coverage(judged("PyTorch's products beside them", others, 0.9), results)


def models(device: str) -> Iterator[Finding]:
    for name, program, dtypes in [
        ("a transformer", "model", ("f32", "tf32", "bf16", "f16")),
        ("a CNN", "cnn", ("bf16", "f32")),
        ("a Llama", "llama", ("bf16",)),
    ]:
        for dtype in dtypes:
            results = record(program, device, dtype)
            yield with_coverage(judged(f"{name} in {dtype}", results, 0.9), results)
    yield judged("quantised products", record("quantised", device))


def recording(device: str) -> Iterator[Finding]:
    yield judged("streams and graph capture", record("streams", device), 0.3)
    blamed = [c["op"] for c in record("fault", device)["calls"] if c["verdict"] == "incomplete"]
    yield "an asynchronous fault", [] if blamed == ["aten.gather.default"] else [f"blamed {blamed}"]


def modules(device: str) -> Iterator[Finding]:
    if not shutil.which("nvcc") or not importlib.util.find_spec("tvm_ffi"):
        print("SKIP a CUDA module: it needs nvcc and the extra `modules`")
        return
    flags = [f"--module={HERE.parents[1] / 'examples/naive_gemm.cu'}", "--verify=matmul", "--json"]
    inputs = ["--input=33x64xf32=random", "--input=64x17xf32=random"]
    yield judged("a CUDA module", optape("run-module", *flags, *inputs))


def microseconds_in_pytorch(function: str, shapes: list[list[int]]) -> float:
    import torch

    inputs = [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]
    samples = []
    for _ in range(30):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        if function == "matmul":
            torch.mm(inputs[0], inputs[1])
        else:
            torch.nn.functional.scaled_dot_product_attention(
                inputs[0], inputs[1], inputs[2], is_causal=True
            )
        end.record()
        end.synchronize()
        samples.append(1e3 * start.elapsed_time(end))
    return float(statistics.median(samples))


def speed(device: str) -> Iterator[Finding]:
    for function, shapes, flags, target in [
        ("matmul", [[8192, 8192]] * 2, [], " (target 0.95x)"),
        ("attention", [[1, 16, 2048, 128]] * 3, ["--attr=causal=top_left"], ""),
    ]:
        flags += [f"--input={'x'.join(map(str, shape))}xbf16=random" for shape in shapes]
        results = optape("bench", "--engine=cuda", f"--function={function}", "--json", *flags)
        name = f"bf16 {function} {shapes[0]}"
        if own := results["calls"][0]["median_us"]:
            ratio = microseconds_in_pytorch(function, shapes) / own
            name += f": {own:.0f} us, {ratio:.3g}x the speed of PyTorch{target}"
        yield judged(name, results)


def kernels(device: str) -> Iterator[Finding]:
    """The Triton kernels of the tests, each with its bug and without."""
    folder = str(HERE.parents[1] / "tests" / "python")
    sys.path.append(folder)
    for case in importlib.import_module("triton_subjects").CASES:
        for is_wrong in (False, True):
            Path("subject.py").write_text(
                f"import sys\nsys.path.append({folder!r})\nimport triton_subjects\n"
                f"kernel, reference, inputs = triton_subjects.{case.__name__}({is_wrong})\n"
                "def get_inputs(): return inputs\n"
            )
            results = optape("test", "subject.py", f"--device={device}", "--max-time=20", "--json")
            found = [f"{one['trigger']}: {one['reason']}" for one in results["test"]["findings"]]
            problems = found if results["summary"]["pass"] else ["no probe passed", *found]
            if is_wrong and results["summary"]["pass"]:
                problems = [] if found else ["its bug was not found"]
            yield f"{case.__name__}, {'wrong' if is_wrong else 'right'}", problems


def cost(device: str) -> Iterator[Finding]:
    """The time of one token, and of one optimiser step, with recording and without."""
    program = [sys.executable, str(HERE / "programs.py"), "timed", device]
    recorder = [OPTAPE, "run", "--overwrite", "--no-verify", "--no-report", "--max-size=40G", "--"]
    runs = [
        subprocess.run(words, stdout=subprocess.PIPE) for words in (program, recorder + program)
    ]
    if any(run.returncode for run in runs):
        yield "the cost of recording", ["the program failed"]
        return
    plain, recorded = (json.loads(run.stdout) for run in runs)
    for name, seconds in plain.items():
        ratio = recorded[name] / seconds
        yield f"{name}: {recorded[name]:.3g} s when recorded, {ratio:.3g}x its plain time", []


def solutions(device: str) -> Iterator[Finding]:
    """The samples of SOL-ExecBench and FlashInfer Trace, among them those in CUDA."""
    root = HERE.parents[1]
    data = Path(os.environ.get("OPTAPE_TEST_DATA") or root.parent / "shared" / "data")
    if not (data / "kernel-definitions").is_dir():
        print("SKIP sample solutions: OPTAPE_TEST_DATA holds no kernel-definitions")
        return
    sys.path.append(str(root / "tests" / "python"))
    sweep = importlib.import_module("solution_sweep")
    yield from sweep.findings(data / "kernel-definitions", OPTAPE, "", "--full-size=never")


def main() -> None:
    parts = {
        part.__name__: part
        for part in (
            conformance,
            planted,
            kernels,
            models,
            recording,
            cost,
            modules,
            solutions,
            speed,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=list(parts))
    parser.add_argument(
        "--device", default="cuda", help="cpu serves `planted`, `kernels`, `models`, `cost`"
    )
    arguments = parser.parse_args()
    os.environ.setdefault("OPTAPE_PYTHON", sys.executable)
    start, failures = time.monotonic(), 0
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        if arguments.device == "cuda":
            call("matmul", ["1x1xf32=1", "1x1xf32=1"])  # It exits with what is missing.
        for part in arguments.part or parts:
            for name, problems in parts[part](arguments.device):
                print("FAIL" if problems else "ok  ", name, flush=True)
                print("".join(f"       {problem}\n" for problem in problems[:20]), end="")
                failures += bool(problems)
    print(f"{failures} failed, in {time.monotonic() - start:.0f} s")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
