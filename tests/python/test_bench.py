"""What `optape bench` reports. No test depends on how fast anything is."""

import json
import os
import shutil

import pytest
import torch
from playwright.sync_api import sync_playwright

from harness import PROGRAMS

PRODUCT = ["--function=matmul", "--input=24x40xf32=random", "--input=40x19xf32=random"]
KERNELS = f"--engine=module:{PROGRAMS / 'kernels.cc'},op=matmul,function="


def bench(workspace, *flags):
    return workspace.optape("bench", "--max-time=0.01", *flags)


def test_equal_calls_are_timed_once_on_every_engine(workspace):
    a, b = torch.randn(2, 16, 16)
    with workspace.recording():
        for _ in range(3):
            a @ b
        a @ b.T
        a.clone().mul_(b)
    engines = ["cpu", "torch", "iree", "module:matmul"]
    finished = bench(workspace, workspace.tape, "--json", *(f"--engine={e}" for e in engines))
    assert finished.status == 0
    for engine in engines:
        calls = [call for call in finished.calls("pass") if call["engine"] == engine]
        others = 2 if engine in ("cpu", "torch") else 0
        assert sorted(call["count"] for call in calls) == [1] * (1 + others) + [3]
        totals = [call["count"] * call["median_us"] for call in calls]
        assert [call["share"] for call in calls] == pytest.approx([t / sum(totals) for t in totals])
        for call in calls:
            assert call["samples"] >= 9
            if ".mm." in call["op"]:
                assert call["gflops"] * call["median_us"] * 1e3 == pytest.approx(2 * 16**3)
                assert call["gbps"] * call["median_us"] * 1e3 == pytest.approx(3 * 4 * 16**2)


def test_a_wrong_kernel_gets_no_time(workspace):
    names = ["good", "allocates", "short_tail", "overruns", "tires"]
    finished = bench(workspace, *PRODUCT, "--json", "--cold", *(KERNELS + name for name in names))
    assert finished.status == 1
    found = [(call["verdict"], call["median_us"] is not None) for call in finished.calls()]
    assert found == [("pass", True)] * 2 + [("fail", False)] * 3
    text = bench(workspace, *PRODUCT, KERNELS + "short_tail").stdout
    assert "it was not timed" in text
    assert "GFLOP/s" not in text


def test_causal_attention_counts_the_scores_that_are_seen(workspace):
    flags = ["--function=attention", "--attr=causal=true", *["--input=2x10x4xf32=random"] * 3]
    (call,) = bench(workspace, *flags, "--json").calls()
    assert call["gflops"] * call["median_us"] * 1e3 == pytest.approx(2 * 55 * 2 * (4 + 4))


@pytest.mark.parametrize(
    ("median", "spread", "change"),
    [(1e9, 0, "faster"), (1e-6, 0, "slower"), (1e9, 1e12, "within noise")],
)
def test_a_baseline(workspace, median, spread, change):
    earlier = bench(workspace, *PRODUCT, "--json").json
    earlier["calls"][0] |= {"median_us": median, "spread": spread}
    workspace.write("earlier.json", json.dumps(earlier))
    finished = bench(workspace, *PRODUCT, "--baseline=earlier.json", "--fail-if-slower")
    assert change in finished.stdout.splitlines()[1]
    assert finished.status == (change == "slower")
    other = bench(workspace, "--function=exp", "--input=3xf32=1", "--baseline=earlier.json")
    assert (other.status, "none of these calls" in other.stdout) == (1, True)


def test_a_file_that_is_no_baseline_is_named(workspace):
    workspace.write("verify.json", workspace.call(*PRODUCT, "--json").stdout)
    assert bench(workspace, *PRODUCT, "--baseline=verify.json").refuses("verify.json is not")


def test_the_report_plots_each_call_under_the_ceilings(workspace):
    results = bench(
        workspace, *PRODUCT, "--engine=cpu", "--engine=auto", "--json", "-o", "site"
    ).json
    assert min(results["ceilings"].values()) > 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.goto((workspace.folder / "site" / "index.html").as_uri())
        assert page.locator("#timings tbody tr").count() == 2
        frame = page.locator(".roofline").bounding_box()
        points = [point.bounding_box() for point in page.locator(".point").all()]
    assert len(points) == 2
    for point in points:
        assert 0 < point["x"] - frame["x"] < frame["width"]
        assert 0 < point["y"] - frame["y"] < frame["height"]


def test_a_schedule_changes_the_order_of_sums_and_threads_do_not(workspace):
    def product(*flags):
        inputs = ["90x700xf32=random", "700x300xf32=random"]
        assert workspace.call(
            "--function=matmul", "--output=@c", "--verify", *flags, inputs=inputs
        ).values
        return (workspace.folder / "c").read_bytes()

    assert (
        product("--threads=1")
        == product("--task_topology_group_count=3")
        != product("--tile=8,16,5")
    )
    assert bench(workspace, *PRODUCT, "--tile=8,8").status == 2


def cpus_of(workspace, *flags, **options):
    text = workspace.optape("bench", "--dump_task_topologies", *flags, **options).stdout
    return [
        int(line.split("cpu ")[1].split(",")[0]) for line in text.splitlines() if "# thread" in line
    ]


def test_threads_follow_the_topology(workspace):
    options = {"env": {"HWLOC_SYNTHETIC": "pack:2 numa:1 core:3 pu:2"}}
    assert cpus_of(workspace, "--task_topology_nodes=all", **options) == [0, 2, 4, 6, 8, 10]
    assert cpus_of(workspace, "--task_topology_nodes=1", **options) == [6, 8, 10]
    capped = ["--task_topology_nodes=0,1", "--task_topology_max_group_count=1"]
    assert cpus_of(workspace, *capped, **options) == [0, 6]
    last = max(os.sched_getaffinity(0))
    assert cpus_of(
        workspace, f"--task_topology_cpu_ids={last}", "--task_topology_group_count=4"
    ) == [last]
    for wrong in ["nodes=7", "cpu_ids=9999", "mode=all", "performance_level=best"]:
        assert bench(workspace, *PRODUCT, f"--task_topology_{wrong}").status == 2


def test_threads_follow_the_performance_level(workspace):
    kinds = (
        '<cpukind cpuset="0x3" forced_efficiency="0"/><cpukind cpuset="0x4" forced_efficiency="1"/>'
    )

    def unit(kind, index, mask, inside=""):
        sets = (
            f'cpuset="{mask:#x}" complete_cpuset="{mask:#x}" nodeset="0x1" complete_nodeset="0x1"'
        )
        return f'<object type="{kind}" os_index="{index}" {sets}>{inside}</object>'

    cores = "".join(unit("Core", i, 1 << i, unit("PU", i, 1 << i)) for i in range(3))
    machine = unit("Machine", 0, 7, unit("NUMANode", 0, 7) + cores)
    file = workspace.write("hybrid.xml", f'<topology version="2.0">{machine}{kinds}</topology>')
    for level, cpus in [("low", [0, 1]), ("performance", [2]), ("any", [0, 1, 2])]:
        flag = f"--task_topology_performance_level={level}"
        assert cpus_of(workspace, flag, env={"HWLOC_XMLFILE": str(file)}) == cpus


def test_the_default_keeps_to_the_affinity_mask(workspace):
    one = {min(os.sched_getaffinity(0))}
    finished = workspace.optape(
        "bench", *PRODUCT, "--json", preexec_fn=lambda: os.sched_setaffinity(0, one)
    )
    assert finished.json["threads"] == 1
