"""A fault at every write, and writers and readers that share a tape."""

import itertools
import os
import shutil
import subprocess
import sys
import time

import pytest
import torch

from harness import OPTAPE, PROGRAMS, recorded
from perfdb_rows import MADE_UP, read_table, write_table
from sabotage import Kernels

FAULTS = ["kill", "short", "full"]
COUNTING = [sys.executable, str(PROGRAMS / "counting.py"), "c-api"]


@pytest.fixture(scope="module")
def failing(shared_workspace):
    source, library = PROGRAMS / "failing_writes.cc", shared_workspace.folder / "failing.so"
    built = shared_workspace.command("c++", "-std=c++20", "-shared", "-fPIC", source, "-o", library)
    assert built.status == 0, built.stderr
    return lambda fault, at: [f"LD_PRELOAD={library}", f"FAIL_WITH={fault}", f"FAIL_AT={at}"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_every_write_of_a_tape(workspace, failing, fault):
    """It runs long enough to start segments, drop calls and carry chunks forward."""
    for at in itertools.count(1):
        flags = ["--overwrite", "--no-verify", "--no-report"]
        run = workspace.optape("run", *flags, "--", "env", *failing(fault, at), *COUNTING, "12")
        if "spoilt" not in run.stderr:
            break
        finished = len(run.stdout.splitlines()[1:])
        verified = workspace.verify(source=workspace.out)
        verdicts = {call["id"]: call["verdict"] for call in verified.calls()}
        last = list(verdicts.values())
        assert last[:-1] == ["pass"] * len(last[:-1]), at
        assert last[-1:] in ([], ["pass"], ["incomplete"]), at
        for call in recorded(workspace.out):
            if verdicts[call.id] == "pass":
                assert (call.results[0] == int(call.id[2:])).all()
        if fault == "kill":
            assert verified.status == 1, at
            assert not finished or verdicts[f"0:{finished - 1}"] == "pass", at
        else:
            assert finished >= 12, at
            is_whole = verdicts.get("0:11") == "pass" and "are lost" not in run.stderr
            assert is_whole or (fault == "full" and "No space left" in verified.notices), at
            assert verified.status == (0 if is_whole else 1), at
    assert at > 2 * 12
    assert "dropped the oldest" in workspace.verify(source=workspace.out).notices


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_every_write_of_a_database(workspace, failing, fault):
    kernels = ["Add", "Cast"]
    tables = [write_table(workspace.folder / "db", kernel, *MADE_UP[kernel]) for kernel in kernels]
    command = [OPTAPE, "perfdb", "replay", "--repeat-count=1", "--no-browser"]
    workspace.command(*command, "--database-path=db", "-o", "own")
    database = next(workspace.folder.glob("own/**/Add.csv")).parent
    command += [f"--database-path={database}", "--write"]

    def timed_rows():
        rows = [row for kernel in kernels for row in read_table(database / f"{kernel}.csv")]
        shapes = [row["Input Shapes"] for table in tables for row in read_table(table)]
        assert [row["Input Shapes"] for row in rows] == shapes
        return sum(float(row.get("Average Duration(us)") or 0) > 0 for row in rows)

    for at in itertools.count(1):
        shutil.rmtree(database)
        shutil.copytree(workspace.folder / "db", database)
        spoilt = workspace.command("env", *failing(fault, at), *command)
        if "spoilt" not in spoilt.stderr:
            break
        assert timed_rows() in ((5,) if spoilt.status == 0 else (0, 2, 5)), at
        assert fault != "short" or spoilt.status == 0
        assert fault != "full" or spoilt.refuses("No space left")
        resumed = workspace.command(*command)
        assert (resumed.status, timed_rows()) == (0, 5), (at, resumed.stderr)
    assert at > 11


def test_a_tape_is_read_while_it_grows(workspace):
    command = [OPTAPE, "run", "--no-verify", "--no-report", "--", *COUNTING, "slowly"]
    with subprocess.Popen(command, cwd=workspace.folder, stdout=subprocess.PIPE) as run:
        program = int(run.stdout.readline())
        try:
            for _ in range(20):
                finished = int(run.stdout.readline()) + 1
                verified = workspace.verify(source=workspace.out)
                verdicts = [call["verdict"] for call in verified.calls()]
                assert set(verdicts[:-1]) <= {"pass"}
                assert verdicts[:finished] == ["pass"] * finished
                assert verdicts[-1] in ("pass", "incomplete")
                assert verified.status == 1
                assert "still running" in verified.notices
                time.sleep(0.003)
        finally:
            os.kill(program, 15)


def test_two_recorders_on_one_folder(workspace):
    workspace.optape("run", "--no-verify", "--no-report", "--", *COUNTING, "1")
    assert workspace.optape("run", "--", *COUNTING, "1").status == 2
    env = {**os.environ, "OPTAPE_RECORD": str(workspace.out / "tape")}
    both = [subprocess.Popen([*COUNTING, "4"], env=env, stdout=subprocess.DEVNULL) for _ in "ab"]
    assert [process.wait() for process in both] == [0, 0]
    verified = workspace.verify(source=workspace.out)
    assert (verified.status, len(verified.calls("pass"))) == (0, 9)


def test_a_running_recording_is_not_overwritten(workspace):
    command = [OPTAPE, "run", "--no-verify", "--no-report", "--", *COUNTING, "slowly"]
    with subprocess.Popen(command, cwd=workspace.folder, stdout=subprocess.PIPE) as run:
        program = int(run.stdout.readline())
        run.stdout.readline()
        second = workspace.optape("run", "--overwrite", "--", "true")
        os.kill(program, 15)
    assert "still recording" in second.stderr
    assert workspace.verify(source=workspace.out).calls("pass")


def test_fork_while_other_threads_record(workspace):
    run = workspace.run("""
        import os, threading
        torch.set_num_threads(1)
        weight, x = torch.randn(300, 300), torch.randn(300)
        is_done = False
        def work():
            while not is_done:
                weight @ x
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for _ in range(20):
            if (child := os.fork()) == 0:
                for _ in range(4):
                    weight.sum()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        is_done = True
    """)
    assert (run.status, run.alarms) == (0, [])
    assert len(run.calls("pass", "sum")) == 80


def test_a_weight_that_changes_behind_pytorchs_back(workspace):
    run = workspace.run("""
        weight, x = torch.randn(300, 300), torch.ones(300)
        for step in range(200):
            if step % 70 == 9:
                weight.numpy()[77, step] += 100
            weight @ x
    """)
    verdicts = [call["verdict"] for call in run.calls(op="mv")]
    # The first change costs the calls since the last confirmation. Then it is read at every use.
    assert (run.status, set(verdicts[:70]) - {"unchecked"}) == (0, {"pass"})
    assert verdicts[70:] == ["pass"] * 130
    assert "no recorded call wrote to it" in run.notices


def test_a_kernel_that_overwrites_a_weight_is_judged_on_the_weight_it_was_given(workspace):
    weight, x, calls = torch.randn(1000, 1000), torch.ones(1000), []

    def kernel(op, *args):
        calls.append(op)
        if len(calls) == 5:
            args[0].mul_(2)
        return op(*args)

    with Kernels(kernel), workspace.recording():
        for _ in range(8):
            torch.mv(weight, x)
    verdicts = [call["verdict"] for call in workspace.verify().calls()]
    assert verdicts == ["pass"] * 4 + ["fail"] + ["pass"] * 3
