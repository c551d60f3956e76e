"""PyTorch's numerics switches, as the settings that budgets know."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import torch

_BY_PRECISION = {"tf32": ("tf32",), "bf16": ("bf16-products",)}
_get_precision = getattr(torch._C, "_get_fp32_precision_getter", None)


def _f32_products(backend: str, family: str) -> tuple[str, ...]:
    if _get_precision is not None:
        return _BY_PRECISION.get(_get_precision(backend, family), ())
    # Before PyTorch 2.9.
    if family != "matmul":
        return ("tf32",) if backend == "cuda" and torch.backends.cudnn.allow_tf32 else ()
    precision = torch.get_float32_matmul_precision()
    if precision == "medium" and backend == "mkldnn":
        return ("bf16-products",)
    return () if precision == "highest" else ("tf32",)


def declared(family: str, device_type: str, dtype: torch.dtype) -> tuple[str, ...]:
    """The settings in force for an operator of a family: matmul, conv, rnn, attention, custom.

    A switch counts only for the device and dtype that it governs, so that a default of one back
    end does not widen the budgets of another.
    """
    is_cuda = device_type == "cuda"
    if dtype is torch.float32:
        own_switch = family if family in ("conv", "rnn") else "matmul"
        return _f32_products("cuda" if is_cuda else "mkldnn", own_switch)
    if not dtype.is_floating_point or dtype is torch.float64:
        return ()
    if family == "attention":
        return ("scores-16",) if torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed() else ()
    if family != "matmul" or not is_cuda:
        return ()
    matmul = torch.backends.cuda.matmul
    if dtype is torch.bfloat16:
        return ("split-k-16",) if matmul.allow_bf16_reduced_precision_reduction else ()
    if dtype is not torch.float16:
        return ("fp8-accumulator",)
    if matmul.allow_fp16_accumulation:
        return ("accumulate-16",)
    return ("split-k-16",) if matmul.allow_fp16_reduced_precision_reduction else ()


@contextlib.contextmanager
def applied(settings: Sequence[str]) -> Iterator[None]:
    """Sets every switch, so that operators use these numerics settings and no others."""
    precision = "high" if "tf32" in settings else "highest"
    torch.set_float32_matmul_precision("medium" if "bf16-products" in settings else precision)
    torch.backends.cudnn.allow_tf32 = "tf32" in settings
    matmul = torch.backends.cuda.matmul
    matmul.allow_bf16_reduced_precision_reduction = "split-k-16" in settings
    matmul.allow_fp16_reduced_precision_reduction = "split-k-16" in settings
    matmul.allow_fp16_accumulation = "accumulate-16" in settings
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp("scores-16" in settings)
    torch.set_flush_denormal("flush-subnormals" in settings)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
