"""Recording tensors that are on a device, which is simulated."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from devices import simulated_device
from harness import recorded

START = """
    import json, sys, optape
    sys.path.append({folder!r})
    import simulated_device
    copied = simulated_device.install({library!r})
    def bytes_for(action):
        before = copied()
        action()
        return copied() - before
"""


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    library = tmp_path_factory.mktemp("device") / "device.so"
    simulated_device.build(library)
    return START.format(folder=str(Path(simulated_device.__file__).parent), library=str(library))


def figures(run):
    return json.loads(run.stdout.splitlines()[0])


def test_only_new_bytes_are_copied(workspace, start):
    run = workspace.run(
        start
        + """
    weight, x = torch.randn(2048, 1024).to("sim"), torch.randn(1, 1024).to("sim")
    cache = torch.randn(1, 4, 640, 64).to("sim")
    product = lambda: x @ weight.t()
    counts = [bytes_for(product)]
    # The simulated device's memory is the host's, so this is a kernel that nobody sees.
    import ctypes
    ctypes.c_float.from_address(weight.data_ptr() + 4 * 777_777).value *= -1
    counts += [bytes_for(product), bytes_for(lambda: torch.cat([cache, cache[:, :, :1]], 2))]
    print(counts)
    """
    )
    assert (run.status, run.json["coverage"]) == (0, 1), run.stdout + run.stderr
    unchanged, changed, grown = figures(run)
    assert unchanged < 20_000
    assert changed - unchanged == 64 << 10
    assert grown < 10_000


def test_every_layout_is_stored_as_it_is_on_the_cpu(workspace, start):
    run = workspace.run(
        start
        + """
    for dtype in (torch.float64, torch.bfloat16, torch.int8, torch.bool):
        host = (torch.randn(3, 131, 2, 101) * 9).to(dtype)
        for x in (host, host.to("sim")):
            views = [x, x.permute(2, 0, 3, 1), x[:, 1:, :, 1:], x[1:], x[0, 0, 0, 0], x[:0]]
            for view in [*views, x[:, :1].expand(3, 99, 2, 101), x[:, :, 0].contiguous()]:
                torch.flip(view, [])
    """
    )
    assert (run.status, run.alarms) == (0, []), run.stderr
    calls = recorded(workspace.out, "flip")
    assert len(calls) == 64
    for first in (start + i for start in range(0, 64, 16) for i in range(8)):
        on_host, on_device = (calls[place].arguments["self"] for place in (first, first + 8))
        np.testing.assert_array_equal(on_host, on_device)


def test_fingerprints_tell_signs_and_orders_apart(workspace, start):
    run = workspace.run(
        start
        + """
    x = torch.ones(1 << 14, dtype=torch.float64).to("sim")
    x[::2] = 2
    for y in (x, -x, x.flip(0), x.roll(1), x * 0, -(x * 0), (x * 0)[:-1]):
        y.exp().cumsum(0), y.signbit()
    """
    )
    assert (run.status, run.json["coverage"]) == (0, 1), run.stdout


def test_what_will_not_be_stored_is_not_copied(workspace, start):
    program = """
    x = torch.empty(1 << 20, device="sim")
    print([bytes_for(lambda: x + x)])
    torch.ones(3).exp()
    """
    for flag in ("--max-tensor-size=1M", "--max-size=8M"):
        run = workspace.run(start + program, flag, "--overwrite")
        assert (figures(run), len(run.calls("unchecked", "add"))) == ([0], 1)


def test_nothing_is_read_during_graph_capture(workspace, start):
    run = workspace.run(
        start
        + """
    x = torch.ones(9).to("sim")
    simulated_device.is_capturing = True
    print([bytes_for(x.exp)])
    """
    )
    assert figures(run) == [0]
    assert "a SIM graph was being captured" in run.calls("unchecked", "exp")[0]["reason"]


def test_stop_on_sees_the_devices_values(workspace, start):
    run = workspace.run(start + '    torch.zeros(9000).to("sim").sub(1).sqrt()', "--stop-on=nan")
    assert "after aten.sqrt" in run.notices


@pytest.mark.parametrize("kind", ["fused", "foreach"])
def test_an_optimiser_step_is_a_call_for_each_tensor(workspace, kind):
    weights = [torch.randn(size, requires_grad=True) for size in (3, 5, 7)]
    twins = [weight.detach().clone().requires_grad_() for weight in weights]
    for weight, twin in zip(weights, twins):
        weight.grad = twin.grad = torch.randn_like(weight)
    torch.optim.AdamW(twins, **{kind: True}).step()
    with workspace.recording():
        torch.optim.AdamW(weights, **{kind: True}).step()
    assert all(map(torch.equal, weights, twins))
    steps = recorded(workspace.tape, "_fused_adamw_" if kind == "fused" else "_foreach_sqrt")
    assert [[len(x) for x in call.arguments["self"]] for call in steps] == [[3], [5], [7]]
    assert workspace.verify().alarms == []


def test_lists_that_overlap_stay_one_call(workspace):
    a, b = torch.ones(3), torch.ones(3)
    with workspace.recording():
        torch._foreach_add_([a, b], [b, a])
    assert len(recorded(workspace.tape, "_foreach_add_")) == 1


def test_an_autotuners_trials_are_not_recorded(workspace):
    program = workspace.write(
        "tuned.py",
        """
        import torch, triton, triton.language as tl
        from optape._hook import mode

        def time_of(trial, quantiles):
            print(mode.is_on_stack())
            trial()
            torch.ones(1).cos()
            return [1, 1, 1]

        @triton.autotune([triton.Config({"N": n}) for n in (4, 8)], key=[], do_bench=time_of)
        @triton.jit
        def fill(out, N: tl.constexpr):
            tl.store(out + tl.arange(0, N), 1.0)

        fill[(1,)](torch.zeros(8))
        """,
    )
    words = ["run", "--json", "--", sys.executable, program]
    run = workspace.optape(*words, env={"TRITON_INTERPRET": "1"})
    assert run.stdout.split()[:2] == ["False", "False"], run.stderr
    assert [call["op"] for call in run.calls()] == ["aten.zeros.default", "triton.launch"]
