"""Stands in for FlashInfer on a CPU: its signatures, what they do, and a wrapper's state."""

import math

import torch
from plain_attention import attend, given, groupwise_product, stored


def _normalized(x, weight, eps):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight.float()


def rmsnorm(input, weight, eps=1e-6, out=None, enable_pdl=None):
    return stored(_normalized(input.float(), weight, eps), input.dtype, out)


def fused_add_rmsnorm(input, residual, weight, eps=1e-6, enable_pdl=None):
    total = input.float() + residual.float()
    residual.copy_(total)
    stored(_normalized(total, weight, eps), input.dtype, input)


def silu_and_mul(input, out=None, enable_pdl=None):
    gate, up = input.float().chunk(2, -1)
    return stored(torch.nn.functional.silu(gate) * up, input.dtype, out)


def merge_state(v_a, s_a, v_b, s_b):
    sums = torch.logaddexp2(s_a, s_b)
    parts = ((s - sums).exp2()[..., None] * v for v, s in ((v_a, s_a), (v_b, s_b)))
    return stored(sum(parts), v_a.dtype), sums


def gemm_fp8_nt_groupwise(
    a,
    b,
    a_scale,
    b_scale,
    scale_major_mode=None,
    mma_sm=1,
    scale_granularity_mnk=(1, 128, 128),
    out=None,
    out_dtype=None,
    backend="cutlass",
):
    product = groupwise_product(a, b, a_scale, b_scale, scale_major_mode, scale_granularity_mnk)
    return stored(product, torch.bfloat16)


def _rotated(x, first, options, start=0, is_interleaved=False):
    """[tokens, heads, width], turned as complex numbers in f32 and stored as a kernel does."""
    pairs = (x.shape[-1] - start) // 2
    frequencies = options.get("rope_theta", 1e4) ** (-torch.arange(pairs) / pairs)
    angles = (
        (first + torch.arange(len(x)))[:, None, None] * frequencies / options.get("rope_scale", 1)
    )
    parts = x[..., start:].float().unflatten(-1, (-1, 2) if is_interleaved else (2, -1))
    axis = -1 if is_interleaved else -2
    turned = torch.complex(*parts.unbind(axis)) * torch.polar(torch.ones(()), angles)
    rest = torch.stack([turned.real, turned.imag], axis).flatten(-2)
    return torch.cat([x[..., :start], rest.to(x.dtype)], -1)


def _alibi(heads, queries, keys):
    regular = 2 ** int(math.log2(heads))
    finer = [2 ** (-4 * i / regular) for i in range(1, 2 * regular + 1)]
    slopes = torch.tensor([*finer[1::2], *finer[::2]][:heads])
    return slopes[:, None, None] * (torch.arange(keys) - torch.arange(queries)[:, None])


def _attend(q, k, v, options):
    if options.get("kv_layout") == "HND":
        k, v = k.transpose(0, 1), v.transpose(0, 1)
    encoding, rotary = options.get("pos_encoding_mode"), options.get("rotary", ())
    if encoding == "ROPE_LLAMA":
        q, k = _rotated(q, len(k) - len(q), options, *rotary), _rotated(k, 0, options, *rotary)
    scale = options.get("sm_scale", q.shape[-1] ** -0.5)
    mask = options.get("custom_mask")
    out, lse = attend(
        *(q, k, v, scale * options.get("q_scale", 1) * options.get("k_scale", 1)),
        causal=options.get("causal") and mask is None,
        window=(options.get("window_left", -1), -1),
        cap=options.get("logits_soft_cap"),
        mask=mask,
        bias=_alibi(q.shape[1], len(q), len(k)) if encoding == "ALIBI" else 0,
        sinks=options.get("sinks"),
    )
    out = stored(out, options.get("o_dtype", q.dtype)) * options.get("v_scale", 1)
    base = math.e if options.get("return_lse_base_on_e") else 2
    return out, (lse.T / math.log(base)).clamp(min=-5e4).float()


