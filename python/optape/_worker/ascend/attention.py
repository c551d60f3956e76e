"""Attention. Operands are [tokens, heads, width], or [blocks, block size, heads, width]."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from optape._worker.ascend.layers import wide

_MOST_SCORES = 1 << 24


def _joined(x: Tensor, rope: Tensor | None) -> Tensor:
    return x if rope is None else torch.cat([x, rope], -1)


def _attend(q: Tensor, k: Tensor, v: Tensor, scale: float, diagonal: int | None = None) -> Any:
    """The output, and the log-sum-exp as [tokens, heads]. Query i sees keys up to i + diagonal."""
    keys, values = wide(k).permute(1, 2, 0)[:, None], wide(v).transpose(0, 1)[:, None]
    grouped = wide(q).transpose(0, 1).unflatten(0, (k.shape[1], -1))
    step = max(1, _MOST_SCORES // max(1, q.shape[1] * len(k)))
    outputs, sums = [], []
    for start in range(0, max(len(q), 1), step):
        end = len(k) if diagonal is None else min(len(k), max(0, start + step + diagonal))
        scores = grouped[:, :, start : start + step] @ keys[..., :end] * scale
        if diagonal is not None:
            hidden = q.new_ones(scores.shape[2:], dtype=torch.bool).triu(start + diagonal + 1)
            scores.masked_fill_(hidden, -torch.inf)
        sums.append(scores.logsumexp(-1))
        outputs.append(scores.softmax(-1).nan_to_num() @ values[:, :, :end])
    return tuple(torch.cat(parts, 2).flatten(0, 1).transpose(0, 1) for parts in (outputs, sums))


def _paged(cache: Tensor | None, blocks: Tensor, positions: Tensor) -> Any:
    if cache is None:
        return None
    return cache[blocks[positions // cache.shape[1]].long(), positions % cache.shape[1]]


def _fused(q: Tensor, scale: float, causal: bool, layout: str = "TND", **rest: Any) -> Any:
    operands: list[Any] = [rest["k"], rest.get("k_rope"), rest["value"]]
    lengths, parts, start = rest["query_lengths"], [], 0
    for i, queries in enumerate(_joined(q, rest.get("q_rope")).split(lengths)):
        count = rest["key_lengths"][i]
        if "blocks" in rest:
            places = torch.arange(count, device=q.device)
            k, rope, v = (_paged(x, rest["blocks"][i], places) for x in operands)
        else:
            k, rope, v = (x if x is None else x[start : start + count] for x in operands)
        start += count
        diagonal = count - len(queries) if causal else None
        parts.append(_attend(queries, _joined(k, rope), v, scale, diagonal))
    out, lse = map(torch.cat, zip(*parts))
    out, lse = out.to(q.dtype), lse[..., None]
    if layout == "TND":
        return out, lse
    out, lse = (x.unflatten(0, (len(lengths), -1)).transpose(1, 2) for x in (out, lse))
    return out.transpose(0, 1) if layout == "NBSD" else out, lse


def _queries(query_lengths: list[int], key_lengths: list[int]) -> Iterator[tuple[int, int]]:
    """The sequence of each, and how many keys it may see."""
    for i, (queries, keys) in enumerate(zip(query_lengths, key_lengths)):
        yield from ((i, max(0, keys - queries + n + 1)) for n in range(queries))


def _sparse(q: Tensor, indices: Tensor, blocks: Tensor, scale: float, **rest: Any) -> Tensor:
    queries, outputs = _joined(q, rest["q_rope"]), []
    for token, (i, visible) in enumerate(_queries(rest["query_lengths"], rest["key_lengths"])):
        own = indices[token, 0].long()
        own = own[(own >= 0) & (own < visible)]
        k, rope, v = (_paged(rest[name], blocks[i], own) for name in ("k", "k_rope", "value"))
        outputs.append(_attend(queries[token, None], _joined(k, rope), v, scale)[0])
    return torch.cat(outputs).to(q.dtype)


def _indexer(q: Tensor, k: Tensor, weights: Tensor, blocks: Tensor, count: int, **rest: Any) -> Any:
    chosen = q.new_full((len(q), 1, count), -1, dtype=torch.int32)
    for token, (i, visible) in enumerate(_queries(**rest)):
        keys = _paged(k, blocks[i], torch.arange(visible, device=q.device))[:, 0]
        scores = wide(weights[token]) @ (wide(q[token]) @ wide(keys).T).relu()
        chosen[token, 0, :visible] = scores.topk(min(count, visible)).indices
    return chosen, None


def _ring_options(arguments: dict[str, Any]) -> tuple[Tensor, float, bool]:
    q = arguments["q_nope"]
    lengths = arguments.get("seqlen", [[len(q)], [len(arguments["k_nope"])]])
    scale = arguments.get("scale", (q.shape[-1] + arguments["q_rope"].shape[-1]) ** -0.5)
    is_causal = arguments.get("causal", arguments.get("mask") is not None)
    return torch.as_tensor(lengths, dtype=torch.int32, device="cpu"), scale, is_causal


def ring(value: Tensor, pre_out: Any = None, prev_lse: Any = None, **rest: Any) -> Any:
    seqlen, scale, is_causal = _ring_options(rest)
    queries, keys = seqlen.expand(2, -1).tolist()
    q, k = (_joined(rest[f"{name}_nope"], rest[f"{name}_rope"]) for name in "qk")
    sequences = zip(q.split(queries), k.split(keys), value.split(keys))
    parts = [_attend(*operands, scale, 0 if is_causal else None) for operands in sequences]
    out, lse = map(torch.cat, zip(*parts))
    if pre_out is not None:
        total = lse.logaddexp(prev_lse.T)
        shares = [(sums - total).exp()[..., None] for sums in (lse, prev_lse.T)]
        out, lse = shares[0] * out + shares[1] * pre_out, total
        if rest.get("in_place"):
            return pre_out.copy_(out), prev_lse.copy_(lse.T)
    return out.to(value.dtype), lse.T.contiguous()


def bind_ring_on_npu(pre_out: Any = None, prev_lse: Any = None, **rest: Any) -> Callable[[], Any]:
    seqlen, scale, is_causal = _ring_options(rest)
    q, value, mask = rest["q_nope"], rest["value"], rest.get("mask")
    if mask is None:
        # The operator wants one even where it ignores it.
        mask = q.new_full((512, 512), 1 if q.dtype is torch.bfloat16 else -10000).triu(1)
    if rest.get("in_place"):
        outputs = pre_out, prev_lse
    else:
        lse = q.new_empty((q.shape[1], len(q)), dtype=torch.float32)
        outputs = q.new_empty((*q.shape[:2], value.shape[2])), lse
    launch = functools.partial(
        importlib.import_module("torch_npu").atb.npu_ring_mla,
        **{name: rest[name] for name in ("q_nope", "q_rope", "k_nope", "k_rope", "value")},
        mask=mask,
        seqlen=seqlen,
        head_num=q.shape[1],
        kv_head_num=value.shape[1],
        pre_out=pre_out,
        prev_lse=prev_lse,
        qk_scale=scale,
        kernel_type="kernel_type_high_precision",
        mask_type="mask_type_triu" if is_causal else "no_mask",
        input_layout="type_bsnd",
        calc_type="calc_type_first_ring" if pre_out is None else "calc_type_default",
        output=outputs[0],
        softmax_lse=outputs[1],
    )

    def run() -> Any:
        launch()
        return outputs

    return run


KERNELS: dict[str, Callable[..., Any]] = {
    "FusedInferAttentionScore": _fused,
    "LightningIndexer": _indexer,
    "RINGMLAPrefillKernel": ring,
    "SparseFlashAttention": _sparse,
}
