"""Runs whose modules were rewritten, or whose tokens were batched otherwise."""

import copy
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers import LlamaConfig, LlamaForCausalLM, MixtralConfig, MixtralForCausalLM

import rewrites
from browsing import offline_page
from sabotage import Kernels, spoiling
from test_diff import diff, record


def small_llama(dtype):
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "intermediate_size": 160, "vocab_size": 300}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.08}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, **sizes, **heads)).eval()
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data.uniform_(0.5, 1.5)
    return model.to(dtype)


TOKENS = torch.randint(1, 300, (6, 14), generator=torch.Generator().manual_seed(0))
ONE = TOKENS[:1]
MODEL = small_llama(torch.float32)
CASES = {name: rest for name, *rest in rewrites.cases(MODEL, TOKENS) if rest[0]}
FIRST_NORM = "model.layers.0.input_layernorm"


@pytest.fixture(scope="module")
def tapes(shared_workspace):
    return {
        (name, dtype): record(shared_workspace, run)
        for dtype in (torch.float32, torch.bfloat16)
        for name, _, run, _ in rewrites.cases(small_llama(dtype), TOKENS)
    }


def first_of(run):
    return next(((found["kind"], found["module"]) for found in run.calls()), None)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_only_a_wrong_module_is_named(shared_workspace, tapes, name, dtype):
    stock, _, wrong = CASES[name]
    pair = tapes[stock, dtype], tapes[name, dtype]
    for a, b in (pair, pair[::-1]):
        run = diff(shared_workspace, a, b)
        assert first_of(run) == (wrong and ("wrong_module", wrong)), run.calls()[:1]
        assert max(run.json["compared"].values()) > (0.6 if stock == "padded" else 0.95)


@pytest.mark.parametrize("name", CASES)
def test_a_rewrite_in_another_precision(shared_workspace, tapes, name):
    stock, _, wrong = CASES[name]
    run = diff(shared_workspace, tapes[stock, torch.float32], tapes[name, torch.bfloat16])
    found = [call["module"] for call in run.calls() if call["kind"] == "wrong_module"]
    assert (found[:1], len(run.calls())) == ([wrong] if wrong else [], len(found)), run.calls()[:1]


def test_drift_from_a_wrong_module_blames_no_other(shared_workspace, tapes):
    pair = tapes["prefill", torch.float32], tapes["stale position", torch.float32]
    run = diff(shared_workspace, *pair, "-o", "site")
    assert [(found["module"], found["token"]) for found in run.calls()] == [("model.rotary_emb", 7)]
    with offline_page() as page:
        page.goto((shared_workspace.folder / "site/index.html").as_uri())
        assert page.inner_text("h1") == "The runs diverge in model.rotary_emb, at token 7"
        assert page.locator(".tree .fail b").all_text_contents() == ["model", "rotary_emb"]
        cells = page.locator(".tokens rect").evaluate_all("all => all.map(r => r.textContent)")
        apart = [float(cell.split(": ")[1]) > 1e-3 for cell in cells]
        assert apart == 2 * ([False] * 7 + [True] * 7)


def test_agreement_is_said_only_of_what_was_compared(shared_workspace, tapes):
    pair = tapes["prefill", torch.float32], tapes["batch", torch.float32]
    assert diff(shared_workspace, *pair).json["compared"]["b"] == pytest.approx(1 / 6, abs=0.01)
    assert "16.6% of B" in shared_workspace.optape("diff", *pair).stdout.splitlines()[0]


def test_exact_names_the_operator_that_is_not_batch_invariant(workspace):
    def row_by_row(op, *args, **kwargs):
        if op is torch.ops.aten.mm.default:
            return torch.stack([(row[:, None] * args[1]).sum(0) for row in args[0]])
        if op is torch.ops.aten.mean.dim and len(args[0]) > 1 and splits:
            return op(args[0].flip(-1), *args[1:], **kwargs)
        return op(*args, **kwargs)

    found = []
    for splits in (False, True):  # noqa: B007
        pair = [record(workspace, MODEL, x, under=Kernels(row_by_row)) for x in (ONE, TOKENS)]
        assert diff(workspace, *pair).status == 0
        found.append([(c["op"], c["module"]) for c in diff(workspace, *pair, "--exact").calls()])
    assert found == [[], [("aten.mean.dim", FIRST_NORM)]]


@torch.library.custom_op("rewritten::norm", mutates_args=[])
def opaque_norm(x: torch.Tensor, weight: torch.Tensor, eps: float, width: int) -> torch.Tensor:
    squares = x.float()[..., :width].square().sum(-1, keepdim=True) / x.shape[-1]
    return (x * torch.rsqrt(squares + eps) * weight).to(x.dtype)


def unseen_norm(x, weight, eps, width):
    """As a kernel that is called through pybind11: the dispatcher sees only an allocation."""
    out, a = torch.empty_like(x), x.numpy()
    squares = np.square(a[..., :width]).sum(-1, keepdims=True) / a.shape[-1]
    out.numpy()[...] = a / np.sqrt(squares + eps) * weight.detach().numpy()
    return out


@pytest.mark.parametrize("kernel", [opaque_norm, unseen_norm], ids=["operator", "unseen"])
@pytest.mark.parametrize("width", [96, 90])
def test_a_fused_kernel_needs_no_binding(shared_workspace, tapes, kernel, width):
    model = rewrites.with_norms(MODEL, lambda x, w, eps: kernel(x, w, eps, width))
    pair = tapes["prefill", torch.float32], record(shared_workspace, model, ONE)
    for a, b in (pair, pair[::-1]):
        run = diff(shared_workspace, a, b)
        assert first_of(run) == (None if width == 96 else ("wrong_module", FIRST_NORM))
        assert min(run.json["compared"].values()) > 0.99


