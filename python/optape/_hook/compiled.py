"""Records each run of a graph that Inductor compiled as one call, and its backward as another.

The reference is the graph that Dynamo captured, so that no later step can vouch for itself. All of
this is private API: where a part is absent, the run is listed as unchecked.
"""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from optape._graphs import gradients, wrappers
from optape._graphs.graph import Graph, UntraceableError, leaves
from optape._graphs.sharing import Sharing
from optape._hook import backward, dynamo_graphs, graph_calls, imports, inner_calls, mode, state
from optape._hook.dynamo_graphs import Graphs, Snapshot
from optape._hook.inner_calls import InnerCalls
from optape._hook.tensors import why_unreadable
from optape._hook.unobserved import unobserved

_OP = "inductor.graph"
_NO_GRAPH = (
    "its graph is not known; set TORCHDYNAMO_DISABLE=1, or compile with backend='aot_eager', to "
    "check the operators that Inductor's kernels replace"
)
_MOST_KEPT = 64
Hide = Callable[[Callable[..., Any]], None]


class _Thread(threading.local):
    is_compiling = False
    is_recorded = False  # The graph that is running has its call on the tape already.


_thread = _Thread()


def install(hide: Hide) -> None:
    hide(InnerCalls.__torch_dispatch__)
    for module, patch in (
        ("torch._inductor.compile_fx", _watch_compiler),
        ("torch._inductor.output_code", _watch_runs),
    ):
        imports.when_imported(module, functools.partial(_try_to, patch, hide))


def _try_to(patch: Callable[[Hide, Any], None], hide: Hide, module: Any) -> None:
    try:
        patch(hide, module)
    except AttributeError as error:
        if state.session is not None:
            state.session.note(f"on this PyTorch, compiled graphs are not all checked: {error}")


def _is_recording() -> bool:
    session = state.session
    return (
        session is not None
        and session.is_in_scope
        and bool(session.switch[0])
        and mode.is_on_stack()
    )


def _watch_compiler(hide: Hide, module: Any) -> None:
    compile_fx = module.compile_fx

    @functools.wraps(compile_fx)
    def compile_and_wrap(gm: Any, *args: Any, **kwargs: Any) -> Any:
        compile_id = torch._guards.CompileContext.current_compile_id()
        if _thread.is_compiling or compile_id is None or not hasattr(gm, "graph"):
            return compile_fx(gm, *args, **kwargs)
        snapshot = Snapshot.of(gm)
        _thread.is_compiling = True
        try:
            compiled = compile_fx(gm, *args, **kwargs)
        finally:
            _thread.is_compiling = False
        if not callable(compiled):
            return compiled
        region = _Region(snapshot, str(compile_id))

        @functools.wraps(compiled)
        def recorded(*inputs: Any) -> Any:
            # Compiled autograd passes one list, which the call empties.
            if not _is_recording() or any(type(one) is list for one in inputs):
                return compiled(*inputs)
            return region.run(compiled, inputs)

        hide(recorded)
        return recorded

    module.compile_fx = compile_and_wrap


def _watch_runs(hide: Hide, module: Any) -> None:
    launch = module.CompiledFxGraph.__call__

    @functools.wraps(launch)
    def recorded(self: Any, inputs: Any) -> Any:
        if inner_calls.is_watching():
            inner_calls.name_kernels(self)
        if _thread.is_recorded or not _is_recording():
            return launch(self, inputs)
        return _record_unchecked(_NO_GRAPH, {}, lambda: launch(self, inputs))

    hide(recorded)
    module.CompiledFxGraph.__call__ = recorded


def _marked(run: Callable[[], Any]) -> Any:
    outer, _thread.is_recorded = _thread.is_recorded, True
    try:
        return run()
    finally:
        _thread.is_recorded = outer


def _record_unchecked(why: str, arguments: dict[str, Any], run: Callable[[], Any]) -> Any:
    """The operators that the compiled code calls are then recorded one by one."""
    return graph_calls.record(graph_calls.unchecked(_OP, why), arguments, lambda: _marked(run))


