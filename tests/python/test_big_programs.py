"""Choosing what to record, and what recording costs in bytes."""

import signal
import time

import numpy as np
import pytest
import torch
from torch import nn

import optape
from harness import recorded, size_of
from sabotage import spoiling


def ops_of(source):
    return [call.op.split(".")[1] for call in recorded(source)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": "aten::tanh"}, ["tanh"]),
        ({"include": ["s*", "*.relu.*"]}, ["relu", "sigmoid"]),
        ({"include": "1"}, ["tanh", "sigmoid"]),
        ({"include": "1.*", "exclude": "tanh"}, ["sigmoid"]),
        ({"exclude": "1.0"}, ["relu", "sigmoid"]),
    ],
)
def test_globs_match_operators_and_module_paths(workspace, options, expected):
    model, x = nn.Sequential(nn.ReLU(), nn.Sequential(nn.Tanh(), nn.Sigmoid())), torch.ones(2)
    with workspace.recording(**options):
        model(x)
    assert ops_of(workspace.tape) == expected


def test_sample_keeps_the_first_calls_of_each_operator_shape_and_dtype(workspace):
    inputs = [torch.ones(2), torch.ones(3), torch.ones(2).double()]
    with workspace.recording(sample=2):
        for i in range(5):
            for x in inputs:
                torch.cat([x, x]), x * i
    assert ops_of(workspace.tape) == ["cat", "mul"] * 6
    assert {call.arguments["other"] for call in recorded(workspace.tape, "mul")} == {0, 1}


@pytest.mark.parametrize("step", ["optimizer.step()", "optimizer.step(); optape.step()"])
def test_steps_selects_optimizer_steps_or_the_users(workspace, step):
    run = workspace.run(
        f"""
        import optape
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        for i in range(6):
            torch.ones(i).sin()
            {step}
        """,
        *("--steps=2:4", "--include=sin"),
    )
    assert [(call["step"], call["signature"][:7]) for call in run.calls()] == [
        (2, "(f32[2]"),
        (3, "(f32[3]"),
    ]


ECHO = """
    import sys, torch
    for line in sys.stdin:
        torch.ones(int(line))
        print("done", flush=True)
"""


def make_call(run, size):
    run.stdin.write(f"{size}\n")
    run.stdin.flush()
    assert run.stdout.readline() == "done\n"


def sizes_made(workspace):
    return [call.arguments["size"][0] for call in recorded(workspace.out)]


def test_a_signal_turns_recording_on_and_off(workspace):
    with workspace.start(ECHO, "--toggle-signal=USR1", "--paused") as run:
        for size, state in ((1, "on"), (2, "off"), (3, "on")):
            make_call(run, size)
            run.send_signal(signal.SIGUSR1)
            assert f"optape: recording is {state}\n" in iter(run.stderr.readline, "")
        make_call(run, 4)
        run.communicate()
    assert sizes_made(workspace) == [2, 4]


@pytest.mark.parametrize(("seconds", "expected"), [(0.5, [1]), (3600, [])])
def test_start_after_holds_recording_back(workspace, seconds, expected):
    with workspace.start(ECHO, f"--start-after={seconds}") as run:
        time.sleep(2)
        make_call(run, 1)
        run.communicate()
    assert sizes_made(workspace) == expected


def test_max_size_drops_the_oldest_calls_and_keeps_their_shared_weights(workspace):
    weight, inputs, limit = torch.randn(512, 512), torch.randn(300, 64, 512), 8 << 20
    with workspace.recording(max_size=limit):
        for x in inputs:
            last = x @ weight
            assert size_of(workspace.tape) <= limit
    calls = recorded(workspace.tape, "mm")
    assert 10 < len(calls) < 30
    np.testing.assert_array_equal(calls[-1].results[0], last)
    verified = workspace.verify()
    assert (verified.status, len(verified.calls("pass"))) == (0, len(calls))
    assert "dropped the oldest" in verified.notices


