"""One bug does not hide the next, however often it strikes."""

from xml.etree import ElementTree

import pytest
import torch

library = torch.library.Library("findings", "DEF")
for name in ("gemm", "other"):
    library.define(name + "(Tensor a, Tensor b) -> Tensor")
    library.impl(name, lambda a, b: a @ b + 1, "CPU")
BIND = "--bind=findings::*=matmul"


@pytest.fixture(scope="module")
def space(shared_workspace):
    with shared_workspace.recording():
        for x in torch.randn(300, 4, 4):
            torch.ops.findings.gemm(x, x)
        torch.ops.findings.other(x, x)
        torch.ops.findings.gemm(x, x.T)
    return shared_workspace


def test_each_operator_and_line_is_shown_once(space):
    printed = space.optape("report", space.tape, BIND, "-o", "site").stdout
    page = (space.folder / "site/index.html").read_text()
    assert printed.count("\nFAIL ") == page.count('<article class="card fail"') == 3
    for text in (printed, page):
        assert "299 more calls of findings.gemm.default at this line have this verdict" in text
        assert "findings.other(x, x)" in text
        assert "findings.gemm(x, x.T)" in text


def test_the_first_of_a_group_are_diagnosed_and_the_others_on_demand(space):
    calls = space.verify(BIND).calls("fail")
    assert len(calls) == 302
    assert [i for i, call in enumerate(calls) if "mismatch" in call] == [0, 1, 2, 3, 4, 300, 301]
    assert "--call" in calls[5]["reason"]
    chosen = space.verify(BIND, "--call", ",".join(call["id"] for call in calls[100:110])).calls()
    assert [(c["mismatch"]["outside"], c["exceeds_hard_bound"]) for c in chosen] == [
        (16, True)
    ] * 10


def test_diagnoses_depend_on_neither_threads_nor_shards(space):
    whole = space.verify(BIND).calls()
    assert space.verify(BIND, "--threads=1").calls() == whole
    for shard in range(3):
        space.write(f"{shard}.json", space.verify(BIND, f"--shard={shard}/3").stdout)
    assert space.optape("merge", "0.json", "1.json", "2.json", "--json").calls() == whole


def test_a_nan_is_a_bug_in_a_call_that_is_not_diagnosed(workspace):
    library.define("broken(Tensor a, Tensor b) -> Tensor")
    library.impl("broken", lambda a, b: a @ b * torch.nan, "CPU")
    with workspace.recording():
        for x in torch.randn(8, 4, 4):
            torch.ops.findings.broken(x, x)
    calls = workspace.verify(BIND, "--threads=1").calls()
    assert [call["non_finite"]["cause"] for call in calls] == ["bug"] * 8


def test_a_suspect_call_shows_in_junit(workspace):
    def truncating(x, weight):
        exact = torch.nn.functional.rms_norm(x.float(), x.shape[-1:], weight.float(), 1e-6)
        return (exact.view(torch.int32) & -65536).view(torch.float32).bfloat16()

    library.define("norm(Tensor x, Tensor weight) -> Tensor")
    library.impl("norm", truncating, "CPU")
    x, weight = torch.randn(64, 512).bfloat16(), torch.randn(512).bfloat16()
    with workspace.recording():
        torch.ops.findings.norm(x, weight)
    flags = ["--bind=findings::norm=rms_norm,eps=1e-6", "--junit=results.xml"]
    for gate, element, status in [([], "skipped", 0), (["--fail-on=suspect"], "failure", 1)]:
        assert workspace.verify(*flags, *gate).status == status
        shown = ElementTree.parse(workspace.folder / "results.xml").find(f"testcase/{element}")
        assert shown.get("message").startswith("suspect: ")
        assert "truncated" in shown.text
