"""A small transformer with one planted kernel bug, for `make demo`.

One layer's matmul kernel skips the last step of its reduction in the last 16 columns, as a
mishandled tail tile would. The logits still look plausible.
"""

from __future__ import annotations

import warnings

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, VOCABULARY = 128, 4, 512
ODD_WIDTH = 344


def faulty_addmm(
    bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, *, beta: float = 1, alpha: float = 1
) -> torch.Tensor:
    result = beta * bias + alpha * torch.mm(a, b)
    if a.shape[1] == ODD_WIDTH:
        result[:, -16:] -= a[:, -1:] * b[-1:, -16:]
    return result


class Block(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.projection = nn.Linear(WIDTH, WIDTH)
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, hidden)
        self.down = nn.Linear(hidden, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        hidden: torch.Tensor = x + self.projection(attended.transpose(1, 2).flatten(2))
        hidden += self.down(functional.gelu(self.up(self.mlp_norm(hidden))))
        return hidden


def main() -> None:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch points out that a kernel is being replaced.
        library.impl("addmm", faulty_addmm, "CPU")
    torch.manual_seed(0)
    model = nn.Sequential()
    model.add_module("embedding", nn.Embedding(VOCABULARY, WIDTH))
    model.add_module("blocks", nn.Sequential(Block(512), Block(ODD_WIDTH), Block(512)))
    model.add_module("head", nn.Linear(WIDTH, VOCABULARY))
    with torch.no_grad():
        logits = model(torch.randint(VOCABULARY, (2, 48)))
    print("next tokens:", logits[:, -1].argmax(-1).tolist())


if __name__ == "__main__":
    main()
