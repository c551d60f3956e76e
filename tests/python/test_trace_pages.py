"""The pages about a log, in a real browser."""

import difflib
import json
import random
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from browsing import offline_page
from trace_logs import Report, artifact, current, public, read_json, record

MARKUP = '</script></pre>"><img src=x onerror="document.title=1">{{style}}'


@pytest.fixture(scope="module")
def page():
    with offline_page() as page:
        yield page


def visit_all(page, report):
    """Opens each page and checks each link. Yields while on a page."""
    anchors, links = {}, set()
    for file in sorted(report.folder.rglob("*.html")):
        page.goto(file.as_uri())
        anchors[file] = set(page.evaluate("[...document.querySelectorAll('[id]')].map(e => e.id)"))
        links |= set(page.evaluate("[...document.links].map(link => link.href)"))
        yield
    for link in map(urlparse, links):
        if link.scheme == "https":
            continue
        target = Path(unquote(link.path))
        assert (link.scheme, target.is_file()) == ("file", True), link
        assert target.is_relative_to(report.folder)
        if link.fragment and target.name != "graphs.html":
            assert unquote(link.fragment) in anchors[target], link


@pytest.mark.parametrize(
    "words",
    [
        "graph_breaks.log",
        "compiled_autograd.log",
        "backward.log -i",
        "two_ranks",
        "draft_export.log --export",
        "draft_export.log",
        "../public/links.log",
    ],
)
def test_no_page_has_an_error_or_a_dead_link(workspace, page, words):
    name, *flags = words.split()
    assert sum(1 for _ in visit_all(page, Report(workspace, current(name), *flags))) >= 3


def test_markup_stays_text_on_every_page(workspace, page):
    frames = [{"filename": 0, "line": 1, "name": MARKUP, "loc": MARKUP}]
    metrics = dict.fromkeys(["co_name", "co_filename", "fail_type", "fail_reason", MARKUP], MARKUP)
    log = record("str", [MARKUP, 0], frame=None) + record("dynamo_start", {"stack": frames})
    for name in ("dynamo_graph_break_reason", "recompile_reasons", "before_pre_grad_graph", MARKUP):
        log += artifact(name, MARKUP, subgraph_name=MARKUP)
    stacks, maps = {MARKUP: [MARKUP]}, {"preToPost": {MARKUP: [MARKUP]}}
    for name, content in (("kernel_stack_traces", stacks), ("node_mappings", maps)):
        log += artifact(f"inductor_provenance_tracking_{name}", json.dumps(content), "json")
    for kind in ("graph_dump", "dump_file", "inductor_output_code", MARKUP):
        log += record(kind, {"name": MARKUP, "filename": MARKUP}, MARKUP, stack=frames)
    log += record("link", {"name": MARKUP, "url": "javascript:document.title=1"})
    log += record("dynamo_guards", {}, json.dumps([{"code": MARKUP, "user_stack": frames}]))
    log += record("guard_added_fast", {"expr": MARKUP, "user_stack": frames})
    log += record("guard_added", {"expr": MARKUP, "prefix": "eval", "user_stack": frames})
    log += record("missing_fake_kernel", {"op": MARKUP})
    log += record("compilation_metrics", {**metrics, "restart_reasons": [MARKUP]})
    (workspace.folder / "markup.log").write_text(log)
    report = Report(workspace, "markup.log", "-i")
    showing = 0
    for _ in visit_all(page, report):
        assert page.locator("img").count() == 0
        showing += MARKUP in page.text_content("body")
    # graphs.html folds away the lines that two graphs share.
    assert (showing, sum(name.endswith(".html") for name in report.files)) == (9, 10)


def test_findings_filter_and_lead_to_their_compile(workspace, page):
    page.goto((Report(workspace, current("recompile_dtype.log")).folder / "index.html").as_uri())
    shown = page.locator(".finding:visible")
    assert page.inner_text("h1").startswith("1 failure and 3 recompiles in ")
    page.click("button[data-kind=recompile]")
    assert shown.count() == 3
    page.fill("#trace-filter", "actual LONG")
    assert shown.count() == 1
    shown.locator("a.id").click()
    page.click("#compile-0-3 a[href*=compilation_metrics]")
    assert "actual Long" in page.inner_text("body")


def test_provenance_panes_mark_relatives(workspace, page):
    log = "inductor_provenance_jit_debug_handle_log.txt"
    maps = read_json(public("provenance-expected.json"))[log]
    report = Report(workspace, public(log), "-i")
    page.goto((report.folder / "provenance_tracking_-_0_0_0.html").as_uri() + "?token=7")
    panes = page.locator(".pane")

    def marked(pane, name):
        lines = panes.nth(pane).locator(f".{name}").all()
        return {int(line.get_attribute("data-line")) for line in lines}

    for line, posts in maps["pyCodeToPost"].items():
        panes.nth(2).locator(f"[data-line='{line}']").click()
        assert marked(1, "kept") == set(posts)
        assert marked(0, "kept") == {
            x for post in posts for x in maps["postToPre"].get(str(post), [])
        }
    line, posts = next(iter(maps["preToPost"].items()))
    panes.nth(0).locator(f"[data-line='{line}']").hover()
    assert marked(1, "pointed") == set(posts)
    page.click(".source a")
    assert page.url.endswith("index.html?token=7")


def test_graphs_are_searched_and_compared(workspace, page):
    before = [f"x{i} = op({i})" for i in range(300)]
    after = [line for line in before if random.Random(line).random() > 0.05]
    after[100:100] = ["y = needle(1)", "z = y"]
    texts = ["\n".join(lines) for lines in (before, after)]
    log = "".join(record("dynamo_output_graph", {}, text, frame=i) for i, text in enumerate(texts))
    (workspace.folder / "two.log").write_text(log)
    page.goto((Report(workspace, "two.log").folder / "graphs.html").as_uri())
    page.wait_for_selector("#diff .added")
    changes = list(difflib.ndiff(before, after))
    for sign, name in (("-", "removed"), ("+", "added")):
        expected = [line[2:] for line in changes if line[0] == sign]
        assert page.locator(f"#diff .{name}").all_text_contents() == expected
    page.fill("#search", "NEEDLE")
    assert page.inner_text("#hits li") == "[1/0] dynamo_output_graph_1.txt:101 y = needle(1)"
