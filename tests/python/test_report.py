"""The report in a real browser, and text from a tape staying text in every form."""

import shlex
from xml.etree import ElementTree

import numpy as np
import pytest

from browsing import offline_page
from forgery import forge

MARKUP = '</script><img src=x onerror="document.title=1">&amp;\x1b[31m\t{{style}}'


@pytest.fixture(scope="module")
def space(shared_workspace):
    x = np.arange(1, 65, dtype=np.float32).reshape(8, 8)
    wrong = -x
    wrong[6:, :2] = 0
    calls = [("aten.abs.default", {"self": x}, [x])] * 300
    calls += [("aten.neg.default", {"self": x}, [wrong]), (f"mine.{MARKUP}", {"x": x}, [x])]
    shared_workspace.tape = shared_workspace.folder / "it's a tape"
    forge(
        shared_workspace.tape, calls, {"file": MARKUP, "line": 7, "code": MARKUP, "module": MARKUP}
    )
    return shared_workspace


@pytest.fixture(scope="module")
def page(space):
    assert space.optape("report", space.tape, "-o", "site").status == 1
    with offline_page() as page:
        page.goto((space.folder / "site/index.html").as_uri())
        yield page


def test_the_failure_comes_first_with_its_line_and_a_command_that_works(space, page):
    assert page.inner_text("h1") == "1 call computed a wrong answer"
    assert page.inner_text("button.pass b") == "300"
    assert page.locator("tr.call td").first.inner_text() == "0:300"
    assert "all within [6:8, 0:2]" in page.inner_text(".card")
    replayed = space.optape(*shlex.split(page.inner_text(".command"))[1:])
    assert "recorded output: fail; replayed output: pass" in replayed.stdout


def test_the_heat_map_is_painted_where_the_errors_are(page):
    pixels = page.evaluate(
        "[...document.querySelector('.heat').getContext('2d').getImageData(0, 0, 8, 8).data]"
    )
    painted = np.reshape(pixels, (8, 8, 4))[..., 3] > 0
    assert np.argwhere(painted).tolist() == [[6, 0], [6, 1], [7, 0], [7, 1]]


def test_the_table_filters_and_pages(page):
    rows = page.locator("tr.call")
    assert rows.count() == 200
    page.click("#more")
    assert rows.count() == 302
    page.fill("#filter", "NEG f32")
    assert rows.count() == 1
    page.fill("#filter", "")
    page.click("button.unchecked")
    assert rows.count() == 1
    assert "onerror" in rows.inner_text()
    page.click("button.unchecked")


def test_markup_stays_text_in_the_page(page):
    assert page.locator("img").count() == 0
    assert page.inner_text(".card pre") == MARKUP.replace("\x1b", r"\x1b").replace("\t", r"\x09")


def test_markup_stays_text_in_the_terminal_and_in_junit(space):
    printed = space.optape("verify", space.tape, "--junit=results.xml").stdout
    assert printed.startswith("Checked 99.6% of 302 computing calls.\nMost often unchecked:")
    assert "\x1b" not in printed + space.optape("list", space.tape).stdout
    suite = ElementTree.parse(space.folder / "results.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["302", "1", "1"]
    assert "<img src=x" in suite.find("testcase/failure").text


def test_a_report_replaces_only_its_own_page(space):
    page = space.write("theirs/index.html", "mine")
    assert space.optape("report", space.tape, "-o", "theirs").status == 2
    assert page.read_text() == "mine"
