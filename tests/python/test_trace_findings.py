"""What a report says about breaks, recompiles, failures, exports and ranks."""

import shutil
import sys
from pathlib import Path

import pytest

from trace_logs import Report, current, public


def test_graph_breaks_are_found_at_the_users_lines(workspace):
    report = Report(workspace, current("graph_breaks.log"))
    breaks = report.findings("graph_break")
    assert len(report.trace["findings"]) == 3
    assert [(b["line"], b["count"], b["compile_ids"]) for b in breaks] == [
        (3, 2, ["0/0", "1/0"]),
        (8, 1, ["3/0"]),
        (10, 1, ["4/0"]),
    ]
    reasons = ["Failed to trace builtin operator", "Data-dependent branching", "graph_break()"]
    for found, reason in zip(breaks, reasons):
        assert reason in found["reason"]
        assert found["file"].endswith("graph_breaks.py")
    costs = [finding["seconds"] for finding in report.trace["findings"]]
    assert costs == sorted(costs, reverse=True)
    assert min(costs) > 0
    assert sum(costs) <= report.trace["compile_seconds"]
    compiles = {one["compile_id"]: one for one in report.trace["compiles"]}
    assert [name for name, one in compiles.items() if one["restarts"]] == ["0/0", "1/0", "4/0"]
    assert compiles["1/0"]["status"] == "empty"


def test_recompiles_and_their_limit(workspace):
    report = Report(workspace, current("recompile_dtype.log"))
    recompiles = report.findings("recompile")
    assert [r["compile_ids"] for r in recompiles] == [["0/1"], ["0/2"], ["0/3"]]
    for found, actual in zip(recompiles, ["Double", "Int", "Long"]):
        assert found["reason"].startswith("tensor 'x' dtype mismatch")
        assert found["reason"].endswith(f"actual {actual}")
        assert found["function"] == "double"
    (failure,) = report.findings("failure")
    assert "Dynamo recompile limit exceeded" in failure["reason"]
    assert report.trace["findings"][0] == failure


def test_dynamic_shapes(workspace):
    report = Report(workspace, current("dynamic_shapes.log"))
    first, second = report.findings("recompile")
    assert "tensor 'x' size mismatch at index 0. expected 4, actual 6" in first["reason"]
    assert "2 <= x.size()[0] <= 16" in second["reason"]
    assert len(report.trace["findings"]) == 2

    def metrics(directory):
        (name,) = [f for f in report.files if f.startswith(f"{directory}/compilation_metrics")]
        return report.text(name)

    assert "s77 &lt;= 16" in metrics("-_0_1_0")
    assert "s77 &gt; 16" in metrics("-_0_2_0")
    assert "Eq(s77, 5)" in metrics("-_1_0_0")
    assert ".size()[0]" in metrics("-_1_0_0")


def test_a_failure_is_escaped(workspace):
    report = Report(workspace, current("backend_failure.log"))
    (failure,) = report.trace["findings"]
    assert "no lowering for <sin> & friends" in failure["reason"] + failure["detail"]
    for page in ("index.html", "failures_and_restarts.html"):
        assert "no lowering for &lt;sin&gt; &amp; friends" in report.text(page)
        assert "<sin>" not in report.text(page)


def test_forward_and_backward_share_an_id(workspace):
    report = Report(workspace, current("backward.log"))
    assert report.has("-_0_0_0/compilation_metrics_25.", "-_0_0_0/bwd_compilation_metrics_34.")
    (only,) = report.trace["compiles"]
    assert (only["cache"]["misses"], report.trace["findings"]) == (3, [])
    assert sum(only["phases"].values()) == pytest.approx(only["seconds"], rel=0.1)


def test_compiled_autograd(workspace):
    report = Report(workspace, current("compiled_autograd.log"))
    (found,) = report.trace["findings"]
    assert (found["line"], found["function"]) == (7, "train")
    assert "Unsupported Tensor.backward() call" in found["reason"]
    assert report.has("0_-_-_0/compiled_autograd_graph", "dump_file/eval_with_key_5.html")
    assert {one["compile_id"]: one["ops"] for one in report.trace["compiles"]}["!0/1/0"] == 16


def test_the_problems_of_exports(workspace):
    draft = Report(workspace, current("draft_export.log"), "--export")
    missing, dependent = draft.findings("export")
    assert "demo.twice.default" in missing["reason"]
    assert ("u1 > 2" in dependent["reason"], dependent["line"]) == (True, 8)
    assert "The export has 2 problems" in draft.text()
    guard = Report(workspace, public("export_guard_added.log"), "--export", "--strict")
    assert ["Eq(s0, 3)" in found["reason"] for found in guard.findings("export")] == [True]
    for report in (draft, guard):
        assert report.has("-_-_-_-/exported_program", "-_-_-_-/symbolic_guard_information")


def test_the_terminal_gets_the_same_findings(workspace):
    lines = workspace.optape("report", current("graph_breaks.log")).stdout.splitlines()
    assert lines[0].startswith("3 graph breaks in ")
    assert any("graph_breaks.py:8: Data-dependent branching" in line for line in lines)


