"""Triton kernels for `optape test`, as in torch_subjects.py. They run on a GPU if there is one."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from torch_subjects import function_of, leaf, rms_norm


@triton.jit
def _add(x, y, out, count, IS_WRONG: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    total = tl.load(x + at, at < count, 0) + tl.load(y + at, at < count, 0)
    tl.store(out + at, total, (at < count) | IS_WRONG)


@triton.jit
def _double(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, at < count, 0), at < count)


def doubled(x, block):
    """In the interpreter, small blocks make it slow."""
    out = torch.empty_like(x)
    _double[(triton.cdiv(len(x), block),)](x.contiguous(), out, len(x), block)
    return out


def store_without_a_mask(is_wrong):
    def kernel(x, y):
        x, y = x.contiguous(), y.contiguous()
        out = torch.empty_like(x)
        _add[(triton.cdiv(x.numel(), 256),)](x, y, out, x.numel(), is_wrong)
        return out

    return kernel, lambda x, y: x + y, [torch.randn(1024), torch.randn(1024)]


@triton.jit
def _softmax(x, out, width, BLOCK: tl.constexpr, PADDING: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * width + at, at < width, PADDING)
    terms = tl.exp(row - tl.max(row, 0))
    tl.store(out + tl.program_id(0) * width + at, terms / tl.sum(terms, 0), at < width)


def softmax_padded_with_zeros(is_wrong):
    def kernel(x):
        x = x.contiguous()
        out, block = torch.empty_like(x), triton.next_power_of_2(x.shape[1])
        _softmax[(len(x),)](x, out, x.shape[1], block, 0.0 if is_wrong else -torch.inf)
        return out

    return kernel, lambda x: x.softmax(-1), [torch.randn(4, 64)]


@triton.jit
def _rms_norm(x, weight, out, row_stride, width, BLOCK: tl.constexpr, IS_WIDE: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * row_stride + at, at < width, 0)
    wide = row.to(tl.float32)
    squares = wide * wide if IS_WIDE else (row * row).to(tl.float32)
    scaled = (
        wide
        * libdevice.rsqrt(tl.sum(squares, 0) / width + 1e-6)
        * tl.load(weight + at, at < width, 0)
    )
    tl.store(out + tl.program_id(0) * width + at, scaled, at < width)


def launch_rms_norm(x, weight, uses_stride=True, is_wide=True):
    x = x if x.stride(1) == 1 else x.contiguous()
    out, width = x.new_empty(x.shape), x.shape[1]
    stride = x.stride(0) if uses_stride else width
    _rms_norm[(len(x),)](
        x, weight.contiguous(), out, stride, width, triton.next_power_of_2(width), is_wide
    )
    return out


def width_for_the_row_stride(is_wrong):
    def kernel(x, weight):
        return launch_rms_norm(x, weight, uses_stride=not is_wrong)

    return kernel, rms_norm, [torch.randn(4, 64), torch.randn(64)]


def squares_in_f16(is_wrong):
    def kernel(x, weight):
        return launch_rms_norm(x, weight, is_wide=not is_wrong)

    return kernel, rms_norm, [torch.randn(4, 64).half(), torch.randn(64).half()]


@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=[])
@triton.jit
def _matmul(a, b, out, rows, columns, depth, IS_WRONG: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    j = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    start = 0
    while start < depth:
        k = start + tl.arange(0, BLOCK)
        is_inside = (k < depth) | IS_WRONG
        left = tl.load(a + i * depth + k[None, :], (i < rows) & is_inside[None, :], 0)
        right = tl.load(b + k[:, None] * columns + j, (j < columns) & is_inside[:, None], 0)
        total += tl.dot(left, right)
        start += BLOCK
    tl.store(out + i * columns + j, total, (i < rows) & (j < columns))


def product_without_a_mask_on_k(is_wrong):
    def kernel(a, b):
        out = a.new_empty(len(a), b.shape[1])

        def grid(options):
            return [triton.cdiv(size, options["BLOCK"]) for size in out.shape]

        _matmul[lambda options: tuple(grid(options))](
            a.contiguous(), b.contiguous(), out, *out.shape, len(b), is_wrong
        )
        return out

    return kernel, lambda a, b: a @ b, [torch.randn(24, 64).half(), torch.randn(64, 32).half()]


@triton.jit
def _logsumexp(x, out, width, IS_WRONG: tl.constexpr):
    largest, total, start = -float("inf"), 0.0, 0
    while start < width:
        at = start + tl.arange(0, 32)
        part = tl.load(x + tl.program_id(0) * width + at, at < width, -float("inf"))
        new = tl.maximum(largest, tl.max(part, 0))
        shift = new if IS_WRONG else tl.where(new == -float("inf"), 0.0, new)
        total = total * tl.exp(largest - shift) + tl.sum(tl.exp(part - shift), 0)
        largest = new
        start += 32
    tl.store(out + tl.program_id(0), largest + tl.log(total))


def first_block_wholly_masked(is_wrong):
    def kernel(x):
        out = x.new_empty(len(x))
        _logsumexp[(len(x),)](x.contiguous(), out, x.shape[1], is_wrong)
        return out

    return kernel, lambda x: x.logsumexp(-1), [torch.randn(4, 96)]


@triton.jit
def _scale_backward(
    upstream, x, weight, of_x, of_weight, rows, width, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, BLOCK)
    at, is_inside = row * width + column[None, :], (row < rows) & (column[None, :] < width)
    gradient = tl.load(upstream + at, is_inside, 0)
    tl.store(of_x + at, gradient * tl.load(weight + column, column < width, 0)[None, :], is_inside)
    tl.atomic_add(
        of_weight + column, tl.sum(gradient * tl.load(x + at, is_inside, 0), 0), column < width
    )


def scale_with_backward(programs, prepared):
    def backward(upstream, x, weight):
        of_x, of_weight = x.new_zeros(x.shape), weight.new_zeros(weight.shape)
        tensors = prepared(upstream), x.contiguous(), weight.contiguous(), of_x, of_weight
        _scale_backward[(programs(len(x)),)](
            *tensors, *x.shape, 8, triton.next_power_of_2(len(weight))
        )
        return of_x, of_weight

    def reference(x, weight):
        return x * weight

    return function_of(reference, backward), reference, [leaf(16, 32), leaf(32)]


def grid_rounded_down_in_backward(is_wrong):
    return scale_with_backward(
        lambda rows: (rows + 7 * (not is_wrong)) // 8, torch.Tensor.contiguous
    )


def upstream_taken_as_contiguous(is_wrong):
    return scale_with_backward(
        lambda rows: (rows + 7) // 8, lambda x: x if is_wrong else x.contiguous()
    )


CASES = [
    store_without_a_mask,
    softmax_padded_with_zeros,
    width_for_the_row_stride,
    squares_in_f16,
    product_without_a_mask_on_k,
    first_block_wholly_masked,
    grid_rounded_down_in_backward,
    upstream_taken_as_contiguous,
]