class _Stored:
    """A graph, with what all its runs share."""

    def __init__(self, graph: Graph, compile_id: str, sharing: Sharing | None = None) -> None:
        self.graph, self._sharing = graph, sharing
        self.context = {**graph.context("compiled"), "region.compile_id": compile_id}
        self._custom = graph.custom_operators()
        self._draws = "optape.rand" in graph.operators()
        self._operator = graph_calls.operator_for(_OP, graph)

    def record(
        self,
        arguments: dict[str, Any],
        run: Callable[[], Any],
        results_of: Callable[[Any], Sequence[Any]],
        earlier: Sequence[Any] = (),
    ) -> tuple[Any, list[Any]]:
        """Returns what `run` does, and the inner calls."""
        watcher = InnerCalls(arguments, self._custom, self._draws and not earlier)
        kernels: list[str] = []
        aliases: list[list[str]] = []

        def run_watched() -> Any:
            with mode.left_off():
                return watcher.watch(lambda: _marked(run))

        def select(returned: Any) -> Sequence[Any]:
            results = results_of(returned)
            kernels.extend(map(watcher.writer_of, results))
            if self._sharing is not None:
                aliases.extend(self._sharing.surplus(arguments, results))
            return results

        operator = copy.copy(self._operator)
        # Compiled code, like any that is not PyTorch's own, may change an input that it should not.
        operator.is_foreign = not (self.graph.labels or self.graph.writes)
        operator.findings = lambda: {
            "region.calls": [*([*call[:4], True] for call in earlier), *watcher.calls],
            "region.kernels": kernels,
            **({"region.aliases": aliases} if aliases else {}),
        }
        returned = graph_calls.record(operator, {**arguments, **self.context}, run_watched, select)
        operator.findings = None
        return returned, watcher.calls


