"""Users' kernels, on the command line and as an engine."""

import json
import re
import shutil

import pytest
import torch
from torch.nn import functional

from harness import PROGRAMS, ROOT, recorded

KERNELS = PROGRAMS / "kernels.cc"
MODULE = f"--module={KERNELS}"
OPERANDS = ["3x5xf32=random", "5x11xf32=random"]


def engine(function, *settings):
    return ",".join([f"--engine=module:{KERNELS}", f"function={function}", *settings])


def judged(workspace, function, *flags, **options):
    flags = [MODULE, f"--function={function}", "--verify=matmul", "--json", *flags]
    return workspace.call(*flags, inputs=OPERANDS, **options).calls()[0]


@pytest.mark.parametrize(
    ("flags", "inputs", "values"),
    [
        (["--function=good"], ["1x2xf32=1 2", "2x1xf32=3 4", "&1x1xf32"], ["1x1xf32=[11]"]),
        (["--function=good", "--result=1x1xf32"], ["1x2xf32=1", "2x1xf32=3"], ["1x1xf32=[6]"]),
        (["--function=allocates"], ["1x2xf32=1 2", "2x1xf32=3 4"], ["1x1xf32=[11]"]),
        (["--function=accumulates"], ["1x1xf32=2", "1x1xf32=3", "&1x1xf32=1"], ["1x1xf32=[7]"]),
        (["--function=negate"], ["&2xf32=1 -2"], ["2xf32=-1 2"]),
        (["--function=minus_ones", "--result=2xi32"], [], ["2xi32=-1 -1"]),
        (["--function=numbers"], ["4", "0.25", "true"], ["i64=5", "f64=0.5", "i1=00"]),
        (
            ["--function=rmsnorm", "--arguments=out,x,weight,eps", "--attr=eps=0"],
            ["1x2xf32=3 -3", "2xf32=1 2"],
            ["1x2xf32=[1 -2]"],
        ),
        (["--function=rmsnorm"], ["&1x2xf32", "1x2xf32=3", "2xf32=2", "0.0"], ["1x2xf32=[2 2]"]),
    ],
)
def test_ways_to_call(workspace, flags, inputs, values):
    assert workspace.call(MODULE, *flags, inputs=inputs).values == values


@pytest.mark.parametrize(
    ("flags", "inputs"),
    [
        (["--function=good", "--verify=matmul"], OPERANDS),
        (["--function=allocates", "--verify=matmul"], OPERANDS),
        (["--function=fused", "--verify=matmul", "--attr=alpha=2"], OPERANDS),
        (["--function=blas", "--verify=matmul"], OPERANDS),
        (["--function=negate", "--verify=neg"], ["&9xf32=random"]),
        (["--function=rmsnorm", "--verify"], ["&2x9xf32", "2x9xf32=random", "9xf32=random", "0.1"]),
    ],
)
def test_correct_kernels_pass(workspace, flags, inputs):
    assert workspace.call(MODULE, *flags, inputs=inputs).values[-1].startswith("PASS ")


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        ("skipped_tail", "left 9 elements of `out` unwritten"),
        ("skipped_tail", "the first is at [0, 8], the last at [2, 10]"),
        ("accumulates", "or added to what they held"),
        ("overruns", "out of bounds: 3 elements past the end of `out`, up to 3 away"),
        ("underruns", "out of bounds: 1 element before the start of `out`, up to 2 away"),
        ("spoils_input", "changed its input `a`"),
    ],
)
def test_a_fault_is_named_whether_or_not_the_result_is_judged(workspace, function, fault):
    call = judged(workspace, function)
    assert call["verdict"] == "fail"
    assert fault in call["faults"][0]
    flags = [MODULE, f"--function={function}", "--result=3x11xf32", "--record=tape"]
    assert workspace.call(*flags, inputs=OPERANDS).refuses(fault.replace("`a`", "`argument 0`"))
    assert "at fault" in workspace.verify(source="tape").notices


