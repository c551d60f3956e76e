"""Stands in for FlashInfer on a CPU: its signatures, what they do, and a wrapper's state."""

import math

import torch
from plain_attention import attend, groupwise_product, stored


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
    a, b, a_scale, b_scale, scale_major_mode=None, mma_sm=1, scale_granularity_mnk=(1, 128, 128)
):
    product = groupwise_product(a, b, a_scale, b_scale, scale_major_mode, scale_granularity_mnk)
    return stored(product, torch.bfloat16)


def _attend(q, k, v, kv_layout="NHD", **options):
    if kv_layout == "HND":
        k, v = k.transpose(0, 1), v.transpose(0, 1)
    scale = options.get("sm_scale") or q.shape[-1] ** -0.5
    mask = options.get("custom_mask")
    out, lse = attend(
        *(q, k, v, scale * (options.get("q_scale") or 1) * (options.get("k_scale") or 1)),
        causal=options.get("causal") and mask is None,
        window=(options.get("window_left", -1), -1),
        cap=options.get("logits_soft_cap"),
        mask=mask,
    )
    out = stored(out, options.get("o_dtype") or q.dtype) * (options.get("v_scale") or 1)
    return out, (lse.T / math.log(2)).clamp(min=-5e4).float()


def single_prefill_with_kv_cache(q, k, v, return_lse=False, **options):
    out, lse = _attend(q, k, v, **options)
    return (out, lse) if return_lse else out


def single_decode_with_kv_cache(q, k, v, kv_layout="NHD", return_lse=False, **options):
    out, lse = _attend(q[None], k, v, kv_layout, **options)
    return (out[0], lse[0]) if return_lse else out[0]


_PAGE_BUFFERS = ("_paged_kv_indptr_buf", "_paged_kv_indices_buf", "_paged_kv_last_page_len_buf")
_DEFAULTS = {
    "pos_encoding_mode": "NONE",
    "window_left": -1,
    "logits_soft_cap": None,
    "sm_scale": None,
}


def _set_options(wrapper, options, **more_defaults):
    """As in FlashInfer 0.7, an option that is left out goes back to its default."""
    for name, default in {**_DEFAULTS, **more_defaults}.items():
        setattr(wrapper, f"_{name}", options.get(name, default))


def _set_pages(wrapper, *lists):
    for name, values in zip(_PAGE_BUFFERS, lists):
        setattr(wrapper, name, values)


def _run(wrapper, q, cache, starts, masks, out, return_lse, options):
    options = {**{name: getattr(wrapper, f"_{name}") for name in _DEFAULTS}, **options}
    indptr, indices, last = (getattr(wrapper, name) for name in _PAGE_BUFFERS)
    parts = []
    for i in range(len(last)):
        pages = indices[indptr[i] : indptr[i + 1]].long()
        k, v = (x[pages] for x in (cache if isinstance(cache, tuple) else cache.unbind(1)))
        if wrapper._kv_layout == "HND":
            k, v = k.transpose(1, 2), v.transpose(1, 2)
        length = (len(pages) - 1) * k.shape[1] + last[i]
        k, v = (x.flatten(0, 1)[:length] for x in (k, v))
        own = q[starts[i] : starts[i + 1]]
        if masks is not None:
            mask, masks = masks.split([len(own) * len(k), len(masks) - len(own) * len(k)])
            options["custom_mask"] = mask.view(len(own), len(k))
        parts.append(_attend(own, k, v, **options))
    result, lse = map(torch.cat, zip(*parts))
    result = result if out is None else out.copy_(result)
    return (result, lse) if return_lse else result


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
    ):
        self._kv_layout, self._use_cuda_graph = kv_layout, use_cuda_graph
        _set_pages(
            self, paged_kv_indptr_buffer, paged_kv_indices_buffer, paged_kv_last_page_len_buffer
        )

    def plan(
        self, indptr, indices, last_page_len, num_qo_heads, num_kv_heads, head_dim, page_size, **kw
    ):
        if self._use_cuda_graph:
            for name, values in zip(_PAGE_BUFFERS, (indptr, indices, last_page_len)):
                getattr(self, name)[: len(values)] = values
        else:
            _set_pages(self, indptr, indices, last_page_len)
        _set_options(self, kw)

    def run(self, q, paged_kv_cache, *, out=None, return_lse=False, **options):
        starts = range(0, len(q) + 1, len(q) // len(self._paged_kv_last_page_len_buf))
        options = {"causal": True, **options}
        return _run(self, q, paged_kv_cache, starts, None, out, return_lse, options)

    def forward(self, q, paged_kv_cache, **options):
        _set_options(self, options)
        return self.run(q, paged_kv_cache)


def fast_decode_plan(
    self, indptr, indices, last_page_len, num_qo_heads, num_kv_heads, head_dim, page_size, **kw
):
    """Under a CUDA graph it copies nothing: the caller has filled the wrapper's buffers."""
    if not self._use_cuda_graph:
        _set_pages(self, indptr, indices, last_page_len)
    _set_options(self, kw)


class BatchPrefillWithPagedKVCacheWrapper:
    def __init__(self, float_workspace_buffer, kv_layout="NHD"):
        self._kv_layout = kv_layout

    def plan(
        self,
        qo_indptr,
        paged_kv_indptr,
        paged_kv_indices,
        paged_kv_last_page_len,
        *sizes,
        custom_mask=None,
        **options,
    ):
        self._qo_indptr_buf, self._masks = qo_indptr, custom_mask
        _set_pages(self, paged_kv_indptr, paged_kv_indices, paged_kv_last_page_len)
        _set_options(self, options, causal=False)

    def run(self, q, paged_kv_cache, *, out=None, return_lse=False, **options):
        options = {"causal": self._causal, **options}
        starts = self._qo_indptr_buf
        return _run(self, q, paged_kv_cache, starts, self._masks, out, return_lse, options)

    def forward(self, q, paged_kv_cache, **options):
        _set_options(self, options, causal=False)
        return self.run(q, paged_kv_cache)
