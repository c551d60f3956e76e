"""A kernel under test, its reference and its example."""

from __future__ import annotations

import functools
import inspect
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from optape._functions import values
from optape._worker.refusal import Refusal, place_of

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def seed_all(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed % 2**32)


def _parameter_names(function: Any) -> list[str]:
    function = getattr(function, "_orig_mod", function)
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):
        return []
    return [name for name, one in signature.parameters.items() if one.kind in _POSITIONAL]


def _state_of(module: torch.nn.Module) -> list[tuple[str, Any]]:
    return [*module.named_parameters(), *module.named_buffers()]


def _pair_weights(kernel: Any, reference: Any) -> dict[str, str]:
    """The reference's name for each of the kernel's weights, or nothing unless all have one.

    A kernel may have derived further tensors from its weights, which then must not change.
    """
    if not (isinstance(kernel, torch.nn.Module) and isinstance(reference, torch.nn.Module)):
        return {}
    own, other = _state_of(kernel), _state_of(reference)
    if sorted(name for name, _ in own) == sorted(name for name, _ in other):
        own, other = (sorted(state, key=lambda item: item[0]) for state in (own, other))
    elif len(own) != len(other) or not all(
        torch.equal(a[1].cpu(), b[1].cpu()) for a, b in zip(own, other)
    ):
        return {}
    has_plain_tensors = any(
        isinstance(value, torch.Tensor) for one in kernel.modules() for value in vars(one).values()
    )
    if has_plain_tensors or any(a[1].shape != b[1].shape for a, b in zip(own, other)):
        return {}
    return {a[0]: b[0] for a, b in zip(own, other)}


@dataclass
class Subject:
    name: str  # In messages: the file, or the kernel.
    kernel: Any
    reference: Any  # A callable, or the name of a core op.
    get_inputs: Callable[[], Any]
    pins: Sequence[str] = ()
    may_write: Sequence[str] = ()
    attributes: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(module: Any) -> Subject:
        name, defined = module.__file__, vars(module)
        for key in ("reference", "get_inputs", "kernel"):
            value = defined.get(key)
            if value is None and key != "kernel":
                raise Refusal("unavailable", f"{name} does not define `{key}`")
            if not (
                value is None or callable(value) or (key == "reference" and type(value) is str)
            ):
                raise Refusal("unavailable", f"`{key}` in {name} is no function or module")
        options = {
            key: defined[key] for key in ("pins", "may_write", "attributes") if key in defined
        }
        options = {key: [one] if type(one) is str else one for key, one in options.items()}
        return Subject(name, defined.get("kernel"), module.reference, module.get_inputs, **options)

    @functools.cached_property
    def weight_names(self) -> dict[str, str]:
        return _pair_weights(self.kernel, self.reference)

    def example(self, seed: int) -> dict[str, Any]:
        """The inputs by name."""
        seed_all(seed)
        try:
            with torch.enable_grad():
                inputs = self.get_inputs()
        except Exception as error:
            message = f"get_inputs() raised {error!r}{place_of(error, self.name)}"
            raise Refusal("unavailable", message) from error
        inputs = [*inputs] if isinstance(inputs, (list, tuple)) else [inputs]
        if not any(True for _ in values.tensors_in(inputs)):
            raise Refusal("unavailable", f"the example of {self.name} holds no tensor")
        for function in (self.reference, self.kernel):
            if len(names := _parameter_names(function)) >= len(inputs):
                return dict(zip(names, inputs))
        return {f"input_{i}": value for i, value in enumerate(inputs)}

    def weights(self) -> dict[str, torch.Tensor]:
        """Those that probes may change: the reference's, under the kernel's names."""
        known = dict(self.reference.named_parameters()) if self.weight_names else {}
        return {own: known[name] for own, name in self.weight_names.items() if name in known}

    def with_weights(self, is_kernel: bool, weights: dict[str, torch.Tensor]) -> Any:
        """The kernel or the reference as a function, which changes no module's buffers."""
        target = self.kernel if is_kernel else self.reference
        if not isinstance(target, torch.nn.Module):
            return target
        if not self.weight_names:
            state = {name: x.clone() for name, x in target.named_buffers()}
        else:
            buffers, first = dict(self.reference.named_buffers()), next(iter(weights), "")
            before = self.weights().get(first)
            state = {}
            for own, name in self.weight_names.items():
                value = weights[own] if own in weights else buffers[name].clone()
                if before is not None and own not in weights and value.dtype == before.dtype:
                    value = value.to(weights[first].dtype)
                state[own if is_kernel else name] = value
        return lambda *args: torch.func.functional_call(target, state, args)