def test_reading_past_an_input_spoils_the_result(workspace):
    assert judged(workspace, "overreads")["mismatch"]["actual"] == "nan"


def test_a_crash_names_the_tensor_and_leaves_the_inputs_on_the_tape(workspace):
    flags = [MODULE, "--function=strays", "--verify=matmul", "--record=tape"]
    assert workspace.call(*flags, inputs=OPERANDS).refuses("4000000 bytes past the end of `out`")
    assert len(workspace.verify(source="tape").calls("incomplete", "matmul")) == 1


@pytest.mark.parametrize(
    ("flags", "inputs", "message"),
    [
        ([], [], "name the function"),
        (["--function=counts", "--result=1xi16"], [], "added to what they held"),
        (["--function=allocates", "--verify=matmul", "--result=f64"], OPERANDS, "the declared f64"),
        (["--function=goof"], [], "good"),
        (["--function=good"], OPERANDS, "TypeError"),
        (["--function=good", "--verify"], [*OPERANDS, "&3x11xf32"], "--verify=matmul"),
        (["--function=good", "--verify=matmul"], [*OPERANDS, "3x11xf32"], "&3x11xf32"),
        (["--function=good", "--arguments=in,in,out"], OPERANDS, "--result="),
        (["--function=numbers", "--verify=softmax"], ["3xf32"], "declare its `arguments`"),
        (["--function=good", "--device=tpu", "--verify=matmul"], OPERANDS, "cuda[:N]"),
    ],
)
def test_a_wrong_call_says_why(workspace, flags, inputs, message):
    assert workspace.call(MODULE, *flags, inputs=inputs).refuses(message)


def test_a_ready_made_library_with_a_manifest(workspace):
    workspace.call(MODULE, "--list_functions")
    built = json.loads(workspace.optape("list-modules", KERNELS).stdout)["library_path"]
    shutil.copy(built, workspace.folder / "vendor.so")
    manifest = {"function": "rmsnorm", "op": "rms_norm", "arguments": ["out", "x", "weight", "eps"]}
    workspace.write("vendor.optape.json", json.dumps({**manifest, "attributes": {"eps": 0.5}}))
    finished = workspace.call("--module=vendor.so", "--verify", inputs=["2x9xf32=random"])
    assert finished.values[-1].startswith("PASS 0 rms_norm")


def test_device_memory_is_fenced_too(workspace):
    source = PROGRAMS / "mock_driver.cc"
    assert workspace.command("c++", "-shared", "-fPIC", source, "-o", "libcuda.so.1").status == 0
    env = {"LD_LIBRARY_PATH": str(workspace.folder)}
    for function, verdict in [("good", "pass"), ("allocates", "pass"), ("overruns", "fail")]:
        assert judged(workspace, function, "--device=cuda:1", env=env)["verdict"] == verdict
    flags = [MODULE, "--function=good", "--verify=matmul"]
    assert workspace.call(*flags, "--device=cuda:2", inputs=OPERANDS, env=env).refuses("ordinal")
    env["MOCK_FAULT"] = "1"
    assert workspace.call(*flags, "--device=cuda", inputs=OPERANDS, env=env).refuses("illegal")


def test_a_tail_bug_fails_on_a_tape_at_the_right_elements(workspace):
    model = torch.nn.Sequential(torch.nn.Linear(9, 16), torch.nn.ReLU(), torch.nn.Linear(16, 19))
    x, batch = torch.rand(6, 9) + 1, torch.rand(2, 3, 5) + 1
    model[0].bias.data.fill_(9)
    with workspace.recording(), torch.no_grad():
        model(x)
        batch.mT @ batch
    finished = workspace.replay(engine("short_tail", "op=matmul"))
    assert finished.status == 1
    verdicts = [(call["op"].split(".")[1], call["verdict"]) for call in finished.calls()]
    assert verdicts == [
        ("addmm", "pass"),
        ("relu", "unchecked"),
        ("addmm", "fail"),
        ("bmm", "fail"),
    ]
    linear, batched = finished.calls("fail")
    assert linear["wrong"] == "replayed"
    box = [linear["mismatch"][key] for key in ("first", "last", "outside")]
    assert box == [[0, 16], [5, 18], 18]
    assert batched["mismatch"]["outside"] == 50


