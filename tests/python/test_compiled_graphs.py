"""Compiled code is judged by the graph that Dynamo captured, whatever that graph holds."""

import json

import numpy as np
import pytest

from forgery import forge
from harness import Workspace

# Each function is compiled as it is, and then under a pass that changes its 0.75.
FEATURES = """
import sys
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

@torch.library.custom_op("mine::twice", mutates_args=["out"])
def twice(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x * 2)

@torch.compiler.nested_compile_region
def layer(x):
    return x.tanh() * 2

def dropping(x): return functional.dropout((functional.gelu(x) * 0.75).tile(20).bfloat16(), 0.3)
def writing(x): return x.mul_(0.75).sum(-1)
def choosing(x): return (x.exp() / 3).argmax(-1), (x * 0.75).cumsum(0).floor()
def sized(x): return x[: x.shape[0] // 2] * 0.75 * x.shape[0]
def branching(x): return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * 0.75
def nested(x): return layer(layer(x) * 0.75)
def custom(x):
    out = torch.empty_like(x)
    twice(x * 0.75, out)
    return out + 1
def flexible(x):
    q = x.view(1, 2, 20, 32)
    return flex_attention(q * 0.75, q, q, lambda s, b, h, i, j: s + (i - j) / 8, MASK)

MASK = create_block_mask(lambda b, h, i, j: i >= j, 1, 1, 20, 20, device="cpu")

def change(graph):
    for node in graph.nodes:
        if node.op == "call_function" and node.args[-1:] == (0.75,):
            node.args = (*node.args[:-1], 0.78)

def compile_all():
    for f in (dropping, writing, choosing, sized, branching, nested, custom, flexible):
        x = torch.randn(40, 32, requires_grad=f in (dropping, sized, nested))
        output = torch.compile(f, dynamic=f is sized, fullgraph=True)(x)
        if x.requires_grad:
            output.backward(torch.randn_like(output))

compile_all()
torch.compiler.reset()
with torch._inductor.config.patch(post_grad_custom_post_pass=change):
    compile_all()
"""
CALLS = 11  # Eight functions, and three backward passes.


@pytest.fixture(scope="module")
def features(shared_workspace):
    return shared_workspace.run(FEATURES).calls(op="inductor.graph")


def test_right_graphs_of_every_kind_pass(features):
    assert [(call["verdict"], call["reason"]) for call in features[:CALLS]] == [
        ("pass", "")
    ] * CALLS


def test_wrong_graphs_of_every_kind_fail(features):
    assert [call["verdict"] for call in features[CALLS:]] == ["fail"] * CALLS


def test_a_failure_names_the_kernel_its_nodes_and_the_line(features):
    reason = features[CALLS]["reason"]
    line = FEATURES[: FEATURES.index("def dropping")].count("\n") + 2
    assert "the kernel cpp_fused_" in reason
    assert "gelu" in reason.partition("for the nodes")[2]
    assert f"program.py:{line}" in reason


DEEP = """
class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(64, 64, bias=False) for _ in range(24))

    def forward(self, x):
        for depth, layer in enumerate(self.layers):
            x = (layer(x) * 3).sin()
            if depth == 19:
                x = x * 0.75  # wrong
        return x

def change(graph):
    for node in graph.nodes:
        if node.args[-1:] == (0.75,):
            node.args = (node.args[0], 0.77)

model, x = Stack().bfloat16().requires_grad_(False), torch.randn(32, 64).bfloat16()
torch.compile(model)(x)
torch.compiler.reset()
with torch._inductor.config.patch(post_grad_custom_post_pass=change):
    torch.compile(model)(x)
"""


def test_depth_does_not_hide_a_bug(workspace):
    right, wrong = workspace.run(DEEP).calls(op="inductor.graph")
    assert (right["verdict"], wrong["verdict"]) == ("pass", "fail")
    line = DEEP[: DEEP.index("# wrong")].count("\n") + 2
    assert str(line) in wrong["reason"].rpartition("program.py:")[2].split(", ")


def test_mistakes_before_inductor_show(workspace):
    program = """
        def change(graph):
            for node in graph.nodes:
                if node.args[-1:] == (0.75,):
                    node.args = (node.args[0], 0.5)

        with torch._inductor.config.patch(pre_grad_custom_pass=change, force_disable_caches=True):
            assert torch.compile(lambda x: x * 0.75)(torch.ones(3))[0] == 0.5

        from torch._functorch._aot_autograd import runtime_wrappers
        def row(x): return x[1]
        torch.compile(row)(torch.randn(3, 4))
        runtime_wrappers.gen_alias_from_base = lambda base, *_, **__: base[0]
        torch.compiler.reset()
        x = torch.randn(3, 4)
        assert torch.compile(row)(x).data_ptr() == x.data_ptr()
    """
    calls = workspace.run(program).calls(op="inductor.graph")
    assert [call["verdict"] for call in calls] == ["fail", "pass", "fail"]


