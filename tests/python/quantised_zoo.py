"""Quantised kernels in NumPy, right and with planted bugs.

Each function returns a case for `optape.judge`: the op, its inputs, its output and its attributes.
"""

import ml_dtypes
import numpy as np

bf16, e4m3, f32 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.float32
INT4_BUGS = ["swapped nibbles", "a neighbouring group's scale", "a zero point off by one"]
INT4_BUGS += ["a dropped last group"]


def pack(codes):
    return (codes[..., ::2] | codes[..., 1::2] << 4).astype(np.uint8)


def spread(grid, size, length):
    return np.repeat(grid, size, -1)[..., :length]


def int4_product(rng, bug=None, dtype=bf16, depth=1024, group=128, rows=8, is_rare=False):
    """Asymmetric 4-bit weights. A rare bug touches one group of one output column."""
    x = rng.standard_normal((rows, depth), f32).astype(dtype)
    groups = -(-depth // group)
    weights = rng.standard_normal((64, groups, group), f32) * 0.02
    scale = (np.ptp(weights, axis=-1) / 15).astype(dtype)
    zero = np.round(-weights.min(-1) / scale.astype(f32)).astype(np.int8)
    codes = np.round(weights / scale.astype(f32)[..., None]) + zero[..., None]
    codes = codes.clip(0, 15).astype(np.uint8).reshape(64, -1)[:, :depth]

    def dequantised(bug):
        own = codes.reshape(64, -1, 2)[..., ::-1].reshape(64, -1) if bug == INT4_BUGS[0] else codes
        steps = spread(np.roll(scale, bug == INT4_BUGS[1], -1).astype(f32), group, depth)
        values = (own.astype(f32) - spread(zero + (bug == INT4_BUGS[2]), group, depth)) * steps
        if bug == INT4_BUGS[3]:
            values[:, (groups - 1) * group :] = 0
        return values.astype(dtype).astype(f32)

    used = dequantised(None if is_rare else bug)
    used[-1, (groups - 1) * group :] = dequantised(bug)[-1, (groups - 1) * group :]
    attributes = {"b_format": "u4x2", "b_scale": scale, "b_zero_point": zero, "group_size": group}
    output = (x.astype(f32) @ used.T).astype(dtype)
    return "matmul", [x, pack(codes)], output, {**attributes, "transpose_b": True}


def block_fp8_product(rng, bug=None, depth=512):
    """A square weight with a scale for each 128 by 128 block."""
    count = depth // 128
    x = rng.standard_normal((8, depth), f32).astype(e4m3)
    blocks = rng.standard_normal((count, 128, count, 128), f32) * 0.02
    scale = np.abs(blocks).max((1, 3)) / f32(448)
    codes = (blocks / scale[:, None, :, None]).astype(e4m3).reshape(depth, depth)
    used = scale.T if bug == "transposed block scales" else scale
    weights = codes.astype(f32) * np.kron(used, np.ones((128, 128), f32))
    return "matmul", [x, codes], (x.astype(f32) @ weights).astype(bf16), {"b_scale": scale}


def int8_quantiser(rng, bug=None, dtype=f32, depth=1024):
    x = rng.standard_normal((8, depth), f32).astype(dtype)
    scale = np.abs(x.astype(f32)).max(-1, keepdims=True) / f32(127)
    rounding = np.trunc if bug == "truncation in a quantiser" else np.round
    return "quantize", [x], [rounding(x.astype(f32) / scale).astype(np.int8), scale], {}


BUGS = {
    **dict.fromkeys(INT4_BUGS, int4_product),
    "transposed block scales": block_fp8_product,
    "truncation in a quantiser": int8_quantiser,
}
