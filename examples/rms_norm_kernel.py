"""An RMS norm that passes `allclose` on its example, and has two bugs. Run `optape test` on it."""

from typing import Any

import torch
from torch import Tensor

TILE = 64


class FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Any:
        width = x.shape[-1]
        tiles = torch.nn.functional.pad(x, (0, -width % TILE))
        # The first bug: the padding of the last tile counts toward the mean.
        scale = torch.rsqrt(tiles.square().mean(-1, keepdim=True) + 1e-6)
        context.save_for_backward(x * scale, scale, weight)
        return x * scale * weight

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        unit, scale, weight = context.saved_tensors
        # The second bug: it reads the rows of the upstream gradient as if they were contiguous.
        if 0 not in upstream.stride():
            upstream = upstream.as_strided(upstream.shape, (upstream.shape[1], 1))
        weighted = upstream * weight
        along = (weighted * unit).mean(-1, keepdim=True)
        return (weighted - unit * along) * scale, (upstream * unit).sum(0)


kernel: Any = FusedNorm.apply


def reference(x: Tensor, weight: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def get_inputs() -> list[Tensor]:
    return [torch.randn(8, 128, requires_grad=True), torch.randn(128, requires_grad=True)]


if __name__ == "__main__":
    inputs, upstream = get_inputs(), torch.randn(8, 128)
    ours, theirs = kernel(*inputs), reference(*inputs)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, upstream) for y in (ours, theirs)))
    print("The kernel passes allclose on its example, forward and backward.")
