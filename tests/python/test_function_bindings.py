"""The bindings of MATE's and FlashInfer's functions, against stand-ins in PyTorch."""

import flashinfer
import mate
import pytest
import torch
from plain_attention import Fault

import optape
from harness import size_of

HOOKS = ["flashinfer.*", "mate.*"]
F8 = torch.float8_e4m3fn


def half(*shape, dtype=torch.float16):
    return torch.randn(shape).to(dtype)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def gemm(library, a_blocks, b_blocks, **options):
    a, b = half(9, 300, dtype=F8), half(200, 300, dtype=F8)
    library.gemm_fp8_nt_groupwise(a, b, torch.rand(a_blocks), torch.rand(b_blocks), **options)


def prefill(queries=7, keys=19, **options):
    shape = (2, keys, 32) if options.get("kv_layout") == "HND" else (keys, 2, 32)
    q = half(queries, 4, 32)
    flashinfer.single_prefill_with_kv_cache(q, half(*shape), half(*shape), **options)


def decode(layout="NHD", pages=7, as_pair=True, tokens=2, run=None, method="run", **plan):
    backend = plan.pop("backend", "auto")
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        torch.empty(1 << 24), layout, backend=backend
    )
    wrapper.plan(ints(0, 2, 5), ints(6, 1, 3, 0, 4), ints(3, 8), 4, 2, 32, 8, **plan)
    cache = half(pages, 2, *((8, 2) if layout == "NHD" else (2, 8)), 32)
    cache = tuple(cache.unbind(1)) if as_pair else cache
    getattr(wrapper, method)(half(tokens, 4, 32), cache, **(run or {}))


def batch_prefill(**plan):
    wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(torch.empty(8))
    pages = ints(0, 2, 2, 3), ints(2, 0, 1), ints(3, 0, 8)
    wrapper.plan(ints(0, 5, 5, 8), *pages, 4, 2, 32, 8, **plan)
    wrapper.run(half(8, 4, 32), half(3, 2, 8, 2, 32), return_lse=True)


def ragged(layout="NHD", heads=4, **plan):
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(torch.empty(8), layout)
    wrapper.plan(ints(0, 3, 12), ints(0, 13, 40), heads, 2, 32, **plan)
    k, v = (x.transpose(0, 1) if layout == "HND" else x for x in half(2, 40, 2, 32))
    wrapper.run(half(12, heads, 32), k, v, return_lse=True)


def mla(pages=7, **run):
    wrapper = flashinfer.BatchMLAPagedAttentionWrapper(torch.empty(8))
    lists = ints(0, 1, 4), ints(0, 2, 5), ints(6, 1, 3, 0, 4), ints(11, 24)
    wrapper.plan(*lists, 4, 64, 16, 8, True, 0.2, torch.float16, torch.float16)
    wrapper.run(half(4, 4, 64), half(4, 4, 16), half(pages, 8, 64), half(pages, 8, 16), **run)


def mla_decode():
    wrapper = flashinfer.BatchDecodeMlaWithPagedKVCacheWrapper(torch.empty(8))
    wrapper.plan(ints(0, 2, 5), ints(6, 1, 3, 0, 4), ints(3, 8), 4, 64, 8, 0.2, rope_theta=500.0)
    wrapper.run(half(2, 4, 64), half(2, 4, 16), half(7, 8, 64), half(7, 8, 16))


# The rest of a row of the table is never read.
TABLE, LENGTHS = ints([6, 1, 99999], [3, 0, 4]), ints(11, 24)


def trtllm_decode(tokens=2, pages=7, **options):
    cache = half(pages, 2, *((8, 2) if options.get("kv_layout") == "NHD" else (2, 8)), 32)
    operands = half(tokens, 4, 32), cache, torch.empty(8), TABLE, LENGTHS
    flashinfer.trtllm_batch_decode_with_kv_cache(*operands, 24, **{"bmm1_scale": 0.2, **options})


