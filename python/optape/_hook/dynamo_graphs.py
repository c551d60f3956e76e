"""Traces the graph that Dynamo captured, forward and backward, with none of the compiler's steps.

It runs as eager PyTorch would run it, on tensors without data. Nested graphs are run in line.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map

from optape._graphs import gradients, wrappers
from optape._graphs.graph import Graph, UntraceableError, leaves
from optape._graphs.sharing import Sharing
from optape._graphs.tracer import Tracer
from optape._hook import sites
from optape._hook.operators import Operator

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


@dataclass
class Snapshot:
    """A copy of a graph and of those within it, since Inductor's passes rewrite the originals."""

    module: Any
    graph: Any
    inner: dict[str, Snapshot]

    @staticmethod
    def of(module: Any) -> Snapshot:
        graph = torch.fx.Graph()
        graph.output(graph.graph_copy(module.graph, {}))
        nested = {n: m for n, m in module.named_children() if isinstance(m, torch.fx.GraphModule)}
        return Snapshot(module, graph, {name: Snapshot.of(one) for name, one in nested.items()})

    @functools.cached_property
    def inputs(self) -> list[Any]:
        return [node for node in self.graph.nodes if node.op == "placeholder"]

    @functools.cached_property
    def numbers(self) -> set[int]:
        """The places of the inputs that are Python floats, which Dynamo passes as tensors."""
        return {
            i
            for i, node in enumerate(self.inputs)
            if node.users and all(user.target == "item" for user in node.users)
        }


@dataclass
class Graphs:
    forward: Graph
    sharing: Sharing
    backward: Graph | str = "it takes no gradient"  # Or why there is none.
    differentiable: Sequence[int] = ()  # The outputs that take a gradient.
    targets: Sequence[int] = ()  # The inputs that get one.


class _CompiledTracer(Tracer):
    """Inductor draws dropout's numbers from seeds that are on the tape, one for each operator."""

    def __init__(self) -> None:
        super().__init__()
        self.function = ""  # The node of Dynamo's graph that is being run.
        self.draws: list[dict[str, Any]] = []
        self._strides_like: Any = None

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func is torch.ops.aten.empty_like.default:
            self._strides_like = args[0]
        elif func is not torch.ops.aten.bernoulli_.float:
            self._strides_like = None
        return func(*args, **kwargs)

    def _uniform(self, like: torch.Tensor) -> Any:
        # The numbers are drawn in the order of the tensor's memory.
        order = sorted(range(like.dim()), key=lambda axis: -like.stride()[axis])
        order = [*range(like.dim())] if like.is_contiguous() else order
        draw = {"size": [like.shape[axis] for axis in order], "index": len(self.draws)}
        self.draws.append(draw)
        numbers = self.add_node("optape.rand", draw, torch.float32)
        if like.is_contiguous():
            return numbers
        draw["permuted"] = True
        arguments = {"self": numbers, "dims": [order.index(axis) for axis in range(like.dim())]}
        return self.add_node("aten.permute.default", arguments, torch.float32)

    def _mask(self, like: torch.Tensor, rate: float) -> Any:
        """Inductor rounds the rate to the data's type, and by default not the random numbers."""
        if like.itemsize == 2:
            if sys.modules["torch._inductor.config"].emulate_precision_casts:
                raise UntraceableError("its output is random")
            step = torch.finfo(like.dtype).eps * 2.0 ** (math.frexp(rate)[1] - 1)
            rate = round(rate / step) * step
        arguments = {"self": self._uniform(like), "other": rate}
        return self.add_node("aten.gt.Scalar", arguments, torch.bool)

    def begin_random(self, operator: Operator, arguments: dict[str, Any]) -> Callable[[Any], None]:
        return functools.partial(self._add_random, operator, arguments)

    def _add_random(self, operator: Operator, arguments: dict[str, Any], result: Any) -> None:
        def add(op: str, dtype: torch.dtype, /, **given: Any) -> Any:
            return self.add_node(f"aten.{op}", given, dtype)

        name = operator.base_name
        is_dropout = self._strides_like is not None and not re.search("bern|alpha", self.function)
        if name in ("rand", "rand_like") and result.dtype is torch.float32:
            self.set_value(result, self._uniform(result))
        elif operator.name == "aten.bernoulli_.float" and is_dropout:
            mask = self._mask(self._strides_like, 1 - arguments["p"])
            kept = add("_to_copy.default", result.dtype, self=mask, dtype=self.encode(result.dtype))
            self.set_value(result, kept, is_write=True)
        elif name == "native_dropout" and 0 < arguments["p"] < 1:
            x, rate = arguments["input"], arguments["p"]
            mask = self._mask(x, rate)
            kept = add("mul.Tensor", x.dtype, self=self.value_of(x), other=mask)
            self.set_value(result[0], add("mul.Tensor", x.dtype, self=kept, other=1 / (1 - rate)))
            self.set_value(result[1], mask)
        else:
            raise UntraceableError("its output is random")

    def graph(self, outputs: Sequence[Any], labels: Sequence[str] = ()) -> Graph:
        for draw in self.draws:
            draw["count"] = len(self.draws)
        return super().graph(outputs, labels)


def _user_line(node: Any) -> str:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(sites.LIBRARY_FOLDERS)]
    return "{}:{}".format(*(own or frames)[-1]) if frames else ""


