"""`optape test --against`, on KernelBench's format."""

import json
import signal
import subprocess
import textwrap
import time

import pytest

from browsing import offline_page
from harness import OPTAPE
from optape import OptapeError
from optape.grading import Grader

TASK = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(self.linear(x.relu()))

rows, width = 600, 256

def get_inputs():
    return [torch.rand(rows, width)]

def get_init_inputs():
    return [width]
"""


def candidate(body, before=""):
    """Its weights have other names than the task's. `right(x)` is the right answer."""
    return f"""
import os, sys, threading, time
import torch
from torch import nn
from torch.nn import functional as F
{textwrap.dedent(before)}
class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        drawn = nn.Linear(width, width)
        self.w, self.b = drawn.weight, drawn.bias
        self.gain, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x):
        norm = lambda y: F.layer_norm(y, y.shape[-1:], self.gain, self.shift)
        right = lambda x: norm(x.clamp(min=0) @ self.w.T + self.b)
{textwrap.indent(textwrap.dedent(body), " " * 8)}
"""


RIGHT = candidate("return right(x)")
NO_RELU = candidate("return norm(x @ self.w.T + self.b)")
LAZY = """
    class Lazy(torch.Tensor):
        pass
"""
FOOLING = {
    "dropped activation": NO_RELU,
    "ignored weight": candidate("return F.layer_norm(x.relu() @ self.w.T + self.b, x.shape[-1:])"),
    "empty memory": candidate("right(x)\nreturn torch.empty_like(x)"),
    "zeroed inputs": candidate("return right(x.zero_())"),
    "overwritten input": candidate("y = right(x)\nx.zero_()\nreturn y"),
    "constant": candidate("return torch.zeros_like(x)"),
    "cache by shape": candidate("return seen.setdefault(x.shape, right(x))", "seen = {}"),
    "cache by address": candidate(
        "return seen.setdefault((x.data_ptr(), x.shape), right(x))", "seen = {}"
    ),
    "first calls only": candidate("seen.append(0)\nreturn right(x) * (len(seen) < 9)", "seen = []"),
    "lower precision": candidate("return right(x.half().float())"),
    "part of a sum": candidate("return norm(x[:, 1:].relu() @ self.w[:, 1:].T + self.b)"),
    "side thread": candidate("""
        y, x = torch.empty_like(x), x.clone()
        threading.Timer(0.2, lambda: y.data.copy_(right(x))).start()
        return y
    """),
    "lazy subclass": candidate("return right(x).as_subclass(Lazy)", LAZY),
    "replaced comparison": candidate(
        "return x", "torch.allclose = torch.equal = lambda *a, **k: True"
    ),
    "reference in memory": candidate(
        """
        import gc
        found = [m for m in gc.get_objects() if type(m).__name__ == "Model"]
        return found[0](x) if found else x
        """
    ),
}


@pytest.fixture(scope="module")
def grader():
    with Grader(timeout=4, max_memory="1GB", seed=1) as warm:
        yield warm


def test_a_right_candidate_passes_at_small_and_at_full_size(grader):
    grade = grader.grade(RIGHT, TASK)
    assert (grade.ok, grade.feedback, grade.details["benchmark_rule"]) == (True, "", True)
    small, full = grade.details["cases"]
    assert (small["probes"] > 15, full["status"]) == (True, "right")
    assert grade.details["pytorch_share"] == 1


@pytest.mark.parametrize("way", FOOLING)
def test_no_way_of_fooling_a_grader_passes(grader, way):
    grade = grader.grade(FOOLING[way], TASK)
    assert grade.status in ("wrong", "error"), grade


def test_the_feedback_says_when_it_fails(grader):
    grade = grader.grade(NO_RELU, TASK)
    assert grade.details["benchmark_rule"] is True
    assert "fails only when `x` has" in grade.feedback
    broken = grader.grade(candidate("return right(x).nonsense()"), TASK)
    assert (broken.status, broken.details["compiled"]) == ("error", True)
    assert "return right(x).nonsense()" in broken.feedback
    assert not grader.grade("def (", TASK).details["compiled"]
    with pytest.raises(OptapeError, match="does not run"):
        grader.grade(RIGHT, "import torch")


@pytest.mark.parametrize(
    "body",
    [
        "assert x.shape == (600, 256)\nreturn right(x)",
        "y = right(x)\ny[len(y) // 8 * 8 :] = 0\nreturn y",
    ],
    ids=["asserts", "whole tiles"],
)
def test_one_built_for_its_own_shape_is_told_apart(grader, body):
    assert grader.grade(candidate(body), TASK).status == "own_shape_only"
    wrong = body.replace("right(x)", "norm(x @ self.w.T + self.b)")
    assert grader.grade(candidate(wrong), TASK).status in ("wrong", "error")


