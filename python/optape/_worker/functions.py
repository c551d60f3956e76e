"""Runs a library function that a source names. That is a stranger's word, so few are allowed."""

from __future__ import annotations

import enum
import functools
import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from optape._functions import paged_wrappers
from optape._functions.values import is_array, is_workspace, may_be_written
from optape._wire import Json
from optape._worker.refusal import Refusal, import_for_user

# Those with a binding, whose names are ours rather than the source's.
_KNOWN_PACKAGES = ("flashinfer", "mate")
_TORCH_MODULES = ("torch", "torch.nn.functional", "torch._C._nn", "torch.linalg", "torch.fft")


def _refuse(op: str, why: str) -> Refusal:
    return Refusal("unsupported", f"{op} is not run: {why}")


def _lookup(root: Any, names: Sequence[str]) -> Any:
    for name in names:
        is_special = name.startswith("__") and name not in ("__init__", "__call__")
        root = None if is_special else getattr(root, name, None)
    return root


@functools.cache
def _tensor_functions() -> set[int]:
    return {id(function) for function in torch.overrides.get_testing_overrides()}


def _torch_target(module: str, names: Sequence[str]) -> Any:
    owner = _lookup(torch, [*module.split(".")[1:], names[0]])
    if isinstance(owner, type):
        is_layer = owner.__module__.startswith("torch.nn.modules.") and len(names) == 2
        is_allowed = is_layer and names[1] in ("__init__", "forward", "__call__")
        return owner if is_allowed and issubclass(owner, torch.nn.Module) else None
    is_listed = module in (*_TORCH_MODULES, "torch.special") and len(names) == 1
    return owner if is_listed and id(owner) in _tensor_functions() else None


def _subclasses(kind: type) -> Iterator[type]:
    direct: list[type] = kind.__subclasses__()
    for subclass in direct:
        yield subclass
        yield from _subclasses(subclass)


def enum_member(name: str) -> enum.Enum:
    """Of the one class of that name that has been imported."""
    kind, _, member = name.partition(".")
    found = {
        members[member]
        for subclass in _subclasses(enum.Enum)
        if subclass.__name__ == kind and member in (members := getattr(subclass, "__members__", {}))
    }
    if len(found) != 1:
        raise Refusal("unsupported", f"{len(found)} imported enums have the member {name}")
    result: enum.Enum = found.pop()
    return result


def _restored(name: str, value: Any, tuples: Sequence[str], as_numpy: bool) -> Any:
    """With the tuples, dicts and arrays that the function was given."""
    if isinstance(value, torch.Tensor):
        if is_workspace(name):
            value.zero_()
        return value.numpy() if as_numpy else value
    if isinstance(value, torch.dtype) and as_numpy:
        return torch.empty(0, dtype=value).numpy().dtype
    if not isinstance(value, list):
        return value
    if f"Size:{name}" in tuples:
        return torch.Size(value)
    items = [_restored(f"{name}[{i}]", item, tuples, as_numpy) for i, item in enumerate(value)]
    if items and items[-1] is dict:
        return {tuple(key) if isinstance(key, list) else key: item for key, item in items[:-1]}
    return tuple(items) if name in tuples else items


def all_restored(arguments: dict[str, Any], tuples: Sequence[str], as_numpy: bool) -> Any:
    return {name: _restored(name, value, tuples, as_numpy) for name, value in arguments.items()}


def _bound(function: Any, arguments: dict[str, Any], positional: int) -> Callable[[], Any]:
    items = list(arguments.items())
    args = [value for _, value in items[:positional]]
    return functools.partial(function, *args, **dict(items[positional:]))


def _state_of(value: Any) -> Any:
    """Equal for values with the same bits."""
    if isinstance(value, torch.Tensor):
        dense = value.detach().clone(memory_format=torch.contiguous_format).flatten()
        value = dense.view(torch.uint8).cpu().numpy()
    if is_array(value):
        return hashlib.blake2b(value.tobytes()).digest()
    if isinstance(value, (list, tuple, dict)):
        return [_state_of(item) for item in (value.items() if isinstance(value, dict) else value)]
    return repr(value)


