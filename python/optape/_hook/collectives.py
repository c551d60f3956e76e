"""Records what a collective sends and receives, so that it can be judged across the ranks.

It may return long before it is done, and waiting for it could deadlock the program. So its call
stays open on the tape until the program has waited, or it is seen to be done.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from optape._hook import calls, descriptions, state
from optape._hook.operators import Operator
from optape._hook.session import Session
from optape._hook.tensors import Encoder, why_unreadable
from optape._library import library


class _Form(NamedTuple):
    kind: str
    sent: str
    received: str = ""  # An argument, or else the result.


_FORMS = {
    "c10d.allreduce_": _Form("all_reduce", "tensors", "tensors"),
    "c10d.allreduce_coalesced_": _Form("all_reduce", "tensors", "tensors"),
    "c10d.broadcast_": _Form("broadcast", "tensors", "tensors"),
    "c10d.allgather_": _Form("all_gather", "input_tensors", "output_tensors"),
    "c10d._allgather_base_": _Form("all_gather", "input_tensor", "output_tensor"),
    "c10d.allgather_into_tensor_coalesced_": _Form("all_gather", "inputs", "outputs"),
    "c10d.reduce_scatter_": _Form("reduce_scatter", "input_tensors", "output_tensors"),
    "c10d._reduce_scatter_base_": _Form("reduce_scatter", "input_tensor", "output_tensor"),
    "c10d.reduce_scatter_tensor_coalesced_": _Form("reduce_scatter", "inputs", "outputs"),
    "c10d.alltoall_": _Form("all_to_all", "input_tensors", "output_tensors"),
    "c10d.alltoall_base_": _Form("all_to_all", "input", "output"),
    "_c10d_functional.all_reduce": _Form("all_reduce", "input"),
    "_c10d_functional.all_reduce_": _Form("all_reduce", "input"),
    "_c10d_functional.broadcast": _Form("broadcast", "input"),
    "_c10d_functional.broadcast_": _Form("broadcast", "input"),
    "_c10d_functional.all_gather_into_tensor": _Form("all_gather", "input"),
    "_c10d_functional.reduce_scatter_tensor": _Form("reduce_scatter", "input"),
    "_c10d_functional.all_to_all_single": _Form("all_to_all", "input"),
}


class _Pending:
    def __init__(self, session: Session, token: int, received: list[Any], work: Any) -> None:
        self._session = session
        self._token = token
        self._start = perf_counter_ns()
        self.received = received
        self.work = work  # A functional collective has none, and is waited for by its result.
        self.was_waited_for = False

    def _is_done(self) -> bool:
        if self.was_waited_for or self.work is None:
            return self.was_waited_for
        # If the program has waited on a device, that has only ordered the streams.
        calls.wait_for_device(self.received)
        with contextlib.suppress(RuntimeError):
            # DDP waits for the future, which gloo completes a moment before the work.
            if self.received[0].is_cpu and self.work.get_future().done():
                return True
        return bool(self.work.is_completed())

    def try_to_end(self) -> bool:
        if not self._is_done():
            return False
        outcome, pointers = calls.describe_outcome(self._session, (*self.received,), {})
        duration = perf_counter_ns() - self._start
        library.optape_end_call(
            self._session.recorder, self._token, outcome.text, pointers, duration
        )
        return True


def _end_those(is_waited_for: Callable[[_Pending], bool]) -> None:
    session = state.session
    if session is not None and session.open_collectives:
        for pending in [*session.open_collectives]:
            pending.was_waited_for |= is_waited_for(pending)
        session.end_collectives()


def follow_waits(c10d: Any) -> None:
    wait = c10d.Work.wait

    def wait_and_end(work: Any, *args: Any, **kwargs: Any) -> Any:
        result = wait(work, *args, **kwargs)
        _end_those(lambda pending: pending.work is work)
        return result

    c10d.Work.wait = functools.update_wrapper(wait_and_end, wait)


def _arguments_of(form: _Form, given: dict[str, Any]) -> dict[str, Any] | None:
    """The same for every form of a collective. None where the ranks cannot be matched."""
    c10d: Any = torch.distributed.distributed_c10d
    try:
        group = given.get("group_name") or c10d.ProcessGroup.unbox(given["process_group"])
        group = c10d._resolve_process_group(group) if isinstance(group, str) else group
        reduction = given.get("reduce_op", "")
        if not isinstance(reduction, str):
            reduction = c10d.ReduceOp.RedOpType(reduction.op()).name
        return {
            "sent": tree_leaves(given[form.sent]),
            "kind": form.kind,
            "reduction": reduction.lower(),
            "root": given.get("root_rank", given.get("src", 0)),
            "splits": [int(size) for size in given.get("input_split_sizes", ())],
            "group.name": group.group_name,
            "group.members": c10d.get_process_group_ranks(group),
            "group.turn": group._get_sequence_number_for_group(),
        }
    except (AttributeError, KeyError, RuntimeError, ValueError):
        return None


def record(
    session: Session,
    operator: Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    site: bytes,
    run: Callable[..., Any],
) -> Any:
    form = _FORMS.get(operator.name.removesuffix(".default"))
    given = operator.named(args, kwargs)
    session.held.release_among(given.values())
    arguments = None if form is None else _arguments_of(form, given)
    if form is None or arguments is None or any(map(why_unreadable, arguments["sent"])):
        result = calls.record(session, operator, args, kwargs, site, run)
        if ".wait_tensor." in operator.name:
            _end_those(lambda pending: any(x is result for x in pending.received))
        return result
    listed = Operator(operator.name, "collective")
    listed.has_data = True
    root = arguments["group.members"][arguments["root"]]
    if form.kind == "broadcast" and root != torch.distributed.get_rank():
        listed.unneeded = frozenset(["sent"])
    call = descriptions.of_call(listed, arguments, (), Encoder.for_tape(session))
    pointers = call.pack(*call.encoder.pointers)
    token = library.optape_begin_call(session.recorder, call.text, site, session.step, pointers)
    try:
        result = run(*args, **kwargs)
    except BaseException as error:
        calls.fail(session, token, error, 0)
        raise
    boxed = tree_leaves(result)[-1] if form.received else None
    work = None if boxed is None else torch.distributed.Work.unbox(boxed)
    received = tree_leaves(given[form.received] if form.received else result)
    pending = _Pending(session, token, received, work)
    # NCCL gives no work for a collective that it ran on the caller's stream.
    pending.was_waited_for = bool(form.received) and work is None
    session.open_collectives.append(pending)
    return result