def trtllm_context(**options):
    operands = half(9, 4, 32), tuple(half(2, 7, 2, 8, 32)), torch.empty(8), TABLE, LENGTHS
    starts = ints(0, 4, 9), ints(0, 2, 5)
    flashinfer.trtllm_batch_context_with_kv_cache(*operands, 5, 24, 0.2, 1.5, 2, *starts, **options)


def trtllm_ragged():
    operands = half(9, 4, 48), half(35, 4, 48), half(35, 4, 32), torch.empty(8), LENGTHS
    starts = ints(0, 4, 9), ints(0, 11, 35)
    flashinfer.trtllm_ragged_attention_deepseek(
        *operands, 5, 24, 0.2, 1.0, -1.0, 2, -1, *starts, False, True, True, 3 + torch.randn(4)
    )


def trtllm_mla(**options):
    operands = half(2, 2, 4, 80), half(7, 1, 8, 80), torch.empty(8), 32, 64, 16, TABLE, LENGTHS
    flashinfer.trtllm_batch_decode_with_kv_cache_mla(*operands, 24, bmm1_scale=0.2, **options)


def with_cache(rows=2, appends=True, **options):
    new = {"k": half(2, 3, 2, 32), "v": half(2, 3, 2, 32)} if appends else {}
    caches = half(rows, 16, 2, 32), half(rows, 16, 2, 32)
    mate.flash_attn_with_kvcache(half(2, 3, 4, 32), *caches, **new, **options)


def varlen(**options):
    operands = half(12, 4, 32), half(20, 2, 32), half(20, 2, 16)
    mate.flash_attn_varlen_func(*operands, ints(0, 3, 12), ints(0, 13, 20), **options)


def merge(first_is_empty=False):
    s_a, s_b = 8 * torch.randn(2, 6, 2)
    if first_is_empty:
        s_a[0] = s_b[0, 0] = -torch.inf
    flashinfer.merge_state(half(6, 2, 64), s_a, half(6, 2, 64), s_b)


def bf16(*shape):
    return half(*shape, dtype=torch.bfloat16)


