"""KernelBench's `Model` as the reference, and a candidate's `ModelNew` as the kernel."""

from __future__ import annotations

import base64
import hashlib
import pickle
from collections.abc import Callable
from typing import Any

import torch

from optape._grading import sizes
from optape._grading.sources import import_path, write_source
from optape._testing.subject import Subject, seed_all
from optape._wire import Json
from optape._worker.functions import random_state
from optape._worker.refusal import Refusal

# KernelBench builds both models from this seed, which is all that makes their weights equal.
_WEIGHT_SEED = 42


def survey(order: Json) -> list[Json]:
    """The cases to grade, as src/jobs/grade/grader.cc reads them."""
    source, small, full = sizes.shrink(order["task"])
    own = {"label": "the task's own sizes", "is_own": True, "order": {}, **full._asdict()}
    if small == full:
        return [own]
    lowered = {"task": source, "lowered": sizes.lowered_globals(order["task"], source)}
    return [{"label": "small sizes", "order": lowered, **small._asdict()}, own]


def _plain_tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those that a forward pass may change, and that are no parameters."""
    found = dict(model.named_buffers())
    for path, module in model.named_modules():
        held = {name: x for name, x in vars(module).items() if isinstance(x, torch.Tensor)}
        found.update((f"{path}.{name}".lstrip("."), x) for name, x in held.items())
    return found


def _fingerprint(x: torch.Tensor) -> str:
    sample = x.detach().flatten()[:: x.numel() // 4096 + 1].cpu().contiguous()
    return hashlib.sha256(bytes(sample.clone().untyped_storage().tolist())).hexdigest()


class Reference(Subject):
    def __init__(self, order: Json) -> None:
        task = import_path(write_source(order["folder"], "task.py", order["task"]))
        seed_all(_WEIGHT_SEED)
        self._arguments = task.get_init_inputs()
        self._lowered = order.get("lowered", {})
        seed_all(_WEIGHT_SEED)
        super().__init__("the task", None, task.Model(*self._arguments), task.get_inputs)
        self._is_eval = self._draws_random_numbers()
        if self._is_eval:
            self.reference.eval()
            if self._draws_random_numbers():
                raise Refusal("unsupported", "the task draws random numbers, even in eval()")

    def _draws_random_numbers(self) -> bool:
        inputs, before = self.get_inputs(), random_state(torch.device("cpu"))
        self.with_weights(False, {})(*inputs)
        return not all(map(torch.equal, before, random_state(torch.device("cpu"))))

    def weights(self) -> dict[str, torch.Tensor]:
        return dict(self.reference.named_parameters())

    def with_weights(self, is_kernel: bool, weights: dict[str, torch.Tensor]) -> Any:
        def run(*args: Any) -> Any:
            device = next(x.device for x in args if isinstance(x, torch.Tensor))
            held = _plain_tensors(self.reference).items()
            state = {name: x.to(device, copy=True) for name, x in held}
            return torch.func.functional_call(self.reference, {**state, **weights}, args)

        return run

    def for_timing(self, weights: dict[str, torch.Tensor], device: torch.device) -> Any:
        self.reference.to(device).load_state_dict(weights, strict=False)
        return self.reference

    def brief(self) -> Json:
        """All that the candidate's worker is told."""
        return {
            "arguments": base64.b64encode(pickle.dumps(self._arguments)).decode(),
            "is_eval": self._is_eval,
            "lowered": self._lowered,
            "weights": [[name, [*x.shape], _fingerprint(x)] for name, x in self.weights().items()],
            "constants": [*map(_fingerprint, _plain_tensors(self.reference).values())],
            "notes": ["the task draws random numbers, so it was judged in eval()"] * self._is_eval,
        }


def _match_weights(own: dict[str, torch.Tensor], known: list[Any]) -> dict[str, str]:
    """The task's name for each of the candidate's parameters that has one."""
    names: dict[str, str] = {}
    marks = {name: _fingerprint(x) for name, x in own.items()}
    tests: list[Callable[[str, Any], bool]] = [
        lambda name, other: name == other[0] and marks[name] == other[2],
        lambda name, other: marks[name] == other[2] and [*own[name].shape] == other[1],
        lambda name, other: marks[name] == other[2],
        lambda name, other: name == other[0],
        # Drawn in another order, they differ in name and in value.
        lambda name, other: (
            [*own[name].shape] == other[1] and sum(one[1] == other[1] for one in known) == 1
        ),
    ]
    for test in tests:
        for name, x in own.items():
            for other in known:
                is_open = name not in names and other[0] not in names.values()
                if is_open and x.numel() == torch.Size(other[1]).numel() and test(name, other):
                    names[name] = other[0]
    return names


class Candidate(Subject):
    def __init__(self, order: Json) -> None:
        module = import_path(write_source(order["folder"], "candidate.py", order["candidate"]))
        if not hasattr(module, "ModelNew"):
            raise AttributeError("it does not define `ModelNew`")
        super().__init__("the candidate", None, None, list)
        self._kind, self._brief = module.ModelNew, order["brief"]
        # Its model may read such a size as the task's does, from its own copy of the assignment.
        for name, (before, after) in self._brief["lowered"].items():
            if type(vars(module).get(name)) is int and vars(module)[name] == before:
                vars(module)[name] = after
        self._build()
        own = dict(self._model.named_parameters())
        self._names = _match_weights(own, self._brief["weights"])
        # What it has derived from its weights as it was built would not follow other weights.
        self.follows_weights = len(self._names) == len(own) and all(
            not x.is_floating_point()
            or x.numel() < 2
            or x.min() == x.max()
            or _fingerprint(x) in self._brief["constants"]
            for x in self._held.values()
        )

    def _build(self) -> None:
        seed_all(_WEIGHT_SEED)
        self._model = self._kind(*pickle.loads(base64.b64decode(self._brief["arguments"])))
        self._model.train(not self._brief["is_eval"])
        self._held = {name: x.clone() for name, x in _plain_tensors(self._model).items()}
        self._has_run = False

    def for_timing(self, weights: dict[str, torch.Tensor], device: torch.device) -> Any:
        def stale() -> list[tuple[Any, torch.Tensor]]:
            own = dict(self._model.to(device).named_parameters())
            pairs = [
                (own[name], weights[other].reshape(own[name].shape))
                for name, other in self._names.items()
            ]
            return [pair for pair in pairs if not torch.equal(*pair)]

        # It may keep what it derives from its weights at its first call.
        if self._has_run and stale():
            self._build()
        for parameter, value in stale():
            parameter.data.copy_(value)
        for name, x in self._held.items():
            path, _, attribute = name.rpartition(".")
            setattr(self._model.get_submodule(path), attribute, x.to(device, copy=True))
        self._has_run = True
        return self._model

    def with_weights(self, is_kernel: bool, weights: dict[str, torch.Tensor]) -> Any:
        return lambda *args: self.for_timing(
            weights, next(x.device for x in args if isinstance(x, torch.Tensor))
        )(*args)
