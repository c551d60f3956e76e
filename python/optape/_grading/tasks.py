"""Answers what src/jobs/grade asks, beyond what `optape test` does."""

from __future__ import annotations

import functools
import re
import traceback
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from optape._grading import definitions, kernelbench, solutions
from optape._grading.own_kernels import OwnKernelFinder
from optape._testing import interpreter
from optape._testing.fences import Allocations
from optape._testing.passes import WEIGHT_PREFIX
from optape._testing.tasks import Reply, Tasks
from optape._wire import Json
from optape._worker.refusal import Refusal
from optape._worker.torch_values import Rebuilder

_NEEDS_GPU = re.compile(
    r"CUDA_HOME|with CUDA|no CUDA|NVIDIA driver|is_cuda|on CUDA|CUDA tensor", re.I
)
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _explained(error: BaseException, folder: str) -> Refusal:
    """With the line of the candidate's source, and a compiler's own errors."""
    frames = [
        one for one in traceback.extract_tb(error.__traceback__) if one.filename.startswith(folder)
    ]
    lines = str(error).replace(folder + "/", "").strip().splitlines() or [""]
    text = " | ".join([line.strip() for line in lines if "error" in line][:3] or lines[:1])
    place = f", at line {frames[-1].lineno}: {frames[-1].line}" if frames else ""
    message = f"{type(error).__name__}: {text}{place}"
    needs_gpu = not torch.cuda.is_available() and _NEEDS_GPU.search(message)
    return (
        Refusal("unsupported", f"it needs a GPU ({message})")
        if needs_gpu
        else Refusal("error", message)
    )


def _sample_of(result: Any) -> list[torch.Tensor]:
    tensors = [y for y in tree_leaves(result) if isinstance(y, torch.Tensor)]
    return [y.flatten()[:: y.numel() // 61 + 1].clone() for y in tensors]


class GradingTasks(Tasks):
    """The task or the candidate is loaded at the first request, and so within its time limit."""

    def __init__(self, order: Json) -> None:
        interpreter.install()
        self._order = order
        self._example = []
        self._device = torch.device("cpu")
        self._timed: Any = None
        self._result: Any = None

    @functools.cached_property
    def _subject(self) -> Any:  # type: ignore[override]
        order = self._order
        if "brief" in order:
            return (solutions.Solution if "solution" in order else kernelbench.Candidate)(order)
        return (definitions if "definition" in order else kernelbench).Reference(order)

    def answer(self, request: Json, buffers: list[bytearray], device: torch.device) -> Reply:
        try:
            self._device = device
            return self._answer(request, buffers)
        except Refusal:
            raise
        except (Exception, SystemExit) as error:
            raise _explained(error, self._order["folder"]) from error

    def _answer(self, request: Json, buffers: list[bytearray]) -> Reply:
        task, call = request["task"], request["call"]
        if task == "survey":
            cases = (definitions if "definition" in self._order else kernelbench).survey(
                self._order
            )
            has_gpu = torch.cuda.is_available()
            hardware = torch.cuda.get_device_name() if has_gpu else "CPU"
            return {
                "cases": cases,
                "device": "cuda" if has_gpu else "cpu",
                "hardware": hardware,
                "torch": torch.__version__,
            }, []
        if task == "load":
            return {"follows_weights": self._subject.follows_weights}, []
        if task in ("prepare", "prepare compiled", "count"):
            self._prepare(self._arguments(call, Rebuilder(self._device, request, buffers)), task)
            return (self._count() if task == "count" else {}), []
        if task in ("go", "idle"):
            return self._go(task == "go")
        if task == "collect":
            return self._collect()
        reply, sent = super().answer(request, buffers, self._device)
        if task == "example":
            reply.update(
                brief=self._subject.brief(),
                requires_grad=[],
                has_kernel=True,
                has_fixed_weights=False,
            )
        return reply, sent

    def _run_watched(self, run: Any, arguments: dict[str, Any], allocations: Allocations) -> Any:
        """A result counts as it is on return. A subclass or a thread could compute it later."""

        def run_and_copy(own: dict[str, Any]) -> Any:
            return tree_map_only(torch.Tensor, torch.clone, self._require_plain(run(own)))

        return super()._run_watched(run_and_copy, arguments, allocations)

    @staticmethod
    def _require_plain(result: Any) -> Any:
        for y in tree_leaves(result):
            if isinstance(y, torch.Tensor) and type(y) not in _PLAIN:
                raise TypeError(f"it returns a {type(y).__name__}, and not a plain tensor")
        return result

    def _prepare(self, arguments: dict[str, Any], task: str) -> None:
        weights = {
            name.removeprefix(WEIGHT_PREFIX): x
            for name, x in arguments.items()
            if name.startswith(WEIGHT_PREFIX)
        }
        function = self._subject.for_timing(weights, self._device)
        if task == "prepare compiled":
            function = vars(self).setdefault("_compiled", torch.compile(function))
        self._timed = functools.partial(
            function, *(x for name, x in arguments.items() if "." not in name)
        )
        self._result = None
        self._synchronize()

    def _count(self) -> Json:
        with OwnKernelFinder() as finder:
            finder.check(self._timed())
        return {"operations": finder.cost.operations, "has_own_kernel": finder.has_own_kernel}

    def _synchronize(self) -> None:
        if self._device.type != "cpu":
            torch.get_device_module(self._device).synchronize(self._device)

    def _go(self, runs: bool) -> Reply:
        """optape times this request. An idle one costs the same but for the kernel."""
        if runs:
            self._result = self._require_plain(self._timed())
        self._synchronize()
        self._sample = _sample_of(self._result)
        self._synchronize()
        return {}, []

    def _collect(self) -> Reply:
        reply, buffers = self._reply(self._result, {}, {"written": []})
        pairs = zip(self._sample, _sample_of(self._result))
        is_late = not all(torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in pairs)
        reply["faults"] = ["it went on writing its result after it had returned"] * is_late
        return reply, buffers