PAGED = {"rows": 4000, "page_table": ints([3999, 7, -1], [5, 90, 123456789])}
CASES = {
    "gemm": lambda: gemm(mate, (9, 3), (2, 3)),
    "gemm_mn": lambda: gemm(mate, (3, 9), (3, 2), scale_major_mode="MN", out=half(9, 200)),
    "gemm_blocks": lambda: gemm(mate, (3, 5), (200, 5), scale_granularity_mnk=(4, 1, 64)),
    "gemm_whole": lambda: gemm(mate, (9, 1), (1, 1), scale_granularity_mnk=(1, -1, -1)),
    "gemm_flashinfer": lambda: gemm(flashinfer, (3, 9), (3, 2), scale_major_mode="MN"),
    "rmsnorm": lambda: flashinfer.rmsnorm(bf16(5, 3, 64), bf16(64), 0.5, bf16(5, 3, 64)),
    "rmsnorm_in_place": lambda: flashinfer.rmsnorm(x := half(5, 64), half(64), out=x),
    "fused_add": lambda: flashinfer.fused_add_rmsnorm(bf16(50, 64), bf16(50, 64), bf16(64)),
    "silu_and_mul": lambda: flashinfer.silu_and_mul(bf16(50, 128)),
    "merge": merge,
    "merge_empty": lambda: merge(first_is_empty=True),
    "prefill": lambda: prefill(causal=True, return_lse=True),
    "prefill_hnd": lambda: prefill(kv_layout="HND", sm_scale=0.4, logits_soft_cap=2.0),
    "prefill_window": lambda: prefill(window_left=3, k_scale=0.7, v_scale=1.3),
    "prefill_blind_rows": lambda: prefill(19, 15, causal=True, return_lse=True),
    "prefill_mask": lambda: prefill(causal=True, custom_mask=torch.rand(7, 19) < 0.6),
    "single_decode": lambda: flashinfer.single_decode_with_kv_cache(
        half(4, 32),
        half(2, 30, 32, dtype=F8),
        half(2, 30, 32, dtype=F8),
        "HND",
        q_scale=0.5,
        return_lse=True,
    ),
    "decode": lambda: decode(run={"out": half(2, 4, 32), "return_lse": True}),
    "decode_hnd": lambda: decode("HND", as_pair=False, window_left=5, logits_soft_cap=1.5),
    "decode_two_tokens": lambda: decode(tokens=4, q_len_per_req=2),
    "decode_forward": lambda: decode(method="forward", sm_scale=9.0, run={"window_left": 4}),
    "decode_large": lambda: decode(pages=4000),
    "batch_prefill": lambda: batch_prefill(causal=True),
    "batch_prefill_mask": lambda: batch_prefill(custom_mask=torch.rand(5 * 11 + 3 * 8) < 0.7),
    "prefill_rotary": lambda: prefill(keys=3000, causal=True, pos_encoding_mode="ROPE_LLAMA"),
    "prefill_alibi": lambda: prefill(40, 70, pos_encoding_mode="ALIBI", return_lse=True),
    "prefill_alibi_mask": lambda: prefill(
        pos_encoding_mode="ALIBI", custom_mask=torch.rand(7, 19) < 0.7
    ),
    "decode_rotary": lambda: decode(
        pos_encoding_mode="ROPE_LLAMA", rope_theta=50.0, rope_scale=2.0
    ),
    "decode_sinks": lambda: decode(run={"sinks": 3 + torch.randn(4), "return_lse": True}),
    "decode_table": lambda: decode(backend="trtllm-gen", block_tables=ints([2, 5, 0], [1, 0, 3])),
    "decode_unread_table": lambda: decode(block_tables=ints([2, 5, 0], [1, 0, 3])),
    "ragged": lambda: ragged(causal=True, window_left=9),
    "ragged_alibi": lambda: ragged("HND", 6, causal=True, pos_encoding_mode="ALIBI"),
    "ragged_mask": lambda: ragged(custom_mask=torch.rand(3 * 13 + 9 * 27) < 0.7),
    "mla": lambda: mla(return_lse=True),
    "mla_large": lambda: mla(9000, return_lse=True, return_lse_base_on_e=True),
    "mla_decode": mla_decode,
    "trtllm_decode": lambda: trtllm_decode(4, q_len_per_req=2, window_left=6, return_lse=True),
    "trtllm_large": lambda: trtllm_decode(2, 4000, kv_layout="NHD", bmm1_scale=torch.tensor(0.3)),
    "trtllm_context": lambda: trtllm_context(sinks=3 + torch.randn(4), out=half(9, 4, 32)),
    "trtllm_ragged": trtllm_ragged,
    "trtllm_mla": lambda: trtllm_mla(return_lse=True),
    "varlen_sinks": lambda: varlen(learnable_sink=3 + half(4), causal=True),
    "cache": lambda: with_cache(cache_seqlens=ints(13, 0), causal=True, return_softmax_lse=True),
    "cache_rows": lambda: with_cache(5, cache_seqlens=4, cache_batch_idx=ints(4, 1), softcap=2.0),
    "cache_read": lambda: with_cache(appends=False, window_size=(4, 1), num_splits=3),
    "cache_paged": lambda: with_cache(cache_seqlens=ints(15, 20), **PAGED),
    "varlen": lambda: varlen(causal=True, return_softmax_lse=True),
    "varlen_used": lambda: varlen(seqused_k=ints(9, 7), softmax_scale=0.3, window_size=(5, 2)),
    "not_varlen": lambda: mate.flash_attn_varlen_func(*half(3, 2, 9, 4, 32), causal=True),
}


def record(workspace, action):
    torch.manual_seed(0)
    with workspace.recording(hook=HOOKS, include=HOOKS):
        action()


@pytest.mark.parametrize("case", CASES)
def test_a_correct_call_passes_as_recorded_replayed_and_exported(workspace, case):
    record(workspace, CASES[case])
    assert workspace.optape("export", workspace.tape, "--as", "level10", "-o", "dump").status == 0
    for source in (workspace.tape, "dump"):
        replayed = workspace.optape("replay", source, "--json", env={"OPTAPE_PYTHON": "false"})
        (call,) = replayed.calls()
        assert (call["verdict"], call["method"]) == ("pass", "oracle")


