"""Three layers, on PyTorch's product or, with --fast, on the library's."""

import sys

import fast_kernels
import torch

multiply = fast_kernels.gemm if "--fast" in sys.argv else torch.mm
torch.manual_seed(0)
x = torch.randn(256, 1024)
for width in (512, 1000, 128):
    x = multiply(x, torch.randn(x.shape[1], width)).tanh()
