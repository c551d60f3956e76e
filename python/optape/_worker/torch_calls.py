"""Runs one described call. A tape names the operator, so only tensor operators are allowed."""

from __future__ import annotations

import functools
import importlib
import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch

from optape import _switches, _wire
from optape._functions import references
from optape._graphs.graph import tensor_leaves
from optape._graphs.running import GraphRun
from optape._graphs.tracer import Tracer
from optape._testing.subject import Subject
from optape._testing.tasks import Tasks
from optape._wire import Json
from optape._worker.ascend import bind_kernel
from optape._worker.core_ops import bind_core_op
from optape._worker.decompositions import decompose
from optape._worker.functions import Functions, random_state, watch_writes
from optape._worker.refusal import Refusal, import_for_user, module_name
from optape._worker.renewal import RenewedInput
from optape._worker.timing import time_repeats
from optape._worker.torch_values import Exporter, Rebuilder, torch_symbol

_BUILT_IN_NAMESPACES = ("aten", "prims", "quantized")
# Registered with the dispatcher, but they reach files, the terminal or raw memory.
_FORBIDDEN = frozenset(
    [
        "from_file",
        "save",
        "_print",
        "set_",
        "_cufft_clear_plan_cache",
        "_cufft_set_plan_cache_max_size",
        "_reshape_alias",
        "_reshape_alias_copy",
    ]
)


def _registered_operators() -> set[str]:
    return set(torch._C._dispatch_get_all_op_names())


class Runner:
    def __init__(self, imports: Sequence[str], tests: dict[str, Tasks]) -> None:
        before = _registered_operators()
        self._modules = {module_name(name): import_for_user(name) for name in imports}
        self._tests = dict(tests)
        self._allowed = {name for name in before if name.split("::")[0] in _BUILT_IN_NAMESPACES}
        self._allowed |= _registered_operators() - before
        self._functions = Functions([*self._modules])
        torch.set_grad_enabled(False)

    def is_under_test(self, call: Json) -> bool:
        """Whether `optape test` made the call, of a module that may be run."""
        module = call.get("invocation", {}).get("module")
        return "test.may_write" in call["arguments"] and module in {*self._modules, *self._tests}

    def run(self, request: Json, buffers: list[bytearray]) -> tuple[Json, list[Any]]:
        call = request["call"]
        device = _device(request["device"])
        if self.is_under_test(call):
            module = call["invocation"]["module"]
            if module not in self._tests:
                self._tests[module] = Tasks(Subject.of(self._modules[module]))
            return self._tests[module].answer(request, buffers, device)
        if request["task"] == "decompose":
            return {"graph": self._decompose(call)}, []
        if request["task"] == "trace":
            return self._trace(request, Rebuilder(device, request, buffers))
        if "invocation" in call:
            return self._run_function(request, buffers, device)
        core_result = request["core_result"]
        is_ascend = call["op"].startswith("ascend.") or call["op"] == "ring_mla"
        graph = request["graph"]
        operator = None if core_result or is_ascend or graph else self._operator(call["op"])
        torch.set_default_dtype(getattr(torch, request["default_dtype"]))
        rebuilder = Rebuilder(device, request, buffers)
        arguments = rebuilder.rebuild(call["arguments"])
        if request["threads"]:
            torch.set_num_threads(request["threads"])
        run: Callable[[], Any]
        if graph:
            run = self._graph_run(graph, arguments, rebuilder)
        elif is_ascend:
            run = bind_kernel(call["op"], arguments, request["device"].startswith("npu"))
        elif operator is None:
            run = bind_core_op(call["op"], arguments, getattr(torch, core_result))
        else:
            run = _bind_operator(operator, arguments, device)
        result, samples = _timed(run, request, arguments, rebuilder.renewed, device)
        results = [] if result is None else list(result) if isinstance(result, tuple) else [result]
        exporter = Exporter()
        reply = {
            "samples_ns": samples,
            "results": exporter.export(results),
            "writes": {name: exporter.export(arguments[name]) for name in call["written"]},
        }
        return reply, exporter.buffers

    def _decompose(self, call: Json) -> str:
        def build(kind: str, content: Json) -> Any:
            if kind == "tensor":
                dtype = build("dtype", content["dtype"])
                return torch.empty(content["shape"], dtype=dtype, device="meta")
            return torch.device("meta") if kind == "device" else torch_symbol(kind, content)

        torch.set_default_dtype(torch.float32)
        arguments = {name: _wire.decode(v, build) for name, v in call["arguments"].items()}
        return decompose(self._operator(call["op"]), arguments)

    def _trace(self, request: Json, rebuilder: Rebuilder) -> tuple[Json, list[Any]]:
        """Replies with the arguments that carry a reference on a tape, in the place of writes."""
        torch.set_default_dtype(torch.float32)
        arguments = rebuilder.rebuild(request["call"]["arguments"])
        if request["function"]:
            attributes = rebuilder.rebuild(request["attributes"])
            caller = functools.partial(_call_reference, _function(request["function"]), attributes)
            context = references.run(caller, (), arguments).context
        else:
            tracer = Tracer()
            for name, tensor in tensor_leaves(arguments).items():
                tracer.declare(name, tensor)
            run = self._graph_run(request["graph"], arguments, rebuilder)
            with tracer:
                outputs = run()
            context = tracer.graph(outputs).context("compiled")
        exporter = Exporter()
        writes = {name: exporter.export_any(value) for name, value in context.items()}
        return {"writes": writes}, exporter.buffers

    def _graph_run(self, text: str, arguments: dict[str, Any], rebuilder: Rebuilder) -> GraphRun:
        graph = json.loads(text)
        if "version" not in graph:
            self._allow_inductors_operators()
        return GraphRun(graph, arguments, self._operator, rebuilder.build)

    def _run_function(
        self, request: Json, buffers: list[bytearray], device: torch.device
    ) -> tuple[Json, list[Any]]:
        call = request["call"]
        function = self._functions.resolve(call)
        torch.set_default_dtype(torch.float32)
        if request["threads"]:
            torch.set_num_threads(request["threads"])
        rebuilder = Rebuilder(device, request, buffers)
        arguments = rebuilder.rebuild(call["arguments"])
        before = random_state(device)
        run, passed, lacks_history = self._functions.bind(function, call, arguments)
        written = watch_writes(passed)
        result, samples = _timed(run, request, arguments, rebuilder.renewed, device)
        if not all(map(torch.equal, before, random_state(device))):
            raise Refusal("unsupported", "it, or its constructor, draws random numbers")
        exporter = Exporter()
        reply = {
            "samples_ns": samples,
            "lacks_history": lacks_history,
            "results": exporter.export_any(result if isinstance(result, tuple) else [result]),
            "writes": {name: exporter.export_any(value) for name, value in written().items()},
        }
        return reply, exporter.buffers

    def _allow_inductors_operators(self) -> None:
        if "prims::fma" not in self._allowed:
            importlib.import_module("torch._inductor.inductor_prims")
            self._allowed |= {op for op in _registered_operators() if op.startswith("prims::")}

    def _operator(self, op: str) -> Any:
        namespace, name, overload = [*op.split(".", 2), "", ""][:3]
        qualified = f"{namespace}::{name}" + ("" if overload == "default" else f".{overload}")
        if qualified not in self._allowed or name in _FORBIDDEN:
            is_built_in = namespace in _BUILT_IN_NAMESPACES
            remedy = "" if is_built_in else "; name the module that registers it in --allow-import"
            raise Refusal("unsupported", f"{op} is not a registered tensor operator{remedy}")
        return getattr(getattr(getattr(torch.ops, namespace), name), overload)


