"""Weights that nobody wrote are not read at each use, and no write gives a wrong verdict."""

import ctypes
import os
import weakref

import numpy as np
import pytest
import torch

from optape._hook import state
from sabotage import Kernels

STEPS = 30


def elements_behind(weight, way):
    if way == "numpy":
        return weight.numpy().reshape(-1)
    if way == "dlpack":
        return np.from_dlpack(weight).reshape(-1)
    return np.ctypeslib.as_array((ctypes.c_float * weight.numel()).from_address(weight.data_ptr()))


def verdicts(workspace):
    return [call["verdict"] for call in workspace.verify().calls(op="mv")]


@pytest.fixture
def weight():
    return torch.randn(300, 300)


@pytest.mark.parametrize("way", ["numpy", "dlpack", "pointer"])
@pytest.mark.parametrize("moment", [1, 8, 9, 20, STEPS - 1])
@pytest.mark.parametrize("is_stale", [False, True], ids=["right", "stale"])
def test_a_hidden_write_gives_no_wrong_verdict(workspace, weight, way, moment, is_stale):
    x, old = torch.ones(300), weight.clone()

    def kernel(op, *args, **kwargs):
        return op(old, x) if is_stale and op is torch.ops.aten.mv.default else op(*args, **kwargs)

    with Kernels(kernel), workspace.recording():
        for step in range(STEPS):
            if step == moment:
                elements_behind(weight, way)[23_456] += 100
            torch.mv(weight, x)
    found = verdicts(workspace)
    assert set(found[:moment]) <= {"pass", "unchecked"}
    assert set(found[moment:]) <= {"fail" if is_stale else "pass", "unchecked"}
    if way != "pointer":
        assert "unchecked" not in found[moment:]


@pytest.mark.parametrize("way", ["numpy", "dlpack"])
@pytest.mark.parametrize("is_shared_early", [False, True])
def test_a_write_that_is_undone_is_seen(workspace, weight, way, is_shared_early):
    x, elements = torch.ones(300), None
    with workspace.recording():
        for step in range(STEPS):
            if step == (0 if is_shared_early else 20):
                elements = elements_behind(weight, way)
                before = elements[23_456]
            if step in (20, 22):
                elements[23_456] = 100 if step == 20 else before
            torch.mv(weight, x)
    assert set(verdicts(workspace)[20:]) == {"pass"}


def test_it_is_read_at_every_use_once_it_has_changed_unseen(workspace, weight):
    x, elements = torch.ones(300), elements_behind(weight, "pointer")
    with workspace.recording():
        for step in range(4 * STEPS):
            elements[23_456] += step % STEPS == 20
            torch.mv(weight, x)
            if step == STEPS - 1:
                state.session.held.release_all()
    calls = workspace.verify().calls(op="mv")
    assert {call["verdict"] for call in calls[STEPS:]} == {"pass"}
    assert calls[20]["verdict"] == "unchecked"
    assert "through NumPy or a raw pointer" in calls[20]["reason"]


@torch.library.custom_op("unread::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    elements_behind(x, "pointer")[23_456] += 1


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w[77, 5:6].add_(9),
        lambda w: w.data[77, 5:6].copy_(torch.randn(1)),
        lambda w: torch.randn(1, out=w[77, 5:6]),
        lambda w: torch._foreach_add_([w[77, 5:6], w[78, 5:6]], 1),
        bump,
    ],
)
def test_a_write_that_pytorch_sees_costs_no_verdict(workspace, weight, write):
    x = torch.ones(300)
    with workspace.recording():
        for step in range(3 * STEPS):
            torch.mv(weight, x)
            if step % 20 == 19:
                assert state.session.held.holds
                write(weight)
    assert verdicts(workspace) == ["pass"] * 3 * STEPS


def test_a_weight_may_be_freed_or_moved(workspace):
    weights, x = [torch.randn(300, 300) for _ in range(2)], torch.ones(300)
    with workspace.recording():
        for step in range(STEPS):
            torch.mv(weights[step % 2], x)
        storage = weakref.ref(weights.pop().untyped_storage())
        weights[0].untyped_storage().resize_(0)
        for _ in range(20_000):
            x.view(-1)
        assert storage() is None
    found = verdicts(workspace)
    assert (set(found[1::2]), found[-2]) == ({"pass"}, "unchecked")


@pytest.mark.parametrize(("change", "last"), [(0, "pass"), (100, "unchecked")])
def test_a_killed_program_keeps_its_calls_and_accuses_none(workspace, change, last):
    run = workspace.run(f"""
        import ctypes, os
        weight, x = torch.randn(300, 300), torch.ones(300)
        for step in range({STEPS}):
            if step == 20:
                ctypes.c_float.from_address(weight.data_ptr() + 4 * 23_456).value += {change}
            torch.mv(weight, x)
        os.kill(os.getpid(), 9)
    """)
    found = [call["verdict"] for call in run.calls(op="mv")]
    assert (len(found), found[-1], run.alarms) == (STEPS, last, [])


def test_a_forked_child_holds_nothing_of_its_parents(workspace, weight):
    x = torch.ones(300)
    with workspace.recording():
        for _ in range(STEPS):
            torch.mv(weight, x)
        child = os.fork()
        if child == 0:
            os._exit(len(state.session.held.holds))
    assert os.waitpid(child, 0)[1] == 0
