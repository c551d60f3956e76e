"""Finds small sizes at which a KernelBench task still runs, without allocating its tensors."""

from __future__ import annotations

import ast
import contextlib
import symtable
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

_MOST_ELEMENTS = 40_000
_MOST_OPERATIONS = 1e7
_SMALLEST = 4


class Cost(NamedTuple):
    largest: int = 1  # The elements of one tensor.
    elements: int = 0  # Of all that it makes, weights included.
    operations: float = 0

    def excess(self) -> float:
        return max(self.largest / _MOST_ELEMENTS, self.operations / _MOST_OPERATIONS)


class Meter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.cost = Cost()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            sizes = [x.numel() for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
            operations = sum(sizes)
            if (count := flop_registry.get(func.overloadpacket)) is not None:
                operations += count(*args, **(kwargs or {}), out_val=result)
            self.cost = Cost(
                max([self.cost.largest, *sizes]),
                self.cost.elements + (0 if func._schema.is_mutable else sum(sizes)),
                self.cost.operations + operations,
            )
        return result


def _measure(tree: ast.Module, device: str) -> Cost:
    task: dict[str, Any] = {"__name__": "task"}
    with torch.no_grad(), torch.device(device), Meter() as meter:
        exec(compile(tree, "task.py", "exec"), task)
        task["Model"](*task["get_init_inputs"]())(*task["get_inputs"]())
    cost: Cost = meter.cost
    return cost


def _cost_or_none(tree: ast.Module) -> Cost | None:
    with contextlib.suppress(Exception):
        return _measure(tree, "meta")
    return None


def _size_literals(tree: ast.Module) -> list[Any]:
    """The numbers in a task's assignments and input functions, but not in its model."""
    outside = [
        line
        for line in tree.body
        if isinstance(line, ast.Assign) or getattr(line, "name", "").startswith("get_")
    ]
    literals = [node for line in outside for node in ast.walk(line)]
    return [node for node in literals if type(getattr(node, "value", None)) is int]


def _take_few_groups(tree: ast.Module) -> None:
    """Otherwise a group norm may be left with one channel in each group, and give a constant."""
    for line in tree.body:
        number: Any = getattr(line, "value", None)
        is_groups = isinstance(line, ast.Assign) and "group" in ast.unparse(line.targets[0])
        if is_groups and type(getattr(number, "value", None)) is int and number.value > _SMALLEST:
            before, number.value = number.value, _SMALLEST
            if _cost_or_none(tree) is None:
                number.value = before


def _lower(tree: ast.Module, literals: list[Any], divisor: int, cost: Cost) -> Cost | None:
    """Divides the literals if the task then still runs, and costs less."""
    before = [one.value for one in literals]
    for one in literals:
        one.value //= divisor
    smaller = _cost_or_none(tree)
    if smaller is not None and smaller.elements < cost.elements:
        return smaller
    for one, value in zip(literals, before):
        one.value = value
    return None


def shrink(source: str) -> tuple[str, Cost, Cost]:
    """The task with smaller numbers, its cost, and the cost of the task as it is written."""
    tree = ast.parse(source)
    try:
        cost = full = _measure(tree, "meta")
    except (NotImplementedError, RuntimeError):
        # It reads values, so its sizes are known only by running it.
        cost = full = _measure(tree, "cpu")
        return source, cost, full
    if cost.excess() > 1:
        _take_few_groups(tree)
        cost = _measure(tree, "meta")
    free = _size_literals(tree)
    while cost.excess() > 1 and (free := [one for one in free if one.value > _SMALLEST]):
        largest = max(one.value for one in free)
        chosen = [one for one in free if one.value == largest]
        # A size may have to stay twice another, as a norm's width after a stride of 2.
        halves = [one for one in free if 2 * one.value == largest]
        # Equal sizes stay equal. A large step comes first, since each try builds the model.
        steps = [(chosen, 8)] if cost.excess() > 64 and largest >= 128 else []
        steps += [(chosen, 2), (chosen + halves, 2)] if halves else [(chosen, 2)]
        tries = (_lower(tree, literals, divisor, cost) for literals, divisor in steps)
        if (smaller := next(filter(None, tries), None)) is not None:
            cost = smaller
        else:
            free = [one for one in free if one not in chosen]
    return ast.unparse(tree), cost, full


def lowered_globals(source: str, smaller: str) -> dict[str, tuple[int, int]]:
    """The sizes that the task's classes read as globals, each before and after `shrink`."""

    def numbers_in(tree: ast.Module) -> dict[str, Any]:
        assignments = [line for line in tree.body if isinstance(line, ast.Assign)]
        return {ast.unparse(one.targets[0]): getattr(one.value, "value", 0) for one in assignments}

    tree = ast.parse(source)
    before, after = numbers_in(tree), numbers_in(ast.parse(smaller))
    scopes = [*symtable.symtable(source, "task.py", "exec").get_children()]
    methods = [
        one for scope in scopes if isinstance(scope, symtable.Class) for one in scope.get_children()
    ]
    read = {
        name for one in methods if isinstance(one, symtable.Function) for name in one.get_globals()
    }
    return {
        name: (before[name], after[name]) for name in read if before.get(name) != after.get(name)
    }
