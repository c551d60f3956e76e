"""Shards, their merging, and Ray."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from harness import OPTAPE, PROGRAMS
from perfdb_rows import MADE_UP, read_table, write_table
from sabotage import spoiling

SUITE = ["matmul-tests", "run", "--lhs_rhs_type=i8", "--shapes=small", "--data=integers"]
DATABASE = ["perfdb", "replay", "--database-path=db", "--repeat-count=1"]
MEASURED = ("duration_us", "median_us", "min_us", "spread", "stable", "samples", "share")


@pytest.fixture(scope="module")
def jobs(shared_workspace):
    """Its folder has a tape with a wrong call and a NaN, and a database."""
    operands = [torch.randn(size, size) for size in (200, 3, 90, 5, 7, 90, 11, 13, 60)]
    with spoiling("sin", lambda y: y[1].add_(1)), shared_workspace.recording():
        for x in operands:
            (x @ x).relu()
        operands[1].sin(), (operands[3].log() + 1).exp()
    for kernel in ("Add", "RmsNorm", "BatchMatMulV2", "Cast"):
        write_table(shared_workspace.folder / "db", kernel, *MADE_UP[kernel] * 2)
    return shared_workspace


def without_times(finished):
    results = finished.json
    results.pop("threads", None)
    results["notices"] = [n for n in results["notices"] if "measured on" not in n["text"]]
    for call in results["calls"]:
        for key in (*MEASURED, "gflops", "gbps") if "key" in call else ():
            call[key] = call[key] is None
    results["calls"].sort(key=lambda call: call["id"] if "key" in call else 0)
    return finished.status, results


def shards(workspace, command, count):
    return [
        workspace.write(
            f"{i}.json", workspace.optape(*command, "--json", f"--shard={i}/{count}").stdout
        )
        for i in range(count)
    ]


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize(
    "command",
    [
        ["verify", "tape-0"],
        ["replay", "tape-0", "--engine=cpu", "--repeat=2"],
        ["bench", "tape-0", "--max-time=0.01", "--op=mm"],
        SUITE,
        DATABASE,
    ],
    ids=lambda command: command[0],
)
def test_merged_shards_equal_the_whole(jobs, command, count):
    whole = jobs.optape(*command, "--json")
    merged = jobs.optape("merge", "--json", *reversed(shards(jobs, command, count)))
    assert len(whole.calls("pass")) > 5
    assert without_times(merged) == without_times(whole)


def test_a_merged_report_and_its_gate(jobs):
    files = shards(jobs, ["verify", "tape-0"], 3)
    assert (
        jobs.optape("merge", *files, "-o", "site").stdout == jobs.optape("verify", "tape-0").stdout
    )
    assert "aten.sin" in (jobs.folder / "site/index.html").read_text()
    files = shards(jobs, ["verify", "tape-0", "--op=log"], 3)
    assert [jobs.optape("merge", *files, *f).status for f in ([], ["--fail-on=nan"])] == [0, 1]


def test_shards_are_cut_by_cost(jobs):
    first, second = (jobs.verify(f"--shard={i}/2", "--op=mm").calls() for i in range(2))
    assert [call["signature"][:14] for call in first] == ["(f32[200, 200]"]
    assert len(second) == 8


def test_merge_refuses_what_is_not_the_whole(jobs):
    a, b, c = shards(jobs, ["verify", "tape-0"], 3)
    assert jobs.optape("merge", a, c).refuses("1 of 3 shards is missing: 1")
    assert jobs.optape("merge", a, b, c, b).refuses("shard 1/3 is repeated")
    right = b.read_text()
    for text, cause in [
        (jobs.verify("--shard=1/3", "--op=mm").stdout, "other calls"),
        (jobs.verify("--shard=1/4").stdout, "another number of shards"),
        (jobs.verify("--shard=1/3", "--numerics=tf32").stdout, "other flags"),
        (jobs.replay("--shard=1/3", "--engine=cpu").stdout, "another command or engine"),
        (jobs.verify().stdout, "whole job"),
        ("", "killed"),
        (right[: len(right) // 2], str(b)),
        (json.dumps({**json.loads(right), "calls": []}), "calls are missing"),
    ]:
        b.write_text(text)
        assert jobs.optape("merge", a, b, c).refuses(cause)


def test_a_shard_that_compared_nothing_is_not_merged(jobs):
    command = ["replay", "tape-0", "--engine=cpu"]
    a, b = shards(jobs, command, 2)
    b.write_text(jobs.optape(*command, "--json", "--shard=1/2", "--no-compare").stdout)
    assert jobs.optape("merge", a, b).refuses("other flags")


def test_a_baseline_has_to_match_the_job_and_not_each_shard(workspace):
    x = torch.ones(8, 8)
    with workspace.recording():
        x @ x, x.exp()
    bench = ["bench", workspace.tape, "--engine=cpu", "--json"]
    workspace.write("mm.json", workspace.optape(*bench, "--op=mm").stdout)
    for selection, status in [([], 0), (["--op=exp"], 1)]:
        parts = shards(workspace, [*bench[:-1], "--baseline=mm.json", *selection], 2)
        assert workspace.optape("merge", *parts).status == status


def test_calls_on_one_object_stay_together(workspace):
    workspace.write(
        "library.py",
        """
        class Counter:
            def add(self, x):
                return x + 1
        """,
    )
    program = """
        from library import Counter
        counters = [Counter() for _ in range(3)]
        for _ in range(4):
            for size, counter in enumerate(counters, 1):
                counter.add(torch.ones(size))
    """
    workspace.run(program, "--hook=library.Counter.add")
    for i in range(3):
        calls = workspace.verify(f"--shard={i}/3", "--op=*Counter*", source=workspace.out).calls()
        assert (len(calls), len({call["signature"] for call in calls})) == (4, 1)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # Without this file the head would ask the metadata servers of clouds where it is.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    env = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_TOKEN": secrets.token_hex()}
    env["RAY_USAGE_STATS_REPORT_URL"] = "nowhere"  # Else it reports that reports are off.
    env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # It then keeps to loopback.
    command = [sys.executable, PROGRAMS / "ray_cluster.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, **env}, text=True, **pipes) as nodes:
        address, second_node = nodes.stdout.readline().split()
        yield SimpleNamespace(address=address, second_node=int(second_node), env=env)
        nodes.communicate()


def runs_a_shard(node):
    parents = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
            parents[int(process.name)] = parent, (process / "cmdline").read_bytes()
    workers = [parent for parent, command in parents.values() if b"--ray-task" in command]
    return any(parents.get(worker, [0])[0] == node for worker in workers)


@pytest.mark.parametrize("command", [["verify", "tape-0"], SUITE], ids=lambda c: c[0])
def test_ray_gives_the_result_of_one_process(jobs, cluster, command):
    on_ray = jobs.optape(*command, "--ray", cluster.address, "--json", env=cluster.env)
    assert without_times(on_ray) == without_times(jobs.optape(*command, "--json"))


def test_ray_fills_a_database_once(jobs, cluster):
    filled = jobs.optape(*DATABASE, f"--ray={cluster.address}", "-o", "copy", env=cluster.env)
    assert filled.status == 0, filled.stderr
    rows = [row for path in jobs.folder.glob("copy/**/*.csv") for row in read_table(path)]
    assert [float(row["Replay Median Duration(us)"]) > 0 for row in rows] == [True] * 16


def test_ray_passes_a_refusal_on(jobs, cluster):
    ray = [f"--ray={cluster.address}"]
    assert jobs.optape("verify", "absent", *ray, env=cluster.env).refuses("No such file")
    assert jobs.optape("verify", "tape-0", *ray, "--ray-gpu", env=cluster.env).refuses("no GPU")


def test_a_node_that_dies_midway_costs_nothing(jobs, cluster):
    command = ["replay", "tape-0", "--engine=torch", "--json"]
    with subprocess.Popen(
        [OPTAPE, *command, f"--ray={cluster.address}", "--ray-shards=3"],
        cwd=jobs.folder,
        env={**os.environ, **cluster.env},
        stdout=subprocess.PIPE,
        text=True,
    ) as driver:
        while not runs_a_shard(cluster.second_node):
            assert driver.poll() is None
            time.sleep(0.02)
        os.kill(cluster.second_node, signal.SIGKILL)
        on_ray = json.loads(driver.communicate()[0])
    assert (driver.returncode, on_ray) == (1, jobs.optape(*command).json)


def test_without_a_cluster_ray_starts_its_own(jobs):
    on_ray = jobs.optape("verify", "--ray", "local", "tape-0", "--json")
    assert on_ray.json == jobs.verify(source="tape-0").json