def test_a_crash_or_a_hang_is_one_error(workspace):
    operands = [(torch.rand(rows, 4), torch.rand(4, 4)) for rows in (1, 2, 3, 4, 5, 6)]
    with workspace.recording():
        for a, b in operands:
            a @ b
    calls = workspace.replay(engine("moody", "op=matmul"), "--timeout=2").calls()
    assert [call["verdict"] for call in calls] == ["pass", *["error"] * 4, "pass"]
    causes = ["Segmentation fault", "within 2 s", "four rows are too many", "status 0"]
    assert all(cause in call["reason"] for cause, call in zip(causes, calls[1:]))


@pytest.mark.parametrize(
    "settings",
    [
        ["good"],
        ["good", "strided"],
        ["allocates"],
        ["fused"],
        ["blas"],
        ["transposed", "transpose_b=true"],
    ],
    ids="-".join,
)
def test_calls_are_fitted_to_the_kernel(workspace, settings):
    x, weight, bias = torch.randn(2, 3, 5), torch.randn(7, 5), torch.randn(7)
    half, vector = weight.half(), torch.randn(5)
    with workspace.recording():
        functional.linear(x, weight, bias)
        torch.addmm(bias, x[0], weight.T, alpha=0.5, beta=3)
        x @ x.mT
        weight @ vector
        half @ half.T
    calls = workspace.replay(engine(*settings, "op=matmul", "dtypes=f32")).calls()
    assert [call["verdict"] for call in calls] == [*["pass"] * 4, "unchecked"]
    assert "it takes f32, and this call is f16" in calls[-1]["reason"]


def test_a_kernel_is_not_blamed_for_an_attribute_that_it_fixes(workspace):
    for eps in (0.5, 0.25):
        flags = ["--function=rms_norm", f"--attr=eps={eps}", "--record=tape"]
        workspace.call(*flags, inputs=["2x3x8xf32=random"])
    workspace.tape = workspace.folder / "tape"
    fixed = workspace.replay(engine("rmsnorm", "arguments=out:x:weight:0.5", "eps=0.5"))
    assert [call["verdict"] for call in fixed.calls()] == ["pass", "unchecked"]
    assert "declare them" in workspace.replay(engine("rmsnorm")).calls()[0]["reason"]
    assert len(recorded(workspace.tape)) == 2


def test_the_manuals_example_works_as_it_says(workspace):
    manual = (ROOT / "docs" / "modules.md").read_text()
    workspace.write("my_gemm.cc", re.search(r"```cpp\n(.*?)```", manual, re.DOTALL)[1])
    call, replay = (
        line.split()[1:] for line in re.findall(r"^    optape .*", manual, re.MULTILINE)
    )
    assert workspace.optape(*call, "--record=optape_out").values[-1].startswith("PASS 0 matmul")
    assert "1 pass, 0 fail" in workspace.optape(*replay).stdout


def test_a_manifest_of_several_kernels(workspace):
    workspace.call(MODULE, "--list_functions")
    library = json.loads(workspace.optape("list-modules", KERNELS).stdout)["library_path"]
    workspace.call("--function=matmul", "--record=tape", inputs=OPERANDS)

    def replay_with(**second):
        kernels = [{"function": "good"}, {"function": "short_tail", **second}]
        manifest = {"library": library, "op": "matmul", "dtypes": ["f32"], "kernels": kernels}
        workspace.write("two.json", json.dumps(manifest))
        return workspace.optape("replay", "tape", "--engine=module:two.json")

    assert "both good and short_tail" in replay_with().stderr
    assert replay_with(dtypes=["f16"]).status == 0
    halves = workspace.call("--module=two.json", "--function=good", inputs=["1x1xf16", "1x1xf16"])
    assert halves.refuses("good takes f32, and this call is f16")
