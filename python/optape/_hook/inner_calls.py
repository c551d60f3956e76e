"""Watches compiled code from within: its calls of libraries, and which kernel wrote what.

src/oracle/cuts.cc judges the graph in parts, between the operands that are recorded here.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from optape._graphs.graph import leaves
from optape._hook import operators, state
from optape._hook.tensors import why_unreadable
from optape._hook.unobserved import unobserved

# Beyond this the rest of a graph is judged as one part, to bound the memory of a recording.
_MOST_BYTES = 1 << 30
_PRODUCTS = re.compile(r"mm|bmm|addmm|baddbmm|convolution(_backward)?|.*attention.*")
_OPERANDS = re.compile(r"mat[12]|batch[12]|input|weight|grad_out(put|_)?|query|key|value")
_CPP_KERNEL = re.compile(r"^(\w+) = async_compile\.cpp_pybinding\(\[(.*?)\]", re.MULTILINE)


class _Thread(threading.local):
    watcher: InnerCalls | None = None


_thread = _Thread()


def _address(tensor: torch.Tensor) -> int:
    return 0 if why_unreadable(tensor) else int(tensor.untyped_storage().data_ptr())


class InnerCalls(TorchDispatchMode):
    """Takes the recording mode's place for one run of a graph."""

    supports_higher_order_operators = True

    def __init__(self, inputs: dict[str, Any], custom: Collection[str], draws: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[list[Any]] = []
        tensors = {n: x for n, x in inputs.items() if isinstance(x, torch.Tensor)}
        addresses = [_address(x) for x in tensors.values()]
        # Inputs that share memory cannot be told apart by it.
        self._inputs = {a: n for a, n in zip(addresses, tensors) if addresses.count(a) == 1}
        self._custom, self._draws = custom, draws
        # By address: the kernels that led to its content since the last product, the latest first.
        self._writers: dict[int, list[str]] = {}
        self._bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # The backward graph is compiled at its first run.

    def watch(self, run: Callable[[], Any]) -> Any:
        outer, _thread.watcher = _thread.watcher, self
        try:
            with self:
                return run()
        finally:
            _thread.watcher = outer

    def writer_of(self, tensor: Any) -> str:
        is_tensor = isinstance(tensor, torch.Tensor)
        last, *earlier = self._writers.get(_address(tensor) if is_tensor else 0) or [""]
        return last + (f" (after {', '.join(earlier)})" if earlier else "")

    def note_launch(self, kernel: str, args: tuple[Any, ...], is_output: list[bool]) -> None:
        pairs = [(_address(x), out) for x, out in zip(args, is_output) if hasattr(x, "stride")]
        earlier = [name for a, out in pairs if not out for name in self._writers.get(a, ())]
        for address in (address for address, out in pairs if out):
            self._note_write(address, [*dict.fromkeys([kernel, *earlier])][:3])

    def _note_write(self, address: int, kernels: list[str]) -> None:
        self._writers[address] = kernels
        self._inputs.pop(address, None)

    def _copy(self, tensor: Any) -> Any:
        if not isinstance(tensor, torch.Tensor) or why_unreadable(tensor):
            return None
        self._bytes += tensor.nbytes
        with unobserved():
            return tensor.to("cpu", copy=True)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if types or not isinstance(func, torch._ops.OpOverload):
            return func(*args, **kwargs)
        if str(func) in self._custom:
            return self._run_custom(func, args, kwargs)
        name = func.overloadpacket.__name__ if func.namespace == "aten" else ""
        if _PRODUCTS.fullmatch(name) and self._bytes < _MOST_BYTES:
            named = dict(zip((one.name for one in func._schema.arguments), args))
            tensors = [
                x
                for key, x in named.items()
                if _OPERANDS.fullmatch(key) or (key == "self" and "add" not in name)
            ]
            operands = [self._inputs.get(_address(x)) or self._copy(x) for x in tensors]
            self.calls.append([str(func), operands, [*map(self.writer_of, tensors)], [], False])
        result = func(*args, **kwargs)
        if name == "randint" and self._draws:
            self.calls.append([str(func), [], [], [self._copy(result)], False])
        if name and not func.is_view:
            for tensor in leaves(result):
                if isinstance(tensor, torch.Tensor):
                    self._note_write(_address(tensor), [])
        return result

    def _run_custom(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        operator = operators.from_schema(func)
        named = operator.named(args, kwargs)
        inputs = [
            (x, name in operator.written)
            for name, value in named.items()
            for x in leaves(value)
            if isinstance(x, torch.Tensor)
        ]
        before = [self._copy(x) if is_written else None for x, is_written in inputs]
        kernels = [self.writer_of(x) for x, _ in inputs]
        # The operator is a call of its own too, which --bind can give a reference.
        assert state.mode is not None
        result = state.mode.__torch_dispatch__(func, (), args, kwargs)
        # Its other inputs are read now. If the compiler let one share memory with an output, the
        # operator has not read what it should have.
        operands = [self._copy(x) if old is None else old for (x, _), old in zip(inputs, before)]
        results = [] if result is None else leaves(result)
        outputs = results + [x for x, w in inputs if w and not any(x is y for y in results)]
        self.calls.append([str(func), operands, kernels, [*map(self._copy, outputs)], False])
        for tensor in outputs:
            if isinstance(tensor, torch.Tensor):
                self._note_write(_address(tensor), [])
        return result


def _announcing(name: str, launch: Callable[..., Any], is_output: list[bool]) -> Callable[..., Any]:
    def announced(*args: Any, **kwargs: Any) -> Any:
        if _thread.watcher is not None:
            _thread.watcher.note_launch(name, args, is_output)
        return launch(*args, **kwargs)

    return announced


def is_watching() -> bool:
    return _thread.watcher is not None


def name_kernels(compiled: Any) -> None:
    """Makes each kernel of one of Inductor's modules announce its launches, once."""
    call = compiled.current_callable
    names = getattr(getattr(call, "__func__", call), "__globals__", {})
    if "assert_size_stride" not in names or "_optape_has_named_kernels" in names:
        return
    names["_optape_has_named_kernels"] = True
    for name, types in _CPP_KERNEL.findall(getattr(compiled, "source_code", "")):
        if callable(names.get(name)):
            is_output = ["const" not in one for one in types.split(",")]
            names[name] = _announcing(name, names[name], is_output)
    for name, kernel in [*names.items()]:
        if not isinstance(kernel, type) and "triton_meta" in getattr(kernel, "__dict__", ()):
            is_output = ["out_ptr" in one for one in kernel.triton_meta["signature"]]
            kernel.run = _announcing(name, kernel.run, is_output)