def ranks(workspace, logs, *strays):
    """A report on copies of these logs, by rank. None is an empty one."""
    folder = workspace.folder / "ranks"
    shutil.rmtree(folder, ignore_errors=True)
    for rank, log in logs.items():
        text = "" if log is None else log.read_text()
        folder.mkdir(exist_ok=True)
        (folder / f"dedicated_log_torch_trace_rank_{rank}.log").write_text(text)
    for stray in strays:
        (folder / stray).touch()
    report = Report(workspace, folder, "--all-ranks-html")
    for rank in logs:
        assert f"rank_{rank}/index.html" in report.text()
        assert "collectives_parity.json" in report.text(f"rank_{rank}/index.html")
    assert "collectives_parity.json" not in report.text()
    report.groups = {
        topic: found["groups"]
        for topic, found in report.trace["ranks"].items()
        if topic != "runtime" and found["diverges"]
    }
    assert report.text().count(" diverge across ranks") == len(report.groups)
    return report


def logs_of(name):
    return {int(log.stem.split("_")[5]): log for log in public(name).iterdir()}


def offsets(report, rank):
    graphs = report.json(f"rank_{rank}/collectives_parity.json")["graphs"]
    return {graph["graph"]: graph["offset"] for graph in graphs}


def test_ranks_with_other_ids_and_caches(workspace):
    report = ranks(workspace, {**logs_of("multi_rank_logs"), 1: None})
    assert {"compile_ids", "cache"} <= set(report.groups)
    pids = [event["pid"] for event in report.json("chromium_events.json")]
    assert {pid: pids.count(pid) for pid in pids} == {0: 6, 2: 6, 3: 179}
    assert report.json("rank_1/chromium_events.json") == []


def test_ranks_with_other_collectives(workspace):
    logs = logs_of("multi_rank_schedule")
    report = ranks(workspace, logs)
    schedules = [s for s in report.json("collective_schedules.json") if s["graph"] == "-_0_0_0"]
    assert [(s["rank"], len(s["ops"])) for s in schedules] == [(0, 6), (1, 4), (2, 6)]
    assert report.groups["collectives"] == [[0, 2], [1]]
    assert offsets(report, 1)["-_0_0_0"] == 1
    assert "collectives" not in ranks(workspace, {0: logs[0], 2: logs[2]}).groups


def test_estimated_run_times(workspace):
    logs = logs_of("multi_rank_runtime")
    report = ranks(workspace, {0: logs[0], 1: logs[1]})
    gaps = report.trace["ranks"]["runtime"]
    times = [(round(gap["fastest_ms"], 3), round(gap["slowest_ms"], 3)) for gap in gaps]
    assert times == [(13.806, 14.496)] + [(13.859, 14.552)] * 3
    assert "13.806 ms" in report.text()
    ops = [op for graph in report.json("runtime_estimations.json") for op in graph["ops"]]
    assert {tuple(op) for op in ops} == {("name", "estimated_runtime_ns")}
    report = ranks(workspace, {**logs, 6: logs[5]})
    assert report.trace["ranks"]["runtime"] is None
    assert [5, 6] in report.groups["tensor_metadata"]
    spans = [e for e in report.json("chromium_trace_with_runtime.json") if e["ph"] == "X"]
    assert {span["pid"] for span in spans} == {0, 1, 5, 6}
    assert min(span["dur"] for span in spans) > 0


def test_execution_order(workspace):
    report = ranks(workspace, logs_of("graph_exec_order"))
    assert report.groups["execution_order"] == [[0], [1]]
    assert report.trace["ranks"]["execution_cache"]["diverges"] is False
    assert offsets(report, 0)["-_0_1_0"] == 1


def test_equal_ranks_agree_and_strays_are_ignored(workspace):
    simple, cached = public("simple.log"), public("cache_hit_miss.log")
    assert ranks(workspace, {0: simple, 1: simple}, "another.log", "a.txt").groups == {}
    assert "cache" in ranks(workspace, {0: cached, 1: simple}).groups
    assert ranks(workspace, {0: cached, 1: cached}).groups == {}


def test_a_bare_folder_of_ranks_just_works(workspace):
    report = Report(workspace, current("two_ranks"), "--strict")
    assert report.trace["ranks"]["compile_ids"] == {"diverges": True, "groups": [[0], [1]]}
    (found,) = report.trace["findings"]
    assert (found["kind"], found["logs"]) == ("recompile", ["rank_1"])


def test_ranks_need_a_folder_with_logs(workspace):
    assert workspace.optape("report", ".", "--all-ranks-html").refuses("holds no")
    both = workspace.optape("report", current("two_ranks"), "--all-ranks-html", "--latest")
    assert both.refuses("choose one")


def test_each_compile_has_the_line_of_its_torch_compile(workspace):
    source = """\
        import sys, torch
        @torch.compile(backend="eager")
        def first(x):
            print("a break")
            return x.sin()
        def second(x):
            return x.cos()
        fast = torch.compile(second, backend="aot_eager")
        first(torch.ones(2)), fast(torch.ones(2))
        assert sys.argv[1:] == ["--json", "--", "x"]
    """
    workspace.write("t.py", source)
    words = ["--trace-only", "run", "--json", sys.executable, "t.py", "--json", "--", "x"]
    finished = workspace.optape(*words)
    compiles = finished.json["trace"]["compiles"]
    assert finished.status == 0, finished.stderr
    assert [one["compiled_at"]["line"] for one in compiles] == [2, 2, 8]
    assert {one["runs"] for one in compiles} == {None}
    assert "fast = torch.compile(second" in (workspace.out / "index.html").read_text()
    (log,) = workspace.out.glob("trace/*")
    peer = Path(sys.executable).with_name("tlparse")
    assert workspace.command(peer, log, "--no-browser", "--strict").status == 0
