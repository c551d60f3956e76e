"""The programs that check.py records. Each is `programs.py NAME DEVICE [TYPE]`."""

from __future__ import annotations

import functools
import json
import sys
import time
from collections.abc import Callable

import networks
import torch
from torch.nn import functional

TYPES = {"f64": torch.float64, "f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
UNARY = "neg abs relu floor ceil trunc round exp exp2 expm1 sin cos tan atan tanh erf sigmoid"
POSITIVE = "sqrt rsqrt reciprocal log log2 log10 log1p asin acos"


def conformance(device: str) -> None:
    """Calls of every kernel of the cuda engine, at sizes around its tiles."""
    for dtype in TYPES.values():

        def normal(*shape: int, dtype: torch.dtype = dtype) -> torch.Tensor:
            return torch.randn(shape, dtype=dtype, device=device)

        for m, inner, n in [(1, 7, 15), (5, 33, 17), (32, 64, 48)]:
            functional.linear(normal(m, inner), normal(n, inner), normal(n))
            torch.mm(normal(inner, m).T, normal(inner, n))
        torch.baddbmm(normal(3, 4, 32), normal(3, 4, 9), normal(3, 9, 32), alpha=0.5, beta=-2)
        for queries, keys, width in [(5, 9, 16), (17, 65, 136)]:
            q = normal(2, 4, queries, width)
            k, v = normal(2, 2, keys, width), normal(2, 2, keys, width)
            for mask, causal in [(None, False), (None, True), (normal(queries, keys), False)]:
                functional.scaled_dot_product_attention(q, k, v, mask, 0, causal, enable_gqa=True)
        for width in (1, 255, 600):
            normal(2, width, 2).softmax(1)
            functional.layer_norm(normal(3, width), [width], normal(width), normal(width))
        x, y = normal(3, 100), normal(100, 1).T
        positive = torch.rand(300, dtype=dtype, device=device)
        for name in UNARY.split():
            getattr(torch, name)(x)
        for name in POSITIVE.split():
            getattr(torch, name)(positive)
        for name in ("add", "sub", "mul", "div", "maximum", "minimum", "atan2"):
            getattr(torch, name)(x, y)
        torch.pow(positive, positive)
        torch.mul(x, 0.3)
        torch.where(torch.randint(2, (3, 100), dtype=torch.bool, device=device), x, y)
        for activation in (functional.silu, functional.gelu):
            activation(x)
        functional.gelu(x, approximate="tanh")


def model(device: str, name: str) -> None:
    """A training step and an inference of a small transformer."""
    torch.set_float32_matmul_precision("high" if name == "tf32" else "highest")
    layer = torch.nn.TransformerEncoderLayer(256, 4, 512, 0, "gelu", batch_first=True)
    layers = torch.nn.Sequential(torch.nn.Embedding(500, 256), layer, torch.nn.Linear(256, 500))
    layers.to(device, TYPES.get(name, torch.float32))
    tokens = torch.randint(500, (2, 96), device=device)
    functional.cross_entropy(layers(tokens).flatten(0, 1).float(), tokens.flatten()).backward()
    q = torch.randn(1, 4, 300, 64, device=device, dtype=TYPES.get(name, torch.float32))
    functional.scaled_dot_product_attention(q, q.flip(2), q.flip(3), is_causal=True)


def quantised(device: str) -> None:
    """PyTorch's 4-bit and fp8 products, as far as the device has them."""
    aten, capability = (
        torch.ops.aten,
        (0, 0) if device == "cpu" else torch.cuda.get_device_capability(),
    )
    x = torch.randn(128, 1024, device=device, dtype=torch.bfloat16)
    codes = torch.randint(16, (256, 1024), device=device, dtype=torch.int32)
    numbers = torch.rand(8, 256, 2, device=device, dtype=torch.bfloat16)
    if device == "cpu":
        aten._weight_int4pack_mm_for_cpu(
            x, aten._convert_weight_to_int4pack_for_cpu(codes, 1), 128, numbers
        )
    for tiles in (2, 8) if capability >= (8, 0) else ():
        packed = aten._convert_weight_to_int4pack(
            (codes[:, ::2] << 4 | codes[:, 1::2]).byte(), tiles
        )
        aten._weight_int4pack_mm(x, packed, 128, numbers)
    a, b = (
        x.to(torch.float8_e4m3fn),
        torch.randn(2, 256, 1024, device=device).to(torch.float8_e4m3fn).mT,
    )

    def scales(*shape: int) -> torch.Tensor:
        return torch.rand(shape, device=device) + 0.5

    pairs = (
        [(scales(), scales()), (scales(128, 1), scales(1, 256))]
        if device == "cpu" or capability >= (8, 9)
        else []
    )
    for pair in pairs:
        for is_fast in (False, True):
            aten._scaled_mm(a, b[0], *pair, None, None, torch.bfloat16, is_fast)
    if capability == (9, 0):
        ends = torch.tensor([48, 128], device=device, dtype=torch.int32)
        aten._scaled_grouped_mm(a, b, scales(128), scales(2, 256), ends, None, None, torch.bfloat16)
        aten._scaled_mm(a, b[0], scales(8, 128).T, scales(2, 8).T, None, None, torch.bfloat16)


def cnn(device: str, name: str) -> None:
    """A training step and an inference, in both memory layouts. The CPU gets a small network."""
    channels, size = (8, 32) if device == "cpu" else (128, 96)
    network = networks.convolutional(channels, 10).to(device, TYPES[name])
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9)
    images = torch.randn(8, 3, size, size, device=device, dtype=TYPES[name])
    labels = torch.randint(10, (8,), device=device)
    functional.cross_entropy(network(images), labels).backward()
    optimizer.step()
    with torch.no_grad():
        network.eval()(images)
        network(images.contiguous(memory_format=torch.channels_last))


