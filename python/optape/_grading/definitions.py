"""The definitions and workloads of FlashInfer Trace and SOL-ExecBench."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from typing import Any

import torch

from optape._grading.sources import import_path, write_source
from optape._testing.subject import Subject
from optape._wire import Json
from optape._worker.refusal import Refusal

_DEFAULT_SIZE = 8


def dtype_of(spec: Json) -> torch.dtype:
    dtype = getattr(torch, spec["dtype"], None)
    if not isinstance(dtype, torch.dtype) or "float4" in spec["dtype"]:
        raise Refusal("unsupported", f"the type {spec['dtype']} cannot be judged")
    return dtype


def _with_all_axes(definition: Json, bound: dict[str, int]) -> dict[str, int]:
    """Raises ValueError if `bound` contradicts a constant or an expression."""
    axes = dict(bound)
    for name, axis in sorted(definition["axes"].items(), key=lambda one: one[1]["type"] == "expr"):
        if axis["type"] == "var":
            continue
        size = axis["value"] if axis["type"] == "const" else eval(axis["expression"], {}, axes)
        if axes.setdefault(name, size) != size:
            raise ValueError(f"the axis {name} has to be {size}")
    return axes


def shape_of(spec: Json, axes: dict[str, int]) -> list[int]:
    return [axes[name] if name in axes else int(name) for name in spec["shape"] or ()]


def axes_in(definition: Json, inputs: Sequence[Any], known: dict[str, int]) -> dict[str, int]:
    """Raises ValueError unless the inputs fit the definition. `known` has axes that none shows."""
    bound: dict[str, int] = {}
    for spec, value in zip(definition["inputs"].values(), inputs):
        for name, size in zip(spec["shape"] or (), getattr(value, "shape", ())):
            if bound.setdefault(name, int(name) if str(name).isdigit() else size) != size:
                raise ValueError(f"the axis {name} has two sizes")
    return _with_all_axes(definition, {**known, **bound})


def as_outputs(definition: Json, result: Any) -> tuple[Any, ...]:
    if isinstance(result, dict):
        result = [result[name] for name in definition["outputs"]]
    results = result if isinstance(result, (tuple, list)) else [result]
    return tuple(
        torch.tensor(y, dtype=dtype_of(spec)) if isinstance(y, (int, float)) else y
        for y, spec in zip(results, [*definition["outputs"].values()] * len(results))
    )


def _plain_workload(definition: Json) -> Json:
    """For a definition that comes without any."""
    free = [name for name, axis in definition["axes"].items() if axis["type"] == "var"]
    axes = {name: _DEFAULT_SIZE + i for i, name in enumerate(free)}
    for constraint in definition.get("constraints") or ():
        name, _, size = (part.strip() for part in constraint.partition("=="))
        if name in axes and not re.search(r"[\[(]", size):
            axes[name] = eval(size, {}, _with_all_axes(definition, axes))
    kind = "custom" if definition.get("custom_inputs_entrypoint") else "random"
    inputs = {
        name: {"type": kind}
        if spec["shape"] is not None or kind == "custom"
        else {
            "type": "scalar",
            "value": 1e-5 if "eps" in name else 1 if "int" in spec["dtype"] else 0.5,
        }
        for name, spec in definition["inputs"].items()
    }
    return {"uuid": "default", "axes": axes, "inputs": inputs}


def _smaller(definition: Json, workload: Json) -> list[Json]:
    """A workload to start the probes from, if nothing ties the free axes to data."""
    kinds = {one["type"] for one in workload["inputs"].values()}
    axes = {
        name: size if size <= 16 else 16 if size % 16 == 0 else 8
        for name, size in workload["axes"].items()
    }
    is_free = not definition.get("constraints") and "safetensors" not in kinds
    return [{**workload, "axes": axes}] if is_free and axes != workload["axes"] else []


def survey(order: Json) -> list[Json]:
    """The cases to grade, smallest first, as src/jobs/grade/grader.cc reads them."""
    definition, cases = order["definition"], []
    given = order["workloads"] or [_plain_workload(definition)]
    least = min(given, key=lambda one: math.prod(one["axes"].values()))
    for workload in (*_smaller(definition, least), *given):
        axes = _with_all_axes(definition, workload["axes"])
        specs = [*definition["inputs"].values(), *definition["outputs"].values()]
        sizes = [math.prod(shape_of(spec, axes)) for spec in specs]
        # A product's work is the root of the product of its three tensors' sizes.
        operations = 2 * math.sqrt(math.prod(sorted(sizes)[-3:])) if len(set(sizes)) > 2 else 0
        cases.append(
            {
                "label": ", ".join(f"{name}={size}" for name, size in workload["axes"].items())
                or "its sizes",
                "is_own": any(workload is one for one in given),
                "order": {"workload": workload},
                "elements": sum(sizes),
                "operations": min(operations, sum(sizes) * max(axes.values(), default=1)),
            }
        )
    return sorted(cases, key=lambda case: case["elements"])


class Reference(Subject):
    def __init__(self, order: Json) -> None:
        self._definition, self._workload = order["definition"], order["workload"]
        self._near = order["near"]
        path = write_source(order["folder"], "reference.py", self._definition["reference"])
        self._module = import_path(path)
        self._axes = _with_all_axes(self._definition, self._workload["axes"])
        self._notes: list[str] = []
        pins = [
            f"{name}.shape[{i}]"
            for name, spec in self._definition["inputs"].items()
            for i, axis in enumerate(spec["shape"] or ())
            if self._definition["axes"].get(axis, {"type": "const"})["type"] == "const"
        ]
        super().__init__("the definition", None, self._checked_run, self._inputs, pins)

    def example(self, seed: int) -> dict[str, Any]:
        return dict(zip(self._definition["inputs"], super().example(seed).values()))

    def _checked_run(self, *inputs: Any) -> Any:
        """A probe that breaks the definition is one that the reference refuses."""
        axes = axes_in(self._definition, inputs, self._workload["axes"])
        names = {**axes, **dict(zip(self._definition["inputs"], inputs))}
        for constraint in self._definition.get("constraints") or ():
            try:
                holds = eval(constraint, {"torch": torch}, names)
            except (NameError, SyntaxError):
                continue  # Some are prose.
            if not holds:
                raise ValueError(f"it breaks the constraint {constraint}")
        outputs = as_outputs(self._definition, self._module.run(*inputs))
        specs = self._definition["outputs"].values()
        return tuple(y.to(dtype_of(spec)) for y, spec in zip(outputs, specs))

    def _inputs(self) -> list[Any]:
        given = self._workload["inputs"]
        made = {name: one["value"] for name, one in given.items() if one["type"] == "scalar"}
        if entry := self._definition.get("custom_inputs_entrypoint"):
            made = {
                **getattr(self._module, entry)({**self._axes, **made}, torch.device("cpu")),
                **made,
            }
        return [
            made[name] if name in made else self._tensor(name, spec, given.get(name, {}))
            for name, spec in self._definition["inputs"].items()
        ]

    def _tensor(self, name: str, spec: Json, given: Json) -> Any:
        shape, dtype = shape_of(spec, self._axes), dtype_of(spec)
        if given.get("type") == "safetensors":
            if (path := self._find(given["path"])) is not None:
                from safetensors.torch import load_file

                return load_file(path)[given["tensor_key"]]
            self._notes.append(f"`{name}` was made up, since there is no file {given['path']}")
        if dtype.is_floating_point:
            tensor = torch.randn(shape).to(dtype)
        elif dtype in (torch.int32, torch.int64):
            tensor = self._counts(name, shape).to(dtype)
        else:
            tensor = torch.randint(0, 2 if dtype is torch.bool else 128, shape).to(dtype)
        return tensor if spec["shape"] is not None else tensor.item()

    def _find(self, path: str) -> str | None:
        """A path counts from the root of its data set, which is some folder above the workloads."""
        parts = os.path.abspath(self._near).split(os.sep)
        folders = [os.sep.join(parts[:end]) for end in range(len(parts), 1, -1)]
        places = [os.path.join(folder, path) for folder in (*folders, ".")]
        return next(filter(os.path.isfile, places), None)

    def _counts(self, name: str, shape: list[int]) -> torch.Tensor:
        """Offsets where a constraint names their end, and else indices that fit every tensor."""
        for constraint in self._definition.get("constraints") or ():
            if found := re.fullmatch(rf"(\w+) *== *{name}\[-1\].*", constraint):
                return torch.linspace(0, self._axes[found[1]], shape[0]).round()
        tables = [
            one
            for one in self._definition["inputs"].values()
            if "float" in one["dtype"] and one["shape"]
        ]
        largest = max((shape_of(one, self._axes) for one in tables), key=math.prod, default=[1024])
        return torch.randint(0, max(largest[0], 1), shape)

    def for_timing(self, weights: dict[str, torch.Tensor], device: torch.device) -> Any:
        return self._module.run

    def brief(self) -> Json:
        """All that the solution's worker is told."""
        public = {key: self._definition[key] for key in ("axes", "inputs", "outputs")}
        return {"definition": public, "axes": self._workload["axes"], "notes": self._notes}
