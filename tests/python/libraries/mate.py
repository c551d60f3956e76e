"""Stands in for MATE on a CPU: its signatures, and what its documentation says they do."""

import torch
from plain_attention import attend, given, groupwise_product, stored

skips_cache_write = False


def gemm_fp8_nt_groupwise(
    a,
    b,
    a_scale,
    b_scale,
    scale_major_mode=None,
    mma_sm=None,
    scale_granularity_mnk=None,
    out=None,
    out_dtype=None,
    backend="auto",
    output_scale=None,
):
    major, block = scale_major_mode or "K", scale_granularity_mnk or (1, 128, 128)
    dtype = (out_dtype or torch.bfloat16) if out is None else out.dtype
    return stored(groupwise_product(a, b, a_scale, b_scale, major, block), dtype, out)


def _attend(q, starts, keys, values, options):
    queries = q if starts is None else q.tensor_split(starts[1:-1].tolist())
    settings = {
        "scale": options.get("softmax_scale"),
        "causal": options.get("causal"),
        "window": options.get("window_size", (-1, -1)),
        "cap": options.get("softcap"),
        "sinks": options.get("learnable_sink"),
    }
    outs, sums = zip(*(attend(*operands, **settings) for operands in zip(queries, keys, values)))
    out = stored(torch.stack(outs) if starts is None else torch.cat(outs), q.dtype)
    lse = (torch.stack(sums) if starts is None else torch.cat(sums, 1)).float()
    return (out, lse.nan_to_num(neginf=torch.inf)) if options.get("return_softmax_lse") else out


def flash_attn_varlen_func(
    q,
    k,
    v,
    cu_seqlens_q=None,
    cu_seqlens_k=None,
    max_seqlen_q=None,
    max_seqlen_k=None,
    seqused_q=None,
    seqused_k=None,
    page_table=None,
    softmax_scale=None,
    causal=False,
    qv=None,
    q_descale=None,
    k_descale=None,
    v_descale=None,
    window_size=(-1, -1),
    learnable_sink=None,
    attention_chunk=0,
    softcap=0.0,
    scheduler_metadata=None,
    num_splits=0,
    pack_gqa=None,
    deterministic=False,
    sm_margin=0,
    return_softmax_lse=False,
    backend="auto",
    cp_world_size=1,
    cp_rank=0,
    cp_tot_seqused_k=None,
    out=None,
):
    options = given(locals())
    if cu_seqlens_k is not None:
        k, v = (x.tensor_split(cu_seqlens_k[1:-1].tolist()) for x in (k, v))
    if seqused_k is not None:
        k, v = ([one[:n] for one, n in zip(x, seqused_k)] for x in (k, v))
    return _attend(q, cu_seqlens_q, k, v, options)


def flash_attn_with_kvcache(
    q,
    k_cache,
    v_cache,
    k=None,
    v=None,
    qv=None,
    rotary_cos=None,
    rotary_sin=None,
    cache_seqlens=None,
    cache_batch_idx=None,
    cache_leftpad=None,
    page_table=None,
    cu_seqlens_q=None,
    cu_seqlens_k_new=None,
    max_seqlen_q=None,
    rotary_seqlens=None,
    q_descale=None,
    k_descale=None,
    v_descale=None,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    learnable_sink=None,
    attention_chunk=0,
    softcap=0.0,
    rotary_interleaved=True,
    scheduler_metadata=None,
    num_splits=0,
    pack_gqa=None,
    sm_margin=0,
    return_softmax_lse=False,
    cp_world_size=1,
    cp_rank=0,
    cp_tot_seqused_k=None,
):
    options = given(locals())
    size = k_cache.shape[1]
    rows = options.get("cache_batch_idx", torch.arange(len(q)))
    table = rows[:, None] if page_table is None else page_table
    lengths = torch.as_tensor(size if cache_seqlens is None else cache_seqlens).expand(len(table))
    sequences = []
    for cache, new in ((k_cache, k), (v_cache, v)):
        cache = cache.clone() if skips_cache_write else cache
        sequences.append([])
        for i, length in enumerate(lengths.tolist()):
            places = torch.arange(length + (0 if new is None else new.shape[1]))
            pages, slots = table[i, places // size].long(), places % size
            if new is not None:
                cache[pages[length:], slots[length:]] = new[i]
            sequences[-1].append(cache[pages, slots])
    return _attend(q, options.get("cu_seqlens_q"), *sequences, options)
