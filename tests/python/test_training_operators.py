"""What a training step calls beyond its forward pass, on the CPU and as a GPU would."""

import pytest
import torch
from torch.nn import functional

from forgery import forge
from kernel_zoo import bf16
from sabotage import spoiling

aten = torch.ops.aten


def array(x):
    if not isinstance(x, torch.Tensor):
        return x
    x = x.detach().contiguous()
    return x.float().numpy().astype(bf16) if x.dtype is torch.bfloat16 else x.numpy()


def on_cuda(workspace, op, arguments, results, spoiled):
    """The verdicts on these results, and then with each of the `spoiled` ones 4% too large."""
    variants = [results]
    variants += [[x * 1.04 if i == j else x for i, x in enumerate(results)] for j in spoiled]
    arrays = {name: array(value) for name, value in arguments.items()}
    workspace.tape = workspace.folder / op
    calls = [(f"aten.{op}.default", arrays, [*map(array, one)]) for one in variants]
    forge(workspace.tape, calls, device="cuda:0")
    found = workspace.verify(env={"OPTAPE_PYTHON": "no-such-python"}).calls()
    return [call["verdict"] for call in found]


def gradients(function, inputs, upstream):
    """By autograd in float64, each rounded to its input's type."""
    wide = [x.double().requires_grad_() for x in inputs]
    found = torch.autograd.grad(function(*wide), wide, upstream.double())
    return [gradient.to(x.dtype) for gradient, x in zip(found, inputs)]


def test_stock_attention_raises_no_alarm_in_its_backward(workspace):
    with workspace.recording():
        for dtype in [torch.float32, torch.bfloat16] * 15:
            q, k, v = (torch.randn(2, 4, 12, 32, dtype=dtype, requires_grad=True) for _ in "qkv")
            output = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            output.backward(torch.randn_like(output))
    assert len(workspace.verify().calls("pass", "attention_for_cpu_backward")) == 30


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
def test_the_fused_attention_backwards(workspace, kernel):
    q, k, v, upstream = torch.randn(4, 2, 3, 40, 32).bfloat16()

    def scores(q, k):
        return (q @ k.mT / 32**0.5).masked_fill(torch.ones(40, 40).triu(1).bool(), -torch.inf)

    def attention(q, k, v):
        return scores(q, k).softmax(-1) @ v

    sums = scores(q.double(), k.double()).logsumexp(-1).float()
    padded = {"efficient": functional.pad(sums, (0, 24)), "cudnn": sums[..., None]}
    arguments = {"grad_out_" if kernel == "efficient" else "grad_out": upstream}
    arguments |= {"query": q, "key": k, "value": v, "logsumexp": padded.get(kernel, sums)}
    arguments |= {"out": attention(q.double(), k.double(), v.double()).bfloat16()}
    arguments |= {"dropout_p": 0.0, "is_causal": True, "scale": None}
    arguments |= {"philox_seed": torch.tensor(0), "philox_offset": torch.tensor(0)}
    results = gradients(attention, [q, k, v], upstream)
    if kernel == "efficient":
        arguments |= {"attn_bias": None, "grad_input_mask": [True, True, True, False]}
        results.append(None)
    else:
        arguments |= {"cum_seq_q": None, "cum_seq_k": None, "max_q": 40, "max_k": 40}
    op = f"_scaled_dot_product_{kernel}_attention_backward"
    assert on_cuda(workspace, op, arguments, results, range(3)) == ["pass", *["fail"] * 3]


def test_cudnns_batch_norm_backward(workspace):
    x, upstream = torch.randn(2, 8, 6, 5, 5)
    weight, bias = torch.randn(2, 6)
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    arguments = {"input": x, "grad_output": upstream, "weight": weight, "epsilon": 1e-5}
    arguments |= {"running_mean": None, "running_var": None, "save_mean": mean}
    arguments |= {"save_var": (variance + 1e-5).rsqrt(), "reserveSpace": torch.zeros(0).byte()}

    def norm(x, weight, bias):
        return functional.batch_norm(x, None, None, weight, bias, training=True)

    results = gradients(norm, [x, weight, bias], upstream)
    found = on_cuda(workspace, "cudnn_batch_norm_backward", arguments, results, range(3))
    assert found == ["pass", *["fail"] * 3]


