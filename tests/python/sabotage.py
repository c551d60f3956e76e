"""Stands between the recorder and PyTorch's kernels, to play a faulty or absent back end."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Kernels(TorchDispatchMode):
    """Enter it before the recording. `kernel(op, *args, **kwargs)` runs in place of each op."""

    def __init__(self, kernel):
        super().__init__()
        self.kernel = kernel

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return self.kernel(func, *args, **(kwargs or {}))


def spoiling(name, spoil, output=0):
    """Changes one output of each operator whose base name this is, in place."""

    def kernel(op, *args, **kwargs):
        result = op(*args, **kwargs)
        if op.overloadpacket.__name__ == name:
            tensors = [x for x in tree_leaves((result, args[0])) if isinstance(x, torch.Tensor)]
            spoil(tensors[output])
        return result

    return Kernels(kernel)
