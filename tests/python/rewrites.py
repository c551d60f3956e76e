"""Right and wrong ways to run a causal language model other than the stock one."""

import contextlib
import copy

import torch
import transformers
from torch.nn import functional


class FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, eps, drops_projection):
        wide = x.float()
        scale = torch.rsqrt(torch.linalg.vecdot(wide, wide)[..., None] / x.shape[-1] + eps)
        context.save_for_backward(wide * scale, weight, scale)
        context.drops_projection = drops_projection
        return (wide * weight * scale).to(x.dtype)

    @staticmethod
    def backward(context, upstream):
        unit, weight, scale = context.saved_tensors
        weighted = upstream.float() * weight
        if not context.drops_projection:
            weighted = weighted - unit * (weighted * unit).mean(-1, keepdim=True)
        for_weight = (upstream * unit).flatten(0, -2).sum(0)
        return (weighted * scale).to(upstream.dtype), for_weight.to(weight.dtype), None, None


def with_norms(model, compute):
    """A copy whose norms call `compute(x, weight, eps)`."""
    model = copy.deepcopy(model)
    for module in model.modules():
        if type(module).__name__.endswith("RMSNorm"):
            module.forward = lambda x, own=module: compute(x, own.weight, own.variance_epsilon)
    return model


def with_fused_norms(model, eps=None, drops_projection=False):
    return with_norms(model, lambda x, w, own: FusedNorm.apply(x, w, eps or own, drops_projection))


@contextlib.contextmanager
def complex_rotation(model, sign=1):
    """Rotates in f32, a half at a time. With `sign` -1 it turns the keys backwards."""
    source = __import__(type(model).__module__, fromlist=["*"])

    def rotate(q, k, cos, sin, *_, **__):
        def turned(x, direction):
            (a, b), c, s = x.float().chunk(2, -1), cos.chunk(2, -1)[0], sin.chunk(2, -1)[0]
            c, s = c.float().unsqueeze(1), direction * s.float().unsqueeze(1)
            return torch.cat([torch.addcmul(a * c, b, s, value=-1), torch.addcmul(b * c, a, s)], -1)

        return turned(q, 1).to(q.dtype), turned(k, sign).to(k.dtype)

    stock, source.apply_rotary_pos_emb = source.apply_rotary_pos_emb, rotate
    try:
        yield
    finally:
        source.apply_rotary_pos_emb = stock


def with_eager_attention(model):
    model = copy.deepcopy(model)
    model.set_attn_implementation("eager")
    return model


def decode(model, tokens, prompt=1, stale_from=None):
    cache = transformers.DynamicCache()
    model(tokens[:, :prompt], past_key_values=cache)
    for at in range(prompt, tokens.shape[1]):
        position = at - (stale_from is not None and at >= stale_from)
        positions = torch.full((len(tokens), 1), position)
        model(tokens[:, at : at + 1], past_key_values=cache, position_ids=positions)


def padded(model, sequences, on_left=False):
    longest = max(map(len, sequences))
    sides = [(longest - len(s), 0) if on_left else (0, longest - len(s)) for s in sequences]
    tokens = torch.stack([functional.pad(s, pad) for s, pad in zip(sequences, sides)])
    mask = torch.stack([functional.pad(s * 0 + 1, pad) for s, pad in zip(sequences, sides)])
    model(tokens, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0))


def packed(model, sequences, leaks=False):
    """With `leaks` a sequence attends to those before it."""
    positions = torch.cat([torch.arange(len(s)) for s in sequences])[None]
    blocks = torch.block_diag(*[torch.ones(len(s), len(s)) for s in sequences])
    allowed = (torch.ones_like(blocks) if leaks else blocks).tril().bool()
    model(torch.cat(sequences)[None], attention_mask=allowed[None, None], position_ids=positions)


def train(model, tokens):
    with torch.enable_grad():
        model.zero_grad()
        model(tokens, labels=tokens, use_cache=False).loss.backward()


def under(context, function, *args):
    with context:
        function(*args)


def cases(model, tokens):
    """Each has a name, its stock run's name, what it runs, and the module that is wrong."""
    one, two = tokens[:1], tokens[:2]
    sequences = [tokens[0], tokens[1, :5], tokens[2, :9]]
    norm, attention = "model.layers.0.input_layernorm", "model.layers.0.self_attn"
    fused, eager = with_fused_norms(model), with_eager_attention(model)
    coarse = with_fused_norms(model, eps=model.get_input_embeddings().weight.var().item() / 10)
    careless = with_fused_norms(model, drops_projection=True)
    return [
        ("prefill", None, lambda: model(one), None),
        ("training", None, lambda: train(model, two), None),
        ("padded", None, lambda: padded(model, sequences), None),
        ("fused norm", "prefill", lambda: fused(one), None),
        ("other eps", "prefill", lambda: coarse(one), norm),
        ("rotation", "prefill", lambda: under(complex_rotation(model), model, one), None),
        ("reversed", "prefill", lambda: under(complex_rotation(model, -1), model, one), attention),
        ("eager attention", "prefill", lambda: eager(one), None),
        ("decode", "prefill", lambda: decode(model, one), None),
        ("eager decode", "prefill", lambda: decode(eager, one, prompt=4), None),
        ("stale position", "prefill", lambda: decode(model, one, 3, 7), "model.rotary_emb"),
        ("batch", "prefill", lambda: model(tokens.flip(0)), None),
        ("padded on the left", "padded", lambda: padded(model, sequences[::-1] * 2, True), None),
        ("packed", "padded", lambda: packed(model, sequences), None),
        ("leaking", "padded", lambda: packed(model, sequences, leaks=True), attention),
        ("fused backward", "training", lambda: train(fused, two), None),
        ("eager backward", "training", lambda: train(eager, two), None),
        ("no projection", "training", lambda: train(careless, two), "model.norm"),
    ]