def test_the_fused_rms_norm_backward(workspace):
    (x, upstream), weight = torch.randn(2, 64, 96).bfloat16(), torch.randn(96).bfloat16()
    rstd = (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    arguments = {"grad_out": upstream, "input": x, "normalized_shape": [96], "rstd": rstd}
    arguments |= {"weight": weight, "output_mask": [True, True]}
    results = gradients(lambda x, w: torch.rms_norm(x, [96], w, 1e-6), [x, weight], upstream)
    found = on_cuda(workspace, "_fused_rms_norm_backward", arguments, results, range(2))
    assert found == ["pass", "fail", "fail"]


def judged_with_and_without(workspace, name, run, spoil=lambda y: y.mul_(1.04), output=0):
    with workspace.recording():
        run()
    right = workspace.verify().calls(op=name)
    with spoiling(name, spoil, output), workspace.recording():
        run()
    wrong = workspace.verify().calls(op=name)
    return {call["verdict"] for call in right}, {call["verdict"] for call in wrong}


@pytest.mark.parametrize(
    ("name", "options", "dtype"),
    [
        ("Adam", {"amsgrad": True}, torch.float32),
        ("Adam", {}, torch.bfloat16),
        ("AdamW", {"maximize": True}, torch.float32),
        ("AdamW", {}, torch.bfloat16),
        # In 16 bits, PyTorch 2.13's CPU kernel of SGD leaves most weights unchanged.
        ("SGD", {"momentum": 0.9, "nesterov": True}, torch.float32),
        ("Adagrad", {"lr_decay": 0.1}, torch.bfloat16),
    ],
)
def test_fused_optimisers(workspace, name, options, dtype):
    def train():
        weights = [torch.randn(size, dtype=dtype, requires_grad=True) for size in (300, (7, 9))]
        kind = getattr(torch.optim, name)
        optimizer = kind(weights, lr=0.1, weight_decay=0.1, fused=True, **options)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            optimizer.step()

    operator = f"_fused_{name.lower()}_"
    right, _ = judged_with_and_without(workspace, operator, train)
    # Each weight is a call of its own, and only the first is spoiled.
    wrong = [call["verdict"] for call in workspace.verify().calls(op=operator)]
    assert (right, wrong) == ({"pass"}, ["fail", "pass"] * 3)


def test_grouped_products_forward_and_backward(workspace):
    def run():
        tokens, experts = (
            torch.randn(s).bfloat16().requires_grad_() for s in [(48, 32), (3, 32, 16)]
        )
        output = aten._grouped_mm(tokens, experts, torch.tensor([16, 24, 48], dtype=torch.int32))
        output.backward(torch.randn_like(output))

    assert judged_with_and_without(workspace, "_grouped_mm", run) == ({"pass"}, {"fail"})


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_embedding_bags_forward_and_backward(workspace, mode):
    def run():
        bag = torch.nn.EmbeddingBag(10, 24, mode=mode, padding_idx=3)
        bag(torch.randint(10, (40,)), torch.tensor([0, 7, 7, 30])).backward(torch.randn(4, 24))

    for name in ("_embedding_bag", "_embedding_bag_backward"):
        right, wrong = judged_with_and_without(workspace, name, run)
        assert (right, "fail" in wrong) == ({"pass"}, True)


def test_dropout_is_judged_given_its_mask(workspace):
    def run():
        aten.native_dropout(torch.randn(64, 64), 0.25, True)

    assert judged_with_and_without(workspace, "native_dropout", run) == ({"pass"}, {"fail"})


def test_a_gradient_that_must_be_zero_is_not_outvoted(workspace):
    def run():
        torch.nn.LayerNorm(1)(torch.tensor([[1.0], [3.0]])).sum().backward()

    name = "native_layer_norm_backward"
    assert judged_with_and_without(workspace, name, run, lambda y: y.add_(1), 1)[1] == {"fail"}
