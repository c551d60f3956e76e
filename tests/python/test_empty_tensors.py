"""An empty tensor costs nothing, however long its other axes are."""

import numpy as np
import pytest
import torch

import optape

HUGE = 10**12
WIDE, TALL = (0, HUGE), (HUGE, 0)
HEADS = (HUGE, 0, 4)
CASES = [
    *[
        (op, [shape], {"axis": axis}, shape)
        for op in ("softmax", "log_softmax")
        for shape in (WIDE, TALL)
        for axis in (0, 1)
    ],
    *[
        (op, [shape], attributes, shape)
        for op, attributes in [
            ("rms_norm", {"eps": 0.1}),
            ("layer_norm", {"eps": 0.1}),
            *[(name, {}) for name in ("gelu", "copy", "exp")],
        ]
        for shape in (WIDE, TALL)
    ],
    *[(op, [TALL], {"axis": 0}, (0,)) for op in ("sum", "mean")],
    ("sum", [(HUGE, 0, 0)], {"axis": 1}, TALL),
    ("sum", [TALL], {}, ()),
    ("add", [TALL, (0,)], {}, TALL),
    ("matmul", [TALL, (0, 0)], {}, TALL),
    ("matmul", [(0, 0), WIDE], {}, WIDE),
    ("matmul", [WIDE, TALL], {}, (0, 0)),
    ("matmul", [HEADS, (4, 3)], {}, (HUGE, 0, 3)),
    ("matmul", [HEADS, (HUGE, 4, 0)], {}, (HUGE, 0, 0)),
    ("attention", [HEADS] * 3, {}, HEADS),
    ("attention", [(0, HUGE, 4)] * 3, {"causal": True}, (0, HUGE, 4)),
    ("attention", [TALL] * 3, {}, TALL),
    ("attention", [(1, 0), TALL, TALL], {}, (1, 0)),
    ("convolution", [(0, 1, HUGE), (1, 1, 1)], {}, (0, 1, HUGE)),
    ("convolution", [(HUGE, 0, 1), (0, 0, 1)], {}, (HUGE, 0, 1)),
]


@pytest.mark.parametrize(("op", "shapes", "attributes", "result"), CASES)
def test_core_ops(workspace, op, shapes, attributes, result):
    inputs = [f"{'x'.join(map(str, shape))}xf32" for shape in shapes]
    flags = [f"--attr={name}={str(value).lower()}" for name, value in attributes.items()]
    assert workspace.call(f"--function={op}", *flags, inputs=inputs).status == 0
    arrays = [np.empty(shape, np.float32) for shape in shapes]
    assert optape.judge(op, arrays, np.zeros(result, np.float32), **attributes).ok


def test_pytorchs_operators(workspace):
    none = torch.zeros(0, dtype=torch.long)
    with workspace.recording():
        for x in (torch.empty(TALL), torch.empty(WIDE), torch.empty(TALL, dtype=torch.long)):
            long = x.shape.index(HUGE)
            for axis in (0, 1):
                x.cumsum(axis), x.flip(axis), x.roll(1, axis)
                x.index_select(axis, none)
            x.sum(long), x.any(long), x.amax(long), x.topk(2, long)
            x.tril(), x.repeat(2, 2), torch.cat([x, x]), x.clone()
            if x.is_floating_point():
                x.softmax(0), x.log_softmax(1), x.var(long), x.norm(dim=long)
    for results in (workspace.verify(), workspace.replay("--engine=cpu")):
        assert len(results.calls("pass")) == len(results.calls()) > 50