@pytest.mark.parametrize("factor", [0, 1.1])
@pytest.mark.parametrize("case", CASES)
def test_a_scaled_output_fails(workspace, monkeypatch, case, factor):
    monkeypatch.setattr(Fault, "change", lambda x: x * factor)
    record(workspace, CASES[case])
    assert [call["verdict"] for call in workspace.verify().calls()] == ["fail"]


@pytest.mark.parametrize(
    ("action", "option"),
    [
        (lambda: prefill(pos_encoding_mode="ALIBI", logits_soft_cap=2.0), "pos_encoding_mode"),
        (lambda: decode(option_of_the_future=1), "option_of_the_future"),
        (lambda: trtllm_decode(skip_softmax_threshold_scale_factor=1.0), "skip_softmax"),
        (lambda: trtllm_mla(sparse_mla_top_k=8), "sparse"),
        (lambda: decode(seq_lens=ints(11, 23)), "seq_lens"),
        (lambda: with_cache(cache_seqlens=3, rotary_cos=half(16, 8)), "rotary_cos"),
        (lambda: varlen(attention_chunk=4), "attention_chunk"),
        (lambda: gemm(mate, (9, 3), (2, 3), output_scale=torch.ones(1)), "output_scale"),
        (lambda: gemm(flashinfer, (3, 9), (3, 2)), "scale_major_mode"),
    ],
)
def test_an_option_that_is_not_modelled_is_unchecked(workspace, action, option):
    record(workspace, action)
    (call,) = workspace.verify().calls()
    assert call["verdict"] == "unchecked"
    assert option in call["reason"]


@pytest.mark.parametrize("case", ["cache", "cache_paged"])
def test_a_skipped_cache_write_fails(workspace, monkeypatch, case):
    monkeypatch.setattr(mate, "skips_cache_write", True)
    record(workspace, CASES[case])
    (call,) = workspace.verify().calls("fail")
    assert call["mismatch"]["output"] in ("k_cache", "v_cache")


@pytest.mark.parametrize(
    "case", ["prefill_rotary", "ragged_alibi", "decode_sinks", "trtllm_context"]
)
def test_a_kernel_that_ignores_an_option_fails(workspace, monkeypatch, case):
    attend = flashinfer._attend
    forgotten = {"pos_encoding_mode": "NONE", "sinks": None}
    monkeypatch.setattr(flashinfer, "_attend", lambda *x: attend(*x[:3], {**x[3], **forgotten}))
    record(workspace, CASES[case])
    assert [call["verdict"] for call in workspace.verify().calls()] == ["fail"]


@pytest.mark.parametrize("case", ["decode_large", "cache_paged", "mla_large", "trtllm_large"])
def test_only_the_touched_pages_are_recorded(workspace, case):
    record(workspace, CASES[case])
    assert size_of(workspace.tape) < 200_000


def test_a_run_stays_whole_when_its_plan_is_evicted(workspace):
    with workspace.recording(hook=HOOKS, include=HOOKS, keep_last=1):
        decode("HND", window_left=5)
    assert len(optape.open(workspace.tape)) == 1
    assert workspace.verify().status == 0


@pytest.mark.parametrize("case", ["decode_large", "cache_paged", "batch_prefill", "fused_add"])
def test_the_real_library_runs_where_it_is_allowed(workspace, libraries, case):
    record(workspace, CASES[case])
    allow = ["--allow-import", "flashinfer", "--allow-import", "mate"]
    (call,) = workspace.replay(*allow, "--exact", env=libraries).calls()
    assert (call["verdict"], call["method"]) == ("pass", "exact")
    assert "cpu engine" not in call["reason"]


def test_the_binding_runs_where_the_library_is_missing(workspace):
    record(workspace, CASES["prefill"])
    (call,) = workspace.replay("--allow-import", "flashinfer").calls("pass")
    assert "replayed on the cpu engine, since cannot import flashinfer" in call["reason"]