def test_keep_last_keeps_exactly_that_many_and_frees_the_rest(workspace):
    x = torch.randn(4096)
    with workspace.recording(keep_last=10):
        for i in range(1000):
            x + i
    assert [call.arguments["other"] for call in recorded(workspace.tape)] == list(range(990, 1000))
    assert size_of(workspace.tape) < 60 * x.nbytes
    assert workspace.verify().json["summary"]["pass"] == 10


def test_past_max_tensor_size_a_call_is_listed_without_data(workspace):
    run = workspace.run("torch.empty(1 << 20).sum(); torch.ones(9).sum()", "--max-tensor-size=1MB")
    assert [call["verdict"] for call in run.calls(op="sum")] == ["unchecked", "pass"]
    assert "--max-tensor-size" in run.calls("unchecked")[0]["reason"]
    assert size_of(workspace.out / "tape") < 1 << 16


ROWS = torch.tensor([70_000, 3, 3, 1_000_000])
DISTINCT = torch.tensor([5, 999_999])
TOUCHES = {
    "embedding": lambda big: nn.functional.embedding(ROWS.view(2, 2), big),
    "index_select": lambda big: big.index_select(0, ROWS),
    "index": lambda big: big[-ROWS, torch.tensor([1, 0, 5, 7])],
    "gather": lambda big: big.gather(0, ROWS.view(2, 2)),
    "take": lambda big: big.take(ROWS * 1024),
    "index_put_": lambda big: big.index_put_((ROWS,), torch.randn(4, 1024), accumulate=True),
    "index_copy_": lambda big: big.index_copy_(0, DISTINCT, torch.randn(2, 1024)),
    "index_add_": lambda big: big.index_add_(0, ROWS, torch.randn(4, 1024)),
    "index_fill_": lambda big: big.index_fill_(0, ROWS, 2.5),
    "scatter_": lambda big: big.scatter_(0, ROWS.view(2, 2), torch.randn(2, 2)),
    "copy_": lambda big: big[3:5, ::2].copy_(torch.randn(2, 512)),
}


@pytest.fixture(scope="module")
def big():
    # The pages that are never touched take no memory.
    tensor = torch.empty(1 << 20, 1024)
    tensor[torch.cat([ROWS, -ROWS, DISTINCT])] = torch.randn(10, 1024)
    return tensor


@pytest.mark.parametrize("name", TOUCHES)
def test_a_small_touch_of_a_4_gb_tensor_is_stored_small_and_judged(workspace, big, name):
    with workspace.recording():
        TOUCHES[name](big)
    assert size_of(workspace.tape) < 100_000
    (call,) = workspace.replay("--engine=cpu", "--op", name).calls()
    assert (call["recorded"]["verdict"], call["replayed"]["verdict"]) == ("pass", "pass")

    def spoil(result):
        for row in (result[3], result[5]) if result is big else (result,):
            row.add_(1)

    with spoiling(name, spoil), workspace.recording():
        TOUCHES[name](big)
    assert workspace.verify().calls("fail", name)


def test_a_region_reads_back_with_its_positions(workspace, big):
    with workspace.recording():
        big.index_select(0, ROWS)
    stored = recorded(workspace.tape)[0].arguments["self"]
    assert isinstance(stored, optape.TensorInfo)
    assert (stored.shape, stored.region) == ((1 << 20, 1024), {0: [3, 70_000, 1_000_000]})
    np.testing.assert_array_equal(stored.data, big[stored.region[0]])


def test_weights_are_stored_once_and_a_growing_cache_costs_what_changed(workspace):
    weight, x = torch.randn(512, 512), torch.randn(1, 512)
    with workspace.recording():
        for _ in range(20):
            x = (x @ weight.T + x @ weight).tanh()
    assert size_of(workspace.tape) < 1.3 * weight.nbytes
    cache = torch.randn(1, 4, 2048, 64)
    with workspace.recording():
        for _ in range(20):
            cache = torch.cat([cache, torch.randn(1, 4, 1, 64)], 2)
    assert size_of(workspace.tape) < 1.3 * cache.nbytes
