"""`diff --ranks`."""

import sys
from pathlib import Path

import pytest
import torch

from sabotage import spoiling

TRAINING = """
import os, torch
import torch.distributed as dist

dist.init_process_group("gloo")
if dist.get_rank() == 2:
    planted = torch.library.Library("aten", "IMPL")
    planted.impl("silu", lambda x: x / (1 + (-1.02 * x).exp()), "CPU")
torch.manual_seed(0)
layers = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.SiLU(), torch.nn.Linear(16, 4))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
torch.manual_seed(dist.get_rank())
for _ in range(2):
    model(torch.randn(5, 8)).square().mean().backward()
    optimizer.step()
dist.destroy_process_group()
"""


def test_a_bug_on_one_rank_of_torchrun_is_named_with_its_rank(workspace):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    program = workspace.write("program.py", TRAINING)
    env = {"GLOO_SOCKET_IFNAME": "lo"}
    run = workspace.optape("run", "--json", "--", *launcher, program, env=env)
    assert {call["rank"] for call in run.calls("pass")} == {0, 1, 2, 3}, run.stderr
    assert {(c["op"], c["rank"]) for c in run.calls("fail")} == {("aten.silu.default", 2)}
    diff = workspace.optape("diff", "--ranks", workspace.out)
    assert diff.status == 1
    assert diff.stdout.startswith("Rank 2 departs from the others"), diff.stdout
    assert "aten.silu" in diff.stdout.splitlines()[0]
    assert workspace.optape("diff", "--ranks", workspace.out, "--json").json["departing_ranks"] == [
        2
    ]


def record_ranks(workspace, monkeypatch, work, count=4, wrong=()):
    """One tape, as if each rank had been a process."""
    for rank in range(count):
        monkeypatch.setenv("RANK", str(rank))
        with spoiling("sin" if rank in wrong else "", lambda y: y.mul_(2)), workspace.recording():
            work(rank)
        if rank == 0:
            whole = workspace.tape
        else:
            Path(workspace.tape, "stream-0").rename(whole / f"stream-{rank}")
    (whole / "journal").write_text("\n" * 16384)
    return workspace.optape("diff", "--ranks", whole, "--json")


SAME = torch.arange(12.0).reshape(3, 4)
OWN = [torch.randn(3, 4, generator=torch.Generator().manual_seed(rank)) for rank in range(4)]


@pytest.mark.parametrize("odd", [0, 3])
@pytest.mark.parametrize(
    "work",
    [
        lambda is_odd: (SAME * (3 if is_odd else 2)).sin(),
        lambda is_odd: (OWN[0] if is_odd else SAME).sin(),
        lambda is_odd: (SAME.cos() if is_odd else None, SAME.sin()),
    ],
    ids=["argument", "input", "extra call"],
)
def test_the_minority_departs(workspace, monkeypatch, work, odd):
    diff = record_ranks(workspace, monkeypatch, lambda rank: work(rank == odd))
    assert (diff.status, diff.json["departing_ranks"]) == (1, [odd])


POISONED = OWN[0].index_fill(0, torch.tensor([1]), torch.nan)


@pytest.mark.parametrize("odd", [0, 3])
@pytest.mark.parametrize(
    "work",
    [
        lambda own, is_odd: (own.cos() if is_odd else own.sin()).sum(),
        lambda own, is_odd: (own.sin().cos() if is_odd else own.sin()).sum(),
        lambda own, is_odd: (POISONED if is_odd else own).sin().sum(),
        lambda own, is_odd: own.view(-1) if is_odd else own.sin(),
    ],
    ids=["operator", "extra call", "nan", "idle"],
)
def test_its_own_data_excuses_nothing_else(workspace, monkeypatch, work, odd):
    diff = record_ranks(workspace, monkeypatch, lambda rank: work(OWN[rank], rank == odd))
    assert (diff.status, diff.json["departing_ranks"]) == (1, [odd])


@pytest.mark.parametrize("wrong", [[0, 1], [1, 3], [0, 2, 3]])
def test_every_wrong_rank_is_named(workspace, monkeypatch, wrong):
    diff = record_ranks(workspace, monkeypatch, lambda _: SAME.sin(), wrong=wrong)
    assert sorted(diff.json["departing_ranks"]) == wrong


def test_each_rank_may_have_its_own_data(workspace, monkeypatch):
    def work(rank):
        scores = (OWN[rank] @ SAME.T).sin()
        return scores.masked_fill(scores < 0, -torch.inf).exp()

    diff = record_ranks(workspace, monkeypatch, work)
    assert (diff.status, diff.json["departing_ranks"]) == (0, [])


def test_one_rank_is_refused(workspace, monkeypatch):
    assert record_ranks(workspace, monkeypatch, lambda _: SAME.sin(), 1).refuses("needs two")
