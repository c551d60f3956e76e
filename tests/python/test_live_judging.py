"""`run --keep failures` and `--stop-on fail` judge while the program runs."""

import json
import signal

import pytest

from harness import SEEDED_TORCH, recorded, size_of

# `exp2` is wrong wherever its input starts with 7.
BUGGY = """
library = torch.library.Library("aten", "IMPL")
library.impl("exp2", lambda x: torch.pow(2, x) + (x[0] == 7), "CPU")
good, bad = torch.ones(5), torch.full([5], 7.0)
"""


def test_only_failures_and_the_calls_before_them_are_kept(workspace):
    program = """
for step in range(3000):
    good.sin()
    (bad if step in (500, 2900) else good).exp2()
torch.multinomial(good, 1)
"""
    run = workspace.run(BUGGY + program, "--keep=failures")
    summary = run.json["summary"]
    assert (run.status, summary["fail"], summary["unchecked"], summary["pass"]) == (1, 2, 1, 6000)
    assert (run.json["dropped"], run.json["not_kept"] > 5900) == (0, True)
    kept = recorded(workspace.out)
    assert len(kept) < 40
    first = next(i for i, call in enumerate(kept) if call.id == run.calls("fail")[0]["id"])
    assert [call.op for call in kept[first - 2 : first]] == [
        "aten.exp2.default",
        "aten.sin.default",
    ]
    assert workspace.verify(source=workspace.out).json["summary"] == summary
    assert not (workspace.out / "kept").exists()


def test_a_right_program_passes_with_all_its_calls_counted(workspace):
    run = workspace.run("x = torch.ones(3)\nfor _ in range(999): x.cos()", "--keep=failures")
    assert (run.status, run.json["summary"]["pass"], run.json["coverage"]) == (0, 1000, 1)


@pytest.mark.parametrize("flags", [[], ["--keep=failures"]], ids=["all", "failures"])
def test_the_program_is_stopped_at_its_first_failure(workspace, flags):
    program = (
        "import time\nbad.exp2()\nfor _ in range(30_000):\n    good.sin()\n    time.sleep(0.01)"
    )
    run = workspace.run(BUGGY + program + "\nprint('the end')", "--stop-on=fail", *flags)
    (failure,) = run.calls("fail")
    assert (run.status, len(run.alarms), "the end" in run.stdout) == (1, 1, False)
    assert f"FAIL {failure['id']} aten.exp2" in run.stderr
    assert "--stop-on stopped the program after aten.exp2" in run.notices


def test_a_failure_is_printed_at_once_and_outlives_a_kill(workspace):
    source = SEEDED_TORCH + BUGGY + "bad.exp2()\ngood.sin()\ninput()"
    with workspace.start(source, "--keep=failures") as process:
        while "FAIL" not in (line := process.stderr.readline()):
            assert line
        process.send_signal(signal.SIGKILL)
        process.stdin.write("\n")
    assert len(workspace.verify(source=workspace.out / "kept").calls("fail")) == 1
    assert workspace.run("torch.ones(1)", "--overwrite").status == 0
    assert not (workspace.out / "kept").exists()


def test_what_it_cannot_keep_up_with_lowers_the_coverage(workspace):
    program = (
        "for step in range(20_000):\n    good.sin()\nbad.exp2()\nfor _ in range(9): good.sin()"
    )
    run = workspace.run(BUGGY + program, "--keep=failures", "--keep-last=100")
    summary, dropped = run.json["summary"], run.json["dropped"]
    assert (summary["fail"], summary["pass"] + dropped) == (1, 20_011)
    assert dropped > 0
    assert run.json["coverage"] == pytest.approx(1 - dropped / 20_012)
    assert size_of(workspace.out / "tape") < 100_000


def test_a_flood_of_one_failure_is_counted_and_not_kept(workspace):
    run = workspace.run(BUGGY + "for _ in range(150): bad.exp2()", "--keep=failures")
    assert 100 <= len(run.calls("fail")) < 120
    assert "more of aten.exp2.default had the verdict `fail`" in run.notices


def test_a_crash_still_names_its_call(workspace):
    program = """
import ctypes
library.impl("erf", lambda x: ctypes.string_at(0), "CPU")
for _ in range(100): good.sin()
good.erf()
"""
    run = workspace.run(BUGGY + program, "--keep=failures")
    (last,) = run.calls("incomplete")
    assert (last["op"], "signal 11" in last["reason"]) == ("aten.erf.default", True)


def test_workers_that_have_ended_leave_nothing_behind(workspace):
    program = """
import multiprocessing, os, sys, time
def work(x):
    for _ in range(50): x.sin()
    x.exp2()
for x in (good, bad, good):
    worker = multiprocessing.Process(target=work, args=(x,))
    worker.start()
    worker.join()
while any(os.listdir(f"optape_out/tape/stream-{n}") for n in (1, 2, 3)):
    time.sleep(0.05)
"""
    run = workspace.run(BUGGY + program, "--keep=failures")
    summary = run.json["summary"]
    assert (summary["fail"], summary["pass"], run.json["dropped"]) == (1, 154, 0), json.dumps(
        summary
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--keep=some"], "choose all or failures"),
        (["--keep=failures", "--no-verify"], "--keep needs verdicts"),
        (["--stop-on=fail", "--trace-only"], "--stop-on needs tensors"),
    ],
)
def test_flags_that_do_not_fit_are_refused(workspace, flags, message):
    run = workspace.run("", *flags)
    assert (run.status, message in run.stderr) == (2, True)
