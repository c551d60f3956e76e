"""Runs Triton kernels in Triton's interpreter when their tensors are on the CPU."""

from __future__ import annotations

import functools
import importlib
import re
import sys
import types
from typing import Any

import torch

from optape._graphs.graph import leaves
from optape._hook import imports, launches

_LIBDEVICE = (
    *("tanh", "rsqrt", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "erf", "pow"),
    *("sin", "cos", "floor", "ceil", "fast_expf", "fast_logf", "fast_tanhf"),
)


class Usage:
    """What the interpreter has done since these were reset."""

    steps = 0  # Loads and program instances, by which its time can be told.
    has_bf16 = False


@functools.cache
def install() -> None:
    launches.install(lambda _: None)
    imports.when_imported("triton.runtime.interpreter", _count_steps)
    imports.when_imported("triton.runtime.interpreter", _type_floats)
    imports.when_imported("triton.runtime.interpreter", _compute_in_bf16)
    imports.when_imported("triton.language.extra.libdevice", _stand_in_for_libdevice)
    imports.when_imported("triton.runtime.jit", _interpret_on_cpu)
    imports.when_imported("triton.runtime.autotuner", _skip_tuning)


def _tensors_in(*arguments: Any) -> list[torch.Tensor]:
    return [x for x in leaves(arguments) if isinstance(x, torch.Tensor)]


def _is_on_cpu(*arguments: Any) -> bool:
    tensors = _tensors_in(*arguments)
    return bool(tensors) and all(x.is_cpu for x in tensors)


def _count_steps(module: Any) -> None:
    def counting(method: Any) -> Any:
        def counted(*args: Any, **kwargs: Any) -> Any:
            Usage.steps += 1
            return method(*args, **kwargs)

        return counted

    for name in ("create_masked_load", "set_grid_idx"):
        setattr(module.InterpreterBuilder, name, counting(getattr(module.InterpreterBuilder, name)))


def _compute_in_bf16(module: Any) -> None:
    """The interpreter holds bf16 as uint16, and would compute on those integers."""
    tl, builder = module.tl, module.InterpreterBuilder

    def is_bf16(value: Any) -> bool:
        return isinstance(value, module.TensorHandle) and value.dtype.scalar == tl.bfloat16

    def widened(value: Any) -> Any:
        if not is_bf16(value):
            return value
        return module.TensorHandle((value.data.astype("uint32") << 16).view("float32"), tl.float32)

    def narrowed(data: Any) -> Any:
        bits = torch.tensor(data).bfloat16().view(torch.int16).numpy().view("uint16")
        return module.TensorHandle(bits, tl.bfloat16)

    def computing(method: Any, typed_by: int) -> Any:
        def computed(self: Any, *args: Any) -> Any:
            result = method(self, *map(widened, args))
            is_narrow = is_bf16(args[typed_by]) and result.data.dtype.kind == "f"
            return narrowed(result.data) if is_narrow else result

        return computed

    def casting(method: Any) -> Any:
        def cast(self: Any, source: Any, wanted: Any, *rounding: Any) -> Any:
            if wanted.scalar != tl.bfloat16:
                return method(self, widened(source), wanted, *rounding)
            if source.dtype.scalar.is_fp8() or "RTZ" in str(rounding):
                return method(self, source, wanted, *rounding)
            return narrowed(widened(source).data.astype("float32"))

        return cast

    def refusing(method: Any) -> Any:
        def refused(self: Any, *args: Any) -> Any:
            Usage.has_bf16 |= any(is_bf16(getattr(x, "handle", x)) for x in leaves(args))
            return method(self, *args)

        return refused

    typed_by = {"ternary_op": 2, "create_fma": 2, "create_dot": 2}
    for name in ("binary_op", "unary_op", "create_erf", "create_rsqrt", *typed_by):
        setattr(builder, name, computing(getattr(builder, name), typed_by.get(name, 0)))
    for name in ("cast_impl", "create_fp_to_fp"):
        setattr(builder, name, casting(getattr(builder, name)))
    builder.get_bf16 = lambda _, value: narrowed([float(value)])
    builder.create_atomic_rmw = refusing(builder.create_atomic_rmw)
    module.ReduceScanOpInterface.apply = refusing(module.ReduceScanOpInterface.apply)


def _type_floats(module: Any) -> None:
    """A compiled kernel gets a float argument as an f32 tensor, and may call its methods."""
    convert = module._implicit_cvt

    def converted(value: Any) -> Any:
        if type(value) is not float:
            return convert(value)
        handle = module.TensorHandle(module.np.float32([value]), module.tl.float32)
        return module.tl.tensor(handle, module.tl.float32)

    module._implicit_cvt = converted


def _stand_in_for_libdevice(module: Any) -> None:
    """The interpreter has none of its functions. A compiler finds its own by their names."""

    def standing_in(original: Any) -> Any:
        @functools.wraps(original)
        def interpreted(*args: Any) -> Any:
            shown = next(x for x in args if hasattr(x, "handle"))
            values = [
                torch.tensor(x.handle.data) if hasattr(x, "handle") else getattr(x, "value", x)
                for x in args
            ]
            name = re.sub(r"fast_(\w+)f", r"\1", original.__name__)
            data = getattr(torch, name)(*values).numpy().astype(shown.handle.data.dtype)
            return type(shown)(type(shown.handle)(data, shown.handle.dtype), shown.type)

        return interpreted

    originals = [getattr(module, name) for name in _LIBDEVICE if hasattr(module, name)]
    stand_ins = {id(original): standing_in(original) for original in originals}
    # The kernel's modules may have imported them by name already.
    for names in [getattr(one, "__dict__", {}) for one in [*sys.modules.values()]]:
        if type(names) is dict:
            names.update({k: stand_ins[id(v)] for k, v in [*names.items()] if id(v) in stand_ins})


def _interpret_on_cpu(module: Any) -> None:
    """For kernels that were decorated without TRITON_INTERPRET, as under pytest."""
    run = module.JITFunction.run

    def interpreted(kernel: Any) -> Any:
        return importlib.import_module("triton.runtime.interpreter").InterpretedFunction(kernel.fn)

    def launch(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_on_cpu(args, kwargs):
            return run(kernel, *args, **kwargs)
        with module.knobs.runtime.scope():
            module.knobs.runtime.interpret = True
            return interpreted(kernel).run(*args, **kwargs)

    def bound(kernel: Any, owner: Any, _: Any = None) -> Any:
        is_method = (
            type(owner).__module__ == "triton.language.core" and module.knobs.runtime.interpret
        )
        return types.MethodType(kernel, owner) if is_method else kernel

    module.JITFunction.run, module.JITFunction.__get__ = launch, bound
    module.JITFunction.__call__ = lambda kernel, /, *a, **k: interpreted(kernel)(*a, **k)


def _skip_tuning(module: Any) -> None:
    """Timing needs a GPU, so all configurations tie and the first is taken."""
    bench = module.Autotuner._bench

    def timed(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return [0.0] * 3 if _is_on_cpu(args, kwargs) else bench(self, *args, **kwargs)

    module.Autotuner._bench = timed
