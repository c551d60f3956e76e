"""Traces a user's function on copies of a call's arguments."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from optape._graphs import gradients
from optape._graphs.captured import Captured
from optape._graphs.graph import CONSTANT_PREFIX, Graph, UntraceableError, leaves, tensor_leaves
from optape._graphs.memory import Layout
from optape._graphs.tracer import Tracer
from optape._hook.tensors import why_unreadable
from optape._wire import Json

_Tensor = torch.Tensor
# Through these a tensor's elements leave PyTorch, and no operator shows it.
_EXITS = ("numpy", "tolist", "__array__", "data_ptr", "__dlpack__")
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_MOST_KEPT = 1024

# It takes the copy of the owners, as (self,) or (), and the copies of the arguments by name.
Caller = Callable[[Any, dict[str, Any]], Any]


@dataclass
class Traced:
    graph: Graph
    context: dict[str, Any]
    # For the backward pass: its context, the outputs that take a gradient by their place among
    # the results, and the program's tensors that get one.
    gradient_context: dict[str, Any] = field(default_factory=dict)
    differentiable: list[int] = field(default_factory=list)
    targets: list[torch.Tensor] = field(default_factory=list)
    last_node: int = 0  # Autograd numbers every later node with at least this.
    obstacle: str = ""  # Why the gradients cannot be judged.


@contextlib.contextmanager
def _step_by_step() -> Iterator[None]:
    """The fused RNN kernels of oneDNN and cuDNN have no float64 form on the CPU."""
    backends: list[Any] = [torch.backends.mkldnn, torch.backends.cudnn]
    before = [backend.enabled for backend in backends]
    for backend in backends:
        backend.enabled = False
    try:
        yield
    finally:
        for backend, was_enabled in zip(backends, before):
            backend.enabled = was_enabled


class _Exits(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _Tensor.tolist and not (args[0].is_floating_point() or args[0].is_complex()):
            self._tracer.reads_values = True
        elif getattr(func, "__name__", "") in _EXITS:
            self._tracer.refuse(f"it calls {func.__name__} on a tensor")
        with _step_by_step() if func in _RECURRENT else contextlib.nullcontext():
            return func(*args, **(kwargs or {}))


class _Rehearsal(Tracer):
    """It stops the code where the trace fails, since later writes could not be undone."""

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.problem:
            raise UntraceableError(self.problem)
        return func(*args, **kwargs)


class _OnMeta(Tracer):
    """The function's own weights stay real, and meet arguments that have no data."""

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = tree_map_only(_Tensor, lambda x: x.to("meta"), (args, kwargs))
        return func(*args, **({**kwargs, "device": "meta"} if "device" in kwargs else kwargs))


def outputs_of(result: Any) -> list[Any]:
    """The tensors and numbers in whatever a model returns."""
    return [x for x in tree_leaves(result) if isinstance(x, (_Tensor, int, float))]


def tensors_of(owners: Any) -> list[Any]:
    held = [getattr(one, "__dict__", None) for one in owners]
    for one in owners:
        if isinstance(one, torch.nn.Module):
            held += [[*one.parameters(), *one.buffers()]]
    return [x for x in leaves(held) if isinstance(x, _Tensor)]


@contextlib.contextmanager
def _keeping_random_state(tensors: list[torch.Tensor]) -> Iterator[None]:
    devices = {x.device for x in tensors if x.device.type not in ("cpu", "meta")}
    kind = next((device.type for device in devices), "cpu")
    with torch.random.fork_rng([*devices], device_type=kind):
        yield


