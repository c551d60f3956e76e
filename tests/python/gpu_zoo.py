"""What a GPU's coarse arithmetic gives, emulated in NumPy, and bugs to tell apart from it."""

import ml_dtypes
import numpy as np

import kernel_zoo as zoo
from kernel_zoo import f32

e4m3, e5m2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
MOST_SPLITS = 32


def with_outlier_channels(rng, shape):
    x = rng.normal(size=shape)
    x[:, rng.integers(shape[1], size=6)] *= 50
    return x


# Each draws an operand as [rows or columns, K].
DATA = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "one-signed": lambda rng, shape: rng.uniform(0.1, 1, shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape),
    "log-normal": lambda rng, shape: rng.lognormal(-2, 1.5, shape),
    "constant": lambda rng, shape: np.broadcast_to(rng.uniform(0.1, 1, (shape[0], 1)), shape),
    "two-level": lambda rng, shape: rng.choice(rng.uniform(0.5, 0.6, 2) * [1, -1], shape),
    "outlier channels": with_outlier_channels,
    "sign-ordered": lambda rng, shape: np.sort(rng.normal(size=shape)) / 2,
}


def operands(data, rng, dtype, k, m=4, n=4):
    return DATA[data](rng, (m, k)).astype(dtype), DATA[data](rng, (n, k)).astype(dtype).T


def exact(a, b):
    return a.astype(float) @ b.astype(float)


def split_boundaries(k):
    """Where each part ends, for every count of parts: equal ones, and whole tiles of 32 terms."""
    counts = np.arange(2, MOST_SPLITS + 1)[:, None]
    steps = np.arange(MOST_SPLITS + 1)
    equal = steps * k // counts
    tiled = steps * (-(-k // (32 * counts)) * 32)
    return np.minimum(np.concatenate([equal, tiled]), k)


def split_parts(a, b):
    """The partial sums in f32, as [part, split, M, N]. A split with fewer parts ends in zeros."""
    running = np.zeros((len(a), b.shape[1], len(b) + 1))
    np.cumsum(a.astype(float)[:, None] * b.T.astype(float), -1, out=running[..., 1:])
    return np.diff(running[..., split_boundaries(len(b))]).transpose(3, 2, 0, 1).astype(f32)


def split_k(parts, dtype, bias=None):
    """The results of every split, by each way of adding parts that are stored in 16 bits."""
    stored = parts.astype(dtype).astype(f32)
    start = np.zeros_like(parts[0]) + (f32(0) if bias is None else bias.astype(f32))

    def in_place(total, addends):
        for addend in addends:
            total = (total + addend).astype(dtype).astype(f32)
        return total

    results = [stored.sum(0) + start, in_place(start, stored), in_place(start, parts)]
    if bias is not None:
        results.append(in_place(np.zeros_like(start), stored) + start)
    return np.concatenate(results).astype(dtype)


def rounded_to_tf32(x):
    return zoo.tf32((x.view(np.uint32) + np.uint32(0x1000)).view(f32))


def narrowed_product(a, b, narrow):
    return exact(narrow(np.ascontiguousarray(a)), narrow(np.ascontiguousarray(b))).astype(f32)


def fp8_unit(a, b, step=32, period=128, cut=np.trunc):
    """Aligns each step's products and the accumulator to the largest, and keeps 13 bits below it.

    After each `period` terms the accumulator moves to f32. Fast accumulation has no period.
    """
    terms = zoo.products(a.astype(float), b.astype(float))
    period = period or len(terms)
    terms = np.concatenate([terms, np.zeros((-len(terms) % period, *terms.shape[1:]))])
    terms = terms.reshape(-1, period, *terms.shape[1:])

    def kept(x, largest):
        quantum = np.ldexp(1.0, np.frexp(largest)[1] - 14)
        return cut(x / quantum) * quantum

    total = np.zeros_like(terms[:, :1])
    for start in range(0, period, step):
        block = np.concatenate([total, terms[:, start : start + step]], 1)
        total = kept(block, np.abs(block).max(1, keepdims=True)).sum(1, keepdims=True)
        total = kept(total, total)
    return total[:, 0].astype(f32).sum(0)


def narrow_accumulator(a, b, dtype, step=16):
    """Rounds the running sum to `dtype` after every `step` terms."""
    total = np.zeros((len(a), b.shape[1]), dtype)
    a, b = a.astype(float), b.astype(float)
    for start in range(0, len(b), step):
        total = (total.astype(float) + a[:, start : start + step] @ b[start : start + step]).astype(
            dtype
        )
    return total


def winograd(x, weight, narrow):
    """F(4x4, 3x3) without padding. `narrow` is applied to both transformed operands."""
    points = np.array([0, 1, -1, 2, -2.0])

    def powers(count):
        return np.vstack([points[:, None] ** np.arange(count), np.eye(count)[-1]])

    scales = np.array([1 / 4, -1 / 6, -1 / 6, 1 / 24, 1 / 24, 1])[:, None]
    of_weight, of_output = (scales * powers(3)).astype(f32), powers(4).T.astype(f32)
    of_input = (np.linalg.inv(powers(6)).T / scales).round().astype(f32)
    tiles = np.lib.stride_tricks.sliding_window_view(x.astype(f32), (6, 6), (2, 3))[:, :, ::4, ::4]
    tiles = narrow(np.ascontiguousarray(of_input @ tiles @ of_input.T))
    filters = narrow(np.ascontiguousarray(of_weight @ weight.astype(f32) @ of_weight.T))
    result = of_output @ np.einsum("nchwij,ocij->nohwij", tiles, filters) @ of_output.T
    images, channels, height, width = result.shape[:4]
    return result.transpose(0, 1, 2, 4, 3, 5).reshape(images, channels, 4 * height, 4 * width)


def by_fourier(x, weight):
    """Without padding, in single precision."""
    size, (height, width) = x.shape[2:], weight.shape[2:]
    spectra = np.fft.rfft2(x.astype(f32)), np.fft.rfft2(weight.astype(f32), size).conj()
    result = np.fft.irfft2(np.einsum("nchw,ochw->nohw", *spectra), size)
    return result[:, :, : size[0] - height + 1, : size[1] - width + 1]


# Each gives a wrong product in float64.
BUGS = {
    "3% too large": lambda a, b: 1.03 * exact(a, b),
    "weights rounded to fp8": lambda a, b: exact(a, b.astype(e4m3)),
    "64 dropped terms": lambda a, b: exact(a[:, :-64], b[:-64]),
    "bf16 accumulator": lambda a, b: narrow_accumulator(a, b, zoo.bf16).astype(float),
}
