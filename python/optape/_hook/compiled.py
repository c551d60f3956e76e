"""Records each run of a graph that Inductor compiled as one call, with the graph as its reference.

The graph is taken before Inductor's passes, so that a wrong pass cannot vouch for itself. All of
this is private API: where a part is absent, the run is listed as unchecked.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from optape._hook import graphs, imports, mode, operators, state
from optape._hook.descriptions import unobserved
from optape._hook.graphs import Graph, UndescribableError
from optape._hook.operators import Operator

_OP = "inductor.graph"
_NO_GRAPH = (
    "its graph is not known; set TORCHDYNAMO_DISABLE=1, or compile with backend='aot_eager', to "
    "check the operators that Inductor's kernels replace"
)
Hide = Callable[[Callable[..., Any]], None]


class _Region(NamedTuple):
    operator: Operator
    context: dict[str, Any]  # The arguments that were not passed.
    is_whole: bool = False  # Its verdict can stand for the operators within it.


class _Compiling(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.before_joint: Graph | None = None
        self.changed_early: object = None  # The compile whose pre-grad passes changed its graph.


_compiling = _Compiling()
_regions: dict[int, _Region] = {}


def install(hide: Hide) -> None:
    for module, patch in (
        ("torch._inductor.compile_fx", _watch_compiler),
        ("torch._inductor.output_code", functools.partial(_watch_runs, hide)),
        ("torch._functorch._aot_autograd.autograd_cache", _pass_over_cache),
    ):
        imports.when_imported(module, functools.partial(_try_to, patch))


def _try_to(patch: Callable[[Any], None], module: Any) -> None:
    try:
        patch(module)
    except AttributeError as error:
        if state.session is not None:
            state.session.note(f"on this PyTorch, compiled graphs are not all checked: {error}")


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if state.session is None:
            return original(*args, **kwargs)
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def _compile_id() -> object:
    return torch._guards.CompileContext.current_compile_id()


def _pass_over_cache(module: Any) -> None:
    """A hit here would skip the graph. Inductor's own cache still serves the compiled code."""
    bypass = module.BypassAOTAutogradCache

    def look_up(original: Any, *args: Any, **kwargs: Any) -> Any:
        found = original(*args, **kwargs)
        if found is not None and not module.config.strict_autograd_cache:
            raise bypass("optape records the graph, which this cache's entry does not hold")
        return found

    _around(module.AOTAutogradCache, "_lookup", look_up)


def _watch_compiler(module: Any) -> None:
    # Those that guard a pass come first: without them no graph is to be trusted.
    _around(module, "_recursive_pre_grad_passes", _run_pre_grad_passes)
    _around(module, "_recursive_joint_graph_passes", _run_joint_passes)
    _around(module, "_compile_fx_inner", _compile)


def _outline(module: Any) -> list[tuple[str, ...]]:
    return sorted((n.name, str(n.target), str(n.args), str(n.kwargs)) for n in module.graph.nodes)


def _run_pre_grad_passes(passes: Any, gm: Any, *args: Any, **kwargs: Any) -> Any:
    before = _outline(gm)
    result = passes(gm, *args, **kwargs)
    if _outline(result) != before:
        _compiling.changed_early = _compile_id()
    return result


def _run_joint_passes(passes: Any, gm: Any, *args: Any, **kwargs: Any) -> Any:
    if _compiling.depth == 0:
        try:
            _compiling.before_joint = graphs.describe(gm)
        except Exception:
            _compiling.before_joint = Graph()
    _compiling.depth += 1
    try:
        return passes(gm, *args, **kwargs)
    finally:
        _compiling.depth -= 1


def _compile(compile_graph: Any, gm: Any, *args: Any, **kwargs: Any) -> Any:
    context = {"region.compile_id": str(_compile_id() or "")}
    try:
        region = _region_of(gm, bool(kwargs.get("is_backward")), context)
    except UndescribableError as error:
        region = _Region(Operator(_OP, "opaque", f"its graph holds {error}"), context)
    except Exception as error:
        region = _Region(Operator(_OP, "opaque", f"{_NO_GRAPH} ({error!r})"), context)
    compiled = compile_graph(gm, *args, **kwargs)
    _regions[id(compiled)] = region
    weakref.finalize(compiled, _regions.pop, id(compiled), None)
    return compiled


def _earliest_form(graph: Graph, visible: list[int]) -> tuple[Graph, str]:
    """The forward graph from before the joint passes, as far as that can be had; and why not."""
    earlier, _compiling.before_joint = _compiling.before_joint, None
    if earlier is None:
        return graph, ""
    if earlier.inputs == graph.inputs and len(earlier.outputs) == len(graph.outputs):
        return earlier, ""
    try:
        return graphs.with_outputs_of(earlier, graph, visible), ""
    except (UndescribableError, IndexError):
        return graph, "its graph from before Inductor's joint passes is not known"


def _region_of(gm: Any, is_backward: bool, context: dict[str, Any]) -> _Region:
    graph, doubt = graphs.describe(gm), ""
    output = next(iter(reversed(gm.graph.nodes)))
    visible = output.meta.get("user_visible_output_idxs")
    if is_backward or not visible:
        visible = list(range(len(graph.outputs)))
    config: Any = torch._inductor.config
    if not is_backward:
        graph, doubt = _earliest_form(graph, visible)
    elif config.joint_custom_pre_pass or config.joint_custom_post_pass:
        doubt = "its reference already holds what a custom joint pass did to the backward graph"
    if _compiling.changed_early is not None and _compiling.changed_early == _compile_id():
        doubt = "its reference already holds what Inductor's pre-grad passes changed"
    if graph.foreign:
        doubt = f"the only implementation of {min(graph.foreign)} is the one under test"
    if graph.is_random:
        return _Region(Operator(_OP, "random"), context)
    operator = Operator(_OP)
    operator.written = graph.written
    families = {
        operators.family_of(node["op"].split(".")[1]) for node in graph.nodes if "op" in node
    }
    operator.inner_families = sorted(families - {""})
    operator.family = "graph" if operator.inner_families else ""
    operator.returns_tuple = True
    with unobserved(), torch._subclasses.fake_tensor.unset_fake_temporarily():
        stored = torch.frombuffer(bytearray(graph.stored()), dtype=torch.uint8)
    more = {"region.visible": list(visible), "region.doubt": doubt, "region.graph": stored}
    operator.names = [*graph.inputs, *context, *more, *graph.constants]
    return _Region(operator, {**context, **more, **graph.constants}, not doubt)


def _watch_runs(hide: Hide, module: Any) -> None:
    launch = module.CompiledFxGraph.__call__
    unknown = _Region(Operator(_OP, "opaque", _NO_GRAPH), {})

    @functools.wraps(launch)
    def recorded(self: Any, inputs: Any) -> Any:
        if state.session is None or not mode.is_on_stack():
            return launch(self, inputs)
        operator, context, is_whole = _regions.get(id(self), unknown)
        results = []

        def run(*_: object, **__: object) -> Any:
            if not is_whole:
                results.append(launch(self, inputs))
            else:
                with mode.left_off():
                    results.append(launch(self, inputs))
            return results[0] if operator.returns_tuple else None

        # The call empties its list of inputs.
        arguments = tuple(inputs) if operator.returns_tuple else ()
        mode.run_and_record(operator, run, arguments, context)
        return results[0]

    hide(recorded)
    module.CompiledFxGraph.__call__ = recorded