def _attend_to_each(q, starts, sequences, options):
    """`sequences` has the keys and values of each, with the tokens first."""
    parts, masks = [], options.get("custom_mask")
    for i, (k, v) in enumerate(sequences):
        own, mask = q[starts[i] : starts[i + 1]], None
        if masks is not None:
            mask, masks = (
                masks[: len(own) * len(k)].view(len(own), len(k)),
                masks[len(own) * len(k) :],
            )
        parts.append(_attend(own, k, v, {**options, "kv_layout": "NHD", "custom_mask": mask}))
    result, lse = map(torch.cat, zip(*parts))
    result = options["out"].copy_(result) if "out" in options else result
    return (result, lse) if options.get("return_lse") else result


def _from_pages(cache, tables, lengths, layout="NHD"):
    parts = cache if isinstance(cache, tuple) else cache.unbind(1)
    parts = [x.transpose(1, 2) if layout == "HND" else x for x in parts]
    return [
        [x[pages[: -(-int(length) // x.shape[1])].long()].flatten(0, 1)[:length] for x in parts]
        for pages, length in zip(tables, lengths)
    ]


def _cut(x, starts):
    return [x[start:end] for start, end in zip(starts, starts[1:])]


def single_prefill_with_kv_cache(
    q,
    k,
    v,
    scale_q=None,
    scale_k=None,
    scale_v=None,
    o_dtype=None,
    custom_mask=None,
    packed_custom_mask=None,
    causal=False,
    kv_layout="NHD",
    pos_encoding_mode="NONE",
    use_fp16_qk_reduction=False,
    sm_scale=None,
    window_left=-1,
    logits_soft_cap=None,
    rope_scale=None,
    rope_theta=None,
    backend="auto",
    return_lse=False,
    kv_cache_sf=None,
    k_scale=None,
    v_scale=None,
):
    out, lse = _attend(q, k, v, given(locals()))
    return (out, lse) if return_lse else out


def single_decode_with_kv_cache(
    q,
    k,
    v,
    kv_layout="NHD",
    pos_encoding_mode="NONE",
    use_tensor_cores=False,
    q_scale=None,
    k_scale=None,
    v_scale=None,
    window_left=-1,
    logits_soft_cap=None,
    sm_scale=None,
    rope_scale=None,
    rope_theta=None,
    return_lse=False,
):
    out, lse = _attend(q[None], k, v, given(locals()))
    return (out[0], lse[0]) if return_lse else out[0]


def trtllm_batch_decode_with_kv_cache(
    query,
    kv_cache,
    workspace_buffer,
    block_tables,
    seq_lens,
    max_seq_len,
    bmm1_scale=1.0,
    bmm2_scale=1.0,
    window_left=-1,
    out=None,
    out_dtype=None,
    o_sf_scale=None,
    o_sf_vec_size=None,
    sinks=None,
    kv_layout="HND",
    enable_pdl=None,
    backend="auto",
    q_len_per_req=1,
    o_scale=1.0,
    mask=None,
    max_q_len=None,
    cum_seq_lens_q=None,
    skip_softmax_threshold_scale_factor=None,
    kv_cache_sf=None,
    uses_shared_paged_kv_idx=True,
    lse=None,
    return_lse=False,
    bmm1_scale_log2=None,
    multi_ctas_kv_counter_buffer=None,
    enable_block_sparse_attention=False,
    bf16q_fp8kv_transform_mode=None,
):
    options = {**given(locals()), "causal": True}
    starts = options.get("cum_seq_lens_q", range(0, len(query) + 1, q_len_per_req))
    return _trtllm(query, starts, _from_pages(kv_cache, block_tables, seq_lens, kv_layout), options)


def trtllm_batch_context_with_kv_cache(
    query,
    kv_cache,
    workspace_buffer,
    block_tables,
    seq_lens,
    max_q_len,
    max_kv_len,
    bmm1_scale,
    bmm2_scale,
    batch_size,
    cum_seq_lens_q,
    cum_seq_lens_kv,
    window_left=-1,
    out=None,
    out_dtype=None,
    o_sf_scale=None,
    o_sf_vec_size=None,
    kv_layout="HND",
    enable_pdl=None,
    sinks=None,
    kv_cache_sf=None,
    skip_softmax_threshold_scale_factor=None,
    uses_shared_paged_kv_idx=True,
    causal=True,
    lse=None,
    return_lse=False,
    multi_ctas_kv_counter_buffer=None,
    use_fp16_softmax=None,
    uses_spcompress=None,
):
    options = given(locals())
    return _trtllm(
        query, cum_seq_lens_q, _from_pages(kv_cache, block_tables, seq_lens, kv_layout), options
    )


def trtllm_ragged_attention_deepseek(
    query,
    key,
    value,
    workspace_buffer,
    seq_lens,
    max_q_len,
    max_kv_len,
    bmm1_scale,
    bmm2_scale,
    o_sf_scale,
    batch_size,
    window_left,
    cum_seq_lens_q,
    cum_seq_lens_kv,
    enable_pdl,
    is_causal,
    return_lse,
    attention_sinks=None,
    skip_softmax_threshold_scale_factor=None,
    out=None,
    lse=None,
    sage_attn_sfs=(None, None, None, None),
    num_elts_per_sage_attn_blk=(0, 0, 0, 0),
    backend="trtllm-gen",
    q_seq_lens_cpu=None,
    kv_seq_lens_cpu=None,
    use_fp16_softmax=None,
    uses_spcompress=None,
):
    options = {**given(locals()), "causal": is_causal, "sinks": attention_sinks}
    sequences = zip(_cut(key, cum_seq_lens_kv), _cut(value, cum_seq_lens_kv))
    return _trtllm(query, cum_seq_lens_q, sequences, options)


def trtllm_batch_decode_with_kv_cache_mla(
    query,
    kv_cache,
    workspace_buffer,
    qk_nope_head_dim,
    kv_lora_rank,
    qk_rope_head_dim,
    block_tables,
    seq_lens,
    max_seq_len,
    sparse_mla_top_k=0,
    out=None,
    bmm1_scale=1.0,
    bmm2_scale=1.0,
    sinks=None,
    skip_softmax_threshold_scale_factor=None,
    enable_pdl=None,
    backend="auto",
    is_var_seq=True,
    uses_shared_paged_kv_idx=True,
    lse=None,
    return_lse=False,
    cute_dsl_impl="auto",
    kv_scale_format="auto",
    cum_seq_lens_q=None,
    max_q_len=None,
    multi_ctas_kv_counter_buffer=None,
    sparse_mla_top_k_lens=None,
    enable_dcp=False,
    cp_world=1,
    cp_rank=0,
    causal_seqlens_kv_global=None,
    use_fp16_softmax=None,
):
    options = {**given(locals()), "causal": True, "return_lse": True}
    keys = kv_cache.reshape(len(kv_cache), -1, 1, kv_cache.shape[-1])
    sequences = _from_pages((keys, keys[..., :kv_lora_rank]), block_tables, seq_lens)
    tokens = query.flatten(0, 1)
    result, sums = _trtllm(tokens, range(0, len(tokens) + 1, query.shape[1]), sequences, options)
    result = result.unflatten(0, query.shape[:2])
    return (result, sums) if return_lse else result


def _trtllm(q, starts, sequences, options):
    scales = {"sm_scale": float(options["bmm1_scale"]), "v_scale": float(options["bmm2_scale"])}
    return _attend_to_each(q, starts, sequences, {**options, **scales})


_PAGE_BUFFERS = ("_paged_kv_indptr_buf", "_paged_kv_indices_buf", "_paged_kv_last_page_len_buf")
_DEFAULTS = {
    "causal": False,
    "pos_encoding_mode": "NONE",
    "window_left": -1,
    **dict.fromkeys(["logits_soft_cap", "sm_scale", "rope_scale", "rope_theta"]),
}


def _set_options(wrapper, options):
    """As in FlashInfer 0.7, an option that is left out goes back to its default."""
    for name, default in _DEFAULTS.items():
        setattr(wrapper, f"_{name}", options.get(name, default))


def _options(wrapper, arguments, **more):
    held = {name: getattr(wrapper, f"_{name}") for name in _DEFAULTS}
    return {**given(held), **given(arguments), **given(more)}


def _set_pages(wrapper, *lists):
    for name, values in zip(_PAGE_BUFFERS, lists):
        setattr(wrapper, name, values)


def _planned_sequences(wrapper, cache):
    indptr, indices, last = (getattr(wrapper, name) for name in _PAGE_BUFFERS)
    tables = _cut(indices, indptr)
    lengths = ((indptr.diff() - 1) * wrapper._page_size + last).clamp(min=0)
    if wrapper._backend == "trtllm-gen" and wrapper._block_tables is not None:
        tables = wrapper._block_tables
    return _from_pages(cache, tables, lengths, wrapper._kv_layout)


def _decode(wrapper, q, cache, options):
    starts = range(0, len(q) + 1, len(q) // len(wrapper._paged_kv_last_page_len_buf))
    return _attend_to_each(
        q, starts, _planned_sequences(wrapper, cache), {**options, "causal": True}
    )


def _latent(ckv_cache, kpe_cache):
    return torch.cat([ckv_cache, kpe_cache], -1)[:, :, None], ckv_cache[:, :, None]


class BatchDecodeWithPagedKVCacheWrapper:
    def __init__(
        self,
        float_workspace_buffer,
        kv_layout="NHD",
        use_cuda_graph=False,
        use_tensor_cores=False,
        paged_kv_indptr_buffer=None,
        paged_kv_indices_buffer=None,
        paged_kv_last_page_len_buffer=None,
        backend="auto",
        jit_args=None,
    ):
        self._kv_layout, self._use_cuda_graph, self._backend = kv_layout, use_cuda_graph, backend
        _set_pages(
            self, paged_kv_indptr_buffer, paged_kv_indices_buffer, paged_kv_last_page_len_buffer
        )

    def plan(
        self,
        indptr,
        indices,
        last_page_len,
        num_qo_heads,
        num_kv_heads,
        head_dim,
        page_size,
        *deprecated_positional_args,
        **kwargs,
    ):
        if self._use_cuda_graph:
            for name, values in zip(_PAGE_BUFFERS, (indptr, indices, last_page_len)):
                getattr(self, name)[: len(values)] = values
        else:
            _set_pages(self, indptr, indices, last_page_len)
        self._page_size, self._block_tables = page_size, kwargs.get("block_tables")
        _set_options(self, kwargs)

    def run(
        self,
        q,
        paged_kv_cache,
        *args,
        q_scale=None,
        k_scale=None,
        v_scale=None,
        out=None,
        lse=None,
        return_lse=False,
        enable_pdl=None,
        window_left=None,
        sinks=None,
        q_len_per_req=None,
        skip_softmax_threshold_scale_factor=None,
        kv_cache_sf=None,
    ):
        return _decode(self, q, paged_kv_cache, _options(self, locals()))

    def forward(
        self,
        q,
        paged_kv_cache,
        pos_encoding_mode="NONE",
        q_scale=None,
        k_scale=None,
        v_scale=None,
        window_left=-1,
        logits_soft_cap=None,
        sm_scale=None,
        rope_scale=None,
        rope_theta=None,
    ):
        _set_options(self, locals())
        return self.run(q, paged_kv_cache)


def fast_decode_plan(
    self,
    indptr,
    indices,
    last_page_len,
    num_qo_heads,
    num_kv_heads,
    head_dim,
    page_size,
    pos_encoding_mode="NONE",
    window_left=-1,
    logits_soft_cap=None,
    q_data_type=None,
    kv_data_type=None,
    data_type=None,
    sm_scale=None,
    rope_scale=None,
    rope_theta=None,
    non_blocking=True,
    fixed_split_size=None,
    disable_split_kv=False,
    q_len_per_req=1,
    global_override_indptr_cpu=None,
):
    """Under a CUDA graph it copies nothing: the caller has filled the wrapper's buffers."""
    if not self._use_cuda_graph:
        _set_pages(self, indptr, indices, last_page_len)
    _set_options(self, locals())


class BatchPrefillWithPagedKVCacheWrapper:
    def __init__(
        self,
        float_workspace_buffer,
        kv_layout="NHD",
        use_cuda_graph=False,
        qo_indptr_buf=None,
        paged_kv_indptr_buf=None,
        paged_kv_indices_buf=None,
        paged_kv_last_page_len_buf=None,
        custom_mask_buf=None,
        mask_indptr_buf=None,
        backend="auto",
        jit_args=None,
        jit_kwargs=None,
    ):
        self._kv_layout, self._backend = kv_layout, backend

    def plan(
        self,
        qo_indptr,
        paged_kv_indptr,
        paged_kv_indices,
        paged_kv_last_page_len,
        num_qo_heads,
        num_kv_heads,
        head_dim_qk,
        page_size,
        head_dim_vo=None,
        custom_mask=None,
        packed_custom_mask=None,
        causal=False,
        pos_encoding_mode="NONE",
        use_fp16_qk_reduction=False,
        sm_scale=None,
        window_left=-1,
        logits_soft_cap=None,
        rope_scale=None,
        rope_theta=None,
        q_data_type="float16",
        kv_data_type=None,
        o_data_type=None,
        non_blocking=True,
        prefix_len_ptr=None,
        token_pos_in_items_ptr=None,
        token_pos_in_items_len=0,
        max_item_len_ptr=None,
        seq_lens=None,
        seq_lens_q=None,
        block_tables=None,
        max_token_per_sequence=None,
        max_sequence_kv=None,
        fixed_split_size=None,
        disable_split_kv=False,
    ):
        self._qo_indptr_buf, self._masks = qo_indptr, custom_mask
        self._page_size, self._block_tables = page_size, block_tables
        _set_pages(self, paged_kv_indptr, paged_kv_indices, paged_kv_last_page_len)
        _set_options(self, locals())

    def run(
        self,
        q,
        paged_kv_cache,
        *args,
        q_scale=None,
        k_scale=None,
        v_scale=None,
        out=None,
        lse=None,
        return_lse=False,
        enable_pdl=None,
        window_left=None,
        sinks=None,
        kv_cache_sf=None,
        skip_softmax_threshold_scale_factor=None,
        use_fp16_softmax=None,
        uses_spcompress=None,
    ):
        options = _options(self, locals(), custom_mask=self._masks)
        return _attend_to_each(
            q, self._qo_indptr_buf, _planned_sequences(self, paged_kv_cache), options
        )

    def forward(
        self,
        q,
        paged_kv_cache,
        causal=False,
        pos_encoding_mode="NONE",
        use_fp16_qk_reduction=False,
        k_scale=None,
        v_scale=None,
        window_left=-1,
        logits_soft_cap=None,
        sm_scale=None,
        rope_scale=None,
        rope_theta=None,
    ):
        _set_options(self, locals())
        return self.run(q, paged_kv_cache)


class BatchPrefillWithRaggedKVCacheWrapper:
    def __init__(
        self,
        float_workspace_buffer,
        kv_layout="NHD",
        use_cuda_graph=False,
        qo_indptr_buf=None,
        kv_indptr_buf=None,
        custom_mask_buf=None,
        mask_indptr_buf=None,
        backend="auto",
        jit_args=None,
        jit_kwargs=None,
    ):
        self._kv_layout = kv_layout

    def plan(
        self,
        qo_indptr,
        kv_indptr,
        num_qo_heads,
        num_kv_heads,
        head_dim_qk,
        head_dim_vo=None,
        custom_mask=None,
        packed_custom_mask=None,
        causal=False,
        pos_encoding_mode="NONE",
        use_fp16_qk_reduction=False,
        window_left=-1,
        logits_soft_cap=None,
        sm_scale=None,
        rope_scale=None,
        rope_theta=None,
        q_data_type="float16",
        kv_data_type=None,
        o_data_type=None,
        non_blocking=True,
        prefix_len_ptr=None,
        token_pos_in_items_ptr=None,
        token_pos_in_items_len=0,
        max_item_len_ptr=None,
        fixed_split_size=None,
        disable_split_kv=False,
        seq_lens=None,
        seq_lens_q=None,
        max_token_per_sequence=None,
        max_sequence_kv=None,
        v_indptr=None,
        o_indptr=None,
    ):
        self._qo_indptr_buf, self._kv_indptr_buf, self._masks = qo_indptr, kv_indptr, custom_mask
        _set_options(self, locals())

    def run(
        self,
        q,
        k,
        v,
        *args,
        q_scale=None,
        k_scale=None,
        v_scale=None,
        o_scale=None,
        out=None,
        lse=None,
        return_lse=False,
        enable_pdl=None,
        kv_cache_sf=None,
    ):
        options = _options(self, locals(), custom_mask=self._masks)
        k, v = (x.transpose(0, 1) if self._kv_layout == "HND" else x for x in (k, v))
        sequences = zip(_cut(k, self._kv_indptr_buf), _cut(v, self._kv_indptr_buf))
        return _attend_to_each(q, self._qo_indptr_buf, sequences, options)

    def forward(
        self,
        q,
        k,
        v,
        causal=False,
        pos_encoding_mode="NONE",
        use_fp16_qk_reduction=False,
        window_left=-1,
        logits_soft_cap=None,
        sm_scale=None,
        rope_scale=None,
        rope_theta=None,
    ):
        _set_options(self, locals())
        return self.run(q, k, v)


class BatchMLAPagedAttentionWrapper:
    def __init__(
        self,
        float_workspace_buffer,
        use_cuda_graph=False,
        qo_indptr=None,
        kv_indptr=None,
        kv_indices=None,
        kv_len_arr=None,
        backend="auto",
    ):
        pass

    def plan(
        self,
        qo_indptr,
        kv_indptr,
        kv_indices,
        kv_len_arr,
        num_heads,
        head_dim_ckv,
        head_dim_kpe,
        page_size,
        causal,
        sm_scale,
        q_data_type,
        kv_data_type,
        use_profiler=False,
    ):
        self._qo_indptr_buf, self._kv_indptr_buf = qo_indptr, kv_indptr
        self._kv_indices_buf, self._kv_len_arr_buf = kv_indices, kv_len_arr
        _set_options(self, locals())

    def run(
        self,
        q_nope,
        q_pe,
        ckv_cache,
        kpe_cache,
        out=None,
        lse=None,
        return_lse=False,
        profiler_buffer=None,
        kv_len=None,
        page_table=None,
        return_lse_base_on_e=False,
        o_scale=None,
        *,
        ckv_scale=None,
        ckv_scale_arr=None,
        kpe_scale=None,
    ):
        options = _options(self, locals())
        tables = _cut(self._kv_indices_buf, self._kv_indptr_buf)
        sequences = _from_pages(_latent(ckv_cache, kpe_cache), tables, self._kv_len_arr_buf)
        return _attend_to_each(
            torch.cat([q_nope, q_pe], -1), self._qo_indptr_buf, sequences, options
        )


class BatchDecodeMlaWithPagedKVCacheWrapper:
    def __init__(
        self,
        float_workspace_buffer,
        use_cuda_graph=False,
        use_tensor_cores=False,
        paged_kv_indptr_buffer=None,
        paged_kv_indices_buffer=None,
        paged_kv_last_page_len_buffer=None,
    ):
        self._kv_layout, self._backend = "NHD", "fa2"

    def plan(
        self,
        indptr,
        indices,
        last_page_len,
        num_qo_heads,
        head_dim_compressed_kv,
        page_size,
        sm_scale,
        window_left=-1,
        logits_soft_cap=None,
        data_type="float16",
        q_data_type=None,
        rope_scale=None,
        rope_theta=None,
    ):
        self._page_size = page_size
        _set_pages(self, indptr, indices, last_page_len)
        _set_options(self, locals())

    def run(
        self,
        q_nope,
        q_pe,
        paged_ckv_cache,
        paged_kpe_cache,
        q_scale=None,
        k_scale=None,
        v_scale=None,
        out=None,
        lse=None,
        return_lse=False,
        enable_pdl=False,
    ):
        options = _options(
            self, locals(), pos_encoding_mode="ROPE_LLAMA", rotary=(q_nope.shape[-1], True)
        )
        return _decode(
            self, torch.cat([q_nope, q_pe], -1), _latent(paged_ckv_cache, paged_kpe_cache), options
        )
