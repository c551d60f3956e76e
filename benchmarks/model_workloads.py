"""The programs that check_models.py records: trained models, and training steps."""

from __future__ import annotations

import argparse
from typing import Any

import torch
from torch import nn
from torch.nn import functional

PRETRAINED = {
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "bert": "google-bert/bert-base-uncased",
}
TRAINED = ["train-transformer", "train-conv", "train-smollm2"]
TEXTS = [
    "A kernel that is wrong in one column of one tile can train for a week before anyone notices. "
    "The loss goes down, the samples read well, and the benchmark moves by less than its noise. "
    "Only a reference in higher precision, checked at every element, tells rounding from a bug. "
    "In 1947 the error analysis of matrix inversion began with bounds that were far too gloomy.",
    "the the the the the the the the the the the the the the the the!!!",
]


@torch.library.custom_op("planted::linear", mutates_args=())
def short_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Drops the last tile of K, in the last 8 columns alone."""
    result = a @ b
    result[..., -8:] = a[..., :-32] @ b[:-32, -8:]
    return result


def quantise(model: nn.Module, kind: str) -> None:
    import torchao.quantization as ao
    from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

    configurations = {
        "int8": ao.Int8WeightOnlyConfig(),
        "int8-activations": ao.Int8DynamicActivationInt8WeightConfig(),
        "int4": PrototypeInt4WeightOnlyConfig(group_size=32),
    }
    if kind in configurations:
        ao.quantize_(model, configurations[kind])
    else:
        torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, inplace=True)


def run_pretrained(
    name: str, dtype: torch.dtype, attention: str, buggy_layer: str, quantiser: str
) -> None:
    import transformers

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(PRETRAINED[name])
    is_encoder = name == "bert"
    family = transformers.AutoModelForMaskedLM if is_encoder else transformers.AutoModelForCausalLM
    model: Any = family.from_pretrained(
        PRETRAINED[name], dtype=dtype, attn_implementation=attention
    )
    if quantiser:
        quantise(model, quantiser)
    if buggy_layer:
        layer = model.get_submodule(buggy_layer)
        layer.forward = lambda x: short_product(x, layer.weight.T)
    if not is_encoder:
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    with torch.no_grad():
        # One text alone has no mask; the padded pair has one.
        model(**tokenizer(TEXTS[0], return_tensors="pt"))
        batch = tokenizer(TEXTS, return_tensors="pt", padding=True)
        if is_encoder:
            model(**batch)
        else:
            model.generate(**batch, max_new_tokens=4, do_sample=False)


def transformer() -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    layer = nn.TransformerEncoderLayer(128, 4, 256, 0.0, "gelu", batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2)
    model = nn.Sequential(nn.Embedding(100, 128), encoder, nn.Linear(128, 100), nn.Flatten(0, 1))
    return model, torch.randint(100, (8, 64)), torch.randint(100, (8 * 64,))


def conv_net() -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, stride=2, groups=2),
        nn.GroupNorm(4, 32),
        nn.SiLU(),
        nn.Dropout(0.1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 10),
    )
    return model, torch.randn(16, 3, 32, 32), torch.randint(10, (16,))


class Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.model(tokens, use_cache=False).logits.flatten(0, 1)


def smollm2(dropout: float) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    import transformers

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(PRETRAINED["smollm2"])
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        PRETRAINED["smollm2"], attention_dropout=dropout
    )
    tokens = tokenizer(TEXTS[0], return_tensors="pt").input_ids
    return Logits(model).train(), tokens[:, :-1], tokens[0, 1:]


def train(name: str, dtype: torch.dtype, compiles: bool) -> None:
    if name == "train-smollm2":
        model, inputs, targets = smollm2(0.1 if compiles else 0)
    else:
        model, inputs, targets = transformer() if name == "train-transformer" else conv_net()
    model.to(dtype)
    forward = torch.compile(model) if compiles else model
    inputs = inputs.to(dtype) if inputs.is_floating_point() else inputs
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for _ in range(1 if name == "train-smollm2" else 2):
        optimizer.zero_grad()
        functional.cross_entropy(forward(inputs), targets).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*PRETRAINED, *TRAINED])
    parser.add_argument("dtype")
    parser.add_argument("--attention", choices=["sdpa", "eager"], default="sdpa")
    parser.add_argument("--plant", default="", help="a linear layer that gets a wrong kernel")
    parser.add_argument("--compile", action="store_true", help="train under torch.compile")
    parser.add_argument("--quantise", choices=["int8", "int8-activations", "int4", "dynamic"])
    arguments = parser.parse_args()
    torch.manual_seed(0)
    dtype = getattr(torch, arguments.dtype)
    if arguments.name in PRETRAINED:
        run_pretrained(
            arguments.name, dtype, arguments.attention, arguments.plant, arguments.quantise
        )
    else:
        train(arguments.name, dtype, arguments.compile)


if __name__ == "__main__":
    main()
