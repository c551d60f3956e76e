"""A dispatch mode that writes down the operators of some code as a graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._higher_order_ops.out_dtype import out_dtype, out_dtype_dense
from torch._subclasses.fake_tensor import FakeTensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from optape import _wire
from optape._graphs.graph import CONSTANT_PREFIX, Graph, UntraceableError, leaves
from optape._graphs.memory import Layout, Memory
from optape._hook import operators
from optape._hook.operators import Operator
from optape._hook.tensors import encode_symbol, has_own_dispatch, is_wrapper
from optape._wire import Json

_operator_of = functools.cache(operators.from_schema)
# What they give depends on where the elements lie, so it is read from the memory.
_READS_MEMORY = ("as_strided", "as_strided_")


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@contextlib.contextmanager
def _untraced() -> Iterator[None]:
    with torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


class Tracer(TorchDispatchMode):
    """It never disturbs the code: what it cannot trace makes `graph` raise, later."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes: list[Json] = []
        self.line = ""
        self.problem = ""
        self.reads_values = False  # It took an integer or a truth value out of a tensor.
        self.constants: dict[str, torch.Tensor] = {}
        self._inputs: dict[str, torch.Tensor] = {}
        self._memories: dict[StorageWeakRef, Memory] = {}
        self._before_writes: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._backward_lines: dict[int, str] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # PyTorch's own wrapper would import Dynamo.

    def declare(self, name: str, tensor: torch.Tensor) -> None:
        """Makes a tensor an input, which stands for the call's argument of this name."""
        try:
            key = self._key(tensor)
        except UntraceableError as error:
            self.refuse(str(error))
            return
        self._inputs[name] = tensor
        self.nodes.append({"input": name, "shape": list(tensor.shape)})
        memory = self._memories.setdefault(key, Memory(is_outside=True))
        memory.put_beneath(Layout.of(tensor), {"node": [len(self.nodes) - 1, 0]})

    def refuse(self, problem: str) -> None:
        self.problem = self.problem or problem

    def graph(self, outputs: Sequence[Any], labels: Sequence[str] = ()) -> Graph:
        """Its writes are those to declared inputs. Raises UntraceableError."""
        if self.problem:
            raise UntraceableError(self.problem)
        values = [self.encode(output) for output in outputs]
        writes = {
            name: self.value_of(tensor)
            for name, tensor in self._inputs.items()
            if name not in self.constants and self._memories[self._key(tensor)].is_written
        }
        return Graph(self.nodes, values, writes, self.constants, labels).pruned()

    def undo_writes(self) -> None:
        """Restores the constants, which are the program's own tensors."""
        with _untraced():
            for tensor, before in reversed(self._before_writes):
                tensor.data.copy_(before)
        self._before_writes.clear()

    def encode(self, value: Any) -> Json:
        def encode_other(other: Any) -> Json:
            if isinstance(other, torch.Tensor):
                return self.value_of(other)
            symbol = encode_symbol(other)
            if "object" in symbol:
                raise UntraceableError(f"it uses a {symbol['object']}")
            return symbol

        return _wire.encode(value, encode_other)

    def value_of(self, tensor: torch.Tensor) -> Json:
        memory, layout = self._memories.get(self._key(tensor)), Layout.of(tensor)
        is_known = memory is not None and (layout in memory.views or not memory.is_outside)
        if not is_known and (memory is None or not memory.is_written):
            if isinstance(tensor, FakeTensor) or tensor.is_meta:
                if memory is None:
                    raise UntraceableError("it uses a tensor that no operator made")
            else:
                name = f"{CONSTANT_PREFIX}{len(self.constants)}"
                self.constants[name] = tensor
                self.declare(name, tensor)
        return self._memories[self._key(tensor)].read(layout, self.add_node)

    def add_node(self, op: str, arguments: dict[str, Json], *results: Any, **more: Any) -> Json:
        """`results` are their dtypes, or None. Returns the first."""
        dtypes = [None if dtype is None else _name_of(dtype) for dtype in results]
        node = {"op": op, "arguments": arguments, "dtypes": dtypes, **more}
        backward = torch._C._current_autograd_node()
        if backward is None:
            self._backward_lines.setdefault(torch._C._autograd._get_sequence_nr() - 1, self.line)
        line = self._backward_lines.get(backward._sequence_nr(), "") if backward else self.line
        self.nodes.append({**node, "line": line} if line else node)
        return {"node": [len(self.nodes) - 1, 0]}

    def set_value(self, tensor: torch.Tensor, value: Json, is_write: bool = False) -> None:
        key, layout = self._key(tensor), Layout.of(tensor)
        if key not in self._memories:
            self._memories[key] = Memory(is_outside=False)
            self._memories[key].put(layout, value)
        elif is_write:
            self._memories[key].write(layout, value)
        else:
            self._memories[key].views.setdefault(layout, value)

    @staticmethod
    def _key(tensor: torch.Tensor) -> StorageWeakRef:
        is_subclass = has_own_dispatch(type(tensor)) and not isinstance(tensor, FakeTensor)
        if is_subclass or tensor.is_nested or tensor.layout != torch.strided:
            raise UntraceableError("it uses a sparse or nested tensor, or a subclass")
        if _name_of(tensor.dtype) not in _wire.DTYPES or tensor._is_zerotensor():
            raise UntraceableError(f"it uses a tensor of {_name_of(tensor.dtype)}, or a lazy zero")
        return StorageWeakRef(tensor.untyped_storage())

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is out_dtype:
            with self:
                return out_dtype_dense(*args, **kwargs)
        if isinstance(func, torch._ops.OpOverload) and any(map(is_wrapper, types)):
            return NotImplemented  # It turns the call into calls on the tensors within it.
        if not isinstance(func, torch._ops.OpOverload):
            self.refuse(f"it uses the higher-order operator {func.name()}")
        elif func.namespace == "prims" and (in_aten := getattr(func, "impl_aten", None)):
            # The oracle knows ATen's operators, and each of PyTorch's prims is made of those.
            with self:
                return in_aten(*args, **kwargs)
        finish = None
        if not self.problem and _operator_of(func).is_listed:
            with self._noting_problems():
                finish = self._begin(_operator_of(func), args, kwargs)
        result = self.run(func, args, kwargs)
        if finish is not None:
            with self._noting_problems():
                finish(result)
        return result

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    @contextlib.contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            with torch._C.DisableTorchFunction():
                yield
        except (UntraceableError, RuntimeError) as error:
            self.refuse(str(error).partition("\n")[0])

    def begin_random(self, operator: Operator, arguments: dict[str, Any]) -> Callable[[Any], None]:
        raise UntraceableError("its output is random")

    def _begin(
        self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[Any], None]:
        """Reads the arguments before the operator changes them. Returns what adds its node."""
        arguments = operator.named(args, kwargs)
        role, name = operator.role_for(arguments), operator.base_name
        if role == "collective":
            raise UntraceableError(f"it holds the collective {operator.name}")
        if role in ("random", "random_fill"):
            return self.begin_random(operator, arguments)
        if name in ("set_", "resize_", "resize_as_"):
            raise UntraceableError(f"it changes a tensor's memory with {name}")
        if role == "allocation":
            return functools.partial(self._allocate, arguments.get("self"), name)
        written = [n for n in operator.written if arguments[n] is not None and role != "view"]
        encoded = {**operator.context}
        for key, value in arguments.items():
            is_buffer = key in operator.unneeded and key != "self"
            encoded[key] = _without_data(value) if is_buffer else self.encode(value)
        changed = [tensor for key in written for tensor in leaves(arguments[key])]
        for tensor in changed:
            self._prepare_write(tensor)
        if name in _READS_MEMORY:
            return self.value_of
        op = "optape.bits" if operator.name == "aten.view.dtype" else operator.name
        return functools.partial(self._add_call, op, encoded, written, changed)

    def _prepare_write(self, tensor: torch.Tensor) -> None:
        if self._key(tensor) not in self._memories:
            self.value_of(tensor)
        is_real = not (isinstance(tensor, FakeTensor) or tensor.is_meta)
        key = self._key(tensor)
        if is_real and any(self._key(one) == key for one in self.constants.values()):
            with _untraced():
                self._before_writes.append((tensor, tensor.clone()))

    def _allocate(self, like: Any, name: str, result: torch.Tensor) -> None:
        size = {"like": self.value_of(like)} if name == "empty_like" else {"size": [*result.shape]}
        self.set_value(result, self.add_node("optape.empty", size, result.dtype))

    def _add_call(
        self, op: str, encoded: Json, written: list[str], changed: list[Any], result: Any
    ) -> None:
        results = [] if result is None else leaves(result)
        outputs = results + [x for x in changed if not any(x is y for y in results)]
        if op.startswith(("aten._local_scalar_dense", "aten.equal", "aten.allclose")):
            # A float would enter the graph with its rounding error, as if it were exact.
            if isinstance(result, (float, complex)):
                raise UntraceableError("it reads a float out of a tensor")
            self.reads_values = True
        dtypes = [x.dtype if isinstance(x, torch.Tensor) else None for x in outputs]
        if not any(dtypes):
            return
        more = {"written": written} if written else {}
        number = self.add_node(op, encoded, *dtypes, **more)["node"][0]
        for i, output in enumerate(outputs):
            if isinstance(output, torch.Tensor):
                is_write = any(output is tensor for tensor in changed)
                self.set_value(output, {"node": [number, i]}, is_write)


def _without_data(buffer: Any) -> Json:
    def describe(tensor: torch.Tensor) -> Json:
        layout = {"dtype": _name_of(tensor.dtype), "shape": [*tensor.shape]}
        return {"tensor": {**layout, "absent": _wire.UNNEEDED}}

    return _wire.encode(buffer, describe)
