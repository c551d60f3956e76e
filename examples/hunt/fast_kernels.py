"""A kernel library with a bug to find."""

import torch


@torch.library.custom_op("fast::gemm", mutates_args=[])
def gemm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    out = a[:, :64] @ b[:64]
    for start in range(64, a.shape[1] - 63, 64):
        out += a[:, start : start + 64] @ b[start : start + 64]
    return out
