"""Recorded calls through the shipped modules, and through IREE."""

import pytest
import torch
from torch.nn import functional

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def products(dtype):
    for m, k, n in [(1, 7, 15), (5, 33, 17)]:
        functional.linear(*(torch.randn(shape).to(dtype) for shape in [(m, k), (n, k), (n,)]))
    torch.randn(3, 4, 9).to(dtype) @ torch.randn(3, 9, 32).to(dtype)


def attentions(dtype):
    q, k, v = (torch.randn(2, heads, n, 16).to(dtype) for heads, n in [(4, 5), (2, 9), (2, 9)])
    mask = torch.rand(5, 9) > 0.3
    mask[:, 0] = True
    for options in [{"scale": 0.1}, {"is_causal": True}, {"attn_mask": mask}]:
        functional.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)


def rows(dtype):
    x, weight, bias = (torch.randn(shape).to(dtype) for shape in [(2, 3, 40), (40,), (40,)])
    x.softmax(1)
    functional.layer_norm(x, [40], weight, bias)


def replayed(workspace, engine, *globs):
    finished = workspace.replay(f"--engine={engine}", *(f"--op={glob}" for glob in globs))
    return [(call["replayed"]["verdict"], call["reason"]) for call in finished.calls()]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_shipped_modules_are_right(workspace, dtype):
    with workspace.recording():
        products(dtype)
        attentions(dtype)
    assert replayed(workspace, "module:matmul", "*mm") == [("pass", "")] * 3
    assert replayed(workspace, "module:attention", "*attention*") == [("pass", "")] * 3
    name = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}[dtype]
    inputs = [f"3x4x65x{name}=random", f"65x{name}=random"]
    finished = workspace.call("--module=rms_norm", "--attr=eps=1e-6", "--json", inputs=inputs)
    assert len(finished.calls("pass")) == 1


def test_the_shipped_float_types_hold_every_value(workspace):
    for name, dtype in [("f16", torch.float16), ("bf16", torch.bfloat16)]:
        every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
        every = every[~every.isnan() & (every != 0)]
        every.view(torch.uint8).numpy().tofile(workspace.folder / "in.bin")
        inputs = [f"{len(every)}x1x{name}=@in.bin", f"1x1x{name}=1.5"]
        workspace.call("--module=matmul", "--output=@out.bin", inputs=inputs)
        result = torch.frombuffer(
            bytearray((workspace.folder / "out.bin").read_bytes()), dtype=dtype
        )
        assert torch.equal(result, every * 1.5)


def test_a_causal_corner_that_the_kernel_lacks_becomes_a_mask(workspace):
    inputs = ["1x2x3x8xf32=random", "1x2x7x8xf32=random", "1x2x7x8xf32=random"]
    flags = ["--function=attention", "--attr=causal=bottom_right"]
    own = workspace.call(*flags, "--output=@own.npy", inputs=inputs)
    other = workspace.call(
        *flags, "--engine=module:attention", "--expected_output=@own.npy", inputs=inputs
    )
    assert (own.status, other.status) == (0, 0)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_iree_replays_each_op_that_it_is_given(workspace, dtype):
    with workspace.recording():
        products(dtype)
        attentions(dtype)
        rows(dtype)
    globs = ["*mm", "*attention*", "_softmax", "*layer_norm"]
    assert replayed(workspace, "iree", *globs) == [("pass", "")] * 8


@pytest.mark.parametrize("dtype", ["i8", "ui8", "f64", "f16"])
def test_iree_multiplies_other_types(workspace, dtype):
    inputs = [f"5x33x{dtype}=random", f"33x9x{dtype}=random"]
    finished = workspace.call("--function=matmul", "--engine=iree", "--json", inputs=inputs)
    assert len(finished.calls("pass")) == 1


def test_an_engine_that_ran_nothing_is_no_success(workspace):
    with workspace.recording():
        torch.ones(3).exp()
    assert workspace.replay("--engine=iree").status == 1
    assert workspace.replay("--engine=iree:no-such-driver").refuses("--list_devices")
