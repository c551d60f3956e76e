"""What every engine has to do, and what the torch worker must not."""

import subprocess

import numpy as np
import pytest
import torch

from forgery import forge
from harness import OPTAPE
from sabotage import spoiling

ENGINES = ["cpu", "torch", "torch:cpu", "auto"]


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_honours_strides_writes_and_dtypes_and_blames_the_right_side(workspace, engine):
    a, b = torch.randn(2, 20, 24)
    with spoiling("tanh", lambda result: result[0].zero_()), workspace.recording():
        a[3:, ::2] @ b[:12].mT.mT
        a.bfloat16().softmax(0)
        a.clone().mul_(b[:1].expand(20, 24))
        torch.add(a, b, out=torch.empty(0))
        a.long().sum(0), a[:0].exp(), a.tanh()
    replayed = workspace.replay("--engine", engine)
    assert replayed.status == 1
    assert {call["replayed"]["verdict"] for call in replayed.calls()} == {"pass"}
    assert [(c["op"], c["wrong"]) for c in replayed.calls() if c["wrong"]] == [
        ("aten.tanh.default", "recorded")
    ]


def test_the_cpu_engine_says_what_it_lacks_and_auto_turns_to_torch(workspace):
    with workspace.recording(include="diag_embed"):
        torch.rand(20).diag_embed()
    (on_cpu,) = workspace.replay("--engine=cpu").calls()
    assert on_cpu["verdict"] == "unchecked"
    assert "cpu engine does not implement" in on_cpu["reason"]
    assert workspace.replay().calls("pass")


def test_an_engine_that_is_not_there_is_refused(workspace):
    with workspace.recording():
        torch.ones(2)
    assert workspace.replay("--engine=abacus").status == 2
    missing = workspace.replay("--engine=torch:abacus")
    assert (missing.status, missing.stdout) == (1, "")
    assert "cannot use the device 'abacus'" in missing.stderr


PROBES = """
    import os, time, torch

    def layout(x, y):
        print("layout", x.stride(), y.data_ptr() - x.data_ptr(), flush=True)
        return x + y

    library = torch.library.Library("probe", "DEF")
    for name, kernel in {
        "crash": lambda x, y: os.abort(),
        "hang": lambda x, y: print("hanging", flush=True) or time.sleep(120),
        "layout": layout,
    }.items():
        library.define(name + "(Tensor x, Tensor y) -> Tensor")
        library.impl(name, kernel, "CPU")
"""


def test_a_crash_or_hang_is_one_calls_error(workspace):
    workspace.write("probes.py", PROBES)
    workspace.tape, x = workspace.folder / "tape", np.ones(3, np.float32)
    ops = ["probe.crash.default", "probe.hang.default", "probe.layout.default"]
    forge(workspace.tape, [(op, {"x": x, "y": x}, [x + x]) for op in ops])
    flags = ["--engine=torch", "--allow-import=probes", "--bind=probe.*=add", "--timeout=5"]
    crash, hang, healthy = workspace.replay(*flags).calls()
    assert (crash["verdict"], hang["verdict"], healthy["verdict"]) == ("error", "error", "pass")
    assert "signal 6" in crash["reason"]
    assert "no answer within 5 s" in hang["reason"]


def test_a_busy_worker_ends_when_the_command_is_killed(workspace):
    workspace.write("probes.py", PROBES)
    x = np.ones(3, np.float32)
    forge(workspace.folder / "tape", [("probe.hang.default", {"x": x, "y": x}, [x + x])])
    flags = ["--engine=torch", "--allow-import=probes", "--bind=probe.*=add"]
    with subprocess.Popen(
        [OPTAPE, "replay", "tape", *flags], cwd=workspace.folder, stderr=subprocess.PIPE, text=True
    ) as process:
        assert "hanging\n" in process.stderr
        process.kill()
        # The worker holds the pipe open for as long as it lives.
        process.communicate(timeout=30)


def test_strides_and_aliasing_reach_the_replayed_kernel(workspace):
    workspace.write("probes.py", PROBES)
    run = workspace.run(
        "import probes; x = torch.randn(8, 9); torch.ops.probe.layout(x[:4, ::3], x[2:6, 1::3])"
    )
    assert "layout (9, 3) 76" in run.stdout
    workspace.tape = workspace.out
    replayed = workspace.replay("--engine=torch", "--allow-import=probes", "--bind=layout=add")
    assert "layout (9, 3) 76" in replayed.stderr
    assert replayed.calls("pass", "layout")


def test_the_gaps_of_a_view_hold_nan(workspace, libraries):
    program = """
        import faulty_ops
        faulty_ops.gemm(torch.ones(2, 3)[:, :2], torch.ones(2, 1), torch.empty(2, 1))
    """
    flags = ["--allow-import=faulty_ops", "--bind=faulty::gemm=matmul", "--op=faulty::gemm"]
    assert workspace.run(program, *flags[:2], env=libraries).status == 0
    replayed = workspace.optape("replay", workspace.out, "--engine=torch", *flags, env=libraries)
    assert replayed.status == 1
    assert "nan, expected 2" in replayed.stdout


def test_a_tape_cannot_make_optape_run_anything_but_tensor_operators(workspace):
    workspace.tape, x = workspace.folder / "tape", np.ones(3, np.float32)
    workspace.write("torch.py", "open('imported', 'w')")
    forge(
        workspace.tape,
        [
            ("os.system.default", {"command": "touch ran"}, [x]),
            ("aten.save.default", {"item": x, "filename": "saved"}, [x]),
            ("aten.from_file.default", {"filename": "mapped", "shared": True, "size": 3}, [x]),
            ("aten.__class__.__init__", {}, [x]),
            ("aten.lgamma.default", {"self": {"dtype": "load"}}, [x]),
        ],
    )
    before = set(workspace.folder.iterdir())
    for finished in (workspace.verify(), workspace.replay("--engine=torch")):
        assert finished.status == 1
        assert [call["verdict"] for call in finished.calls()] == ["unchecked"] * 5
    assert set(workspace.folder.iterdir()) == before
