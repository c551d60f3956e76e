"""Collectives, judged across the ranks of a real gloo run."""

import sys

import pytest

LAUNCH = """
import os, sys
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

def start(rank, count, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method="file://" + store, rank=rank, world_size=count)
    work(rank, count)
    dist.barrier()
    dist.destroy_process_group()

def launch(count):
    store = os.path.abspath(f"store-{os.getpid()}")
    torch.multiprocessing.start_processes(start, (count, store), count, start_method="fork")
"""

EVERY_KIND = """
def work(rank, count):
    torch.manual_seed(rank)
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        own = lambda *size: (torch.randn(*size) * 9).to(dtype)
        for reduction in (dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.PRODUCT):
            dist.all_reduce(own(999), reduction)
        dist.broadcast(own(3, 5), 2)
        dist.all_gather([own(6) for _ in range(count)], own(6))
        dist.all_gather_into_tensor(own(count * 2, 3), own(2, 3))
        dist.reduce_scatter_tensor(own(2, 3), own(count * 2, 3))
        dist.reduce_scatter(own(4), [own(4) for _ in range(count)])
        dist.all_to_all_single(own(count * 2), own(count * 2))
        dist.all_to_all_single(own(count * (rank + 1), 2), own(10, 2), [rank + 1] * 4, [1, 2, 3, 4])
    halves = [dist.new_group([0, 1]), dist.new_group([2, 3])]
    dist.all_reduce(torch.randn(7), group=halves[rank // 2])
    late = torch.randn(50_000)
    pending = dist.all_reduce(late, async_op=True)
    torch.randn(9).sin()
    pending.wait()
    late.numpy()[:] /= count
    functional.all_reduce(torch.randn(5), "sum", dist.group.WORLD).cos()
    functional.all_gather_tensor(torch.randn(5), 0, dist.group.WORLD).cos()

launch(4)
"""

CORRUPTED = """
from torch.utils._python_dispatch import TorchDispatchMode

class FlipsOneElement(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if "allreduce" in str(op) and args[0][0].numel() == 65:
            dist.Work.unbox(result[1]).wait()
            args[0][0].numpy()[40] *= 1.001
        return result

def work(rank, count):
    if rank == 2:
        # Beneath the recorder, where the back end is.
        recorder = torch._C._pop_torch_dispatch_stack(None)
        FlipsOneElement().__enter__()
        torch._C._push_on_torch_dispatch_stack(recorder)
    torch.manual_seed(rank)
    for size in (64, 65, 66):
        dist.all_reduce(torch.rand(size))

launch(4)
"""

TRAINING = """
def work(rank, count):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.Linear(16, 4)]
    model = torch.nn.Sequential(*layers)
    shared = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    torch.manual_seed(rank)
    for step in range(3):
        optimizer.zero_grad()
        forward = model if step >= int(sys.argv[1]) else shared
        forward(torch.randn(5, 8)).square().mean().backward()
        optimizer.step()

launch(2)
"""


def launched(workspace, body, *words):
    program = workspace.write("program.py", LAUNCH + body)
    return workspace.optape("run", "--json", "--", sys.executable, program, *words)


def collectives_of(run):
    return [call for call in run.calls() if "c10d" in call["op"] and "barrier" not in call["op"]]


def test_every_kind_is_checked(workspace):
    run = launched(workspace, EVERY_KIND)
    assert run.status == 0, run.stderr + str(run.calls("fail")[:1])
    calls = collectives_of(run)
    assert [(c["op"], c["reason"]) for c in calls if c["verdict"] != "pass"] == []
    assert len(calls) == 4 * (3 * 10 + 4)


def test_a_corrupted_all_reduce_names_its_rank_and_call(workspace):
    run = launched(workspace, CORRUPTED)
    (wrong,) = run.calls("fail")
    assert (wrong["op"], wrong["rank"]) == ("c10d.allreduce_.default", 2)
    assert "f32[65]" in wrong["signature"]
    assert wrong["mismatch"]["index"] == [40]
    assert workspace.optape("diff", "--ranks", workspace.out, "--json").json["departing_ranks"] == [
        2
    ]


@pytest.mark.parametrize("skipped_from", [1, 2, 3])
def test_replicas_part_where_the_all_reduce_is_skipped(workspace, skipped_from):
    run = launched(workspace, TRAINING, str(skipped_from))
    assert {call["verdict"] for call in collectives_of(run)} == {"pass"}, run.stderr
    diff = workspace.optape("diff", "--ranks", workspace.out, "--json")
    found = [(call["kind"], call["step"]) for call in diff.calls()]
    assert found == ([("replicas_part", skipped_from)] if skipped_from < 3 else [])
