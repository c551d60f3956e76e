"""The files of a report on one log, beside those of the real tlparse."""

import gzip
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from harness import OPTAPE, size_of
from trace_logs import (
    Report,
    artifact,
    current,
    files_in,
    public,
    read_json,
    record,
    without_environment,
)

TLPARSE = Path(sys.executable).with_name("tlparse")
PROVENANCE = {
    "aot_cuda_log": ("-_-_-_-", "before_pre_grad_graph_0", "after_post_grad_graph_6", 12),
    "aot_debug_handle_log": ("-_-_-_-", "before_pre_grad_graph_0", "after_post_grad_graph_6", 10),
    "aot_log_old": ("-_-_-_-", "inductor_pre_grad_graph_0", "inductor_post_grad_graph_8", 11),
    "jit_log": ("-_0_0_0", "before_pre_grad_graph_1", "after_post_grad_graph_8", 13),
    "jit_debug_handle_log": ("-_0_0_0", "before_pre_grad_graph_1", "after_post_grad_graph_11", 14),
}
LOGS = [
    "artifacts",
    "autotune_with_compile_id",
    "cache_hit_miss",
    "comp_failure",
    "comp_metrics",
    "export_guard_added",
    "links",
    "simple",
    "simple_corrupted_json",
]
RANKS = ["graph_exec_order", "multi_rank_logs", "multi_rank_runtime", "multi_rank_schedule"]
CURRENT = {
    "graph_breaks": ("0/0 0/0_1 1/0 1/0_1 2/0 3/0 4/0 4/0_1 5/0", 124, 78),
    "recompile_dtype": ("0/0 0/1 0/2 0/3", 52, 27),
    "dynamic_shapes": ("0/0 0/1 0/2 1/0", 85, 55),
    "backend_failure": ("0/0", 14, 9),
    "backward": ("0/0", 183, 44),
    "compiled_autograd": ("0/0 0/0_1 !0/-/- !0/1/0", 48, 61),
    "two_ranks/dedicated_log_torch_trace_rank_0_dx7kg66f": ("0/0", 20, 13),
    "two_ranks/dedicated_log_torch_trace_rank_1_4c6p1ljx": ("0/0 0/1", 43, 26),
    "draft_export": ("", 0, 7),
}


@pytest.mark.parametrize(
    "words",
    [
        *(f"{name}.log" for name in LOGS),
        *(f"inductor_provenance_{name}.txt -i" for name in [*PROVENANCE, "extended_log"]),
        *(f"{name} --all-ranks-html" for name in RANKS),
        *(f"../torch-2.13/{name}.log -i" for name in list(CURRENT)[:-1]),
        "simple.log --plain-text",
        "export_guard_added.log --export",
    ],
)
def test_every_file_of_tlparse_is_written_and_its_data_are_equal(workspace, words):
    name, *flags = words.split()
    # optape leaves the values of variables out, so tlparse is given logs without them.
    plain = workspace.folder / "plain" / public(name).name
    for log in sorted(public(name).iterdir()) if public(name).is_dir() else [public(name)]:
        copy = plain / log.name if public(name).is_dir() else plain
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(without_environment(log))
    peer = workspace.command(TLPARSE, plain, "--no-browser", "-o", "theirs", *flags)
    assert peer.status == 0, peer.stderr
    ours, theirs = Report(workspace, public(name), *flags), workspace.folder / "theirs"
    assert files_in(theirs) - ours.files == set()
    for file in files_in(theirs):
        if file.endswith((".txt", "raw.log")):
            assert (ours.folder / file).read_bytes() == (theirs / file).read_bytes(), file
        elif file.endswith("compile_directory.json"):
            listed = ours.json(file)
            for shown, entry in read_json(theirs / file).items():
                kept = [a for a in listed[shown]["artifacts"] if "torch_version" not in a["name"]]
                assert kept == [a for a in entry["artifacts"] if "torch_version" not in a["name"]]
        elif file.endswith("raw.jsonl"):
            lines = [(f / file).read_text().splitlines() for f in (ours.folder, theirs)]
            # tlparse's string table for a rank keeps those of the ranks before.
            first = int(file.startswith("rank_"))
            for our_line, their_line in list(zip(*lines, strict=True))[first:]:
                if '"torch_version"' not in their_line:
                    assert roughly(our_line) == roughly(their_line)
        elif file.endswith(".json") and ours.text(file) != (theirs / file).read_text():
            assert comparable(ours.folder / file) == comparable(theirs / file), file


