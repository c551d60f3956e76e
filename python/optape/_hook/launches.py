"""Lists each launch that bypasses the dispatcher as an unchecked call, so coverage counts it."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from optape._hook import imports, mode, state, watching
from optape._hook.operators import Operator

Hide = Callable[[Callable[..., Any]], None]

_TRITON = Operator(
    "triton.launch", "opaque", "Triton kernels are not seen; name one in --hook, and use --bind"
)
# Triton's IR gives a product its precision whatever the type, but it only applies to f32.
_REDUCED_F32_PRODUCT = re.compile(
    r"tt\.dot .*inputPrecision = (tf32|bf16x3)\b[^:]*: tensor<[\dx]+xf32"
)


def install(hide: Hide) -> None:
    hide(_Launcher.__call__)
    for module, patch in (
        ("torch.cuda.graphs", functools.partial(_watch_graphs, "CUDAGraph", "CUDA")),
        ("torch.xpu.graphs", functools.partial(_watch_graphs, "XPUGraph", "XPU")),
        ("torch.mtia.mtia_graph", functools.partial(_watch_graphs, "MTIAGraph", "MTIA")),
        ("torch_npu.npu.graphs", functools.partial(_watch_graphs, "NPUGraph", "NPU")),
        ("torch.accelerator.graphs", functools.partial(_watch_graphs, "Graph", "device")),
        ("triton.runtime.autotuner", functools.partial(_spare_trials, "Autotuner", "_bench")),
        (
            "torch._inductor.runtime.triton_heuristics",
            functools.partial(_spare_trials, "CachingAutotuner", "bench"),
        ),
        (
            "torch._inductor.select_algorithm",
            functools.partial(_spare_trials, "AlgorithmSelectorCache", "__call__"),
        ),
        ("triton.runtime.jit", _watch_jit),
        ("triton.runtime.interpreter", _watch_interpreter),
        ("triton.compiler.compiler", _watch_compiled_kernels),
    ):
        imports.when_imported(module, functools.partial(_try_to, patch, hide))


def _try_to(patch: Callable[[Any, Hide], None], hide: Hide, module: Any) -> None:
    try:
        patch(module, hide)
    except AttributeError as error:
        if state.session is not None:
            state.session.note(f"launches through {module.__name__} are not counted: {error}")


def _listed(operator: Operator, launch: Callable[[], Any], arguments: tuple[Any, ...]) -> Any:
    if state.session is None or not mode.is_on_stack():
        return launch()
    state.session.note(operator.remark)
    results: list[Any] = []

    def run(*_: object) -> None:
        # What a launch does within, such as the interpreter's copies, is part of that one call.
        with mode.left_off():
            results.append(launch())

    mode.run_and_record(operator, run, arguments, {})
    return results[0]


def _watch_graphs(class_name: str, device: str, module: Any, hide: Hide) -> None:
    graph_class = getattr(module, class_name)
    replay = graph_class.replay
    remark = (
        f"the kernels of a {device} graph replay are not seen; "
        f"run without {device} graphs to check them"
    )
    operator = Operator(f"{device.lower()}_graph.replay", "opaque", remark)

    @functools.wraps(replay)
    def listed(*args: Any, **kwargs: Any) -> Any:
        return _listed(operator, lambda: replay(*args, **kwargs), ())

    hide(listed)
    graph_class.replay = listed


def _spare_trials(class_name: str, method: str, module: Any, hide: Hide) -> None:
    """Recording an autotuner's trials would change their times, and so which one wins."""
    tuner_class = getattr(module, class_name)
    tune = getattr(tuner_class, method)

    @functools.wraps(tune)
    def unrecorded(*args: Any, **kwargs: Any) -> Any:
        outer, state.thread.is_tuning = state.thread.is_tuning, True
        try:
            with mode.left_off():
                return tune(*args, **kwargs)
        finally:
            state.thread.is_tuning = outer

    hide(unrecorded)
    setattr(tuner_class, method, unrecorded)


def _list_runs(kernel_class: Any, hide: Hide) -> None:
    """`kernel[grid](...)` ends in `run`."""
    run = kernel_class.run

    @functools.wraps(run)
    def listed(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("warmup"):
            return run(self, *args, **kwargs)  # It only compiles.
        named = [value for name, value in kwargs.items() if name not in ("grid", "warmup")]
        return _listed(_TRITON, lambda: run(self, *args, **kwargs), (*args, *named))

    hide(listed)
    kernel_class.run = listed


def _watch_jit(module: Any, hide: Hide) -> None:
    _list_runs(module.JITFunction, hide)


def _watch_interpreter(module: Any, hide: Hide) -> None:
    _list_runs(module.InterpretedFunction, hide)
    multiply = module.InterpreterBuilder.create_dot

    @functools.wraps(multiply)
    def watched(self: Any, a: Any, b: Any, addend: Any, precision: Any, *rest: Any) -> Any:
        # The interpreter does not round, but a kernel gets the same budget here as on a GPU.
        watching.launches.with_tf32 += a.dtype.is_fp32() and precision.name in ("TF32", "BF16x3")
        return multiply(self, a, b, addend, precision, *rest)

    module.InterpreterBuilder.create_dot = watched


class _Launcher:
    """Stands for the launcher of a compiled kernel, whose attributes Inductor also reads."""

    def __init__(self, launch: Any, uses_tf32: bool) -> None:
        self._launch, self._uses_tf32 = launch, uses_tf32

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        watching.launches.with_tf32 += self._uses_tf32 and not state.thread.is_tuning
        tensors = tuple(value for value in args if hasattr(value, "data_ptr"))
        return _listed(_TRITON, lambda: self._launch(*args, **kwargs), tensors)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._launch, name)


def _watch_compiled_kernels(module: Any, hide: Hide) -> None:
    """Every launch on a device ends in a CompiledKernel's `run`, with or without a JITFunction."""
    # It is a property since Triton 3.5, and was an attribute before.
    own = vars(module.CompiledKernel).get("run")

    def get(kernel: Any) -> _Launcher:
        kept = vars(kernel)
        if "_optape_uses_tf32" not in kept:
            stages = kept.get("asm", {})
            source = stages.get("ttir") or stages.get("ttgir", "")
            kept["_optape_uses_tf32"] = bool(_REDUCED_F32_PRODUCT.search(source))
        launch = kept["run"] if "run" in kept or own is None else own.__get__(kernel)
        return _Launcher(launch, kept["_optape_uses_tf32"])

    def put(kernel: Any, launch: Any) -> None:
        vars(kernel)["run"] = launch

    hide(get)
    module.CompiledKernel.run = property(get, put)
