"""Where NaN and infinities come from."""

import pytest
import torch

from harness import recorded, size_of
from sabotage import spoiling

INF = torch.inf


def causes(run):
    found = [(c["op"].split(".")[1], c.get("non_finite")) for c in run.calls()]
    return [(op, f"{one['value']} {one['cause']}") for op, one in found if one]


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (torch.sqrt, [1, -1], "nan domain"),
        (torch.log, [2, 0], "inf domain"),
        (torch.reciprocal, [2, 0], "inf domain"),
        (torch.exp, [0, 100], "inf overflow"),
        (torch.exp, [0, 1000], "inf overflow"),
        (torch.Tensor.half, [1, 1e6], "inf overflow"),
        (lambda x: x - x, [1, INF], "nan domain"),
        (lambda x: x.softmax(0), [-INF, -INF], "nan domain"),
        (torch.acosh, [2, 0.5], "nan domain"),
    ],
)
def test_the_cause_is_told_and_later_calls_only_pass_it_on(workspace, function, values, expected):
    x = torch.tensor(values, dtype=torch.float32)
    with workspace.recording():
        function(x).neg().neg()
    run = workspace.verify()
    passed_on = expected.split()[0] + " passed_on"
    assert [cause for _, cause in causes(run)] == [expected, passed_on, passed_on]
    assert run.json["first_non_finite"]["id"] == run.calls()[0]["id"]
    assert workspace.verify("--fail-on=inf").status == 1
    assert workspace.verify("--fail-on=nan").status == expected.startswith("nan")


def test_a_bug_is_told_from_those_even_beside_a_nan_that_is_passed_on(workspace):
    x = torch.tensor([torch.nan, 1, 2])
    with spoiling("tanh", lambda y: y[2].fill_(torch.nan)), workspace.recording():
        x.tanh()
    assert causes(workspace.verify()) == [("tanh", "nan bug")]
    assert "NaN arises here from a bug" in workspace.optape("verify", workspace.tape).stdout


def test_masks_are_no_finding(workspace):
    scores, keep = torch.randn(4, 4), torch.ones(4, 4).tril()
    lowest = (1 - keep) * torch.finfo(torch.float32).min
    with workspace.recording():
        for mask in (torch.full((4, 4), -INF).triu(1), keep.log(), lowest + lowest, lowest.half()):
            (scores + mask).log_softmax(-1)
        scores.masked_fill(keep == 0, -INF).softmax(-1)
    run = workspace.verify("--fail-on=inf")
    assert (run.status, causes(run)) == (0, [])


def test_a_nan_in_the_data_is_named_where_it_comes_in(workspace):
    batch, weight = torch.tensor([[1, torch.nan]]), torch.ones(2, 3)
    with workspace.recording():
        (batch @ weight).expand(3, 3) @ weight.T
    assert causes(workspace.verify()) == [("mm", "nan input"), ("mm", "nan passed_on")]


def test_a_nan_in_the_data_is_named_where_it_takes_over_a_result(workspace):
    batch = torch.tensor([1, torch.nan, 3])
    with workspace.recording():
        batch.tanh().nansum()
    assert workspace.verify("--fail-on=nan").status == 0
    with workspace.recording():
        batch.tanh().sum().neg()
    run = workspace.verify("--fail-on=nan")
    assert (run.status, causes(run)[1:]) == (1, [("sum", "nan input"), ("neg", "nan passed_on")])


@pytest.mark.parametrize("exponent", [0.5, -0.5])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_root_as_a_power_at_the_edges(workspace, dtype, exponent):
    x = torch.tensor([-INF, -0.0, 0.0, INF, -1, *range(1, 60)], dtype=dtype)
    with workspace.recording():
        x**exponent
    assert len(workspace.verify().calls("pass")) == 1
    with spoiling("pow", lambda y: y[2].fill_(1)), workspace.recording():
        x**exponent
    assert len(workspace.verify().calls("fail")) == 1


TRAINING = """
class Length(torch.nn.Module):
    def forward(self, x):
        return x.square().sum(-1).sqrt()  # the line

model = torch.nn.Sequential(torch.nn.Linear(512, 512, bias=False), Length())
optimizer = torch.optim.AdamW(model.parameters())
for step in range(1000):
    batch = torch.randn(16, 512)
    batch[0] *= step != 200
    try:
        model(batch).mean().backward()
    except Exception:
        print("swallowed")
    optimizer.step()
    optimizer.zero_grad()
    print(step)
"""


def test_a_flight_recorder_names_a_nan_of_the_backward_pass(workspace):
    run = workspace.run(TRAINING, "--stop-on=nan", "--keep-last=200")
    assert (run.status, run.stdout.split('{"')[0].split()[-1]) == (1, "199")
    first = run.json["first_non_finite"]
    assert (first["step"], first["module"], first["backward"]) == (200, "1", "PowBackward0")
    assert first["code"].endswith("# the line")
    assert first["non_finite"]["cause"] == "domain"
    assert first["id"] == recorded(workspace.out)[-1].id
    assert "--stop-on stopped the program" in run.notices
    assert size_of(workspace.out) < 100e6


def test_stopping_on_inf_comes_one_call_sooner_and_passes_masks(workspace):
    program = """
        torch.zeros(3).masked_fill(torch.ones(3).bool(), -torch.inf)
        x = torch.full([3], 1e30).square()
        x - x
    """
    assert workspace.run(program, "--stop-on=inf").calls()[-1]["op"] == "aten.pow.Tensor_Scalar"
    stopped = workspace.run(program, "--stop-on=nan", "--overwrite")
    assert stopped.calls()[-1]["op"] == "aten.sub.Tensor"


DISCARDING = """
    x = torch.tensor([0.0, 100.0])
    torch.where(x > 20, x, x.exp().log1p())
    torch.where(x > 0, (x.log() / 2).long() + 1, 0)
    (1 / x).masked_fill(x == 0, 0).sum()
"""


@pytest.mark.parametrize(
    ("ending", "first"),
    [
        ("pass", None),
        ("x.exp()", "exp"),
        ("x.log().neg()", "log"),
        ("y = x.exp(); y.clamp(max=9); y.sum(); print('went', 'on')", "exp"),
        ("x.exp().rsqrt(); print('went', 'on')", "exp"),
    ],
)
def test_only_an_infinity_that_is_not_discarded_counts(workspace, ending, first):
    run = workspace.run(f"{DISCARDING}    {ending}\n", "--stop-on=inf")
    origins = [pair for pair in causes(run) if "passed_on" not in pair[1]]
    assert origins[:3] == [(op, "inf discarded") for op in ("exp", "log", "reciprocal")]
    assert [op for op, _ in origins[3:]] == ([first] if first else [])
    assert run.status == bool(first) == (f"after aten.{first}." in run.notices)
    assert (run.json.get("first_non_finite") is None) == (first is None)
    assert "went on" not in run.stdout + run.stderr


def test_a_program_that_outlives_the_stop_is_ended(workspace):
    program = """
        import time
        try:
            torch.tensor(-1.0).sqrt()
        except BaseException:
            time.sleep(500)
    """
    run = workspace.run(program, "--stop-on=nan")
    assert (run.status, run.json["first_non_finite"]["op"]) == (1, "aten.sqrt.default")
