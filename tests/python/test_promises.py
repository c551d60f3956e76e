"""What the user docs show keeps working, and what users stored keeps opening."""

import numpy as np

import optape
from interface import FIXTURE, describe, is_documented


def test_the_interface_is_as_pinned(workspace):
    pinned = set(FIXTURE.with_name("interface.txt").read_text().splitlines())
    present = describe(workspace)
    assert pinned - present == set(), "to break these, put an upgrade step in CHANGELOG.md"
    documented = set(filter(is_documented, present))
    assert documented - pinned == set(), "the docs show these, so add them to interface.txt"


def test_a_tape_of_format_1_opens_whole(workspace):
    verified = workspace.verify(source=FIXTURE)
    assert [(call["op"], call["verdict"], call["rank"]) for call in verified.calls()] == [
        ("aten.mm.default", "pass", 0),
        ("aten.add_.Tensor", "pass", 0),
        ("aten.cat.default", "pass", 0),
        ("aten.log.default", "pass", 0),
        ("aten.sin.default", "fail", 0),
        ("aten.embedding.default", "pass", 0),
        *[("aten.sum.default", "pass", 0)] * 4,
        ("kernels.scaled", "pass", 0),
        ("aten.neg.default", "pass", 1),
        ("aten.exp.default", "incomplete", 1),
    ]
    calls = {call.op: call for call in optape.open(FIXTURE)}
    x = np.arange(6, dtype="f4").reshape(2, 3)
    np.testing.assert_array_equal(calls["aten.mm.default"].arguments["mat2"], x.T)
    np.testing.assert_array_equal(calls["aten.mm.default"].results[0], x @ x.T)
    np.testing.assert_array_equal(calls["aten.add_.Tensor"].writes["self"].astype("f4"), x + 0.5)
    np.testing.assert_array_equal(calls["aten.neg.default"].results[0], -x * (1 + 2j))
    np.testing.assert_array_equal(calls["aten.exp.default"].arguments["self"], x)
    sums = [call for call in optape.open(FIXTURE) if "sum" in call.op]
    assert [call.arguments["self"].sum() for call in sums] == [65536, 65536, 65536, 65537]
    assert verified.calls()[0]["code"] == "x @ x.T"
