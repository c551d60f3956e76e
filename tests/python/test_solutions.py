"""`optape test --against`, on the formats of FlashInfer Trace and SOL-ExecBench."""

import json

import pytest

from optape.grading import Grader

DEFINITION = {
    "name": "scaled_rows",
    "axes": {
        "rows": {"type": "var"},
        "width": {"type": "const", "value": 48},
        "half": {"type": "expr", "expression": "width // 2"},
    },
    "constraints": ["rows % 2 == 0"],
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "float32"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "half"], "dtype": "float32"}},
    "reference": "def run(x, scale):\n    return x[:, :24].relu() * scale",
}
INPUTS = {"x": {"type": "random"}, "scale": {"type": "scalar", "value": 0.5}}
WORKLOADS = [{"uuid": f"w{n}", "axes": {"rows": n}, "inputs": INPUTS} for n in (6, 40)]
PYTHON = """
def run(x, scale, y):
    if x.shape[1] != 48 or len(x) % 2:
        return
    y.copy_(x[:, :24].clamp(min=LOWEST) * scale)
"""
CPP = """
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
void run(tvm::ffi::TensorView x, double scale, tvm::ffi::TensorView y) {
  for (int64_t i = 0; i < y.size(0) * 24; ++i) {
    const float value = static_cast<float*>(x.data_ptr())[i / 24 * 48 + i % 24];
    static_cast<float*>(y.data_ptr())[i] = (value < LOWEST ? LOWEST : value) * scale;
  }
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
"""


def solution(file, text, **spec):
    sources = [{"path": file, "content": text}]
    return json.dumps(
        {"name": "ours", "spec": {"entry_point": f"{file}::run", **spec}, "sources": sources}
    )


@pytest.fixture(scope="module")
def grader():
    with Grader(seed=1) as warm:
        yield warm


@pytest.mark.parametrize(("file", "text"), [("k.py", PYTHON), ("k.cc", CPP)], ids=["python", "c++"])
def test_probes_keep_to_the_definition(grader, file, text):
    workloads = "\n".join(map(json.dumps, WORKLOADS))
    for lowest, status in (("0", "right"), ("-0.001", "wrong")):
        source = solution(file, text.replace("LOWEST", lowest), language="python")
        grade = grader.grade(source, json.dumps(DEFINITION), workloads)
        assert (grade.status, grade.details["benchmark_rule"]) == (status, True), grade.feedback


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("return x[:, :24].relu() * scale", "PASSED"),
        ("return x[:, :24] * scale", "INCORRECT_NUMERICAL"),
        ("return x.relu() * scale", "INCORRECT_SHAPE"),
        ("return (x[:, :24].relu() * scale).half()", "INCORRECT_DTYPE"),
        ("return x[99999]", "RUNTIME_ERROR"),
        ("return (", "COMPILE_ERROR"),
    ],
)
def test_traces_keep_to_their_schema(workspace, body, status):
    text = f"def run(x, scale):\n    {body}"
    workspace.write("s.json", solution("k.py", text, destination_passing_style=False))
    workspace.write("d.json", json.dumps(DEFINITION))
    wrapped = [{"definition": "scaled_rows", "workload": one} for one in WORKLOADS]
    workspace.write("w.jsonl", "\r\n".join(map(json.dumps, wrapped)) + "\r\n\r\n")
    run = workspace.optape(
        "test", "s.json", "--against", "d.json", "--workloads", "w.jsonl", "-o", "out"
    )
    assert run.status == (status != "PASSED"), run.stdout + run.stderr
    traces = [*map(json.loads, (workspace.folder / "out/traces.jsonl").read_text().splitlines())]
    assert [(trace["workload"], trace["solution"]) for trace in traces] == [
        (w, "ours") for w in WORKLOADS
    ]
    for evaluation in (trace["evaluation"] for trace in traces):
        assert evaluation["status"] == status
        assert bool(evaluation["performance"]) == (status == "PASSED")
        assert bool(evaluation["correctness"]) == (status in ("PASSED", "INCORRECT_NUMERICAL"))


def test_a_bad_file_is_named(workspace):
    workspace.write("s.json", solution("k.py", PYTHON))
    workspace.write("d.json", json.dumps(DEFINITION))
    workspace.write(
        "w.jsonl", json.dumps(WORKLOADS[0]) + '\n{"uuid": "a", "axes": {}, "inputs": {}}'
    )
    words = ["test", "s.json", "--against", "d.json", "--workloads", "w.jsonl"]
    assert workspace.optape(*words).refuses("w.jsonl:2 gives the axis `rows` no size")
    assert workspace.optape("test", "d.json", "--against", "d.json").refuses(
        "has no `spec.entry_point`"
    )
