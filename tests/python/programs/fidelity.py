"""Situations in which a dispatch mode is known to change what a program does.

Each case runs as one step, and its results are saved for comparison with an unrecorded run.
"""

import pickle
import sys
import warnings

import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def gradients(module, *inputs):
    output = module(*inputs)
    output = output[0] if isinstance(output, tuple) else output
    output.square().sum().backward()
    return output, [parameter.grad for parameter in module.parameters()]


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.TransformerEncoder(layer, 2).eval()


@case
def dynamo_stays_unimported():
    return torch.ones(2) + 1, "torch._dynamo" in sys.modules


@case
def encoder_fast_path_with_nested_tensors():
    padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    model = encoder()
    with torch.no_grad():
        return model(torch.randn(2, 5, 16), src_key_padding_mask=padding)


@case
def attention_fast_path():
    attention, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(2, 5, 16)
    with torch.no_grad():
        return attention(x, x, x)


@case
def attention_backends():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    q, k, v = torch.randn(3, 2, 2, 9, 8)
    with sdpa_kernel(SDPBackend.MATH):
        by_math = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return by_math, F.scaled_dot_product_attention(q, k, v, is_causal=True)


@case
def recurrent():
    return [gradients(kind(4, 6), torch.randn(5, 2, 4)) for kind in (nn.LSTM, nn.GRU)]


@case
def backward():
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    hidden = model(torch.randn(4, 8))  # the forward line
    hidden.sum().backward()
    return model[0].weight.grad


@case
def autocast():
    with torch.autocast("cpu"):
        return gradients(nn.Sequential(nn.Linear(8, 8), nn.GELU()), torch.randn(4, 8))


@case
def optimizers():
    results = []
    for options in ({"foreach": False}, {"foreach": True}, {"fused": True}):
        model = nn.Linear(20, 20)
        optimizer = torch.optim.AdamW(model.parameters(), **options)
        gradients(model, torch.randn(3, 20))
        optimizer.step()
        results.append((model.weight, model.weight._version))
    return results


@case
def checkpointing():
    results = []
    for reentrant in (False, True):
        x = torch.randn(4, 8, requires_grad=True)
        block = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5))
        checkpoint(block, x, use_reentrant=reentrant).sum().backward()
        results.append(x.grad)
    return results


@case
def random_state():
    return (
        F.dropout(torch.ones(50), 0.5),
        torch.multinomial(torch.ones(9), 3),
        torch.get_rng_state(),
    )


@case
def function_transforms():
    def energy(x):
        return (x.sin() * x).sum()

    func, x = torch.func, torch.randn(4)
    batched = func.vmap(func.grad(energy))(torch.randn(3, 4))
    return batched, func.jacfwd(torch.sin)(x), func.hessian(energy)(x)


@case
def sparse():
    return torch.sparse.mm(torch.randn(4, 4).relu().to_sparse(), torch.randn(4, 2))


@case
def jagged():
    rows = torch.nested.nested_tensor([torch.randn(2, 3), torch.randn(4, 3)], layout=torch.jagged)
    return F.linear(rows, torch.randn(5, 3)).values()


@case
def dynamic_quantisation():
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8)))
    return model(torch.randn(2, 8))


@case
def inference_mode():
    weights, x = nn.Linear(8, 8), torch.randn(2, 3, 4, 8)
    with torch.inference_mode():
        y = F.rms_norm(F.layer_norm(weights(x), [8]), [8])
        y = F.scaled_dot_product_attention(y, y, y) @ weights.weight
        y = F.interpolate(nn.BatchNorm2d(3)(y), scale_factor=1.5, mode="bilinear")
        y = F.dropout(y, 0.5, training=False).softmax(-1).to(torch.bfloat16)
        return y, nn.LSTM(8, 4)(x[0])[0], x.reshape(-1).is_inference()


@case
def views_of_weights_in_inference_mode():
    attention, (q, k, v) = nn.MultiheadAttention(16, 2), torch.randn(3, 5, 2, 16)
    with torch.inference_mode():
        return q.chunk(2), q.narrow(0, 1, 2), q.diff(), attention(q, k, v)


@case
def autocast_within_kernels():
    layer, bilinear, x = encoder().layers[0], nn.Bilinear(16, 16, 3), torch.randn(2, 5, 16)
    with torch.no_grad(), torch.autocast("cpu"):
        return layer(x), bilinear(x, x), torch.cdist(x.repeat(1, 9, 1), x)


@case
def autocast_within_linear_algebra():
    x = torch.randn(4, 4)
    with torch.autocast("cpu"):
        # The rule of pinverse turns autocast off around the same kernel.
        return torch.linalg.pinv(x), torch.pinverse(x), torch.linalg.matrix_exp(x / 100)


@case
def autocast_in_inference_mode():
    a, b = torch.randn(2, 8, 8)
    with torch.inference_mode(), torch.autocast("cpu"):
        return torch.tensordot(a, b, 1), torch.einsum("ij,jk", a, b), torch.linalg.inv(a), a @ b


@case
def complex_pinv():
    return torch.linalg.pinv(torch.randn(5, 3, dtype=torch.complex64))


@case
def complex_lstsq_is_right():
    a, b = torch.randn(2, 5, 5, dtype=torch.complex64)
    return bool((a @ torch.linalg.lstsq(a, b).solution - b).abs().max() < 1e-4)


