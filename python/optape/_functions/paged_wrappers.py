"""What has changed on one of FlashInfer's attention wrappers since its `plan`.

The deprecated `forward` leaves its options on the wrapper, `fast_decode_plan` gives it new pages
and options, and servers write pages straight into its buffers. None of that passes through `plan`,
so the wrapper's own attributes are compared with what they were when `plan` returned.
"""

from __future__ import annotations

from typing import Any

from optape._functions import values

# The wrapper keeps each in the attribute of that name with an underscore in front.
OPTIONS = (
    "causal",
    "pos_encoding_mode",
    "use_fp16_qk_reduction",
    "window_left",
    "logits_soft_cap",
    "sm_scale",
    "rope_scale",
    "rope_theta",
)
_PAGES = {name: f"_paged_kv_{name}_buf" for name in ("indptr", "indices", "last_page_len")}
_TABLE = {"block_tables": "_block_tables"}
_QUERIES = {"qo_indptr": "_qo_indptr_buf"}
# The attribute that holds each list, by the class and the name of the argument of `plan`.
_LISTS = {
    "BatchDecodeWithPagedKVCacheWrapper": {**_PAGES, **_TABLE},
    "BatchDecodeMlaWithPagedKVCacheWrapper": _PAGES,
    "BatchPrefillWithPagedKVCacheWrapper": {
        **{f"paged_kv_{name}": own for name, own in _PAGES.items()},
        **_TABLE,
        **_QUERIES,
    },
    "BatchPrefillWithRaggedKVCacheWrapper": {"kv_indptr": "_kv_indptr_buf", **_QUERIES},
    "BatchMLAPagedAttentionWrapper": {
        **{name: f"_{name}_buf" for name in ("kv_indptr", "kv_indices", "kv_len_arr")},
        **_QUERIES,
    },
}


def _lists_of_class(op: str) -> dict[str, str]:
    return _LISTS.get(op.split(".")[-2], {}) if op.startswith("flashinfer.") else {}


def is_method(op: str) -> bool:
    return bool(_lists_of_class(op))


def is_fast_plan(op: str) -> bool:
    return op.startswith("flashinfer.") and op.endswith(".fast_decode_plan")


class PlannedState:
    """The wrapper as `plan` has left it."""

    def __init__(self, wrapper: object, plan_op: str) -> None:
        self._attributes = _lists_of_class(plan_op)
        self._options = self._options_of(wrapper)
        self._lists = {name: tensor.clone() for name, tensor in self._lists_of(wrapper).items()}

    @staticmethod
    def _options_of(wrapper: object) -> dict[str, Any]:
        attributes = vars(wrapper)
        return {name: attributes[f"_{name}"] for name in OPTIONS if f"_{name}" in attributes}

    def _lists_of(self, wrapper: object) -> dict[str, Any]:
        found = {name: getattr(wrapper, own, None) for name, own in self._attributes.items()}
        return {name: tensor for name, tensor in found.items() if values.is_tensor(tensor)}

    def changes(self, wrapper: object) -> dict[str, Any]:
        """Context that replaces the plan's lists, and its options as `state.X`."""
        context = {}
        options = self._options_of(wrapper)
        if options != self._options:
            context = {f"state.{name}": value for name, value in options.items()}
        lists = self._lists_of(wrapper)
        if not all(self._is_as_planned(name, tensor) for name, tensor in lists.items()):
            for name, tensor in lists.items():
                # The buffer of a CUDA graph has room for more pages than are in use.
                is_pages = name.endswith("indices")
                end = int(lists[name.replace("indices", "indptr")][-1]) if is_pages else None
                context[f"plan.{name}"] = tensor[:end].clone()
            if hasattr(wrapper, "_q_len_per_req"):
                context["plan.q_len_per_req"] = wrapper._q_len_per_req
        return context

    def _is_as_planned(self, name: str, tensor: Any) -> bool:
        planned = self._lists.get(name)
        return planned is not None and bool(planned.to(tensor.device).equal(tensor))
