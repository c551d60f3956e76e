"""A test double: makes "npu" the CPU, and checks the arguments of the ring kernel as ATB does."""

import json
import os
import types

import torch
from plain_attention import attend

_device = torch.device


class _AnyDevice(type):
    def __call__(cls, name, *rest):
        return _device("cpu") if str(name).startswith("npu") else _device(name, *rest)

    def __instancecheck__(cls, value):
        return isinstance(value, _device)


torch.device = _AnyDevice("device", (), {})


def _ring(q_nope, q_rope, k_nope, k_rope, value, mask, seqlen, head_num, kv_head_num, **options):
    pre_out, prev_lse = options["pre_out"], options["prev_lse"]
    assert (head_num, kv_head_num) == (q_nope.shape[1], k_nope.shape[1])
    assert (seqlen.dtype, mask.dtype, mask.shape[-2:]) == (torch.int32, q_nope.dtype, (512, 512))
    assert options["kernel_type"] == "kernel_type_high_precision"
    assert options["input_layout"] == "type_bsnd"
    assert options["calc_type"] == f"calc_type_{'first_ring' if pre_out is None else 'default'}"
    with open("npu_calls.jsonl", "a") as log:
        print(
            json.dumps([seqlen.tolist(), options["mask_type"], options["output"] is pre_out]),
            file=log,
        )
    if os.environ.get("NPU_REFUSES") and (options["output"] is pre_out or seqlen.max() > 512):
        raise RuntimeError("setup failed")
    queries, keys = seqlen.expand(2, -1).tolist()
    q, k = torch.cat([q_nope, q_rope], -1), torch.cat([k_nope, k_rope], -1)
    parts = []
    for one_q, one_k, one_v in zip(q.split(queries), k.split(keys), value.split(keys)):
        visible = torch.ones(len(one_q), len(one_k), dtype=torch.bool)
        visible = visible.tril() if options["mask_type"] == "mask_type_triu" else visible
        parts.append(attend(one_q, one_k, one_v, options["qk_scale"], mask=visible))
    out, lse = torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts], 1)
    if pre_out is not None:
        share = (lse - prev_lse).sigmoid().T[..., None]
        out, lse = share * out + (1 - share) * pre_out, lse.logaddexp(prev_lse)
    options["output"].copy_(out)
    options["softmax_lse"].copy_(lse)


atb = types.SimpleNamespace(npu_ring_mla=_ring)
