"""Launches right kernels and their twins with a planted bug. check.py records it.

`planted.py DEVICE LIST` writes to the file LIST what it launched, in order. On the CPU the CUDA
source runs as host code, and Triton's kernel needs TRITON_INTERPRET=1.
"""

from __future__ import annotations

import ctypes
import functools
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl

import optape

SOURCE = Path(__file__).with_suffix(".cu")
ROWS, COLUMNS, DEPTHS = 16, 128, (4096, 14336)
VARIANTS = (
    "right",
    "3% too large",
    "64 dropped terms",
    "a bf16 accumulator",
    "weights rounded to fp8",
    "right in 32 parts",
)
RIGHT, SCALED, DROPPED, NARROW_SUM, NARROW_WEIGHTS, SPLIT = range(len(VARIANTS))
FP8 = torch.float8_e4m3fn

# The name that optape gives the kernel, the type of its operands, and its variant.
Launch = tuple[str, torch.dtype, int]


def compile_for_gpu(major: int, minor: int) -> bytes:
    """PyTorch's own `_compile_kernel` would ask for a CUDA toolkit, which this does not need."""
    nvrtc = torch.cuda._utils._get_nvrtc_library()
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), b"gemm.cu", 0, None, None)
    options = (ctypes.c_char_p * 1)(f"--gpu-architecture=sm_{major}{minor}".encode())
    has_failed = nvrtc.nvrtcCompileProgram(program, 1, options)
    product = "ProgramLog" if has_failed else "CUBIN"
    getattr(nvrtc, f"nvrtcGet{product}Size")(program, ctypes.byref(size))
    result = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{product}")(program, result)
    if has_failed:
        sys.exit(f"{SOURCE} does not compile:\n{result.value.decode()}")
    return result.raw


@functools.cache
def compiled_gemm(is_cuda: bool) -> Any:
    if is_cuda:
        binary: Any = compile_for_gpu(*torch.cuda.get_device_capability())
        kernels: Any = torch.cuda._utils._cuda_load_module(binary, ["gemm"])
        return kernels["gemm"]
    # Without a GPU, this at least shows that it compiles for one.
    compile_for_gpu(9, 0)
    library = Path("gemm.so").resolve()
    subprocess.run(["c++", "-O1", "-shared", "-fPIC", "-xc++", SOURCE, "-o", library], check=True)
    return ctypes.CDLL(str(library)).gemm_on_host


@optape.api(like="matmul", numerics="split-k-16")
def cuda_gemm(a: torch.Tensor, b: torch.Tensor, variant: int) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    if a.is_cuda:
        compiled_gemm(True)(grid=(m, 1, 1), block=(n, 1, 1), args=[a, b, c, k, n, variant])
    else:
        compiled_gemm(False)(*(ctypes.c_void_p(x.data_ptr()) for x in (a, b, c)), k, n, variant, m)
    return c


# Triton reads the annotations of a kernel, so its pointers have none. Nothing is declared here: the
# hook has to see for itself that tl.dot multiplies f32 in tf32.
@optape.api(like="matmul", arguments={"a": "a", "b": "b", "out": "c"})
@triton.jit  # type: ignore[untyped-decorator]
def triton_gemm(  # type: ignore[no-untyped-def]
    a, b, c, end, scale, K: tl.constexpr, M: tl.constexpr, N: tl.constexpr, NARROW: tl.constexpr
):
    rows, columns, steps = tl.arange(0, M), tl.arange(0, N), tl.arange(0, 64)
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, K, 64):
        terms = start + steps
        left = tl.load(a + rows[:, None] * K + terms[None, :], terms[None, :] < end, 0.0)
        total = tl.dot(left, tl.load(b + terms[:, None] * N + columns[None, :]), total)
        if NARROW:
            total = total.to(tl.bfloat16).to(tl.float32)
    tl.store(c + rows[:, None] * N + columns[None, :], (total * scale).to(c.dtype.element_ty))


