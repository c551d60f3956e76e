"""Runs the stored graph of a compiled region: as it is, in float64, or with another rounding."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from optape import _wire
from optape._scalars import SCALAR_FUNCTIONS
from optape._wire import Json
from optape._worker.refusal import Refusal

_PRODUCTS = re.compile(r"aten\.\w*(mm|mv|dot|convolution|attention)")
_SUMS = re.compile(r"(aten|prims)\.(sum|mean|var|cumsum|avg_pool|_adaptive_avg|index_put|scatter_)")
_UNITS = {"tf32": 2.0**-10, "bf16-products": 2.0**-8}


class _Rounding:
    """Rounds float64 values as their recorded types could have: to a grid as fine, but shifted.

    Equal values stay equal, and exact ones exact, so ties, masks and indices are kept.
    """

    def __init__(self, seed: int, coarseness: float, product_unit: float) -> None:
        self._random = torch.Generator().manual_seed(seed)
        self._shift = 1.05 + 0.9 * float(torch.rand((), generator=self._random))
        self._coarseness = coarseness
        self._product_unit = product_unit

    def stored(self, x: Any, dtype: torch.dtype | None) -> Any:
        if dtype is None or not dtype.is_floating_point or not isinstance(x, torch.Tensor):
            return x
        # Elementary functions in f32 and f64 err by a few steps.
        step = torch.finfo(dtype).eps * self._coarseness * (2 if dtype.itemsize > 2 else 0.5)
        fraction, exponent = torch.frexp(x / self._shift)
        moved = torch.ldexp((fraction / step).round() * step, exponent) * self._shift
        is_exact = x == (x.round() if dtype is torch.float64 else x.to(dtype).double())
        return torch.empty_like(x).copy_(x.where(is_exact | ~moved.isfinite(), moved))

    def summed(self, x: Any, is_product: bool, dtype: torch.dtype | None) -> Any:
        """The terms of a sum err apart from each other, which shows where they cancel."""
        if not isinstance(x, torch.Tensor) or not x.is_floating_point():
            return x
        unit = 2.0**-50 if dtype is torch.float64 else 2.0**-21
        if is_product and dtype is torch.float32:
            unit = max(unit, self._product_unit)
        noise = torch.rand(x.shape, dtype=x.dtype, generator=self._random) * 2 - 1
        return x * (1 + noise * unit * self._coarseness)


def _references(value: Json) -> Iterator[int]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
    elif isinstance(value, dict) and "node" in value:
        yield value["node"]


def _widened(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


class GraphRun:
    """`find_operator` and `symbol` refuse whatever a single call may not name."""

    def __init__(
        self,
        graph: Json,
        arguments: dict[str, Any],
        numerics: list[str],
        find_operator: Callable[[str], Any],
        symbol: Callable[[str, Json], Any],
    ) -> None:
        self._graph, self._arguments, self._symbol = graph, arguments, symbol
        self._is_wide = graph["in_float64"]
        self._rounding = None
        if "probe" in graph:
            unit = max((_UNITS.get(name, 0) for name in numerics), default=0)
            seed, coarseness = graph["probe"]
            self._rounding = _Rounding(seed, coarseness, unit)
        names = {node["op"] for node in self._graph["nodes"] if "op" in node}
        self._functions = {
            name: SCALAR_FUNCTIONS.get(name) or find_operator(name) for name in names
        }
        if self._is_wide and "aten.view.dtype" in names:
            raise Refusal("unsupported", "its graph reinterprets bits, which float64 cannot mirror")
        self._last_uses: dict[int, int] = {}
        for number, node in enumerate([*self._graph["nodes"], {"args": self._graph["outputs"]}]):
            for used in _references([node.get("args"), *node.get("kwargs", {}).values()]):
                self._last_uses[used] = number

    def __call__(self) -> tuple[Any, ...]:
        values: dict[int, Any] = {}

        def decode_other(kind: str, content: Json) -> Any:
            if kind == "node":
                return values[content]
            value = self._symbol(kind, content)
            return _widened(value) if self._is_wide and kind == "dtype" else value

        for number, node in enumerate(self._graph["nodes"]):
            if "input" in node:
                values[number] = self._arguments[node["input"]]
                continue
            args = _wire.decode(node["args"], decode_other)
            kwargs = {k: _wire.decode(v, decode_other) for k, v in node["kwargs"].items()}
            values[number] = self._evaluate(node, args, kwargs)
            for used in set(_references([node["args"], *node["kwargs"].values()])):
                if self._last_uses[used] == number:
                    del values[used]
        return tuple(_wire.decode(self._graph["outputs"], decode_other))

    def _evaluate(self, node: Json, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name, function = node["op"], self._functions[node["op"]]
        if name in ("aten.view.default", "aten._unsafe_view.default"):
            # The CPU may lay a result out otherwise than the device did.
            return args[0].reshape(args[1])
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = None
        rounding = self._rounding
        if rounding is None or name in SCALAR_FUNCTIONS or _returns_alias(function):
            return function(*args, **kwargs)
        dtypes = [self._symbol("dtype", dtype) if dtype else None for dtype in node["dtypes"]]
        is_product = bool(_PRODUCTS.match(name))
        if is_product or _SUMS.match(name):
            args = [rounding.summed(value, is_product, dtypes[0]) for value in args]
        result = function(*args, **kwargs)
        if not isinstance(result, (list, tuple)):
            return rounding.stored(result, dtypes[0])
        return [
            rounding.stored(x, dtype) for x, dtype in zip(result, dtypes + [None] * len(result))
        ]


def _returns_alias(function: Any) -> bool:
    return any(result.alias_info is not None for result in function._schema.returns)
