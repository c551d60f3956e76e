"""The pages of a KV cache that a bound function can touch."""

from __future__ import annotations

from typing import Any

import torch

from optape._functions.values import Recollection
from optape._hook.regions import SMALLEST_BYTES, Region, Selection
from optape._hook.tensors import why_unreadable

_CACHES = {
    "flash_attn_with_kvcache": ("k_cache", "v_cache"),
    "flash_attn_varlen_func": ("k", "v"),
}
_FLASHINFER_CACHES = (
    *("paged_kv_cache", "kv_cache"),
    *("ckv_cache", "kpe_cache", "paged_ckv_cache", "paged_kpe_cache"),
)
# Each has a row for every page, or other ways to reach one.
_OBSTACLES = (
    *("plan.block_tables", "kv_cache_sf", "ckv_scale_arr", "kv_len"),
    *("cache_leftpad", "cu_seqlens_k_new"),
)


def _table_entries(table: torch.Tensor, lengths: Any, page_size: int) -> torch.Tensor:
    """Those within the lengths: the rest of a table is often left uninitialised."""
    if lengths is None:
        return table
    lengths = torch.as_tensor(lengths, device="cpu").long().reshape(-1, 1)
    starts = torch.arange(table.shape[1], device="cpu") * page_size
    return table.cpu()[(starts < lengths).expand(table.shape)]


def _flash_attention_lengths(arguments: dict[str, Any]) -> Any:
    lengths = arguments.get("cache_seqlens", arguments.get("seqused_k"))
    if lengths is None or arguments.get("cache_batch_idx") is not None:
        return None
    appends = "k_cache" in arguments and arguments.get("k") is not None
    return lengths + arguments["k"].shape[1] if appends else lengths


def _caches_and_pages(name: str, arguments: dict[str, Any]) -> tuple[list[Any], str, Any]:
    if name in _CACHES and arguments.get("page_table") is not None:
        caches = [arguments[cache] for cache in _CACHES[name]]
        table, lengths = arguments["page_table"], _flash_attention_lengths(arguments)
        return caches, "page_table", _table_entries(table, lengths, caches[0].shape[1])
    given = [arguments[cache] for cache in _FLASHINFER_CACHES if cache in arguments]
    caches = [part for one in given for part in (one if isinstance(one, tuple) else [one])]
    if name.startswith("trtllm_batch_") and not arguments.get("sparse_mla_top_k"):
        page_size = caches[0].shape[-3 if arguments.get("kv_layout") == "NHD" else -2]
        table, lengths = arguments["block_tables"], arguments["seq_lens"]
        return caches, "block_tables", _table_entries(table, lengths, page_size)
    for index in ("plan.indices", "plan.paged_kv_indices", "plan.kv_indices"):
        if "Wrapper." in name and index in arguments:
            return caches, index, arguments[index]
    return [], "", None


def _is_recalled_none(value: Any) -> bool:
    return isinstance(value, Recollection) and value.description is None


def find(name: str, arguments: dict[str, Any]) -> dict[int, Region]:
    """The region of each cache, by its id. None where much of it is in use."""
    arguments = {key: value for key, value in arguments.items() if not _is_recalled_none(value)}
    try:
        caches, index, entries = _caches_and_pages(name, arguments)
        if (
            not caches
            or any(arguments.get(obstacle) is not None for obstacle in _OBSTACLES)
            or any(why_unreadable(c) or len(c) != len(caches[0]) for c in caches)
            or len(set(map(id, caches))) < len(caches)
        ):
            return {}
        pages = entries.cpu().long().unique()
    except (KeyError, IndexError, AttributeError, RuntimeError):
        return {}  # The function will raise, or is not the one that we know.
    pages = pages[(pages >= 0) & (pages < len(caches[0]))]
    if caches[0].nbytes < SMALLEST_BYTES or 2 * len(pages) > len(caches[0]):
        return {}
    # The index is renumbered once, for the first.
    return {
        id(cache): Region(cache, [Selection(0, pages, index if i == 0 else "")])
        for i, cache in enumerate(caches)
    }