class _Region:
    """One graph of Dynamo's. It is traced anew for each layout of its inputs."""

    def __init__(self, snapshot: Snapshot, compile_id: str) -> None:
        self._snapshot, self._compile_id = snapshot, compile_id
        self._names = [node.name for node in snapshot.inputs]
        self._traces: dict[object, tuple[Graphs, _Stored, _Stored | str] | str] = {}

    def _traced(self, args: Sequence[Any]) -> tuple[Graphs, _Stored, _Stored | str] | str:
        with unobserved():
            args = [x.item() if i in self._snapshot.numbers else x for i, x in enumerate(args)]
        plain = wrappers.opened(dict(zip(self._names, args))).values()
        tensors = [x for x in plain if isinstance(x, torch.Tensor)]
        for tensor in tensors:
            if why := why_unreadable(tensor):
                return f"one of its inputs cannot be read: {why}"
        others = tuple(x.requires_grad if isinstance(x, torch.Tensor) else x for x in args)
        if not all(isinstance(x, (int, float)) for x in others):
            return "one of its inputs is neither a tensor nor a number"
        key = gradients.layouts_of(tensors), others, *map(wrappers.form_of, args)
        if key not in self._traces:
            if len(self._traces) >= _MOST_KEPT:
                self._traces.clear()
            self._traces[key] = self._trace(args)
        return self._traces[key]

    def _trace(self, args: Sequence[Any]) -> tuple[Graphs, _Stored, _Stored | str] | str:
        problem = ""
        # The stand-ins are leaves, which autograd lets nobody write to.
        for takes_gradients in (True, False):
            try:
                graphs = dynamo_graphs.trace(self._snapshot, args, takes_gradients)
            except UntraceableError as error:
                return str(error)
            except Exception as error:
                problem = f"its graph cannot be traced: {error!r}".partition("\\n")[0][:300]
                continue
            gradient = problem or graphs.backward
            forward = _Stored(graphs.forward, self._compile_id, graphs.sharing)
            if isinstance(gradient, Graph):
                return graphs, forward, _Stored(gradient, self._compile_id)
            return graphs, forward, gradient
        return problem

    def run(self, compiled: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        arguments = wrappers.opened(dict(zip(self._names, args)))
        listed = {**arguments, "region.compile_id": self._compile_id}
        run = functools.partial(compiled, *args)
        traced = self._traced(args)
        edges = [
            tuple(get_gradient_edge(x)[:2]) if gradients.is_differentiable(x) else None
            for x in (args if torch.is_grad_enabled() else ())
        ]
        if isinstance(traced, str):
            outputs = _record_unchecked(traced, listed, run)
            recorder: Any = functools.partial(self.list_backward, traced)
        else:
            graphs, forward, gradient = traced
            held = backward.HeldInputs(arguments, [*forward.graph.writes]) if any(edges) else None
            outputs, calls = forward.record(arguments, run, leaves)
        node = _compiled_node(leaves(outputs)) if any(edges) else None
        if node is None:
            return outputs
        if not isinstance(traced, str):
            if isinstance(gradient, str) or held is None:
                recorder = functools.partial(self.list_backward, str(gradient))
            else:
                targets = [(edges[i], backward.Outline.of(args[i])) for i in graphs.targets]
                wanted = {i: leaves(outputs)[i] for i in graphs.differentiable}
                recorder = _Backward(self, gradient, held, calls, node, wanted, targets).record
        backward.watch(node, recorder)
        return outputs

    def list_backward(self, why: str, run: Callable[[], Any], upstream: Sequence[Any]) -> Any:
        given = {gradients.upstream_name(i): x for i, x in enumerate(upstream)}
        return _record_unchecked(why, {**given, "region.compile_id": self._compile_id}, run)


def _compiled_node(outputs: Sequence[Any]) -> Any:
    """AOTAutograd runs the whole backward graph in one node. An output may be a view of its own."""
    for output in filter(gradients.is_differentiable, outputs):
        for node in (output.grad_fn, getattr(output._base, "grad_fn", None)):
            is_compiled = node is not None and node.name() == "CompiledFunctionBackward"
            if is_compiled and not backward.is_watched(node):
                return node
    return None


class _Backward:
    """Finds the gradients of the graph's inputs and outputs among those of AOTAutograd's node."""

    def __init__(
        self,
        region: _Region,
        stored: _Stored,
        held: backward.HeldInputs,
        calls: list[Any],
        node: Any,
        outputs: dict[int, torch.Tensor],
        targets: list[tuple[Any, backward.Outline]],
    ) -> None:
        self._region, self._stored, self._held, self._calls = region, stored, held, calls
        self._outlines = {i: backward.Outline.of(y) for i, y in outputs.items()}
        # One tensor that is returned twice gets its whole gradient once.
        self._sources = {y.output_nr: i for i, y in outputs.items() if y.grad_fn is node}
        places = [i for i, is_needed in enumerate(node.needs_input_grad) if is_needed]
        edges = [edge for edge in node.next_functions if edge[0] is not None]
        self._targets = [
            ([place for place, one in zip(places, edges) if one == edge], outline)
            for edge, outline in targets
        ]
        known = {edge for edge, _ in targets}
        self._is_whole = len(known) == len(targets) and known.issuperset(edges)

    def _obstacle(self, upstream: Sequence[Any]) -> str:
        with unobserved():
            others = [x for i, x in enumerate(upstream) if i not in self._sources and x is not None]
            if not self._is_whole or any(why_unreadable(x) or bool(x.any()) for x in others):
                return "a gradient reaches it through a view, or through an input that it changed"
        return self._held.obstacle()

    def record(self, run: Callable[[], Any], upstream: Sequence[Any]) -> Any:
        if obstacle := self._obstacle(upstream):
            return self._region.list_backward(obstacle, run, upstream)
        found = {number: upstream[place] for place, number in self._sources.items()}
        with unobserved():
            given = {
                gradients.upstream_name(i): outline.zeros() if found.get(i) is None else found[i]
                for i, outline in self._outlines.items()
            }

        def results_of(returned: Sequence[Any]) -> list[Any]:
            # Autograd takes None for zero.
            parts = [
                [returned[i] for i in places if returned[i] is not None]
                for places, _ in self._targets
            ]
            return [
                part[0] if part else outline.zeros()
                for part, (_, outline) in zip(parts, self._targets)
            ]

        arguments = {**given, **self._held.values}
        return self._stored.record(arguments, run, results_of, self._calls)[0]