STALE = """
    factor = 2

    def scaled(x):
        return x * factor

    ignore_guards = {"guard_filter_fn": lambda guards: [False] * len(guards)}
    fast = torch.compile(scaled, options=ignore_guards)
    fast(torch.randn(8))
    factor = 3
    fast(torch.randn(8))
"""


def test_only_against_eager_finds_a_mistake_of_dynamos(workspace):
    plain = workspace.run(STALE)
    assert plain.status == 0
    assert "the graph that Dynamo captured" in plain.notices
    compared = Workspace(workspace.write("eager/x", "").parent).run(STALE, "--against-eager")
    assert [call["verdict"] for call in compared.calls(op="torch.compile")] == ["pass", "fail"]
    assert "uncompiled" in compared.notices


# Each prints what it returns and what it leaves behind.
STATEFUL = """
    import collections, itertools, random
    import numpy as np

    class Decoder(torch.nn.Module):
        calls = 0

        def __init__(self):
            super().__init__()
            self.step, self.cache, self.seen = 0, torch.zeros(1, 4), collections.deque()

        def forward(self, x):
            Decoder.calls += 1
            self.step += 1
            self.seen.append(self.step)
            self.cache = torch.cat([self.cache, x[:1]])
            return self.cache.sum(0) * self.step + len(self.seen) * Decoder.calls

    def counter():
        count = 0
        def counted(x):
            nonlocal count
            global total
            count, total = count + 1, total + 2
            return x * count + total
        return counted

    @torch.compiler.disable
    def draw():
        return own.randint(1, 99) + int(np.random.randint(99))

    def drawing(x):
        return x * random.randint(1, 99) + draw()

    def numbering(x):
        return x * next(numbers)

    def training(x):
        linear(x).square().sum().backward()
        optimiser.step()
        return x * 2

    total, own, numbers = 0, random.Random(1), itertools.count()
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    linear = torch.nn.Linear(4, 4)
    optimiser = torch.optim.SGD(linear.parameters(), 0.01, momentum=0.9)
    dropping = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.BatchNorm1d(4))
    for function in (Decoder(), counter(), drawing, training, numbering, dropping):
        fast = torch.compile(function, backend="eager")
        print([fast(torch.ones(2, 4)).tolist() for _ in range(2)])
    print(linear.weight.tolist(), dropping[1].running_mean.tolist())
"""


def test_against_eager_leaves_a_programs_state_as_it_was(workspace):
    compared = workspace.run(STATEFUL, "--against-eager")
    plain = Workspace(workspace.write("plain/x", "").parent).run(STATEFUL)
    printed = plain.stdout.splitlines()[:7]
    assert compared.stdout.splitlines()[:7] == printed
    assert printed[-1].startswith("[[")
    verdicts = [call["verdict"] for call in compared.calls(op="torch.compile")]
    assert verdicts == ["pass"] * 8 + ["unchecked"] * 4


def test_a_result_that_shares_memory_only_when_compiled_is_suspect(workspace):
    program = """
        def dropping_clones(graph):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.clone.default):
                node.replace_all_uses_with(node.args[0])

        def views(x): y = x.sin(); return x.t(), y, y.view(16), y[1:]
        def copied_input(x): return x.sin(), x.clone()
        def copied_result(x): y = x.sin(); return y, y.clone()

        for change in (None, dropping_clones):
            torch.compiler.reset()
            with torch._inductor.config.patch(post_grad_custom_post_pass=change):
                for function in (views, copied_input, copied_result):
                    torch.compile(function)(torch.randn(4, 4))
    """
    calls = workspace.run(program).calls(op="inductor.graph")
    assert [call["verdict"] for call in calls] == ["pass"] * 4 + ["suspect"] * 2
    assert "`result[1]` shares its memory with `l_x_`" in calls[4]["reason"]
    assert "`result[1]` shares its memory with `result[0]`" in calls[5]["reason"]


def test_other_random_numbers_are_unchecked(workspace):
    run = workspace.run("torch.compile(lambda x: x + torch.randn_like(x))(torch.ones(8))")
    (call,) = run.calls("unchecked", "inductor.graph")
    assert "random" in call["reason"]


def test_a_graph_of_the_first_version_still_verifies(workspace):
    nodes = [
        {"input": "x"},
        {"op": "aten.sin.default", "args": [{"node": 0}], "kwargs": {}, "dtypes": ["float32"]},
        {"op": "aten.mul.Tensor", "args": [{"node": 1}, 3], "kwargs": {}, "dtypes": ["float32"]},
    ]
    text = json.dumps({"nodes": nodes, "outputs": [{"node": 2}]}).encode()
    x = np.linspace(0, 1, 20, dtype="f4")
    arguments = {"x": x, "region.compile_id": "0/0", "region.graph": np.frombuffer(text, "u1")}
    arguments |= {"region.visible": [0], "region.doubt": ""}
    workspace.tape = workspace.folder / "tape"
    forge(workspace.tape, [("inductor.graph", arguments, [np.sin(x) * k]) for k in (3, 3.001)])
    assert [call["verdict"] for call in workspace.verify().calls()] == ["pass", "fail"]
