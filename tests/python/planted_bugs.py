"""What a kernel for one of PyTorch's operators could get wrong."""

import collections

import torch

from sabotage import Kernels

aten = torch.ops.aten
# The places of the weight and of eps among each norm's arguments.
NORMS = {
    aten.native_layer_norm: (2, 4),
    aten.native_group_norm: (1, 7),
    aten.native_batch_norm: (1, 7),
}
PRODUCTS = {aten.mm: 0, aten.bmm: 0, aten.mv: 0, aten.addmm: 1, aten.convolution: 0}
CLAMPS = (aten.relu, aten.leaky_relu, aten.hardtanh, aten.clamp, aten.elu, aten.abs)
MAXIMA = (aten.max_pool2d_with_indices, aten.max_pool3d_with_indices, aten.amax, aten.max)


def without_last(x, axis):
    return x.index_fill(axis, torch.tensor([x.shape[axis] - 1]), 0)


def without_tail(y):
    y[(-1,) * y.dim()] = 0
    return y


RESULT_BUGS = {
    "last element not written": without_tail,
    "result in bf16": lambda y: y.bfloat16().to(y.dtype),
}


def bugs_of(op, args, kwargs):
    """What a kernel for this operator could get wrong, each as a function that runs it so."""
    family, x = op.overloadpacket, args[0] if args else None

    def given(place, change):
        return lambda: op(*args[:place], change(args[place]), *args[place + 1 :], **kwargs)

    bugs = {}
    if family in PRODUCTS:
        axis = 1 if family is aten.convolution else -1
        bugs["last term dropped"] = given(PRODUCTS[family], lambda a: without_last(a, axis))
        if args[PRODUCTS[family]].dtype is torch.float32:
            bugs["operand in f16"] = given(PRODUCTS[family], lambda a: a.half().float())
    if family is aten.addmm or (family is aten.convolution and args[2] is not None):
        bugs["bias dropped"] = given(0 if family is aten.addmm else 2, torch.zeros_like)
    if family in (aten.sum, aten.mean) and args[1:] and args[1]:
        bugs["last term dropped"] = given(0, lambda a: without_last(a, args[1][-1]))
    if family in CLAMPS:
        bugs["activation dropped"] = x.clone
    if family is aten.gelu:
        other = "none" if kwargs.get("approximate") == "tanh" else "tanh"
        bugs["the other GELU"] = lambda: op(x, approximate=other)
    if family is aten._softmax:
        terms = x.float().exp()
        bugs["no maximum taken"] = lambda: (terms / terms.sum(args[1], keepdim=True)).to(x.dtype)
        bugs["uniform"] = given(0, torch.zeros_like)
    if family in MAXIMA and op is not aten.max.default:
        bugs["maximum starts at 0"] = given(0, torch.relu)
    if family in NORMS:
        weight, eps = NORMS[family]
        bugs["eps ten times too small"] = given(eps, lambda value: value / 10)
        if args[weight] is not None:
            bugs["weight ignored"] = given(weight, torch.ones_like)
    # The sweeps copy a task's inputs, which is no part of the task.
    is_pointwise = torch.Tag.pointwise in op.tags and family is not aten.clone
    if (bugs or is_pointwise) and len(op._schema.returns) == 1:
        for name, spoil in RESULT_BUGS.items():
            bugs[name] = lambda spoil=spoil: spoil(op(*args, **kwargs))
    return bugs


def with_bug(chosen, found):
    """A mode that plants one bug, and lists in `found` all that it could."""
    counts = collections.Counter()

    def kernel(op, *args, **kwargs):
        counts[op] += 1
        bugs = {(name, str(op), counts[op]): run for name, run in bugs_of(op, args, kwargs).items()}
        found.extend(bugs)
        return bugs[chosen]() if chosen in bugs else op(*args, **kwargs)

    return Kernels(kernel)