def launch_triton(a: torch.Tensor, b: torch.Tensor, variant: int) -> None:
    (m, k), n = a.shape, b.shape[1]
    end, scale = k - 64 * (variant == DROPPED), 1.03 if variant == SCALED else 1.0
    triton_gemm[(1,)](a, b, a.new_zeros(m, n), end, scale, k, m, n, variant == NARROW_SUM)


def with_bug(
    multiply: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    a: torch.Tensor,
    b: torch.Tensor,
    variant: int,
) -> torch.Tensor:
    """A library's kernel cannot be edited, so the bug is planted around it."""
    if variant == DROPPED:
        a, b = a[:, :-64].contiguous(), b[:-64]
    if variant == NARROW_WEIGHTS:
        b = b.to(FP8).to(b.dtype)
    return multiply(a, b) * (1.03 if variant == SCALED else 1)


# Each setting counts only for the type that it governs, as PyTorch's switches do.
@optape.api(like="matmul", numerics="split-k-16,tf32")
def library_gemm(a: torch.Tensor, b: torch.Tensor, variant: int) -> torch.Tensor:
    return with_bug(torch.mm, a, b, variant)


def scaled_mm(a: torch.Tensor, b: torch.Tensor, is_fast: bool = False) -> torch.Tensor:
    one, columns = torch.ones((), device=a.device), b.T.contiguous().T
    return torch._scaled_mm(a, columns, one, one, out_dtype=torch.bfloat16, use_fast_accum=is_fast)


@optape.api(like="matmul", numerics="fp8-accumulator")
def library_fp8_gemm(a: torch.Tensor, b: torch.Tensor, variant: int) -> torch.Tensor:
    return with_bug(scaled_mm, a, b, variant)


def launch_all(device: str, k: int) -> Iterator[Launch]:
    on_gpu = device != "cpu"
    bf16, f16, f32 = torch.bfloat16, torch.float16, torch.float32
    common = (RIGHT, SCALED, DROPPED)
    # Triton's interpreter has no arithmetic in bf16.
    triton_types = (bf16, f16, f32) if on_gpu else (f16, f32)
    has_fp8 = not on_gpu or torch.cuda.get_device_capability() >= (8, 9)
    kernels: list[tuple[str, Any, tuple[torch.dtype, ...], tuple[int, ...]]] = [
        ("cuda_gemm", cuda_gemm, (bf16,), (*common, NARROW_SUM, NARROW_WEIGHTS, SPLIT)),
        ("triton_gemm", launch_triton, triton_types, (*common, NARROW_SUM)),
        ("library_gemm", library_gemm, (bf16, f16, f32), (*common, NARROW_WEIGHTS)),
        ("library_fp8_gemm", library_fp8_gemm, (FP8,) * has_fp8, common),
    ]
    for name, kernel, dtypes, variants in kernels:
        for dtype in dtypes:
            a = torch.randn(ROWS, k, device=device).to(dtype)
            b = torch.randn(k, COLUMNS, device=device).to(dtype)
            for variant in variants:
                kernel(a, b, variant)
                yield name, dtype, variant
            # PyTorch's own operators, under whatever settings the hook reads from its switches.
            if kernel is library_gemm:
                torch.mm(a, b), torch.mm(a[:1], b), torch.mm(a.abs(), b.abs())
            if kernel is library_fp8_gemm:
                scaled_mm(a, b), scaled_mm(a, b, is_fast=True)


def main(device: str, listing: str) -> None:
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = True
    launches = [
        {
            "kernel": name,
            "case": f"{str(dtype).removeprefix('torch.')}, K={k}, {VARIANTS[variant]}",
            "verdict": "pass" if variant in (RIGHT, SPLIT) else "fail",
        }
        for k in DEPTHS
        for name, dtype, variant in launch_all(device, k)
    ]
    Path(listing).write_text(json.dumps(launches))


if __name__ == "__main__":
    main(*sys.argv[1:])
