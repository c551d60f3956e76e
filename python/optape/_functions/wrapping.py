"""Wraps functions, methods, classes and Triton kernels."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from optape._functions.calls import Function
from optape._functions.declarations import NOTHING, Declaration, declaration_of, declare
from optape._functions.objects import context_role
from optape._library import OptapeError


def is_triton_kernel(target: object) -> bool:
    is_tritons = any(kind.__module__.startswith("triton.") for kind in type(target).__mro__)
    return is_tritons and hasattr(target, "run") and hasattr(target, "fn")


def python_function_of(kernel: Any) -> Any:
    """Autotuners and heuristics wrap a kernel, which wraps its source."""
    while not inspect.isfunction(kernel):
        kernel = kernel.fn
    return kernel


def _is_wrapped(target: object) -> bool:
    # functools.wraps copies attributes, so the mark has to be the function itself.
    return getattr(target, "_optape_wrapper", None) is target


def _marked(wrapper: Any) -> Any:
    wrapper._optape_wrapper = wrapper
    return wrapper


def _is_compiling() -> bool:
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return compiler is not None and bool(compiler.is_dynamo_compiling())


def _described(module: str, name: str, target: Any, declaration: Declaration) -> Function:
    function = Function(module, name, target, declaration)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in function.parameters.values())
    for role, names in declaration.arguments.items():
        for name in names if isinstance(names, (list, tuple)) else [names]:
            is_known = role == "ignore" or name in function.parameters
            if not is_known and function.parameters and not takes_any:
                raise OptapeError(f"{function.op} has no parameter '{name}' to be its {role}")
    return function


class _Proxy:
    """Stands for a callable that is no plain function, and is like it in all but being called."""

    def __init__(self, target: Any, recorded: Callable[..., Any], name: str) -> None:
        vars(self).update(__wrapped__=target, _recorded=recorded, _name=name)
        vars(self).update(__doc__=target.__doc__, __module__=getattr(target, "__module__", None))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._recorded(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["__wrapped__"], name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return types.MethodType(self, instance) if binds else self

    def __reduce__(self) -> str:
        return str(self._name)


def _wrap_function(target: Callable[..., Any], module: str, name: str) -> Any:
    function = _described(module, name, target, declaration_of(target))

    @functools.wraps(target)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return target(*args, **kwargs)
        return function.call(target, args, kwargs)

    return _marked(recorded if inspect.isfunction(target) else _Proxy(target, recorded, name))


def _wrap_kernel(kernel: Any, module: str, name: str) -> None:
    """`kernel[grid](...)` ends in its `run`."""
    run = kernel.run
    if _is_wrapped(run):
        return
    function = _described(module, name, python_function_of(kernel), declaration_of(kernel))

    def launch(*args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        start = functools.partial(run, grid=grid, warmup=warmup)
        if warmup:
            return start(*args, **kwargs)
        try:
            sizes = grid(function.named(args, kwargs)) if callable(grid) else grid
        except KeyError:
            sizes = grid  # It needs what an autotuner has yet to choose.
        return function.call(start, args, kwargs, {"launch.grid": sizes})

    kernel.run = _marked(launch)


def wrap(target: Any, module: str, name: str) -> Any:
    """Returns what is to stand in the place of anything but a class."""
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(wrap(target.__func__, module, name))
    if isinstance(target, property):
        return target.getter(wrap(target.fget, module, name))
    # These compute after they have returned.
    deferring = (
        inspect.isgeneratorfunction,
        inspect.iscoroutinefunction,
        inspect.isasyncgenfunction,
    )
    if not (callable(target) or is_triton_kernel(target)) or any(
        test(target) for test in deferring
    ):
        return target
    if is_triton_kernel(target):
        _wrap_kernel(target, module, name)
        return target
    return target if _is_wrapped(target) else _wrap_function(target, module, name)


def methods_of(kind: type) -> list[str]:
    """The public ones that it defines itself."""
    kinds = (staticmethod, classmethod, functools.partialmethod)
    return [
        name
        for name, value in vars(kind).items()
        if (name in ("__init__", "__call__") or not name.startswith("_"))
        and (inspect.isfunction(value) or isinstance(value, kinds))
    ]


def wrap_methods(kind: type, module: str, name: str, methods: list[str]) -> None:
    """Also its constructor and plan, without which a method can be neither judged nor run."""
    for method in {*methods, "__init__", *filter(context_role, dir(kind))}:
        target = inspect.getattr_static(kind, method)
        if isinstance(target, functools.partialmethod):
            target = getattr(kind, method)
        if inspect.isfunction(getattr(target, "__func__", target)):
            setattr(kind, method, wrap(target, module, f"{name}.{method}"))


def wrap_decorated(target: Any, declaration: Declaration) -> Any:
    source = python_function_of(target) if is_triton_kernel(target) else target
    source = source.fget if isinstance(source, property) else getattr(source, "__func__", source)
    module = getattr(source, "__module__", None) or "unknown"
    name = getattr(source, "__qualname__", type(source).__name__).rpartition("<locals>.")[2]
    if inspect.isbuiltin(source):
        name = source.__name__
    if not isinstance(target, type):
        return wrap(target, module, name)
    methods = methods_of(target)
    for method in {"forward", "__call__", "run"} & {*methods}:
        if declaration_of(vars(target)[method]) is NOTHING:
            declare(vars(target)[method], declaration)
    wrap_methods(target, module, name, methods)
    return target
