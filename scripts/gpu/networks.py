"""A convolutional network and a Llama, in PyTorch alone."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional


def convolutional(channels: int, classes: int) -> nn.Module:
    def stage(inputs: int, outputs: int, size: int, **options: int) -> list[nn.Module]:
        stride, groups = options.get("stride", 1), options.get("groups", 1)
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(
        *stage(3, channels, 7, stride=2),
        nn.MaxPool2d(3, 2, 1),
        *stage(channels, channels, 3),
        *stage(channels, channels, 3, groups=channels),
        *stage(channels, 2 * channels, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(2 * channels, classes),
    )


def rotated(x: torch.Tensor) -> torch.Tensor:
    length, width = x.shape[-2:]
    rates = 10000 ** (-torch.arange(0, width, 2, device=x.device) / width)
    angles = torch.outer(torch.arange(length, device=x.device), rates).repeat(1, 2)
    first, second = x.chunk(2, -1)
    return x * angles.cos().to(x.dtype) + torch.cat([-second, first], -1) * angles.sin().to(x.dtype)


class LlamaLayer(nn.Module):
    HEADS, KEY_HEADS = 4, 2

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        heads = self.HEADS + 2 * self.KEY_HEADS
        self.attention_norm = nn.RMSNorm(width, 1e-5)
        self.qkv = nn.Linear(width, heads * width // self.HEADS, bias=False)
        self.projection = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.RMSNorm(width, 1e-5)
        self.gate_and_up = nn.Linear(width, 2 * hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, x.shape[-1] // self.HEADS))
        q, k, v = heads.transpose(1, 2).split([self.HEADS, self.KEY_HEADS, self.KEY_HEADS], 1)
        attended = functional.scaled_dot_product_attention(
            rotated(q), rotated(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_and_up(self.mlp_norm(x)).chunk(2, -1)
        result: torch.Tensor = x + self.down(functional.silu(gate) * up)
        return result


def llama(width: int, hidden: int, vocabulary: int) -> nn.Module:
    return nn.Sequential(
        nn.Embedding(vocabulary, width),
        LlamaLayer(width, hidden),
        LlamaLayer(width, hidden),
        nn.RMSNorm(width, 1e-5),
        nn.Linear(width, vocabulary, bias=False),
    )
