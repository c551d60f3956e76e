"""Correct and faulty kernels in NumPy, for the mutation suite.

A kernel computes in float32 from inputs that are already of the storage type. Its result is
rounded to that type afterwards, unless it does so itself.
"""

import math

import ml_dtypes
import numpy as np

f32, f16, bf16 = np.float32, np.float16, ml_dtypes.bfloat16
EPS = 1e-5
erf = np.vectorize(math.erf)


def truncated(x, dtype):
    """Rounded toward zero."""
    nearest = x.astype(dtype)
    too_far = np.abs(nearest.astype(x.dtype)) > np.abs(x)
    bits = nearest.view(f"u{nearest.itemsize}")
    return (bits - too_far.astype(bits.dtype)).view(dtype)


def narrower(dtype):
    return f16 if dtype is f32 else dtype


def running_sum(terms, dtype=f32):
    """One term after another along the first axis, rounding each time."""
    return np.add.accumulate(terms.astype(dtype), axis=0, dtype=dtype)[-1].astype(f32)


def products(a, b):
    return a.T[:, :, None] * b[:, None, :]


def pairwise(terms):
    half = len(terms) // 2
    return terms[0] if half == 0 else pairwise(terms[:half]) + pairwise(terms[half:])


def split_sum(terms, parts, store=f32):
    pieces = [piece for piece in np.array_split(terms, parts) if len(piece)]
    return running_sum(np.stack([running_sum(piece).astype(store) for piece in pieces]))


def in_lanes(terms):
    return pairwise(np.stack([running_sum(terms[i::8]) for i in range(min(8, len(terms)))]))


def matrix_unit(a, b, dtype):
    """Adds blocks of 16 exactly, and truncates, as tensor cores do for 16-bit inputs."""
    total = np.zeros((len(a), b.shape[1]), f32)
    for k in range(0, len(b), 16):
        block = total + a[:, k : k + 16].astype(float) @ b[k : k + 16].astype(float)
        total = block.astype(f32) if dtype is f32 else truncated(block, f32)
    return total


def tf32(x):
    return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(f32)


def with_corner(result, value):
    result[-1, -1] = value
    return result


MATMUL = {
    "blas": lambda a, b, t: a @ b,
    "sequential": lambda a, b, t: running_sum(products(a, b)),
    "reversed": lambda a, b, t: running_sum(products(a, b)[::-1]),
    "pairwise": lambda a, b, t: pairwise(products(a, b)),
    "lanes": lambda a, b, t: in_lanes(products(a, b)),
    "split-k": lambda a, b, t: split_sum(products(a, b), 7),
    "matrix unit": matrix_unit,
}
MATMUL_BUGS = {
    "dropped last term": lambda a, b, t: a[:, :-1] @ b[:-1],
    "term counted twice": lambda a, b, t: a @ b + np.outer(a[:, 0], b[0]),
    "unwritten corner": lambda a, b, t: with_corner(a @ b, 0),
    "stale accumulator": lambda a, b, t: with_corner(a @ b, (a @ b)[-1, -2:].sum()),
    "swapped rows": lambda a, b, t: (a @ b)[[1, 0, *range(2, len(a))]],
    "wrong stride": lambda a, b, t: a @ b.T.reshape(b.shape),
    "16-bit accumulator": lambda a, b, t: running_sum(products(a, b), narrower(t)),
    "16-bit split-k": lambda a, b, t: split_sum(products(a, b), 7, narrower(t)),
    "undeclared tf32": lambda a, b, t: tf32(a) @ tf32(b),
    "truncated output": lambda a, b, t: truncated(a @ b, t),
    "scale off by 1%": lambda a, b, t: a @ b * f32(1.01),
}


def softmax(x, total=lambda e: e.sum(-1, keepdims=True)):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / total(powers)


def online(scores, values=None, block=16, rescales=True, store=f32):
    """Returns the running maximum, the sum, and the weighted values of online softmax."""
    top = np.full((*scores.shape[:-1], 1), -np.inf, f32)
    total = weighted = f32(0)
    for start in range(0, scores.shape[-1], block):
        part = scores[..., start : start + block]
        new_top = np.maximum(top, part.max(-1, keepdims=True))
        fade, powers = np.exp(top - new_top) if rescales else f32(1), np.exp(part - new_top)
        top, total = new_top, total * fade + powers.sum(-1, keepdims=True)
        if values is not None:
            rounded = powers.astype(store).astype(f32)
            weighted = weighted * fade + rounded @ values[..., start : start + block, :]
    return top, total, weighted


