"""Operators with one bug each, which FIXED=1 removes."""

import os
import signal

import torch

HAS_BUGS = not os.environ.get("FIXED")


@torch.library.custom_op("faulty::gemm", mutates_args=["out"])
def gemm(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
    """Takes the rows of `a` to be packed."""
    out.copy_((a.as_strided(a.shape, (a.shape[1], 1)) if HAS_BUGS else a) @ b)


@torch.library.custom_op("faulty::softmax", mutates_args=[])
def softmax(x: torch.Tensor) -> torch.Tensor:
    return x.exp() / x.exp().sum(-1, keepdim=True) if HAS_BUGS else x.softmax(-1)


@torch.library.custom_op("faulty::crashing", mutates_args=[])
def crashing(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if HAS_BUGS and a.shape[0] > 100:
        os.kill(os.getpid(), signal.SIGSEGV)
    return a @ b


@torch.library.custom_op("faulty::accumulate", mutates_args=["x"])
def accumulate(x: torch.Tensor, y: torch.Tensor) -> None:
    """Wrong where the two overlap."""
    addend = y if HAS_BUGS else y.clone()
    for i in range(len(x)):
        x[i] += addend[i]


def rms_norm(x, weight, eps):
    width = x.shape[-1] + (HAS_BUGS and x.shape[-1] > 12)
    return x * (x.square().sum(-1, keepdim=True) / width + eps).rsqrt() * weight