def _timed(
    run: Callable[[], Any],
    request: Json,
    arguments: dict[str, Any],
    renewed: Sequence[RenewedInput],
    device: torch.device,
) -> tuple[Any, list[int]]:
    call = request["call"]
    changed = [arguments[name] for name in call["written"]]
    with _switches.applied(call["numerics"]):
        return time_repeats(run, changed, renewed, device, request["repeats"], request["cold"])


def _device(name: str) -> torch.device:
    try:
        # These vendors' packages register their device.
        if name.startswith(("npu", "musa")):
            importlib.import_module(f"torch_{name.partition(':')[0]}")
        device = torch.device(name)
        if device.type == "meta":
            raise ValueError("it holds no data")
        torch.empty(0, device=device)
    except Exception as error:
        raise Refusal("unavailable", f"PyTorch cannot use the device '{name}': {error}") from error
    return device


def _function(path: str) -> Any:
    module, _, name = path.rpartition(".")
    function = getattr(import_for_user(module), name, None)
    if not callable(function):
        raise Refusal("unavailable", f"{module} has no function {name}")
    return function


def _bind_operator(
    operator: Any, arguments: dict[str, Any], device: torch.device
) -> Callable[[], Any]:
    """Arguments that are named by numbers are positional."""
    named = {name: value for name, value in arguments.items() if name.isidentifier()}
    if (unit := arguments.get("cpu.capability")) not in (
        None,
        torch.backends.cpu.get_cpu_capability(),
    ):
        raise Refusal("unsupported", f"its weights are packed for {unit}, unlike this processor's")
    if "device" in named:
        named["device"] = device
    if "pin_memory" in named:
        named["pin_memory"] = None
    positional = [value for name, value in arguments.items() if name.isdigit()]
    return functools.partial(operator, *positional, **named)


def _call_reference(
    function: Any, attributes: dict[str, Any], _owners: Any, arguments: dict[str, Any]
) -> Any:
    """Passes the arguments by name where the function knows them all, and else in order."""
    try:
        inspect.signature(function).bind(**arguments, **attributes)
    except (TypeError, ValueError):
        return function(*arguments.values(), **attributes)
    return function(**arguments, **attributes)
