"""Attention of one sequence, spelled out in float64."""

import torch


def attend(q, k, v, scale=None, causal=False, window=(-1, -1), cap=0, mask=None, **more):
    """q is [L, H, D] and k is [S, Hk, D]. Gives [L, H, Dv] and the natural LSE as [H, L].

    `more` may hold a `bias` that is added to the scores, and `sinks` for each head.
    """
    q, k, v = (x.double().transpose(0, 1) for x in (q, k, v))
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if cap:
        scores = cap * torch.tanh(scores / cap)
    queries, keys = scores.shape[1:]
    ahead = torch.arange(keys) - (torch.arange(queries)[:, None] + keys - queries)
    visible = torch.ones_like(ahead, dtype=torch.bool) if mask is None else mask
    if causal or window[1] >= 0:
        visible = visible & (ahead <= (0 if causal else window[1]))
    if window[0] >= 0:
        visible = visible & (-ahead <= window[0])
    scores = (scores + more.get("bias", 0)).masked_fill(~visible, -torch.inf)
    if more.get("sinks") is not None:
        scores = torch.cat([scores, more["sinks"].view(-1, 1, 1).expand(-1, queries, 1)], -1)
    weights = scores.softmax(-1).nan_to_num()[..., :keys]
    return (weights @ v).transpose(0, 1), scores.logsumexp(-1)


def given(arguments):
    """A stand-in's `locals()`, without what is None."""
    return {name: value for name, value in arguments.items() if value is not None}


def groupwise_product(a, b, a_scale, b_scale, major, block):
    def dequantized(x, scale, rows):
        scale = scale if major == "K" else scale.T
        rows, columns = (x.shape[i] if n < 0 else n for i, n in enumerate((rows, block[2])))
        scale = scale.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        return x.double() * scale[: x.shape[0], : x.shape[1]]

    return dequantized(a, a_scale, block[0]) @ dequantized(b, b_scale, block[1]).T


class Fault:
    """Tests set `change` to spoil each output of a stand-in."""

    change = staticmethod(lambda x: x)


def stored(value, dtype, out=None):
    value = Fault.change(value).to(dtype)
    return value if out is None else out.copy_(value)