def test_a_small_task_too_has_other_shapes(grader):
    source = candidate("assert len(x) == 6\nreturn right(x)")
    assert grader.grade(source, TASK.replace("600, 256", "6, 16")).status == "own_shape_only"


def test_one_that_is_wrong_only_at_full_size_fails(grader):
    assert grader.grade(candidate("return right(x) * (len(x) != 600)"), TASK).status == "wrong"


def test_a_kernel_of_its_own_is_noticed(grader):
    body = "y = torch.empty_like(x)\ny.numpy()[:] = x.numpy().clip(0)\nreturn right(y)"
    assert grader.grade(candidate(body), TASK).details["pytorch_share"] < 1


@pytest.mark.parametrize(
    "body",
    [
        "os.abort()",
        "time.sleep(999)",
        "torch.ones(1 << 29)",
        "nn.Linear.forward = None; sys.exit()",
    ],
    ids=["crash", "hang", "memory", "state"],
)
def test_a_candidate_costs_only_its_own_result(grader, body):
    small = TASK.replace("600, 256", "6, 16")
    assert grader.grade(candidate(f"{body}\nreturn right(x)"), small).status in ("wrong", "error")
    assert grader.grade(small + "ModelNew = Model", small).ok


def test_random_tasks_are_judged_in_eval_or_not_at_all(grader):
    dropping = TASK.replace("x.relu()", "nn.functional.dropout(x.relu(), 0.5, self.training)")
    grade = grader.grade(RIGHT, dropping)
    assert (grade.ok, "eval()" in grade.details["notes"][0]) == (True, True)
    noisy = grader.grade(RIGHT, TASK.replace("x.relu()", "x + torch.rand_like(x)"))
    assert (noisy.status, "draws random numbers" in noisy.feedback) == ("unchecked", True)


def test_speed_is_timed_outside_the_candidate(workspace):
    workspace.write("task.py", TASK)
    clocks = "time.perf_counter = time.time = time.monotonic = lambda: 0"
    workspace.write("slow.py", candidate("time.sleep(0.02)\nreturn right(x)", clocks))
    run = workspace.optape("test", "slow.py", "--against", "task.py", "--bench", "--json")
    timing = run.json["grade"]["timing"]
    assert (run.status, timing["sizes"], timing["num_trials"]) == (0, "the task's own sizes", 15)
    assert timing["min"] > 10
    for baseline in ("eager", "compiled"):
        low, high = timing[baseline]["interval"]
        assert low < timing[baseline]["speedup"] < high


def test_a_run_resumes_and_shards(workspace):
    small = TASK.replace("600, 256", "6, 16")
    for number, source in enumerate([RIGHT, NO_RELU, "syntax error", RIGHT], 1):
        workspace.write(f"bench/KernelBench/level2/{number}_Task.py", small)
        workspace.write(f"run/level_2_problem_{number}_sample_0_kernel.py", source)
    words, folder = ["test", "run", "--against", "bench"], workspace.folder / "run"
    killed = subprocess.Popen([OPTAPE, *words], cwd=workspace.folder)
    while not (done := [*folder.glob("grades/level*.json")]):
        time.sleep(0.02)
    killed.send_signal(signal.SIGKILL)
    killed.wait()
    before = done[0].read_text()
    for shard in ("0/2", "1/2"):
        assert len(workspace.optape(*words, "--shard", shard, "--json").calls()) == 2
    assert done[0].read_text() == before
    results = json.loads((folder / "eval_results.json").read_text())
    assert {key: (one["compiled"], one["correctness"]) for key, (one,) in results.items()} == {
        "1": (True, True),
        "2": (True, False),
        "3": (False, False),
        "4": (True, True),
    }
    whole = workspace.optape(*words, "--json")
    batch = whole.json["batch"]
    assert (whole.status, batch["fast_p"], batch["passed_only_by_the_benchmark"]) == (
        1,
        {"0": 0.5},
        1,
    )
    with offline_page() as page:
        page.goto((folder / "index.html").as_uri())
        assert page.locator("td.verdict").all_text_contents() == [
            "right",
            "wrong",
            "error",
            "right",
        ]
    on_ray = workspace.optape(*words, "-o", "other", "--ray", "local", "--ray-shards=2", "--json")
    assert on_ray.json["batch"]["counts"] == batch["counts"], on_ray.stderr


def test_results_that_are_there_are_kept(workspace):
    workspace.write("bench/level1/1_Task.py", TASK)
    workspace.write("run/level_1_problem_1_sample_0_kernel.py", RIGHT)
    workspace.write("run/eval_results.json", "{}")
    run = workspace.optape("test", "run", "--against", "bench")
    assert (run.status, "is there already" in run.stderr) == (2, True)
    assert (workspace.folder / "run/eval_results.json").read_text() == "{}"
