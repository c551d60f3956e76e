"""Two runs, and where they part."""

import contextlib
import copy
import sys
import textwrap

import pytest
import torch
from torch import nn
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM

from browsing import offline_page
from harness import recorded
from sabotage import Kernels, spoiling


def record(workspace, function, *args, under=None, **options):
    with under or contextlib.nullcontext(), torch.no_grad(), workspace.recording(**options):
        function(*args)
    return workspace.tape


def diff(workspace, a, b, *flags):
    run = workspace.optape("diff", a, b, "--json", *flags)
    assert run.status == (not run.json["agree"]), run.stderr
    run.kinds = [(found["kind"], found["op"].split(".")[1]) for found in run.calls()]
    return run


@pytest.fixture(scope="module")
def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 500}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=6, **sizes, **heads)).eval()
    return model, torch.randint(0, 500, (2, 24))


@pytest.fixture(scope="module")
def clean(shared_workspace, llama):
    return record(shared_workspace, *llama)


def planting(*bugs):
    """Each bug spoils a part of one output: the nth of an operator."""
    counts = {}

    def kernel(op, *args, **kwargs):
        result = op(*args, **kwargs)
        name = op.overloadpacket.__name__
        counts[name] = counts.get(name, -1) + 1
        if (name, counts[name]) in bugs:
            (result[0] if isinstance(result, tuple) else result)[..., -1:].mul_(1.03)
        return result

    return Kernels(kernel)


ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
BUGS = [("embedding", 0), ("cos", 0), ("mm", 1), (ATTENTION, 1), ("rsqrt", 4), ("silu", 2)]
BUGS += [("neg", 7), ("mean", 9), ("mm", 40), ("mm", 42)]


@pytest.mark.parametrize("bug", BUGS, ids=str)
def test_the_planted_call_is_named_first(shared_workspace, llama, clean, bug):
    tape = record(shared_workspace, *llama, under=planting(bug))
    planted = recorded(tape, f"aten.{bug[0]}.")[bug[1]]
    run = diff(shared_workspace, clean, tape)
    first = run.json["first_divergence"]
    assert (first["id_a"], first["id_b"], first["op"]) == (planted.id, planted.id, planted.op)
    assert (first["wrong"], run.kinds) == ("b", [("wrong_kernel", bug[0])])


def test_a_run_is_identical_to_its_repeat(shared_workspace, llama, clean):
    run = diff(shared_workspace, clean, record(shared_workspace, *llama), "--exact")
    assert (run.status, run.json["drift"]) == (0, [])
    assert run.json["identical"] == run.json["summary"]["pass"] > 200


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_another_dtype_is_drift_with_no_culprit(shared_workspace, llama, clean, dtype):
    model, tokens = llama
    tape = record(shared_workspace, copy.deepcopy(model).to(dtype), tokens)
    run = diff(shared_workspace, clean, tape, "-o", "site")
    assert (run.calls(), run.json["first_divergence"], run.status) == ([], None, 0)
    drift = {entry["module"]: entry["largest"] for entry in run.json["drift"]}
    assert 1e-4 < drift["lm_head"] < 0.05
    assert diff(shared_workspace, clean, tape, "--exact").status == 1
    with offline_page() as page:
        page.goto((shared_workspace.folder / "site/index.html").as_uri())
        assert "drift, and no culprit" in page.inner_text("h1")
        assert "lm_head" in " ".join(page.locator("circle title").all_text_contents())


def test_every_culprit_is_listed_amid_drift(shared_workspace, llama, clean):
    model, tokens = llama
    half = copy.deepcopy(model).bfloat16()
    tape = record(shared_workspace, half, tokens, under=planting(("silu", 1), ("mm", 30)))
    run = diff(shared_workspace, tape, clean)
    assert [(c["op"], c["wrong"]) for c in run.json["culprits"]] == [
        ("aten.silu.default", "a"),
        ("aten.mm.default", "a"),
    ]
    assert run.json["first_divergence"]["module"] == "model.layers.1.mlp.act_fn"
    assert len(run.calls()) == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_changed_weight_and_changed_data_are_no_kernels_fault(
    shared_workspace, llama, clean, dtype
):
    model, tokens = copy.deepcopy(llama[0]).to(dtype), llama[1]
    model.model.layers[3].mlp.up_proj.weight.data[5, 7] *= 1.02
    run = diff(shared_workspace, clean, record(shared_workspace, model, tokens))
    assert run.kinds == [("changed_input", "mm")]
    assert run.calls()[0]["module"] == "model.layers.3.mlp.up_proj"
    assert run.json["first_divergence"] is None
    other = diff(shared_workspace, clean, record(shared_workspace, llama[0], tokens.flip(0)))
    assert other.kinds == [("changed_input", "embedding")]


X = torch.randn(16, 32, generator=torch.Generator().manual_seed(1))


def chain(middle):
    return lambda: middle(X.tanh()).exp().sum()


