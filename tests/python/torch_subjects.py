"""Kernels in PyTorch for `optape test`. Each is right, or has a bug that its example does not show.

A case takes whether to have the bug, and returns the kernel, its reference and its example.
"""

import torch
from torch import nn
from torch.nn import functional


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def function_of(forward, backward):
    """`backward` takes the upstream gradient and the inputs."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context, *inputs):
            context.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(context, upstream):
            return backward(upstream, *context.saved_tensors)

    return Kernel.apply


def as_if_contiguous(x):
    return x.as_strided(x.shape, torch.empty(x.shape, device="meta").stride())


def rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def partial_tile(is_wrong):
    def kernel(a, b):
        total = a.new_zeros(len(a), b.shape[1])
        for start in range(0, len(b) - 63 * is_wrong, 64):
            total += a[:, start : start + 64] @ b[start : start + 64]
        return total

    return kernel, lambda a, b: a @ b, [torch.randn(16, 128), torch.randn(128, 32)]


def softmax_without_maximum(is_wrong):
    def kernel(x):
        scaled = x * 1.4426950408889634
        terms = torch.exp2(scaled if is_wrong else scaled - scaled.amax(-1, keepdim=True))
        return terms / terms.sum(-1, keepdim=True)

    return kernel, lambda x: x.softmax(-1), [torch.randn(8, 64)]


def eps_outside_the_root(is_wrong):
    def kernel(x, weight):
        square = x.float().square().mean(-1, keepdim=True)
        return (x / (square.sqrt() + 1e-6 if is_wrong else (square + 1e-6).sqrt()) * weight).to(
            x.dtype
        )

    return kernel, rms_norm, [torch.randn(8, 64).bfloat16(), torch.randn(64).bfloat16()]


def one_pass_variance(is_wrong):
    def kernel(x, weight, bias):
        mean = x.mean(-1, keepdim=True)
        if is_wrong:
            variance = (x.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0)
        else:
            variance = (x - mean).square().mean(-1, keepdim=True)
        return (x - mean) * torch.rsqrt(variance + 1e-5) * weight + bias

    def reference(x, weight, bias):
        return functional.layer_norm(x, x.shape[-1:], weight, bias)

    return kernel, reference, [leaf(8, 48), leaf(48), leaf(48)]


def dropped_relu(is_wrong):
    def kernel(x, weight):
        return torch.einsum("ik,jk->ij", x if is_wrong else x.clamp(min=0), weight)

    return kernel, lambda x, weight: x.relu() @ weight.T, [torch.rand(8, 32), torch.randn(24, 32)]


def ignored_weight(is_wrong):
    class Kernel(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(32))

        def forward(self, x):
            unit = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5)
            return unit * (self.gain + (1 - self.gain).detach() * is_wrong)

    return Kernel(), nn.RMSNorm(32, 1e-5), [leaf(4, 6, 32)]


def strides_of_the_upstream_gradient(is_wrong):
    def backward(upstream, gate, up):
        upstream = (
            as_if_contiguous(upstream) if is_wrong and 0 not in upstream.stride() else upstream
        )
        gate, up, upstream, sigmoid = (
            gate.float(),
            up.float(),
            upstream.float(),
            gate.float().sigmoid(),
        )
        return upstream * up * sigmoid * (1 + gate * (1 - sigmoid)), upstream * gate * sigmoid

    def reference(gate, up):
        return functional.silu(gate) * up

    kernel = function_of(lambda gate, up: reference(gate.float(), up.float()).half(), backward)
    return kernel, reference, [leaf(8, 64, dtype=torch.half), leaf(8, 64, dtype=torch.half)]


def repeated_indices(is_wrong):
    def backward(upstream, table, indices):
        gradient = torch.zeros(table.shape)
        return gradient.index_put_((indices,), upstream, accumulate=not is_wrong), None

    kernel = function_of(lambda table, indices: table[indices], backward)
    return (
        kernel,
        lambda table, indices: functional.embedding(indices, table),
        [leaf(50, 16), torch.randperm(50)[:12]],
    )


def mean_over_ignored_targets(is_wrong):
    def kernel(logits, target):
        counts = target != -100
        losses = logits.logsumexp(-1) - logits.gather(1, target.clamp(min=0)[:, None])[:, 0]
        return torch.where(counts, losses, 0).sum() / (len(target) if is_wrong else counts.sum())

    def reference(logits, target):
        return functional.cross_entropy(logits, target)

    return kernel, reference, [leaf(12, 40), torch.randint(40, (12,))]


def overwritten_input(is_wrong):
    def kernel(x, residual):
        # It only takes this shortcut for one row.
        total = residual.add_(x) if is_wrong and len(x) == 1 else x + residual
        return 2 * torch.sigmoid(2 * total) - 1

    return kernel, lambda x, residual: (x + residual).tanh(), [*torch.randn(2, 8, 32)]


def cache_by_address(is_wrong):
    packed = {}

    def kernel(x, weight):
        key = weight.data_ptr(), weight.shape, weight.stride()
        if not is_wrong or key not in packed:
            packed[key] = weight, weight.T.clone()
        return x @ packed[key][1]

    return kernel, functional.linear, [torch.randn(8, 32), torch.randn(24, 32)]


def causal_mask_from_the_wrong_corner(is_wrong):
    def kernel(q, k, v):
        queries, keys = q.shape[-2], k.shape[-2]
        if keys < queries:
            raise ValueError("there are fewer keys than queries")
        hidden = torch.ones(queries, keys, dtype=torch.bool).triu(1 + (keys - queries) * is_wrong)
        return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(hidden, -torch.inf).softmax(-1) @ v

    def reference(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    return kernel, reference, [leaf(2, 3, 8, 16) for _ in "qkv"]


def gradient_of_tied_maxima(is_wrong):
    def backward(upstream, x):
        if is_wrong:
            return (x == x.amax(-1, keepdim=True)) * upstream[:, None]
        is_largest = x == x.amax(-1, keepdim=True)
        return is_largest * (upstream / is_largest.sum(-1))[:, None]

    return function_of(lambda x: x.amax(-1), backward), lambda x: x.amax(-1), [leaf(8, 32)]


def segments_of_equal_length(is_wrong):
    def kernel(x, offsets):
        lengths = offsets.diff()
        segment = torch.repeat_interleave(lengths.long())
        sums = x.new_zeros(len(lengths), x.shape[1]).index_add(0, segment, x)
        return sums / (len(x) / len(lengths) if is_wrong else lengths[:, None])

    def reference(x, offsets):
        ends = offsets.tolist()
        return torch.stack([x[start:end].mean(0) for start, end in zip(ends, ends[1:])])

    return kernel, reference, [torch.randn(24, 16), torch.tensor([0, 8, 16, 24], dtype=torch.int32)]


def unwritten_rows(is_wrong):
    def kernel(x):
        result = torch.empty(x.shape)
        rows = min(len(x), 1024) if is_wrong else len(x)
        result[:rows] = torch.where(x > 20, x, torch.log(1 + x.exp()))[:rows]
        return result

    return kernel, functional.softplus, [torch.randn(16, 8)]


CASES = [
    partial_tile,
    softmax_without_maximum,
    eps_outside_the_root,
    one_pass_variance,
    dropped_relu,
    ignored_weight,
    strides_of_the_upstream_gradient,
    repeated_indices,
    mean_over_ignored_targets,
    overwritten_input,
    cache_by_address,
    causal_mask_from_the_wrong_corner,
    gradient_of_tied_maxima,
    segments_of_equal_length,
    unwritten_rows,
]