def online_softmax(x, **options):
    top, total, _ = online(x, **options)
    return np.exp(x - top) / total


SOFTMAX = {
    "two passes": lambda x, t: softmax(x),
    "sequential": lambda x, t: softmax(x, lambda e: running_sum(e.T)[:, None]),
    "online": lambda x, t: online_softmax(x),
    "base 2": lambda x, t: softmax(
        np.log(f32(2)) * ((x - x.max(-1, keepdims=True)) * f32(1 / math.log(2)))
    ),
}
SOFTMAX_BUGS = {
    "sum misses the tail": lambda x, t: softmax(x, lambda e: e[:, :-1].sum(-1, keepdims=True)),
    "no rescaling": lambda x, t: online_softmax(x, rescales=False),
    "maximum not subtracted": lambda x, t: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    "16-bit accumulator": lambda x, t: softmax(x, lambda e: running_sum(e.T, narrower(t))[:, None]),
}


def mean_square(x):
    return (x * x).mean(-1, keepdims=True)


def rms(x, square=mean_square):
    return x / np.sqrt(square(x) + f32(EPS))


def sequential_square(x, dtype=f32):
    return running_sum((x * x).T, dtype)[:, None] / f32(x.shape[1])


RMS_NORM = {
    "plain": lambda x, w, t: rms(x) * w,
    "sequential": lambda x, w, t: rms(x, sequential_square) * w,
    "rounded before the weight": lambda x, w, t: rms(x).astype(t).astype(f32) * w,
}
RMS_NORM_BUGS = {
    "eps outside the root": lambda x, w, t: x / (np.sqrt(mean_square(x)) + f32(EPS)) * w,
    "n - 1": lambda x, w, t: rms(x, lambda y: mean_square(y) * f32(len(w) / (len(w) - 1))) * w,
    "weight shifted by one": lambda x, w, t: rms(x) * np.roll(w, 1),
    "16-bit accumulator": lambda x, w, t: rms(x, lambda y: sequential_square(y, narrower(t))) * w,
}


def centered(x):
    return x - x.mean(-1, keepdims=True)


def welford(x):
    mean, squares = np.zeros((2, len(x), 1), f32)
    for count, column in enumerate(x.T[:, :, None], 1):
        step = column - mean
        mean = mean + step / f32(count)
        squares = squares + step * (column - mean)
    return (x - mean) / np.sqrt(squares / f32(x.shape[1]) + f32(EPS))


LAYER_NORM = {
    "two passes": lambda x, w, t: rms(centered(x)) * w,
    "welford": lambda x, w, t: welford(x) * w,
}
LAYER_NORM_BUGS = {
    "mean not subtracted": lambda x, w, t: rms(x) * w,
    "mean misses the tail": lambda x, w, t: rms(x - x[:, :-1].mean(-1, keepdims=True)) * w,
}

GELU = {"erf": lambda x, t: x / 2 * (1 + erf(x / f32(2**0.5)).astype(f32))}
GELU_BUGS = {
    "tanh for erf": lambda x, t: x / 2 * (1 + np.tanh(f32(0.7978846) * (x + f32(0.044715) * x**3))),
    "sigmoid for erf": lambda x, t: x / (1 + np.exp(f32(-1.702) * x)),
}


def causal_scores(q, k, shift=0, heads=(0, 0, 1, 1), width=None):
    scores = q @ k[list(heads)].swapaxes(1, 2) / f32(math.sqrt(width or q.shape[-1]))
    return np.where(np.tri(*scores.shape[1:], shift, bool), scores, f32(-np.inf))


def attend(q, k, v, heads=(0, 0, 1, 1), **options):
    return softmax(causal_scores(q, k, heads=heads, **options)) @ v[list(heads)]


def flash(q, k, v, **options):
    _, total, weighted = online(causal_scores(q, k), v[[0, 0, 1, 1]], **options)
    return weighted / total


ATTENTION = {
    "plain": lambda q, k, v, t: attend(q, k, v),
    "online": lambda q, k, v, t: flash(q, k, v),
    "flash with rounded probabilities": lambda q, k, v, t: flash(q, k, v, block=32, store=t),
}
ATTENTION_BUGS = {
    "mask off by one": lambda q, k, v, t: attend(q, k, v, shift=1),
    "wrong head group": lambda q, k, v, t: attend(q, k, v, heads=(0, 1, 0, 1)),
    "scale from the padded width": lambda q, k, v, t: attend(q, k, v, width=q.shape[-1] + 8),
    "no rescaling": lambda q, k, v, t: flash(q, k, v, rescales=False),
}