@pytest.mark.parametrize(
    ("one", "other", "kinds"),
    [
        (torch.relu, functional.gelu, [("changed_operator", "relu")]),
        (lambda x: x * 2, lambda x: x * 3, [("changed_argument", "mul")]),
        (lambda x: x + x, lambda x: x.add(x, alpha=2), [("changed_argument", "add")]),
        (lambda x: x, lambda x: x.sin().cos(), [("control_flow", "sin")]),
        (functional.silu, lambda x: x * x.sigmoid(), []),
        (functional.gelu, lambda x: x * (1.702 * x).sigmoid(), [("control_flow", "gelu")]),
        (lambda x: x, lambda x: x.clone().double().float(), []),
        (lambda x: (x * 4).int(), lambda x: (x * 4).long(), []),
        (lambda x: (x * 4).int(), lambda x: (x * 4).bool(), [("changed_argument", "_to_copy")]),
        (lambda x: x.add(-7e4).cos(), lambda x: x.add(-9e4).cos(), [("changed_argument", "add")]),
        (lambda x: x * 50, lambda x: (x * 50).half(), [("non_finite", "exp")]),
    ],
)
def test_other_code(workspace, one, other, kinds):
    tapes = [record(workspace, chain(middle)) for middle in (one, other)]
    assert diff(workspace, *tapes).kinds == kinds


def test_compiled_graphs_may_differ_in_types_alone(workspace):
    program = """
        import sys
        x = (torch.arange(-32.0, 32) / 16).to(getattr(torch, sys.argv[1]))
        scale = float(sys.argv[2])
        torch.compile(lambda x: x.sigmoid() * scale + x)(x)
    """
    script = workspace.write("program.py", "import torch\n" + textwrap.dedent(program))
    for name, *words in [("a", "float32", "2"), ("b", "bfloat16", "2"), ("c", "float32", "3")]:
        assert workspace.optape("run", "-o", name, "--", sys.executable, script, *words).status == 0
    assert diff(workspace, "a", "b").kinds == []
    (found,) = diff(workspace, "a", "c").calls()
    assert "B runs another graph" in found["reason"]


def test_calls_are_aligned_across_added_ones(workspace):
    def steps(extra):
        x = X
        for i in range(900):
            x = (x + 1).tanh()
            for _ in range(extra if i == 100 else 0):
                (X + 1).tanh()

    a, b = (
        record(workspace, steps, 0),
        record(workspace, steps, 700, under=planting(("tanh", 1500))),
    )
    run = diff(workspace, a, b)
    assert run.kinds == [("control_flow", "add"), ("wrong_kernel", "tanh")]
    assert "only B makes 1400 calls" in run.calls()[0]["reason"]
    first = run.json["first_divergence"]
    assert (first["id_a"], first["id_b"]) == (
        recorded(a, "tanh")[800].id,
        recorded(b, "tanh")[1500].id,
    )


def test_an_operator_that_a_device_renames_is_paired(workspace):
    image, weight, aten = torch.randn(1, 2, 9, 9), torch.randn(3, 2, 3, 3), torch.ops.aten
    a = record(workspace, functional.conv2d, image, weight)
    arguments = image, weight, None, [0, 0], [1, 1], [1, 1], 1
    assert diff(workspace, a, record(workspace, aten.mkldnn_convolution, *arguments)).status == 0
    wrong = spoiling("mkldnn_convolution", lambda y: y.mul_(1.1))
    run = diff(workspace, a, record(workspace, aten.mkldnn_convolution, *arguments, under=wrong))
    assert [run.json["first_divergence"][key] for key in ("id_a", "id_b", "wrong")] == [
        "0:0",
        "0:0",
        "b",
    ]


def test_rounding_counts_only_under_exact(workspace):
    split = Kernels(lambda op, a, b: op(a[:, :9], b[:9]) + op(a[:, 9:], b[9:]))
    tapes = [record(workspace, torch.mm, X, X.T.clone(), under=mode) for mode in (None, split)]
    assert diff(workspace, *tapes).status == 0
    assert diff(workspace, *tapes, "--exact").json["first_divergence"]["op"] == "aten.mm.default"


@torch.library.custom_op("diffed::mystery", mutates_args=[])
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


def test_an_operator_without_a_reference_still_diverges(workspace):
    modes = None, spoiling("mystery", lambda y: y[3].zero_())
    run = diff(workspace, *(record(workspace, chain(mystery), under=mode) for mode in modes))
    assert (run.kinds, run.json["first_divergence"]["wrong"]) == (
        [("unexplained", "mystery")],
        None,
    )


def test_training_in_two_precisions_is_drift(workspace):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.Dropout(), nn.Linear(32, 1))

    def train(dtype):
        own = copy.deepcopy(model).to(dtype)
        optimizer = torch.optim.SGD(own.parameters(), 0.01, momentum=0.9)
        torch.manual_seed(1)
        with workspace.recording():
            for _ in range(5):
                loss = own(X.to(dtype)).square().mean()
                (loss / loss.item()).backward()
                optimizer.step()
                optimizer.zero_grad()
        return workspace.tape

    assert diff(workspace, train(torch.float32), train(torch.bfloat16)).calls() == []


def test_a_run_that_ends_early_or_is_empty_does_not_agree(workspace):
    whole, short = record(workspace, chain(torch.sin)), record(workspace, X.tanh)
    assert diff(workspace, whole, short).kinds == [("control_flow", "sin")]
    empty = record(workspace, lambda: None)
    assert "no call could be compared" in diff(workspace, empty, empty).notices


def test_equal_tensors_are_not_read(workspace):
    large = torch.randn(300, 300)
    tapes = [record(workspace, large.tanh) for _ in range(2)]
    with next(tapes[1].rglob("segment-*")).open("r+b") as segment:
        segment.seek(100_000)
        segment.write(b"damage")
    assert workspace.verify().status == 1
    assert diff(workspace, *tapes).status == 0