@case
def matmul_with_a_broadcast_batch():
    results = []
    for batch, m, k, n in ((4, 3, 70, 5), (3, 33, 65, 17), (8, 1, 300, 9), (2, 64, 64, 64)):
        a, b = torch.randn(batch, m, k, requires_grad=True), torch.randn(1, k, n)
        product = a @ b
        product.square().sum().backward()
        with torch.inference_mode():
            results += [product, a.grad, a @ b]
    return results


@case
def singular_values_and_eigenvalues():
    a, linalg = torch.randn(30, 30), torch.linalg
    return linalg.svdvals(a), linalg.eigvalsh(a + a.T), linalg.cond(a), linalg.norm(a, "nuc")


@case
def foreach_writes_are_noticed_by_autograd():
    weight = torch.randn(3, requires_grad=True)
    loss = (weight * weight).sum()
    with torch.no_grad():
        torch._foreach_add_([weight], 1.0)
    try:
        loss.backward()
    except RuntimeError as error:
        return "modified by an inplace operation" in str(error), weight._version
    return False, weight._version


@case
def hidden_writes():
    x, mean, variance = torch.randn(4, 3, 5), torch.zeros(3), torch.ones(3)
    F.batch_norm(x, mean, variance, training=True)
    F.instance_norm(x, mean, variance)
    torch.batch_norm_update_stats(x, mean, variance, 0.1)
    return mean, variance


@case
def attention_with_and_without_dropout():
    q = torch.randn(1, 2, 6, 8)
    with torch.inference_mode():
        return [F.scaled_dot_product_attention(q, q, q, dropout_p=p) for p in (0.0, 0.5)]


@case
def fake_and_meta():
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode():
        fake = torch.ones(2, 3).exp()
    return list(fake.shape), list(
        (torch.ones(2, 3, device="meta") @ torch.ones(3, device="meta")).shape
    )


@case
def tensors_that_look_plain():
    z = torch.tensor([[1 + 2j, 3 - 4j]])
    return z.conj() @ z.T, z.conj().imag.clone(), torch._efficientzerotensor(2).clone()


@case
def storage_stays_resizable():
    x = torch.ones(4) * 2
    return x.add_(1).resize_(1000)[:4]


@case
def the_programs_own_reads():
    x = torch.arange(3.0) / 2
    return x.numpy().tolist(), x[1].item(), x.tolist(), repr(x), pickle.loads(pickle.dumps(x))


@case
def custom_operators():
    @torch.library.custom_op("fidelity::square", mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return x @ x.mH

    with torch.autocast("cpu"):
        lowered = square(torch.randn(4, 4))
    return lowered, square(torch.randn(4, 4, dtype=torch.complex64))


@case
def users_dispatch_modes():
    from torch.utils._python_dispatch import _disable_current_modes
    from torch.utils.flop_counter import FlopCounterMode

    class SineForCosine(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return (torch.ops.aten.sin if func is torch.ops.aten.cos.default else func)(*args)

    x = torch.randn(4, 4)
    with SineForCosine():
        swapped = x.cos()
    with FlopCounterMode(display=False) as counter:
        x @ x
    with _disable_current_modes():
        x.tan()
    return swapped, counter.get_total_flops()


@case
def users_function_modes_and_subclasses():
    seen = []

    class Watcher(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.randn(3, 3, requires_grad=True)
    with Watcher():
        (x @ x).sum().backward()
    y = x.detach().as_subclass(Watched)
    (y @ y).add_(1)
    return seen


@case
def tracing():
    from torch.fx.experimental.proxy_tensor import make_fx

    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), torch.randn(2, 3, 4)
    exported = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("n")},))
    traced = make_fx(lambda t: (t @ t.mT).relu(), tracing_mode="symbolic")(x)
    graphs = [[str(node.target) for node in g.graph.nodes] for g in (exported, traced)]
    return graphs, exported.module()(torch.ones(5, 3, 4)), torch.jit.trace(model, x)(x)


@case
def higher_order_operators():
    from torch.nn.attention.flex_attention import flex_attention

    x, q = torch.randn(3), torch.randn(1, 1, 16, 16)
    looped = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x))
    return (
        torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
        looped,
        flex_attention(q, q, q),
    )


@case
def compile_with_graph_breaks():
    graphs = []

    def backend(graph, inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes])
        return graph

    @torch.compile(backend=backend)
    def function(x):
        y = (x @ x).sin()
        torch._dynamo.graph_break()
        return torch.nonzero(y > 0).sum() + y

    return [function(torch.randn(4, 4)) for _ in range(3)], graphs


@case
def compiled_optimizer():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    frames = []
    step = torch.compile(optimizer.step, backend=lambda graph, _: frames.append(1) or graph)
    for _ in range(3):
        gradients(model, torch.ones(2, 4))
        step()
    return model.weight, len(frames)


@case
def inductor():
    counters = torch._dynamo.utils.counters["stats"]
    before = counters["unique_graphs"]
    model = torch.compile(nn.Sequential(nn.Linear(16, 16), nn.Tanh()))
    with torch.no_grad():
        results = [model(torch.randn(8, 16)) for _ in range(2)]
    return results, counters["unique_graphs"] - before


@case
def module_paths():
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Identity(), nn.Sequential(nn.Softplus())])

        def forward(self, x):
            return self.layers[1](x).neg()  # the user's line

    return Outer()(torch.ones(2))


def main():
    import optape

    warnings.simplefilter("ignore")
    results = {}
    for name, function in CASES.items():
        torch.manual_seed(0)
        optape.step()
        try:
            results[name] = tree_map_only(torch.Tensor, torch.Tensor.detach, function())
        except Exception as error:
            results[name] = error
    optape.step()
    torch.save(results, sys.argv[1])


if __name__ == "__main__":
    main()
