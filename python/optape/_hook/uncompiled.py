"""`run --against-eager`: the function that torch.compile was given is the reference of its call."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from optape._functions.references import caller_of
from optape._graphs import references
from optape._graphs.graph import tensor_leaves
from optape._hook import graph_calls, imports, mode, python_state, state

_OP = "torch.compile"
Hide = Callable[[Callable[..., Any]], None]


class _Thread(threading.local):
    is_inside = False


_thread = _Thread()


def install(hide: Hide) -> None:
    if state.session is not None and state.session.settings.against_eager:
        imports.when_imported("torch._dynamo.eval_frame", functools.partial(_watch, hide))


def _watch(hide: Hide, module: Any) -> None:
    optimize = module._TorchDynamoContext.__call__

    @functools.wraps(optimize)
    def optimize_and_compare(context: Any, target: Any) -> Any:
        compiled = optimize(context, target)
        # A module comes back here with its own __call__.
        if not isinstance(context, module.OptimizeContext) or not hasattr(compiled, "__code__"):
            return compiled

        @functools.wraps(compiled)
        def compared(*args: Any, **kwargs: Any) -> Any:
            if state.session is None or _thread.is_inside or not mode.is_on_stack():
                return compiled(*args, **kwargs)
            _thread.is_inside = True
            try:
                return _record(target, compiled, args, kwargs)
            finally:
                _thread.is_inside = False

        vars(compared)["_torchdynamo_wrapper_id"] = id(compared)
        hide(compared)
        return compared

    module._TorchDynamoContext.__call__ = optimize_and_compare


def _record(target: Any, compiled: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    arguments = {**{f"arg{i}": value for i, value in enumerate(args)}, **kwargs}
    tensors = tensor_leaves(arguments)
    run = functools.partial(compiled, *args, **kwargs)
    try:
        with python_state.restored(target):
            traced = references.trace(caller_of(target, len(args)), (), arguments, "uncompiled")
    except Exception as error:
        why = f"the uncompiled function cannot be traced: {error}".partition("\n")[0]
        return graph_calls.record(graph_calls.unchecked(_OP, why), {}, run)
    operator = graph_calls.operator_for(_OP, traced.graph)
    return graph_calls.record(operator, {**tensors, **traced.context}, run, references.outputs_of)
