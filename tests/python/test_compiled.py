"""`optape run` on programs that use torch.compile: its calls, and its report."""

import json
import sys

import pytest

from harness import Workspace, recorded
from trace_logs import files_in

MODEL = """
import hashlib, sys
from torch._dynamo.utils import counters

def change_constant(graph):
    for node in graph.nodes:
        if node.op == "call_function" and node.args[-1:] == (0.75,):
            node.args = (*node.args[:-1], 0.8125)

if len(sys.argv) > 1:
    torch._inductor.config.force_disable_caches = True
    setattr(torch._inductor.config, sys.argv[1], change_constant)

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(64)
        self.qkv, self.out = torch.nn.Linear(64, 192), torch.nn.Linear(64, 64)
        self.up, self.down = torch.nn.Linear(64, 128), torch.nn.Linear(128, 64)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).view(2, 16, 3, 4, 16).permute(2, 0, 3, 1, 4)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(2, 16, 64))
        return x * 0.75 + self.down(torch.nn.functional.gelu(self.up(self.norm(x))))

def untouched(x):
    return x.sin() + 1

def scaled(x):
    return (x @ x.T).relu() * 0.75

torch.manual_seed(0)
results = [torch.compile(f)(torch.randn(8, 8)) for f in (untouched, scaled, scaled)]
block = Block().bfloat16()
output = torch.compile(block)(torch.randn(2, 16, 64).bfloat16())
output.backward(torch.randn_like(output))
results += [output, *(weight.grad for weight in block.parameters())]
digest = hashlib.sha256(b"".join(x.detach().float().numpy().tobytes() for x in results))
print(digest.hexdigest(), counters["stats"]["unique_graphs"], counters["frames"]["total"])
"""
BREAKING = """
@torch.compile(backend="eager")
def step(x):
    torch._dynamo.graph_break()  # here
    return x * 2
step(torch.ones(2))
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path_factory.mktemp("inductor"))}


def run_model(workspace, cache, *words):
    program = workspace.write("model.py", "import torch\n" + MODEL)
    return workspace.optape("run", "--json", "--", sys.executable, program, *words, env=cache)


def verdicts(run):
    return {one["function"]: one["verdict"] for one in run.json["trace"]["compiles"]}


@pytest.fixture(scope="module")
def clean(shared_workspace, cache):
    return run_model(shared_workspace, cache)


def test_each_run_of_a_graph_is_one_call_that_passes(shared_workspace, clean):
    assert (clean.status, clean.alarms) == (0, [])
    compiles = clean.json["trace"]["compiles"]
    assert [(one["runs"], one["verdict"]) for one in compiles] == [(1, "pass"), *[(2, "pass")] * 2]
    assert min(one["run_seconds"] for one in compiles) > 0
    regions = clean.calls(op="inductor.graph")
    assert [call["compile_id"] for call in regions] == ["0/0", "1/0", "1/0", "2/0", "2/0"]
    assert not clean.calls(op="mm")
    assert {"index.html", "compile_directory.json"} <= files_in(shared_workspace.out)


def test_recording_changes_neither_compiles_nor_results(shared_workspace, cache, clean):
    plain = shared_workspace.command(sys.executable, "model.py", env=cache)
    assert plain.stdout.split()[1] == "3"
    assert clean.stdout.startswith(plain.stdout)
    warm = run_model(Workspace(shared_workspace.write("warm/x", "").parent), cache)
    assert warm.stdout.startswith(plain.stdout)
    assert set(verdicts(warm).values()) == {"pass"}


def test_the_graph_is_stored_as_data(shared_workspace, clean):
    first = recorded(shared_workspace.out, "inductor.graph")[0]
    graph = json.loads(first.arguments["region.graph"].tobytes())
    assert [node.get("op") for node in graph["nodes"]] == [
        None,
        "aten.sin.default",
        "aten.add.Tensor",
    ]
    replayed = shared_workspace.optape("replay", "optape_out", "--json", "--op=inductor.graph")
    assert [call["replayed"]["verdict"] for call in replayed.calls()] == ["pass"] * 5


@pytest.mark.parametrize("hook", ["post_grad_custom_post_pass", "joint_custom_pre_pass"])
def test_a_pass_that_changes_a_constant_fails_its_compile_id(workspace, cache, hook):
    run = run_model(workspace, cache, hook)
    assert run.status == 1
    assert verdicts(run) == {"untouched": "pass", "scaled": "fail", "forward": "fail"}
    printed = workspace.optape("report", "optape_out").stdout
    assert "Compile id [1/0] of scaled at " in printed


def test_trace_only_records_no_tensors_and_takes_flags_on_both_sides(workspace):
    program = workspace.write("breaking.py", "import torch\n" + BREAKING)
    flags = ["-o", "out", "--plain-text", "run", "--trace-only", "--json"]
    run = workspace.optape(*flags, "--", sys.executable, program, env={"TORCH_TRACE": "theirs"})
    assert run.status == 0, run.stderr
    (found,) = run.json["trace"]["findings"]
    assert (found["kind"], found["line"]) == ("graph_break", 5)
    assert not (workspace.folder / "out/tape").exists()
    logs = files_in(workspace.folder / "out/trace")
    assert files_in(workspace.folder / "theirs") == logs != set()


def test_trace_only_explains_an_empty_trace(workspace):
    run = workspace.optape("run", "--trace-only", "--", sys.executable, "-c", "pass")
    assert run.refuses("nothing was compiled")


def test_draft_export_and_later_compiles_are_both_reported(workspace):
    program = """
class Branching(torch.nn.Module):
    def forward(self, x):
        return x + 1 if x.sum().item() > 2 else x
torch.export.draft_export(Branching(), (torch.ones(4, dtype=torch.int64),))
"""
    run = workspace.run(program + BREAKING, "--trace-only")
    assert {found["kind"] for found in run.json["trace"]["findings"]} == {"export", "graph_break"}


def test_every_rank_is_covered(workspace):
    program = """
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        double = torch.compile(lambda x: x * 2, backend="eager")
        for size in (2, 2 + dist.get_rank()):
            double(torch.ones(size))
        dist.destroy_process_group()
    """
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    words = [sys.executable, *launch, workspace.write("ranks.py", program)]
    run = workspace.optape("run", "--json", "--", *words, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert run.status == 0, run.stderr
    assert run.json["trace"]["ranks"]["compile_ids"]["groups"] == [[0], [1]]
    assert {call["rank"] for call in run.calls("pass", "aten.mul")} == {0, 1}
    assert {"rank_0/index.html", "rank_1/index.html"} <= files_in(workspace.out)
