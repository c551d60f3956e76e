"""Records functions that optape.api decorated before optape.recording() began.

The decorator returned them unchanged, and the program holds them under any number of names. So for
the time of the recording, each function's own code is replaced by a call of its wrapper.
"""

from __future__ import annotations

import contextlib
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

from optape._functions import declarations, wrapping
from optape._hook.session import Session

_PLACEHOLDER = "the wrapper"


def _code_that_calls(wrapper: Callable[..., Any], like: types.CodeType) -> types.CodeType:
    # A function can only be given code with as many free variables as it has.
    cells = ", ".join(f"cell_{i}" for i in range(len(like.co_freevars)))
    source = f"""
def outer({cells}):
    def forward(*args, **kwargs):
        wrapper = {_PLACEHOLDER!r}
        return wrapper(*args, **kwargs)
        return [{cells}]
"""
    module = compile(source, __file__, "exec")
    outer = next(one for one in module.co_consts if isinstance(one, types.CodeType))
    code = next(one for one in outer.co_consts if isinstance(one, types.CodeType))
    constants = tuple(wrapper if one == _PLACEHOLDER else one for one in code.co_consts)
    return code.replace(co_consts=constants, co_name=like.co_name)


@contextlib.contextmanager
def _redirected(function: Any) -> Iterator[None]:
    code = function.__code__
    twin = types.FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    twin.__module__ = function.__module__
    vars(twin).update(vars(function))
    wrapper = wrapping.wrap_decorated(twin, declarations.declaration_of(function))
    if wrapper is not twin:
        function.__code__, function.__wrapped__ = _code_that_calls(wrapper, code), twin
    del declarations.unwrapped[function]
    try:
        yield
    finally:
        function.__code__ = code
        vars(function).pop("__wrapped__", None)
        vars(function).update(vars(twin))
        declarations.unwrapped[function] = None


@contextlib.contextmanager
def honoured(session: Session) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for target in [*declarations.unwrapped]:
            if inspect.isfunction(target):
                stack.enter_context(_redirected(target))
            elif isinstance(target, type) or wrapping.is_triton_kernel(target):
                # These are wrapped in place, and their wrappers do nothing outside a recording.
                wrapping.wrap_decorated(target, declarations.declaration_of(target))
                del declarations.unwrapped[target]
            else:
                name = getattr(target, "__name__", type(target).__name__)
                session.note(
                    f"{name} is not recorded, since it is no plain function and was decorated "
                    "before optape.recording(); decorate it within the block"
                )
        yield