def roughly(text):
    """tlparse reads the last digit of a float wrongly."""
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.12g}"))


def comparable(path):
    """Without what follows the order of tlparse's hash tables."""
    content = roughly(path.read_text())
    if path.name == "collectives_parity.json":
        return content["graphs"]
    if path.name == "chromium_trace_with_runtime.json":
        spans = [event for event in content if event["ph"] == "X"]
        return sorted((e["pid"], e["args"]["graph"], e["name"], e["dur"]) for e in spans)
    if path.name in (
        "chromium_events.json",
        "collective_schedules.json",
        "runtime_estimations.json",
    ):
        return sorted(json.dumps(event, sort_keys=True) for event in content)
    return content


@pytest.mark.parametrize("name", ["simple", "simple_corrupted_json"])
def test_a_simple_log(workspace, name):
    report = Report(workspace, public(f"{name}.log"))
    kinds = "aot_forward_graph dynamo_output_graph inductor_post_grad_graph inductor_output_code"
    assert report.has(*(f"-_0_0_0/{kind}" for kind in kinds.split()))
    assert len(report.envelopes()) == 15
    assert len(report.envelopes()[0]["string_table"]) == 12
    is_whole = name == "simple"
    assert len(report.json("chromium_events.json")) == 49 + is_whole
    assert report.trace["logs"][0]["lost"] == 1 - is_whole
    strict = workspace.optape("report", public(f"{name}.log"), "--strict")
    assert strict.status == 1 - is_whole
    assert (workspace.folder / "tl_out/index.html").exists() == is_whole


def test_metrics_failures_caches_and_links(workspace):
    metrics = Report(workspace, public("comp_metrics.log"), "--strict")
    assert sorted(name[9:13] for name in metrics.files if name.startswith("payloads/")) == [
        "1172",
        "29e3",
        "e18e",
    ]
    assert sum(one["restarts"] for one in metrics.trace["compiles"]) == 2
    failure = Report(workspace, public("comp_failure.log"), "--strict")
    assert "broken backend" in failure.text("failures_and_restarts.html")
    assert "BackendCompilerFailed" in failure.findings("failure")[0]["reason"]
    cache = Report(workspace, public("cache_hit_miss.log"), "--strict")
    assert cache.trace["cache"] == {"hits": 1, "misses": 2, "bypasses": 3}
    links = Report(workspace, public("links.log")).json("compile_directory.json")
    artifacts = [a for entry in links.values() for a in entry["artifacts"]]
    assert [a["number"] for a in artifacts if a["name"] == "manifold_url"] == [1]


@pytest.mark.parametrize("name", CURRENT)
def test_the_ids_events_and_lines_of_current_logs(workspace, name):
    ids, events, lines = CURRENT[name]
    report = Report(workspace, current(f"{name}.log"), "--strict")
    assert set(report.json("compile_directory.json")) == {f"[{i}]" for i in [*ids.split(), "-/-"]}
    assert len(report.json("chromium_events.json")) == events
    assert len(report.envelopes()) == lines


@pytest.mark.parametrize("name", PROVENANCE)
def test_provenance_maps(workspace, name):
    log = f"inductor_provenance_{name}.txt"
    directory, before, after, number = PROVENANCE[name]
    report = Report(workspace, public(log), "--inductor-provenance")
    mappings = f"inductor_provenance_tracking_node_mappings_{number}.json"
    assert report.has(*(f"{directory}/{x}" for x in (f"{before}.txt", f"{after}.txt", mappings)))
    page = report.text(f"provenance_tracking_{directory}.html")
    maps = re.search(r'<script id="lineMappings"[^>]*>(.*?)</script>', page, re.DOTALL)[1]
    assert json.loads(maps) == read_json(public("provenance-expected.json"))[log]


def test_kernel_stacks_are_readable(workspace):
    report = Report(workspace, public("inductor_provenance_extended_log.txt"), "-i")
    (name,) = [name for name in report.files if name.endswith("_readable.html")]
    assert name in report.text()
    assert "line 1\n  foo()" in report.text(name)


