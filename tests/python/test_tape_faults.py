"""Kills, full disks and damage: nothing finished is lost, and nothing passes unnoticed."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import optape
from harness import OPTAPE, PROGRAMS, recorded

# Importing PyTorch takes seconds, so few of the kills use it unless asked to.
KILLS = {"c-api": 100, "torch": int(os.environ.get("OPTAPE_TEST_TORCH_KILLS", "3"))}
OTHER_COMMANDS = [
    ["list", "--json"],
    ["show", "0:0"],
    ["replay", "--engine=cpu"],
    ["report", "-o", "site"],
    ["diff", "tape-0"],
]


@pytest.mark.parametrize("recorder", KILLS)
def test_sigkill_at_random_moments_loses_no_finished_call(workspace, recorder):
    moments = random.Random(0)
    command = [OPTAPE, "run", "--no-verify", "--no-report", "--", sys.executable]
    for _ in range(KILLS[recorder]):
        shutil.rmtree(workspace.out, ignore_errors=True)
        with subprocess.Popen(
            [*command, PROGRAMS / "counting.py", recorder],
            cwd=workspace.folder,
            stdout=subprocess.PIPE,
        ) as run:
            program = int(run.stdout.readline())
            time.sleep(moments.uniform(0, 0.02))
            os.kill(program, signal.SIGKILL)
            finished = len(run.stdout.read().split())
            assert run.wait() == 128 + signal.SIGKILL
        verified = workspace.verify(source=workspace.out)
        assert verified.status == 1
        verdicts = [call["verdict"] for call in verified.calls(op="add")]
        assert verdicts[:finished] == ["pass"] * finished
        assert verdicts[finished:] in ([], ["pass"], ["incomplete"])
        for last in recorded(workspace.out, "add")[-1:]:
            assert not last.arguments["self"].any()


def test_on_a_full_disk_the_program_runs_on_and_the_loss_is_reported(workspace):
    run = workspace.run("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        total = sum(torch.full((10_000,), float(i)).sum().item() for i in range(100))
        print("total", total)
    """)
    assert "total 49500000.0" in run.stdout
    assert "all later calls are lost" in run.stderr
    assert "File too large" in run.notices
    assert run.status == 1
    assert len(run.calls("pass")) > 50
    assert not run.calls("fail")


@pytest.fixture
def small_tape(workspace):
    inputs = torch.randn(3, 4)
    with workspace.recording():
        inputs.sin(), inputs.T.contiguous(), inputs[1:].sum()
    return workspace.tape


def test_no_flipped_byte_or_cut_goes_unnoticed(workspace, small_tape):
    # The first record alone names the process.
    whole = [{**call, "process": 0} for call in workspace.verify().calls()]
    for path in (path for path in small_tape.rglob("*") if path.is_file()):
        original = path.read_bytes()
        places = range(
            len(original.rstrip(b"\n")) if path.name != "segment-000000" else len(original)
        )
        flips = [original[:i] + bytes([original[i] ^ 0x40]) + original[i + 1 :] for i in places]
        for number, damaged in enumerate(flips + [original[:i] for i in places]):
            path.write_bytes(damaged)
            verified = workspace.verify("--threads=1")
            assert verified.status == 1
            for call in verified.calls() if verified.stdout else []:
                assert {**call, "process": 0} in whole or call["verdict"] == "incomplete"
            other = OTHER_COMMANDS[number % len(OTHER_COMMANDS)]
            assert workspace.optape(other[0], small_tape, *other[1:]).status in (0, 1, 2)
        path.write_bytes(original)


def test_damage_costs_only_the_calls_that_it_touches(workspace):
    inputs = torch.randn(3, 100)
    with workspace.recording(include="neg"):
        outputs = [x.neg() for x in inputs]
    (segment,) = workspace.tape.glob("stream-0/*")
    data = segment.read_bytes()
    start = data.index(outputs[1].numpy().tobytes())
    for spoilt in (slice(start + 5, start + 6), slice(start - 60, start + 450)):
        damaged = bytearray(data)
        damaged[spoilt] = bytes(byte ^ 1 for byte in damaged[spoilt])
        segment.write_bytes(damaged)
        verified = workspace.verify()
        assert [call["verdict"] for call in verified.calls()] == ["pass", "incomplete", "pass"]
        assert str(segment.parent) in verified.calls("incomplete")[0]["reason"]
        np.testing.assert_array_equal(optape.open(workspace.tape)[2].results[0], outputs[2])


@pytest.mark.parametrize("part", ["stream-0", "stream-0/segment-000000", "journal"])
def test_a_missing_part_is_a_failure(workspace, small_tape, part):
    shutil.move(small_tape / part, workspace.folder / "away")
    assert workspace.verify().status == 1
    # A link would lead outside the tape, and is not followed.
    (small_tape / part).symlink_to(workspace.folder / "away")
    assert workspace.verify().status == 1


def test_unreadable_sources_are_named(workspace, small_tape):
    (small_tape / "format").write_text("optape tape 99\n")
    for source, cause in (
        (small_tape, "version '99'"),
        ("absent", "No such file"),
        (".", "neither a tape"),
    ):
        refused = workspace.optape("verify", source)
        assert refused.status == 1
        assert cause in refused.stderr
        assert str(source) in refused.stderr
