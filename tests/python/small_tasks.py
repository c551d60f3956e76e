"""KernelBench's tasks at sizes that a CPU runs in milliseconds, and inputs to try them on."""

import ast

import torch
from torch.utils.flop_counter import FlopCounterMode

from sabotage import Kernels

MOST_ELEMENTS, MOST_OPERATIONS = 40_000, 2e7
# The scale of signed inputs. None stands for the task's own, which lie between 0 and 1.
PROBES = {"given": None, "signed": 1, "small": 2.0**-8, "large": 64}


def _executed(tree):
    task = {}
    exec(compile(tree, "task", "exec"), task)
    return task


def _excess(tree):
    """By what factor the task is too large, or None if its sizes do not fit each other."""
    counts = [1]

    def counting(op, *args, **kwargs):
        result = op(*args, **kwargs)
        counts.append(result.numel() if isinstance(result, torch.Tensor) else 0)
        return result

    try:
        with torch.device("meta"), Kernels(counting), FlopCounterMode(display=False) as counter:
            task = _executed(tree)
            task["Model"](*task["get_init_inputs"]())(*task["get_inputs"]())
    except Exception:
        return None
    return max(max(counts) / MOST_ELEMENTS, counter.get_total_flops() / MOST_OPERATIONS)


def small_source(path):
    """Divides the task's largest top-level numbers until it is small. None if it stays big."""
    tree = ast.parse(path.read_text())
    assignments = [line.value for line in tree.body if isinstance(line, ast.Assign)]
    literals = [node for value in assignments for node in ast.walk(value)]
    free = [node for node in literals if type(getattr(node, "value", None)) is int]
    excess = _excess(tree)
    while excess is not None and excess > 1 and (free := [one for one in free if one.value > 4]):
        largest = max(one.value for one in free)
        chosen = [one for one in free if one.value == largest]
        for one in chosen:
            one.value //= 8 if excess > 512 and largest >= 1024 else 2
        smaller = _excess(tree)
        if smaller is None:
            free = [one for one in free if one not in chosen]
            for one in chosen:
                one.value = largest
        excess = smaller or excess
    return ast.unparse(tree) if excess is not None and excess <= 10 else None


def probe(source, name, dtype, seed=0):
    """The model and its inputs. All but the first probe also disturb weights that are constant."""
    torch.manual_seed(len(PROBES) * seed + [*PROBES].index(name))
    task, scale = _executed(source), PROBES[name]
    model, inputs = task["Model"](*task["get_init_inputs"]()), task["get_inputs"]()
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    with torch.no_grad():
        for key, weight in model.named_parameters() if scale else ():
            if weight.numel() > 1 and weight.min() == weight.max():
                weight += torch.randn_like(weight) / 2
            if "bias" in key:
                weight *= min(scale, 1)

    def prepared(x):
        if not (isinstance(x, torch.Tensor) and x.is_floating_point()):
            return x
        return (torch.randn_like(x) * scale if scale else x).to(dtype).requires_grad_()

    return model.to(dtype), [*map(prepared, inputs)]