def _copies_of(tensors: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
    """Views that may overlap stay views of one buffer, so that a write shows in all of them."""
    copies = {key: x.clone() for key, x in tensors.items()}
    groups: dict[object, dict[int, Layout]] = {}
    for key, x in tensors.items():
        if not (x.requires_grad or why_unreadable(x)) and x.numel():
            groups.setdefault((x.untyped_storage().data_ptr(), x.dtype), {})[key] = Layout.of(x)
    for group in (group for group in groups.values() if len(group) > 1):
        start = min(layout.offset for layout in group.values())
        length = max(layout.end() for layout in group.values()) - start
        if length < sum(layout.end() - layout.offset for layout in group.values()):
            buffer = tensors[min(group)].as_strided([length], [1], start).clone()
            for key, layout in group.items():
                copies[key] = buffer.as_strided(layout.shape, layout.strides, layout.offset - start)
    return copies


def _run(
    tracer: Tracer,
    caller: Caller,
    owners: Any,
    arguments: dict[str, Any],
    copies: dict[int, Any],
    captured: Captured | None = None,
) -> Any:
    own_owners, own = copy.deepcopy((owners, arguments), dict(copies))
    for name, tensor in tensor_leaves(own).items():
        tracer.declare(name, tensor)
    for tensor in {id(x): x for x in tensors_of(owners)}.values():
        name = f"{CONSTANT_PREFIX}{len(tracer.constants)}"
        tracer.constants[name] = tensor
        tracer.declare(name, copies[id(tensor)])
    # A reference that calls compiled code runs it as it is written.
    is_compiled = "_dynamo" in vars(torch)
    stance = torch.compiler.set_stance("force_eager") if is_compiled else contextlib.nullcontext()
    with stance, _Exits(tracer), captured or contextlib.nullcontext(), tracer:
        return caller(own_owners, own)


def _outline(value: Json, key: str = "") -> Json:
    """Without shapes, and without the lists of sizes that would fail on another shape."""
    if isinstance(value, dict):
        return {k: _outline(item, k) for k, item in value.items() if k not in ("device", "line")}
    if key in ("shape", "size", "normalized_shape"):
        return None
    return [_outline(item) for item in value] if isinstance(value, list) else value


def _free_sizes(caller: Caller, owners: Any, arguments: dict[str, Any]) -> list[int]:
    """The sizes on which the graph does not depend. `shrink` may cut axes of those sizes."""
    tensors = [*tensor_leaves(arguments).values(), *tensors_of(owners)]

    def outline_with(doubled: int) -> Json:
        copies = {
            id(x): x.new_empty([2 * n if n == doubled else n for n in x.shape], device="meta")
            for x in tensors
        }
        tracer = _OnMeta()
        try:
            with torch.no_grad():
                outputs = leaves(_run(tracer, caller, owners, arguments, copies))
                return _outline(tracer.graph(outputs).nodes)
        except Exception:
            return None

    plain = outline_with(-1)
    sizes = {n for x in tensor_leaves(arguments).values() for n in x.shape if n > 1}
    return [n for n in sorted(sizes) if plain is not None and outline_with(n) == plain]


_known_free_sizes: dict[bytes, list[int]] = {}


def _add_free_sizes(graph: Graph, caller: Caller, owners: Any, arguments: dict[str, Any]) -> None:
    key = repr(graph.nodes).encode()
    if key not in _known_free_sizes:
        if len(_known_free_sizes) >= _MOST_KEPT:
            _known_free_sizes.clear()
        _known_free_sizes[key] = _free_sizes(caller, owners, arguments)
    graph.free_sizes = _known_free_sizes[key]


def _with_gradients(
    tracer: Tracer,
    graph: Graph,
    outputs: list[Any],
    named: dict[str, torch.Tensor],
    roots: dict[int, torch.Tensor],
    captured: Captured,
) -> Traced:
    wanted = {i: y for i, y in enumerate(outputs) if gradients.is_differentiable(y)}
    # The function's own weights take a gradient too.
    targets = {id(x): (n, x) for n, x in {**named, **graph.constants}.items() if x.requires_grad}
    if not (wanted and targets) or graph.writes:
        return Traced(graph, {})
    sources = [captured.original_of(x) for _, x in targets.values()]
    traced = Traced(graph, {}, {}, [*wanted], sources)
    traced.obstacle = captured.obstacle([*wanted.values()])
    if traced.obstacle:
        return traced
    own = {name: roots.get(key, x) for key, (name, x) in targets.items()}
    try:
        traced.gradient_context = gradients.trace_gradients(tracer, wanted, own).context("declared")
    except (RuntimeError, UntraceableError):
        return Traced(graph, {})
    return traced


def trace(
    caller: Caller,
    owners: Any,
    arguments: dict[str, Any],
    kind: str = "declared",
    finds_free_sizes: bool = True,
) -> Traced:
    """Raises UntraceableError, and whatever the function raises."""
    named = tensor_leaves(arguments)
    originals = {id(x): x for x in [*named.values(), *tensors_of(owners)]}
    tracer = _Rehearsal()
    with gradients.apart_from_program(), _keeping_random_state([*originals.values()]):
        roots = {
            key: x.detach().requires_grad_(x.requires_grad and not x.is_inference())
            for key, x in originals.items()
        }
        first_node = torch._C._autograd._get_sequence_nr()
        copies = _copies_of(roots)
        captured = Captured(copies, first_node) if kind == "declared" else None
        try:
            result = _run(tracer, caller, owners, arguments, copies, captured)
            outputs = leaves(result) if kind == "declared" else outputs_of(result)
            graph = tracer.graph(outputs)
            if graph.custom_operators():
                raise UntraceableError(f"it calls {min(graph.custom_operators())}")
            traced = Traced(graph, {})
            if captured:
                traced = _with_gradients(tracer, graph, outputs, named, roots, captured)
        finally:
            tracer.undo_writes()
        if kind == "declared" and finds_free_sizes and not tracer.reads_values:
            _add_free_sizes(graph, caller, owners, arguments)
    traced.context = graph.context(kind)
    traced.last_node = torch._C._autograd._get_sequence_nr()
    if tracer.reads_values:
        traced.context["region.reads_values"] = True
    return traced