class Functions:
    def __init__(self, imports: Sequence[str]) -> None:
        self._imports = imports
        # By process and receiver, with the number of times that each has computed.
        self._objects: dict[tuple[int, int], tuple[Any, int]] = {}

    def _owner(self, module: str, name: str) -> Any:
        """The function, or the class of a method."""
        op, names, package = f"{module}.{name}", name.split("."), module.partition(".")[0]
        if package == "torch":
            owner = _torch_target(module, names)
            if owner is None:
                raise _refuse(op, "it is not one of PyTorch's tensor functions or layers")
            return owner
        if package in getattr(sys, "stdlib_module_names", ("os", "subprocess", "builtins")):
            raise _refuse(op, "Python's own modules hold no kernels")
        is_allowed = any(f"{module}.".startswith(f"{allowed}.") for allowed in self._imports)
        if not is_allowed and package not in _KNOWN_PACKAGES:
            raise _refuse(op, "its module is not named in --allow-import")
        try:
            if is_allowed and "__main__" not in module:
                home = import_for_user(module)
            else:
                home = _lookup(__import__(package), module.split(".")[1:])
        except (Refusal, ImportError) as error:
            raise _refuse(op, str(error)) from error
        owner = source = _lookup(home, names[:1])
        while hasattr(source, "fn"):
            source = source.fn
        if len(names) > 2 or str(getattr(source, "__module__", "")).partition(".")[0] != package:
            raise _refuse(op, f"{package} defines no such function")
        return owner

    def _earlier_call(
        self, role: str, arguments: dict[str, Any], receiver: Any, as_numpy: bool
    ) -> Any:
        """Runs the constructor or the plan that a call carries."""
        prefix = role + "."
        own = {n.removeprefix(prefix): v for n, v in arguments.items() if n.startswith(prefix)}
        op, positional, tuples = own.pop("self")
        module, kind, method = op.rsplit(".", 2)
        owner = self._owner(module, f"{kind}.{method}")
        function = (
            owner if receiver is None else functools.partial(_lookup(owner, [method]), receiver)
        )
        return _bound(function, all_restored(own, tuples, as_numpy), positional)()

    def _receiver(self, call: Json, arguments: dict[str, Any]) -> tuple[Any, bool]:
        how = call["invocation"]
        key = call["process"], how["receiver"]
        if key not in self._objects or how["turn"] == 0:
            if "__init__.self" not in arguments:
                raise _refuse(call["op"], "its object's constructor is not on record")
            self._objects[key] = self._earlier_call("__init__", arguments, None, how["numpy"]), 0
        receiver, turn = self._objects[key]
        self._objects[key] = receiver, turn + 1
        if "plan.self" in arguments:
            self._earlier_call("plan", arguments, receiver, how["numpy"])
        for option in paged_wrappers.OPTIONS if paged_wrappers.is_method(call["op"]) else ():
            if f"state.{option}" in arguments:
                setattr(receiver, f"_{option}", arguments[f"state.{option}"])
        return receiver, turn != how["turn"]

    def resolve(self, call: Json) -> Any:
        """Before anything is built for it."""
        module = call["invocation"]["module"]
        name = call["op"].removeprefix(module + ".")
        function = _lookup(self._owner(module, name), name.split(".")[1:])
        if not callable(function) and "grid" not in call["invocation"]:
            raise _refuse(call["op"], "it is no function")
        return function

    def bind(
        self, function: Any, call: Json, arguments: dict[str, Any]
    ) -> tuple[Callable[[], Any], dict[str, Any], bool]:
        """The call, what it is passed, and whether its object lacks some of its earlier ones."""
        how, lacks_history = call["invocation"], False
        if how["receiver"]:
            receiver, lacks_history = self._receiver(call, arguments)
            function = functools.partial(function, receiver)
        if "grid" in how:
            launch = function[tuple(how["grid"])]

            def function(*args: Any, **kwargs: Any) -> None:
                launch(*args, **kwargs)

        passed = {name: value for name, value in arguments.items() if "." not in name}
        passed = all_restored(passed, how["tuples"], how["numpy"])
        return _bound(function, passed, how["positional"]), passed, lacks_history


def random_state(device: torch.device) -> list[torch.Tensor]:
    own = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return [torch.get_rng_state(), *own]


def watch_writes(passed: dict[str, Any]) -> Callable[[], dict[str, Any]]:
    """Returns a function that gives the arguments which have changed since."""
    before = {name: _state_of(v) for name, v in passed.items() if may_be_written(name, v)}
    return lambda: {n: passed[n] for n, old in before.items() if _state_of(passed[n]) != old}
