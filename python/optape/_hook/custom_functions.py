"""Compares the backward of an autograd.Function with the derivative of its forward's operators."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch

from optape._graphs import gradients
from optape._graphs.graph import Graph, UntraceableError, leaves, tensor_leaves
from optape._graphs.running import GraphRun
from optape._graphs.tracer import Tracer
from optape._hook import backward, graph_calls, mode, state

_MOST_KEPT = 1024
_NO_DERIVATIVE = "the derivative of its forward is not known, as {}; give it a reference="
_derivatives: dict[tuple[object, ...], Graph | str] = {}


def install(hide: Callable[[Callable[..., Any]], None]) -> None:
    # Function.apply hands on to this base class, even if it was bound before the recording.
    base: Any = torch.autograd.function._SingleLevelFunction

    def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
        run = super(base, kind).apply
        if state.session is None or kwargs or not _is_watched(kind, args):
            return run(*args, **kwargs)
        return _Forward(kind, args).run(run)

    for function in (apply, _Forward.run, Tracer.__torch_dispatch__):
        hide(function)
    base.apply = classmethod(apply)


def _is_watched(kind: type, args: tuple[Any, ...]) -> bool:
    return (
        not kind.__module__.startswith("torch.")
        and torch.is_grad_enabled()
        and any(map(gradients.is_differentiable, args))
        and mode.is_on_top()
        and not torch.compiler.is_compiling()
        and not torch._C._are_functorch_transforms_active()
    )


def _parameter_names(kind: Any, count: int) -> list[str]:
    names = [*inspect.signature(kind.forward).parameters]
    if kind.setup_context is torch.autograd.Function.setup_context:
        names = names[1:]
    return names[:count] if len(names) >= count else [f"input_{i}" for i in range(count)]


def _find_operator(op: str) -> Any:
    return functools.reduce(getattr, op.split("."), torch.ops)


def _symbol(kind: str, name: str) -> Any:
    return torch.device(name) if kind == "device" else getattr(torch, name)


def _refuse_aliases(inputs: dict[str, torch.Tensor], constants: Container[str]) -> None:
    """The tracer knows a tensor by its memory, and autograd by its identity."""
    first: dict[int, str] = {}
    with torch._C.DisableTorchFunction():
        for name, x in inputs.items():
            other = first.setdefault(x.data_ptr(), name) if x.numel() else name
            is_another = inputs[other] is not x and name not in constants
            if is_another and (x.requires_grad or inputs[other].requires_grad):
                raise UntraceableError(f"`{other}` and `{name}` are views of the same elements")


class _Forward:
    """One call of a Function's forward, and then the recorder of its backward."""

    def __init__(self, kind: Any, args: tuple[Any, ...]) -> None:
        self._name = f"{kind.__module__}.{kind.__name__}.backward"
        self._arguments = dict(zip(_parameter_names(kind, len(args)), args))
        self._places = {
            name: i
            for i, (name, value) in enumerate(self._arguments.items())
            if gradients.is_differentiable(value)
        }
        # A tensor that is passed twice is one input of the graph, which has all its gradient.
        last = {id(value): name for name, value in self._arguments.items()}
        self._receivers = {name: last[id(self._arguments[name])] for name in self._places}
        self._graph: Graph | str = ""
        self._outlines: dict[int, backward.Outline] = {}

    def run(self, apply: Callable[..., Any]) -> Any:
        arguments, self._arguments = self._arguments, {}
        tracer = Tracer()
        for name, tensor in tensor_leaves(arguments).items():
            tracer.declare(name, tensor)
        with tracer:
            result = apply(*arguments.values())
        outputs = result if isinstance(result, tuple) else (result,)
        wanted = {i: y for i, y in enumerate(outputs) if gradients.is_differentiable(y)}
        node = next((output.grad_fn for output in wanted.values()), None)
        if not isinstance(node, torch.autograd.function.BackwardCFunction):
            return result
        self._outlines = {i: backward.Outline.of(output) for i, output in wanted.items()}
        try:
            self._graph = tracer.graph([*wanted.values()])
            if self._graph.writes or self._graph.custom_operators():
                raise UntraceableError("it writes in place, or calls a custom operator")
            inputs = {**tensor_leaves(arguments), **self._graph.constants}
            _refuse_aliases(inputs, self._graph.constants)
            self._inputs = backward.HeldInputs(inputs)
            self._outputs = backward.HeldInputs({"output": [*wanted.values()]})
        except UntraceableError as error:
            self._graph = _NO_DERIVATIVE.format(error)
        backward.watch(node, self._record_backward)
        return result

    def _derive(self, forward: Graph) -> Graph | str:
        inputs = self._inputs.values
        layouts = gradients.layouts_of([*inputs.values()])
        key = repr([forward.nodes, forward.outputs]), layouts, (*self._places, *self._outlines)
        if key not in _derivatives:
            if len(_derivatives) >= _MOST_KEPT:
                _derivatives.clear()
            try:
                _derivatives[key] = self._trace_derivative(forward, layouts)
            except Exception as error:
                _derivatives[key] = _NO_DERIVATIVE.format(str(error).partition("\n")[0])
        return _derivatives[key]

    def _trace_derivative(self, forward: Graph, layouts: tuple[Any, ...]) -> Graph:
        tracer = Tracer()
        with gradients.apart_from_program(), gradients.stand_ins(layouts) as tensors:
            inputs = dict(zip(self._inputs.values, tensors))
            for name, tensor in inputs.items():
                tracer.declare(name, tensor.requires_grad_(name in self._places))
            with torch.enable_grad(), torch._C._DisableAutocast():
                with tracer:
                    outputs = GraphRun(forward.as_json(), inputs, _find_operator, _symbol)()
                if not all(map(gradients.is_differentiable, outputs)):
                    raise UntraceableError("no operator leads from its inputs to an output")
                targets = {name: inputs[name] for name in self._places}
                wanted = dict(zip(self._outlines, outputs))
                return gradients.trace_gradients(tracer, wanted, targets, outputs)

    def _record_backward(self, run: Callable[[], Any], upstream: Sequence[Any]) -> Any:
        graph = self._graph
        if isinstance(graph, Graph):
            graph = self._inputs.obstacle() or self._outputs.obstacle() or self._derive(graph)
        given = {
            gradients.upstream_name(i): outline.zeros() if upstream[i] is None else upstream[i]
            for i, outline in self._outlines.items()
        }
        if isinstance(graph, str):
            return graph_calls.record(graph_calls.unchecked(self._name, graph), given, run)
        inputs = self._inputs.values

        def results_of(returned: Any) -> list[Any]:
            # Autograd takes None for zero, and fits a gradient to its input's shape and type.
            found = leaves(returned if isinstance(returned, tuple) else (returned,))
            with mode.left_off(), torch.no_grad():
                fitted = {name: torch.zeros_like(inputs[name]) for name in self._places}
                for name, i in self._places.items():
                    if i < len(found) and found[i] is not None:
                        total = fitted[self._receivers[name]]
                        total += found[i].sum_to_size(total.shape).to(total.dtype)
            return [*fitted.values(), *self._outputs.values["output"]]

        context = {**graph.context("derivative"), "region.visible": [*range(len(self._places))]}
        operator = graph_calls.operator_for(self._name, graph)
        return graph_calls.record(operator, {**given, **inputs, **context}, run, results_of)