def test_gzip_crlf_and_a_collectors_prefix_change_nothing(workspace):
    plain = Report(workspace, current("graph_breaks.log"), folder="plain")
    text = current("graph_breaks.log").read_bytes()
    forms = {
        "a.gz": gzip.compress(text[:5000]) + gzip.compress(text[5000:]),
        "crlf.log": b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        "préfixé.log": re.sub(rb"(?m)^V", b"[node 3]: V", text),
    }
    for name, content in forms.items():
        (workspace.folder / name).write_bytes(content)
        report = Report(workspace, name, "--strict")
        assert (report.files, report.trace["findings"]) == (plain.files, plain.trace["findings"])


@pytest.mark.parametrize("packs", [bytes, gzip.compress])
def test_a_truncated_log_gives_a_report_and_says_what_was_lost(workspace, packs):
    content = packs(current("graph_breaks.log").read_bytes())
    (workspace.folder / "cut.log").write_bytes(content[: len(content) // 2])
    report = Report(workspace, "cut.log")
    (log,) = report.trace["logs"]
    assert (log["truncated"], log["lost"]) == (True, 1)
    assert "1 record" in report.run.notices
    assert "1 record" in report.text()
    assert report.findings("graph_break")
    assert workspace.optape("report", "cut.log", "--strict").refuses("cut.log")


def test_names_stay_inside_the_folder(workspace):
    names = ["../../up", "/etc/absolute", "..", "a\nb", "x" * 400, "nul\0"]
    kinds = ["graph_dump", "dump_file", "optimize_ddp_split_child"]
    log = "".join(record(kind, {"name": name}, "text") for kind in kinds for name in names)
    log += "".join(artifact(name, "text") for name in names)
    log += record("inductor_output_code", {"filename": "../../../up.py"}, "code")
    log += record("other", {}, "text").replace("1cb251ec", "../../x/")
    workspace.write("deep/names.log", log)
    report = Report(workspace, "deep/names.log", folder="deep/er/out")
    inside = {f"deep/er/out/{name}" for name in report.files}
    assert files_in(workspace.folder) - inside == {"deep/names.log"}
    assert sum(name.startswith("-_0_0_0/") for name in report.files) == 19


def test_unknown_kinds_are_kept_and_listed(workspace):
    workspace.write("new.log", record("from_the_future", {"a": float("nan")}, "its payload"))
    report = Report(workspace, "new.log", "--strict", "--verbose")
    assert report.trace["logs"][0]["unknown_kinds"] == {"from_the_future": 1}
    assert "new.log:1: unknown kind from_the_future" in report.run.stderr
    assert report.text(report.envelopes()[1]["payload_filename"]) == "its payload"


def test_the_files_of_vllm_are_grouped_by_subgraph(workspace):
    log = ""
    for piece in (0, 1):
        start = {"piecewise_index": piece, "compile_range_start": 1, "compile_range_end": 8}
        log += artifact("vllm_piecewise_compile_start", json.dumps(start), "json")
        for step in "ab":
            log += record("graph_dump", {"name": f"vllm_post_grad.{step}"}, f"{step} = {piece}")
    workspace.write("vllm.log", log + artifact("more", "text", subgraph_name="body_0"))
    index = Report(workspace, "vllm.log").text()
    order = ["subgraph 0, sizes 1 to 8", "b_2.txt", "subgraph 1, sizes", "b_5.txt", "body_0"]
    index = index.partition("<h2>Compile ids")[2]
    assert sorted(order, key=index.index) == order
    assert index.count("graphs.html#") == 2


def test_vllm_is_summarised_by_compile_range(workspace):
    log = artifact("vllm_compilation_config", json.dumps({"model": "<tiny>"}), "json")
    for second, (piece, first, last) in enumerate([(0, 1, 512), (0, 8, 8), (2, 1, 512)]):
        start = {"submod_name": f"submod_{piece}", "is_cudagraph_capture_size": first == last}
        start |= {"compile_range_start": first, "compile_range_end": last}
        log += artifact("vllm_piecewise_compile_start", json.dumps(start), "json")
        log += artifact("before_post_grad_graph", f"before {second}", frame=None)
        late = record("graph_dump", {"name": "vllm_post_grad.0.Fusion"}, f"after {second}")
        log += late.replace("10:00:00", f"10:00:0{second + 1}")
    workspace.write("vllm.log", log)
    report = Report(workspace, "vllm.log")
    vllm = report.trace["logs"][0]["vllm"]
    assert vllm["config"] == {"model": "<tiny>"}
    assert [
        (
            one["end"],
            one["cuda_graph"],
            [(p["name"], round(p["seconds"])) for p in one["subgraphs"]],
        )
        for one in vllm["ranges"]
    ] == [(512, False, [("submod_0", 1), ("submod_2", 3)]), (8, True, [("submod_0", 2)])]
    summary = report.text().partition('<section id="vllm">')[2].partition("</section>")[0]
    assert "sizes 1 to 512: 2 subgraphs in 4.0 s" in summary
    assert "&lt;tiny&gt;" in summary
    first_pass = ",".join(hashlib.md5(text).hexdigest() for text in (b"before 1", b"after 1"))
    assert f"graphs.html#{first_pass}" in summary


def test_a_report_grows_in_step_with_a_log_that_compiles_one_id_again_and_again(workspace):
    def size(times):
        compile_once = artifact("graph", "x") + record("compilation_metrics", {"co_name": "f"})
        workspace.write("again.log", compile_once * times)
        return size_of(Report(workspace, "again.log", folder=f"out{times}").folder)

    assert size(600) < 3.2 * size(200)


def test_a_log_needs_no_command(workspace):
    assert workspace.optape("--no-browser", "-o", "here", public("simple.log")).status == 0
    assert workspace.optape(public("simple.log"), "--no-browser").status == 0
    assert files_in(workspace.folder / "here") == files_in(workspace.folder / "tl_out") != set()


def test_overwrite_replaces_a_report_and_nothing_else(workspace):
    assert workspace.optape("report", public("simple.log")).status == 0
    workspace.write("tl_out/notes.txt", "mine")
    assert workspace.optape("report", public("links.log")).refuses("--overwrite")
    again = Report(workspace, "tl_out/raw.log", folder="tl_out")
    assert again.text("raw.log") == public("simple.log").read_text()
    other = Report(workspace, public("links.log"), folder="tl_out")
    assert other.files == Report(workspace, public("links.log")).files | {"notes.txt"}


def test_latest_header_and_compile_id_flags(workspace):
    old = workspace.write("logs/old.log", artifact("old", "text"))
    workspace.write("logs/any name", artifact("new", "text", frame=None, stack=[]))
    os.utime(old, (1, 1))
    report = Report(workspace, "logs", "--latest", "--custom-header-html", "<b id=mine>x</b>")
    assert report.has("-_-_-_-/new_0.txt")
    assert "<b id=mine>x</b>" in report.text()
    strict = workspace.optape("report", "logs", "--latest", "--strict-compile-id")
    assert strict.refuses("has no compile id")


def test_what_is_no_log_is_refused(workspace):
    workspace.write("words.log", "some\nwords\n")
    assert workspace.optape("report", "words.log").refuses("words.log is no log of torch.compile")
    assert not (workspace.folder / "tl_out").exists()


def test_the_server_gives_the_report_and_nothing_else(workspace):
    workspace.write("secret.txt", "outside")
    workspace.write("tl_out/private.txt", "beside")
    command = [OPTAPE, "report", public("simple.log"), "--overwrite", "--serve", "--port=0"]
    with subprocess.Popen(command, cwd=workspace.folder, stderr=subprocess.PIPE, text=True) as run:
        try:
            line = next(line for line in run.stderr if "serving" in line)
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)/", line)[1])

            def get(path, **headers):
                connection = HTTPConnection("127.0.0.1", port)
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                return response.status, response.read()

            assert get("/") == (200, (workspace.folder / "tl_out/index.html").read_bytes())
            assert get("/raw.log?token=1") == (200, public("simple.log").read_bytes())
            for path in ("/../secret.txt", "/%2e%2e/secret.txt", "/private.txt", "/-_0_0_0"):
                assert get(path)[0] == 404
            assert get("/", Host="elsewhere.example")[0] == 403
            assert f"0100007F:{port:04X}" in Path("/proc/net/tcp").read_text()
        finally:
            run.send_signal(signal.SIGINT)
    assert run.returncode == 0
