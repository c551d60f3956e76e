"""Answers what src/jobs/test/function_subject.cc asks about one subject."""

from __future__ import annotations

import json
import sys
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from optape import _switches
from optape._functions import references as stored
from optape._functions import values
from optape._graphs import references
from optape._graphs.graph import Graph, tensor_leaves
from optape._hook import operators, watching
from optape._testing import interpreter
from optape._testing.fences import Allocations, FencedRebuilder
from optape._testing.passes import WEIGHT_PREFIX, Pass
from optape._testing.subject import Subject
from optape._wire import Json
from optape._worker.functions import all_restored, random_state, watch_writes
from optape._worker.refusal import Refusal
from optape._worker.torch_values import Exporter, Rebuilder

Reply = tuple[Json, list[Any]]
_EARLIER_PREFIX = "earlier."


def _numerics_of(graph: Graph, tensors: list[torch.Tensor]) -> list[str]:
    """PyTorch's switches hold for a kernel that has products, as they do for its reference."""
    families = {operators.family_of(op.split(".")[1]) for op in graph.operators()} - {""}
    kinds = {(x.device.type, x.dtype) for x in tensors}
    return sorted({s for family in families for k in kinds for s in _switches.declared(family, *k)})


def _distinct(x: torch.Tensor) -> torch.Tensor:
    """An expanded tensor cannot be written as it is."""
    return x.as_strided(
        [n if step else min(n, 1) for n, step in zip(x.shape, x.stride())], x.stride()
    )


def _tiled(arguments: dict[str, Any]) -> dict[str, Any]:
    """Repeats a small probe along its first axis, into tensors that are too large to be sent."""
    named = tensor_leaves(arguments)
    chosen = {id(named[name]) for name in arguments["test.tiled"] if name in named}

    def repeated(x: torch.Tensor) -> torch.Tensor:
        return x.repeat(arguments["test.tiles"], *[1] * (x.dim() - 1)) if id(x) in chosen else x

    tiled: dict[str, Any] = tree_map_only(torch.Tensor, repeated, arguments)
    return tiled