def _either(predicate: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    """Both branches of a `cond` are run, and the predicate picks the results and the gradients."""
    if not isinstance(predicate, torch.Tensor):
        return (if_true if predicate else if_false)(*operands)
    taken = predicate.reshape(()).bool()

    def gated(is_open: torch.Tensor) -> list[Any]:
        return [
            torch.where(is_open, x, x.detach()) if gradients.is_differentiable(x) else x
            for x in operands
        ]

    def pick(yes: Any, no: Any) -> Any:
        if not isinstance(yes, torch.Tensor) or yes.shape != no.shape:
            raise UntraceableError("the branches of its `cond` give different shapes")
        return torch.where(taken, yes, no)

    return tree_map(pick, if_true(*gated(taken)), if_false(*gated(~taken)))


def _flex_attention(*args: Any, **kwargs: Any) -> Any:
    """Eager PyTorch asks only the mask's function. A kernel also skips the blocks not listed."""
    from torch._higher_order_ops.flex_attention import math_attention

    query, key, value, score_mod, block_mask, *rest = args
    (counts, indices, full_counts, full_indices), mask_mod = block_mask[2:6], block_mask[-1]
    rows, columns = block_mask[-3:-1]
    numbers = torch.arange(-(-key.shape[-2] // columns), device=key.device)

    def listed(count: torch.Tensor, blocks: torch.Tensor) -> torch.Tensor:
        is_used = torch.arange(blocks.shape[-1], device=key.device) < count[..., None]
        return ((blocks[..., None] == numbers) & is_used[..., None]).any(-2)

    present = listed(counts, indices)
    if full_counts is not None:
        present = present | listed(full_counts, full_indices)

    def is_visible(batch: Any, head: Any, row: Any, column: Any, *buffers: Any) -> Any:
        block = batch % present.shape[0], head % present.shape[1], row // rows, column // columns
        return mask_mod(batch, head, row, column, *buffers) & present[block]

    mask = (*block_mask[:-1], is_visible)
    return math_attention(query, key, value, score_mod, mask, *rest, **kwargs)


_IN_LINE: dict[str, Any] = {
    "cond": _either,
    "flex_attention": _flex_attention,
    "invoke_subgraph": lambda body, _name, *operands, **_: body(*operands),
    "tag_activation_checkpoint": lambda body, *operands, **_: body(*operands),
    "wrap_activation_checkpoint": lambda body, *operands, **_: body(*operands),
    "wrap": lambda body, *operands, **kwargs: body(*operands, **kwargs),
}


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, snapshot: Snapshot, tracer: _CompiledTracer) -> None:
        super().__init__(snapshot.module, graph=snapshot.graph)
        self.extra_traceback = False
        self._snapshot, self._tracer = snapshot, tracer

    def run_node(self, node: Any) -> Any:
        self._tracer.line = _user_line(node) or self._tracer.line
        self._tracer.function = str(node.target)
        return super().run_node(node)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        is_number = target == "item" and not isinstance(args[0], torch.Tensor)
        return args[0] if is_number else super().call_method(target, args, kwargs)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(target, torch._ops.HigherOrderOperator) or target.name() not in _IN_LINE:
            return super().call_function(target, args, kwargs)
        bodies = {id(one.module): one for one in self._snapshot.inner.values()}

        def as_function(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(as_function, value))
            if id(value) not in bodies:
                return value
            return lambda *operands: _Interpreter(bodies[id(value)], self._tracer).run(*operands)

        return _IN_LINE[target.name()](*map(as_function, args), **kwargs)


def trace(snapshot: Snapshot, args: Sequence[Any], takes_gradients: bool) -> Graphs:
    """`args` have Python's numbers for `snapshot.numbers`. Raises whatever the graph raises."""
    places = [i for i, value in enumerate(args) if isinstance(value, torch.Tensor)]
    names = [node.name for node in snapshot.inputs]
    tracer = _CompiledTracer()
    with contextlib.ExitStack() as stack:
        stack.enter_context(gradients.apart_from_program())
        # The graph may switch autograd off or on, and leave it so.
        stack.enter_context(torch.set_grad_enabled(torch.is_grad_enabled()))
        plain = wrappers.opened(dict(zip(names, args)))
        tensors = {name: x for name, x in plain.items() if isinstance(x, torch.Tensor)}
        stand_ins = stack.enter_context(
            gradients.stand_ins(gradients.layouts_of([*tensors.values()]))
        )
        for (name, original), tensor in zip(tensors.items(), stand_ins):
            plain[name] = tensor.requires_grad_(takes_gradients and original.requires_grad)
            tracer.declare(name, tensor)
        contents = iter(plain.values())
        inputs = [wrappers.refilled(value, contents) for value in args]
        with tracer:
            outputs = leaves(_Interpreter(snapshot, tracer).run(*inputs))
        graphs = Graphs(tracer.graph(outputs), Sharing(plain, outputs))
        wanted = {i: y for i, y in enumerate(outputs) if gradients.is_differentiable(y)}
        targets = [i for i in places if inputs[i].requires_grad]
        if wanted and targets:
            graphs.differentiable, graphs.targets = [*wanted], targets
            try:
                named = {names[i]: inputs[i] for i in targets}
                with torch._C._DisableAutocast():
                    graphs.backward = gradients.trace_gradients(tracer, wanted, named)
            except Exception as error:
                graphs.backward = f"its backward cannot be traced: {error}".partition("\n")[0]
    return graphs
