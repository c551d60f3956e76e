"""Puts the boundaries of nn.Module calls on the tape: inputs, outputs and their gradients.

A module's own hooks would turn PyTorch's fast paths off, so this wraps the call itself.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from optape._hook import calls, mode, sites, state
from optape._hook.session import Session
from optape._library import library

_INPUTS, _OUTPUTS, _GRADIENTS = range(3)
# A larger input is likely to be a cache, of which the module reads little.
_LARGEST_INPUT = 64 << 20
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_LABELS = "optape"
_numbers = itertools.count(1)
_running = threading.local()

Tensors = dict[str, torch.Tensor]


def install(hide: Callable[..., None]) -> None:
    base: Any = torch.nn.Module
    call = base._call_impl

    @functools.wraps(call)
    def call_and_mark(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return call(self, *args, **kwargs)
        entered = _enter(self, args, kwargs)
        outer, result = sites.running.module, None
        if entered is None and not outer:
            return call(self, *args, **kwargs)
        try:
            sites.running.module = entered.path if entered else ""
            result = call(self, *args, **kwargs)
        finally:
            sites.running.module = outer
            if entered:
                _leave(entered, self, result)
        return result

    hide(call_and_mark, with_callees=False)
    for function in (_enter, _leave, _mark_gradients):
        hide(function)
    base._call_impl = call_and_mark


class _ModuleCall:
    def __init__(self, session: Session, path: str) -> None:
        self.session = session
        self.path = path
        self.number = next(_numbers)

    def mark(self, kind: int, tensors: Tensors) -> None:
        if state.session is not self.session:
            return
        outcome, pointers = calls.describe_outcome(self.session, (), tensors)
        path = self.path.encode(errors="replace")
        library.optape_mark_boundary(
            self.session.recorder, kind, self.number, path, outcome.text, pointers
        )

    def await_gradients(self, prefix: str, tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
        if not torch.is_grad_enabled():
            return
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for name, tensor in tensors:
                if type(tensor) not in _PLAIN or not tensor.requires_grad or tensor.is_inference():
                    continue
                node = tensor.grad_fn or torch.autograd.graph.get_gradient_edge(tensor).node
                metadata: Any = node.metadata
                if _LABELS not in metadata:
                    metadata[_LABELS] = {}
                    node.register_prehook(functools.partial(_mark_gradients, metadata[_LABELS]))
                # A parameter's node may outlive a step. Any other tensor keeps its first name.
                if tensor.is_leaf or tensor.output_nr not in metadata[_LABELS]:
                    metadata[_LABELS][tensor.output_nr] = self, prefix + name


def _gather(items: Iterable[tuple[object, Any]], prefix: str, found: Tensors) -> Tensors:
    for key, value in items:
        if type(value) in _PLAIN:
            found[f"{prefix}{key}"] = value
        elif prefix.count(".") < 2 and isinstance(value, (tuple, list, dict)) and len(value) < 256:
            _gather(_items_of(value), f"{prefix}{key}.", found)
    return found


def _items_of(value: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(value, dict):
        return dict.items(value)
    return enumerate(value if isinstance(value, (tuple, list)) else (value,))


def _enter(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _ModuleCall | None:
    session = state.session
    if (
        session is None
        or not session.records_everything()
        or not mode.is_on_top()
        # Checkpointing calls modules again during the backward pass.
        or torch._C._current_autograd_node() is not None
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
    ):
        return None
    entered = _ModuleCall(session, sites.path_of(module))
    inputs = _gather((*enumerate(args), *kwargs.items()), "", {})
    with torch._C.DisableTorchFunction():
        inputs = {
            name: x for name, x in inputs.items() if x.numel() * x.element_size() <= _LARGEST_INPUT
        }
    entered.mark(_INPUTS, inputs)
    entered.await_gradients("inputs.", inputs.items())
    _running.depth = getattr(_running, "depth", 0) + 1
    return entered


def _leave(entered: _ModuleCall, module: torch.nn.Module, result: Any) -> None:
    _running.depth -= 1
    outputs = _gather(_items_of(result), "", {})
    entered.mark(_OUTPUTS, outputs)
    entered.await_gradients("outputs.", outputs.items())
    if _running.depth == 0:
        entered.await_gradients("", module.named_parameters())


def _mark_gradients(labels: dict[int, tuple[_ModuleCall, str]], gradients: Sequence[Any]) -> None:
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return
    for place, (entered, name) in labels.items():
        if type(gradients[place]) in _PLAIN:
            entered.mark(_GRADIENTS, {name: gradients[place]})