def llama(device: str, name: str) -> None:
    """A training step, and then the top-p cut of one token. The CPU gets a small model."""
    width, hidden, length = (64, 128, 32) if device == "cpu" else (512, 4096, 256)
    network = networks.llama(width, hidden, 1024).to(device, TYPES[name])
    optimizer = torch.optim.AdamW(network.parameters())
    tokens = torch.randint(1024, (2, length + 1), device=device)
    logits = network(tokens[:, :-1]).flatten(0, 1).float()
    functional.cross_entropy(logits, tokens[:, 1:].flatten()).backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
    optimizer.step()
    with torch.no_grad():
        network(tokens[:, :1]).softmax(-1).sort(descending=True).values.cumsum(-1)


def timed(device: str) -> None:
    """Prints the seconds of a model of 1.1 billion weights. The CPU gets a small one."""
    sizes = (64, 128, 1024) if device == "cpu" else (4096, 28672, 32000)
    with torch.device(device):
        network = networks.llama(*sizes).bfloat16()
    weights = f"{sum(weight.numel() for weight in network.parameters()) / 1e9:.2g}B weights"

    def seconds_of(action: Callable[[], object]) -> float:
        start = time.perf_counter()
        action()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - start

    with torch.no_grad():
        tokens = torch.arange(9, device=device).view(9, 1, 1)
        times = [seconds_of(functools.partial(network, token)) for token in tokens]
    network(tokens[0]).sum().backward()
    step = seconds_of(torch.optim.AdamW(network.parameters(), fused=True).step)
    figures = {"the first token": times[0], "a later token": min(times), "a fused AdamW step": step}
    print(json.dumps({f"{name}, {weights}": seconds for name, seconds in figures.items()}))


def streams(device: str) -> None:
    """A result that is late on its stream, and a graph that is captured and replayed."""
    x = torch.randn(512, 512, device=device)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        expected = (x @ x).tanh()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        captured = (x @ x).tanh()
    graph.replay()
    torch.testing.assert_close(captured, expected)


def fault(device: str) -> None:
    x = torch.ones(4, device=device)
    x.gather(0, torch.tensor([9], device=device))
    x.exp().cpu()


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]](*sys.argv[2:])