@pytest.mark.parametrize("width", [96, 90])
def test_a_fused_kernel_outside_any_module(workspace, width):
    generator = torch.Generator().manual_seed(0)
    x, weight, matrix = (
        torch.randn(size, generator=generator).bfloat16() for size in ((9, 96), (96,), (96, 96))
    )

    def plain():
        wide = x.float()
        return weight * (wide / (wide.square().mean(-1, keepdim=True) + 1e-6).sqrt()).bfloat16()

    runs = [plain, lambda: opaque_norm(x, weight, 1e-6, width)]
    pair = [record(workspace, lambda run=run: (run() @ matrix).sum()) for run in runs]
    assert diff(workspace, *pair).status == (width != 96)


def test_a_changed_weight_in_a_rewritten_module_is_named_as_that(shared_workspace, tapes):
    model = rewrites.with_fused_norms(MODEL)
    model.model.norm.weight.data[3] *= 1.1
    tape = record(shared_workspace, model, ONE)
    run = diff(shared_workspace, tapes["prefill", torch.float32], tape)
    assert [(c["kind"], c["module"]) for c in run.calls()] == [("changed_input", "model.norm")]


def test_a_wrong_kernel_in_a_rewritten_module_is_the_divergence(shared_workspace, tapes):
    wrong = spoiling("rsqrt", lambda y: y.mul_(1.01))
    tape = record(shared_workspace, rewrites.with_fused_norms(MODEL), ONE, under=wrong)
    first = diff(shared_workspace, tapes["prefill", torch.float32], tape).json["first_divergence"]
    assert (first["kind"], first["op"]) == ("wrong_kernel", "aten.rsqrt.default")


def test_a_missing_layer_or_pass_is_found(shared_workspace, tapes):
    stock, model = tapes["prefill", torch.float32], copy.deepcopy(MODEL)
    del model.model.layers[1]
    run = diff(shared_workspace, stock, record(shared_workspace, model, ONE))
    assert first_of(run) == ("wrong_module", "model")
    twice = record(shared_workspace, lambda: (MODEL(ONE), MODEL(TOKENS[1:2])))
    assert [found["kind"] for found in diff(shared_workspace, stock, twice).calls()] == [
        "control_flow"
    ]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_is_no_difference(shared_workspace, tapes, reentrant):
    model = copy.deepcopy(MODEL).train()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    tape = record(shared_workspace, rewrites.train, model, TOKENS[:2])
    assert diff(shared_workspace, tapes["training", torch.float32], tape).calls() == []


@pytest.mark.parametrize("decay", [0.01, 0.5])
def test_a_fused_optimiser_against_the_plain_one(workspace, decay):
    def steps(**options):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 16))
        optimizer = torch.optim.AdamW(model.parameters(), 0.01, **options)
        with workspace.recording():
            for _ in range(3):
                model(torch.randn(8, 16)).square().mean().backward()
                optimizer.step()
        return workspace.tape

    run = diff(workspace, steps(foreach=False), steps(fused=True, weight_decay=decay))
    assert run.status == (decay != 0.01), run.calls()[:1]


def test_images_pair_with_their_place_in_a_batch(workspace):
    torch.manual_seed(0)
    images = torch.randn(5, 3, 8, 8)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(288, 4))
    for is_training, expected in ((False, None), (True, ("wrong_module", "1"))):
        model.train(is_training)
        pair = [record(workspace, model, x) for x in (images[2:4], images)]
        assert first_of(diff(workspace, *pair)) == expected


def test_calls_of_other_threads_pair_by_content(workspace):
    weights = torch.randn(6, 8, 8, dtype=torch.float64)

    def load_and_run(order):
        loaded = {}
        for i in order:
            thread = threading.Thread(target=lambda i=i: loaded.update({i: weights[i].float() * 2}))
            thread.start()
            thread.join()
        functional.relu(torch.stack([loaded[i] for i in range(6)])).sum()

    pair = [record(workspace, load_and_run, order) for order in (range(6), [3, 5, 0, 2, 1, 4])]
    run = diff(workspace, *pair, "--exact")
    assert (run.calls(), run.json["identical"]) == ([], 15)


def test_routed_experts_are_compared_whole(workspace):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 300, "num_hidden_layers": 2}
    model = MixtralForCausalLM(MixtralConfig(num_local_experts=4, **sizes)).eval()
    stock = record(workspace, model, ONE)
    for run in (lambda: rewrites.decode(model, ONE), lambda: model(ONE)):
        result = diff(workspace, stock, record(workspace, run))
        assert result.calls() == []
        assert result.json["compared"]["a"] > 0.99


@pytest.mark.parametrize("filled", [4, 3])
def test_what_a_buffer_held_counts_only_where_it_is_left(workspace, filled):
    def scatter(before):
        before[torch.arange(filled)] = torch.ones(filled)

    pair = [record(workspace, scatter, torch.full([4], old)) for old in (5.0, 7.0)]
    assert diff(workspace, *pair).status == (filled < 4)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputed_call_has_its_own_line_and_module(workspace, reentrant):
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Tanh(), nn.Softplus()

        def inner(self, x):
            return self.second(self.first(x).exp()).sin()

        def forward(self, x):
            return checkpoint(self.inner, x, use_reentrant=reentrant)

    with workspace.recording():
        Checkpointed()(torch.ones(3, requires_grad=True)).sum().backward()
    places = [(c["op"], c["module"], c["line"]) for c in workspace.verify().calls()]
    for op, module in (("tanh", "first"), ("exp", "Checkpointed"), ("softplus", "second")):
        first, again = (place[1:] for place in places if place[0] == f"aten.{op}.default")
        assert (again, first[0]) == (first, module)
