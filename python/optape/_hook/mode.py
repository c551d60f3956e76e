"""The dispatch mode: decides what becomes of each operator call."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch._higher_order_ops.out_dtype import out_dtype_dense
from torch.utils._python_dispatch import TorchDispatchMode

from optape._hook import (
    autocast,
    calls,
    collectives,
    devices,
    faithful,
    native,
    operators,
    per_tensor,
    state,
)
from optape._hook.operators import Operator
from optape._hook.session import Session
from optape._hook.tensors import is_wrapper, why_unreadable

_Tensor = torch.Tensor
_COMPLEX = frozenset((torch.complex32, torch.complex64, torch.complex128))


class _Entry(NamedTuple):
    operator: Operator
    run: Callable[..., Any]
    split: Callable[..., Any] | None
    function: object  # Kept so that its id stays its own.


_entries: dict[int, _Entry] = {}
_retained: list[_Entry] = []


def _split_out_dtype(mode: RecordingMode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """torchao's int8 product on a GPU is this operator, which only chooses the real one."""
    with mode:
        return out_dtype_dense(*args, **kwargs)


def _make_entry(function: Any) -> _Entry:
    is_ordinary = False
    if isinstance(function, torch._ops.HigherOrderOperator):
        remark = "the operators within it are not seen; to check them, call its body directly"
        operator = Operator(f"higher_order.{function.name()}", "opaque", remark)
        split = _split_out_dtype if function.name() == "out_dtype" else None
        entry = _Entry(operator, function, split, function)
    else:
        operator = operators.from_schema(function)
        split = faithful.splitter_for(function) if faithful.is_split(function, operator) else None
        operator.may_autocast_within = operator.base_name in autocast.OPERATORS
        entry = _Entry(operator, faithful.runner_for(function, operator), split, function)
        is_special = (
            split or operator.may_autocast_within or operator.is_per_tensor or operator.context
        )
        is_ordinary = operator.is_built_in and entry.run is function._op and not is_special
    # The shim borrows the operator, which must outlive this call even if another thread makes
    # the same entry, or a signal handler raises.
    _retained.append(entry)
    if is_ordinary:
        native.take_over(function, operator)
    _entries[id(function)] = entry
    return entry


def recheck_kernels() -> None:
    """Call it when the program has registered a kernel."""
    for operator, _, _, function in [*_retained]:
        if operator.is_built_in and not operator.is_foreign:
            operator.is_foreign = operators.has_foreign_kernel(function)


@functools.cache
def _under_autocast(name: str) -> Operator:
    return Operator(name, "opaque", "autocast lowers the precision of unseen operators within it")


def _add_shapes(values: Any, key: list[object]) -> None:
    for value in values:
        if isinstance(value, _Tensor):
            key += (value.dtype, None if value.is_nested else value.shape)
        elif type(value) is list and value and isinstance(value[-1], _Tensor):
            _add_shapes(value, key)


def _signature_of(operator: Operator, args: tuple[Any, ...]) -> tuple[object, ...] | None:
    key: list[object] = [operator]
    _add_shapes(args, key)
    if len(key) == 1 and args and type(args[0]) is list:
        key += args[0]  # The size that a factory is asked for.
    # Symbolic sizes mean that the program is being traced, and cannot be hashed.
    with contextlib.suppress(TypeError):
        hash(signature := tuple(key))
        return signature
    return None


def _admit_sample(session: Session, operator: Operator, args: tuple[Any, ...]) -> bytes | None:
    signature = _signature_of(operator, args)
    count = session.sample if signature is None else session.sample_counts.get(signature, 0)
    if signature is not None and count < session.sample:
        site = session.admit(operator)
        session.sample_counts[signature] = count + (site is not None)
        return site
    # Its backward may be wanted, and is placed by this call. A collective may have ended, too.
    if torch.is_grad_enabled() or session.open_collectives:
        session.admit(operator)
    if not session.open_collectives:
        native.pass_over()
    return None


def run_and_record(
    operator: Operator, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Runs a call, and records it if the session wants it."""
    session = state.session
    if session is None:
        return run(*args, **kwargs)
    site = _admit_sample(session, operator, args) if session.sample else session.admit(operator)
    if site is None:
        return run(*args, **kwargs)
    record = calls.record
    if operator.is_distributed:
        native.forget()
        record = collectives.record
    elif operator.is_per_tensor:
        record = per_tensor.record
    result = record(session, operator, args, kwargs, site, run)
    devices.raise_interruption()
    return result


class RecordingMode(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # PyTorch's own wrapper would import Dynamo at the first operator.
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Otherwise torch.compile silently stops compiling.
        return True

    def __torch_dispatch__(
        self,
        func: Any,
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if (error := native.thread.error) is not None:
            native.thread.error = None
            raise error
        operator, run, split, _ = _entries.get(id(func)) or _make_entry(func)
        if types and operator.role != "opaque" and any(map(is_wrapper, types)):
            return NotImplemented
        if split is not None and not any(
            isinstance(value, _Tensor) and why_unreadable(value) for value in args
        ):
            return split(self, args, kwargs or {})
        if operator.may_autocast_within and (keys := autocast.keys_on_for(func)):
            operator, run = _under_autocast(operator.name), faithful.with_keys(run, keys)
        for value in args:
            if isinstance(value, _Tensor) and value.dtype in _COMPLEX:
                run = faithful.with_callers_keys(run)
                break
        return run_and_record(operator, run, args, kwargs or {})


def is_on_top() -> bool:
    """False within a trace, and within an operator that is being recorded."""
    depth = torch._C._len_torch_dispatch_stack()
    return depth > 0 and torch._C._get_dispatch_stack_at(depth - 1) is state.mode


def is_on_stack() -> bool:
    depth = torch._C._len_torch_dispatch_stack()
    return any(torch._C._get_dispatch_stack_at(i) is state.mode for i in range(depth))


@contextlib.contextmanager
def left_off() -> Iterator[None]:
    """Takes the recording mode off the stack, so that the operators within are not recorded."""
    stack = torch._C
    modes = [stack._get_dispatch_stack_at(i) for i in range(stack._len_torch_dispatch_stack())]
    if state.mode not in modes:
        yield
        return

    def restack(wanted: Iterable[Any]) -> None:
        while stack._len_torch_dispatch_stack():
            stack._pop_torch_dispatch_stack(None)
        for mode in wanted:
            stack._push_on_torch_dispatch_stack(mode)

    restack(mode for mode in modes if mode is not state.mode)
    try:
        yield
    finally:
        restack(modes)