class Tasks:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._example: list[Any] = []
        self._device = torch.device("cpu")
        interpreter.install()

    def answer(self, request: Json, buffers: list[bytearray], device: torch.device) -> Reply:
        if request["task"] == "example":
            return self._describe_example(request["call"]["arguments"]["seed"])
        for module in (self._subject.kernel, self._subject.reference):
            if isinstance(module, torch.nn.Module) and device != self._device:
                module.to(device)
        self._device = device
        if request["task"] == "run":
            return self._run_kernel(request["call"], FencedRebuilder(device, request, buffers))
        arguments = self._arguments(request["call"], Rebuilder(device, request, buffers))
        if request["task"] == "trace":
            return self._trace(arguments)
        return self._run_reference(request["call"], arguments)

    def _run_reference(self, call: Json, arguments: dict[str, Any]) -> Reply:
        """It may return what the kernel writes to a buffer, and is judged as the kernel is."""
        changed = watch_writes({name: arguments[name] for name in call["written"]})
        result = Pass(self._subject, False)(arguments)
        buffers = [arguments[name] for name in call["written"] if name not in changed()]
        for buffer, output in zip(buffers, values.tensors_in(result)):
            if "test.upstream" not in arguments:
                buffer[...] = output
        return self._reply(result, arguments, call)

    def _describe_example(self, seed: int) -> Reply:
        subject, exporter = self._subject, Exporter(keeps_layouts=True)
        example = subject.example(seed)
        positional = len(example)
        example.update((WEIGHT_PREFIX + name, x) for name, x in subject.weights().items())
        tensors = list(values.tensors_in(example))
        reply = {
            "writes": {name: exporter.export_any(value) for name, value in example.items()},
            "results": [[name, exporter.export_any(x)] for name, x in subject.attributes.items()],
            "positional": positional,
            "tuples": [path for item in example.items() for path in values.tuples_in(*item)],
            "numpy": all(map(values.is_array, tensors)),
            "requires_grad": [n for n, x in tensor_leaves(example).items() if x.requires_grad],
            "core_op": subject.reference if isinstance(subject.reference, str) else "",
            "has_kernel": subject.kernel is not None,
            "has_fixed_weights": not subject.weight_names
            and bool(references.tensors_of([subject.reference])),
            "pins": [*subject.pins],
            "may_write": [*subject.may_write],
        }
        return reply, exporter.buffers

    def _arguments(self, call: Json, rebuilder: Rebuilder) -> dict[str, Any]:
        """An argument that holds an object of the user's own is the example's."""
        described, how = call["arguments"], call["invocation"]
        opaque = [name for name, value in described.items() if '{"object":' in json.dumps(value)]
        if opaque and not self._example:
            self._example = [*self._subject.example(0).values()]
        built = rebuilder.rebuild({n: None if n in opaque else v for n, v in described.items()})
        arguments: dict[str, Any] = all_restored(built, how["tuples"], how["numpy"])
        arguments.update((name, self._example[[*described].index(name)]) for name in opaque)
        return arguments

    def _trace(self, arguments: dict[str, Any]) -> Reply:
        run, numerics = Pass(self._subject, False), []

        def caller(_owners: Any, own: dict[str, Any]) -> Any:
            return run(own)

        tensors = [*tensor_leaves(arguments).values()]
        try:
            if not tensors:
                raise NotImplementedError("NumPy cannot be traced")
            traced = references.trace(caller, (), arguments, finds_free_sizes=False)
            context, numerics = traced.context, _numerics_of(traced.graph, tensors)
        except Exception:
            context = stored.stored_runs(caller, (), arguments)
            before = random_state(self._device)
            run(arguments)  # If the reference refuses these inputs, this says why.
            if not all(map(torch.equal, before, random_state(self._device))):
                raise Refusal("unavailable", "the reference draws random numbers") from None
        exporter = Exporter()
        writes = {name: exporter.export_any(value) for name, value in context.items()}
        return {"writes": writes, "numerics": numerics}, exporter.buffers

    @staticmethod
    def _reply(result: Any, arguments: dict[str, Any], call: Json) -> Reply:
        exporter = Exporter()
        results = exporter.export_any(result if isinstance(result, tuple) else [result])
        writes = {name: exporter.export_any(arguments[name]) for name in call["written"]}
        return {"results": results, "writes": writes, "samples_ns": []}, exporter.buffers

    def _run_earlier_call(self, run: Pass, arguments: dict[str, Any]) -> None:
        named = {name: _distinct(x) for name, x in tensor_leaves(arguments).items()}
        if not any(name.startswith(_EARLIER_PREFIX) for name in named):
            return
        kept = {name: x.clone() for name, x in named.items()}
        for name, x in named.items():
            x.copy_(named.get(_EARLIER_PREFIX + name, x))
        run(arguments)
        for name, x in named.items():
            x.copy_(kept[name])

    def _run_watched(self, run: Any, arguments: dict[str, Any], allocations: Allocations) -> Any:
        if "torch._dynamo" in sys.modules:
            # Past these limits compiled code would silently give way to eager PyTorch.
            config = sys.modules["torch._dynamo"].config
            config.recompile_limit = config.accumulated_recompile_limit = 1 << 20
        try:
            with allocations.watched(self._device):
                return run(arguments)
        finally:
            try:
                if self._device.type != "cpu":
                    torch.get_device_module(self._device).synchronize(self._device)
            except RuntimeError as error:
                raise Refusal("fault", f"the kernel crashed: {error}") from error

    def _run_kernel(self, call: Json, rebuilder: FencedRebuilder) -> Reply:
        arguments = self._arguments(call, rebuilder)
        run, allocations = Pass(self._subject, True), Allocations()
        interpreter.Usage.steps, interpreter.Usage.has_bf16 = 0, False
        with_tf32 = watching.launches.with_tf32
        self._run_earlier_call(run, arguments)
        named = tensor_leaves(arguments)
        allowed = [
            name.replace("grad_output", "test.upstream") for name in arguments["test.may_write"]
        ]
        allowed += call["written"]
        watched = {n: x for n, x in named.items() if not {n, n.partition("[")[0]} & {*allowed}}
        changed, strays = watch_writes(watched), rebuilder.watch(named)
        if "test.tiles" in arguments:
            arguments, rows = _tiled(arguments), len(named[arguments["test.tiled"][0]])
        result = self._run_watched(run, arguments, allocations)
        if interpreter.Usage.has_bf16:
            raise Refusal("unsupported", "Triton's interpreter cannot reduce in bf16; use a GPU")
        if "test.tiles" in arguments:
            result, arguments = tree_map_only(
                torch.Tensor,
                lambda y: y[-rows:] if y.shape[:1] == (rows * arguments["test.tiles"],) else y,
                (result, arguments),
            )
        reply, buffers = self._reply(result, arguments, call)
        faults = [f"it changed its input `{name}`" for name in changed()]
        faults += [f"it wrote to the memory next to `{name}`" for name in strays()]
        faults += [
            f"it wrote past the end of its tensor of shape {s}" for s in allocations.overruns()
        ]
        reply["faults"] = [fault.replace("test.upstream", "grad_output") for fault in faults]
        reply["hint"] = ", ".join(f"it gives `{name}` no gradient" for name in run.missing)
        reply["numerics"] = ["tf32"] * (watching.launches.with_tf32 != with_tf32)
        reply["interpreted_steps"] = interpreter.Usage.steps
        return reply, buffers
