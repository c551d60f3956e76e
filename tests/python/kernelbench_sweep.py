"""Judges right and wrong kernels for KernelBench's tasks, forward and backward, by `reference=`.

`make check-references` runs it all. It exits 1 on a false alarm.
"""

import argparse
import collections
import copy
import functools
import json
import multiprocessing
import tempfile
import warnings
from pathlib import Path

import torch
from torch._decomp import decomposition_table

import optape
import small_tasks
from harness import Workspace
from planted_bugs import with_bug, without_last
from sabotage import Kernels
from shared_data import shared_data

aten = torch.ops.aten
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
COMPOSITES = {
    getattr(aten, name + suffix, None)
    for name in (
        *("_softmax", "_log_softmax", "native_layer_norm", "native_group_norm"),
        *("native_batch_norm", "gelu", "silu", "mish", "softplus", "hardswish", "hardsigmoid"),
        *("elu", "logsumexp", "mse_loss", "smooth_l1_loss", "linalg_vector_norm"),
    )
    for suffix in ("", "_backward", "_backward_data")
}


def decomposed(op, *args, **kwargs):
    """Other formulas, and products that add one term at a time."""
    if op.overloadpacket in COMPOSITES and op in decomposition_table:
        return decomposition_table[op](*args, **kwargs)
    if (
        op in (aten.mm.default, aten.addmm.default)
        and args[-1].dtype is torch.float32
        and not kwargs
    ):
        total = args[0] if len(args) == 3 else 0
        for column, row in zip(args[-2].T, args[-1]):
            total = total + column[:, None] * row
        return total
    return op(*args, **kwargs)


class Fused(torch.autograd.Function):
    """A kernel with a backward of its own. `run` computes both."""

    @staticmethod
    def forward(context, run, spoil, *inputs):
        with torch.enable_grad():
            context.inputs = [
                x.detach().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x
                for x in inputs
            ]
            context.output, context.mode = run(*context.inputs)
        context.spoil = spoil
        return context.output.detach()

    @staticmethod
    def backward(context, gradient):
        wanted = [x for x in context.inputs if torch.is_tensor(x) and x.requires_grad]
        with context.mode:
            found = iter(torch.autograd.grad(context.output, wanted, gradient, allow_unused=True))
        gradients = [next(found) if any(x is y for y in wanted) else None for x in context.inputs]
        return None, None, context.spoil(gradients[0]), *gradients[1:]


class Trial:
    """One task in one type, on one probe."""

    def __init__(self, source, probe, dtype, seed=0):
        self.model, self.inputs = small_tasks.probe(source, probe, dtype, seed)
        self.weights = dict(self.model.named_parameters())
        self.bugs = []
        with torch.no_grad(), with_bug(None, self.bugs):
            self.right = self.call(copy.deepcopy(self.model), self.inputs, self.weights.values())
        self.upstream = torch.randn_like(self.right) if self.right.is_floating_point() else None

    def call(self, model, inputs, weights):
        # A task may write to its input.
        inputs = [x.clone() if torch.is_tensor(x) else x for x in inputs]
        return torch.func.functional_call(model, dict(zip(self.weights, weights)), tuple(inputs))

    def kernel(self, name, compiled=None):
        count = len(self.inputs)
        model = copy.deepcopy(self.model)
        plain = Kernels(lambda op, *args, **kwargs: op(*args, **kwargs))

        def run(*values):
            if name == "wider":
                wide = torch.float64 if values[0].dtype is torch.float32 else torch.float32
                values = [
                    x.to(wide) if torch.is_tensor(x) and x.is_floating_point() else x
                    for x in values
                ]
                return self.call(model.to(wide), values[:count], values[count:]).to(
                    self.right.dtype
                ), plain
            mode = Kernels(decomposed) if name == "decomposed" else plain
            with with_bug(name, []) if isinstance(name, tuple) else mode:
                output = self.call(model, values[:count], values[count:])
            if name == ("zeros",):
                output = output * 0
            if name == ("last element unwritten",):
                output = without_last(output.flatten(), 0).view(output.shape)
            return output, mode

        spoil = GRADIENT_BUGS.get(name, lambda gradient: gradient)
        if name == "compiled":
            return lambda *values: compiled(values[:count], values[count:])
        return lambda *values: Fused.apply(run, spoil, *values)

    def record(self, name, kernel, with_backward):
        """Returns whether its output or its first gradient differs from eager PyTorch's."""
        count = len(self.inputs)

        model = copy.deepcopy(self.model)

        def reference(*values):
            return self.call(model, values[:count], values[count:])

        kernel.__qualname__ = f"kernel_{name}"
        values = [*self.inputs, *self.weights.values()]
        with torch.set_grad_enabled(with_backward):
            output = optape.api(reference=reference)(kernel)(*values)
        if with_backward and output.requires_grad:
            output.backward(self.upstream)
        return not torch.equal(output, self.right)


GRADIENT_BUGS = {
    ("gradient 5% too large",): lambda gradient: gradient * 1.05,
    ("gradient's last column unwritten",): lambda gradient: without_last(gradient, -1),
}


def verdicts_of(workspace, trial, kernels):
    """By kernel: whether it differs from eager PyTorch, and its calls, the forward first."""
    differs = {}
    with workspace.recording(include="*kernel_*"):
        for number, (name, kernel) in enumerate(kernels.items()):
            is_forward_bug = isinstance(name, tuple) and name not in GRADIENT_BUGS
            differs[name] = trial.record(f"{number}_", kernel, not is_forward_bug)
    calls = workspace.verify("--threads=1").calls()
    return {
        name: (differs[name], [call for call in calls if f"kernel_{number}_" in call["op"]])
        for number, name in enumerate(kernels)
    }


def study(path, dtype, compiles, probes=tuple(small_tasks.PROBES), source=None, seed=0):
    """Counts the verdicts on the right kernels, and finds out which bugs some probe shows."""
    row = {"task": path.stem, "dtype": str(dtype), "right": collections.Counter(), "alarms": []}
    source = source or small_tasks.small_source(path)
    planted, caught, compiled = set(), set(), None
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        for probe in probes:
            trial = Trial(source, probe, dtype, seed)
            if compiles and compiled is None:
                torch.compiler.reset()
                model = copy.deepcopy(trial.model)
                compiled = torch.compile(functools.partial(trial.call, model))
            bugs = [*trial.bugs, ("zeros",), ("last element unwritten",)]
            if trial.upstream is not None and trial.inputs[0].requires_grad:
                bugs += GRADIENT_BUGS
            names = ["eager", "wider", "decomposed", *["compiled"] * compiles]
            names += [bug for bug in bugs if bug not in caught]
            kernels = {name: trial.kernel(name, compiled) for name in names}
            for name, (differs, calls) in verdicts_of(workspace, trial, kernels).items():
                if isinstance(name, tuple):
                    planted.update([name] * (differs or name in GRADIENT_BUGS))
                    caught.update([name] * any(call["verdict"] == "fail" for call in calls))
                    continue
                for call in calls:
                    side = "backward" if call["op"].endswith(".backward") else "forward"
                    row["right"][f"{name} {side} {call['verdict']}"] += 1
                    if call["verdict"] not in ("pass", "unchecked"):
                        row["alarms"].append(f"{probe} {name} {side}: {call['reason']}")
    row["bugs"] = [(bug[0], bug in caught) for bug in sorted(planted)]
    return row


def study_task(job):
    path, compiled_types, seed = job
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    source = small_tasks.small_source(path)
    rows = []
    for dtype in DTYPES if source else ():
        try:
            rows.append(study(path, dtype, dtype in compiled_types, source=source, seed=seed))
        except Exception as error:
            print(f"left out {path.stem} in {dtype}: {error!r}"[:200], flush=True)
    return rows


def summarise(rows):
    right, planted, caught = (collections.Counter() for _ in range(3))
    for row in rows:
        right.update(row["right"])
        for name, is_caught in row["bugs"]:
            side = "backward" if (name,) in GRADIENT_BUGS else "forward"
            for key in (f"{side} bugs in {row['dtype']}", name):
                planted[key] += 1
                caught[key] += is_caught
    print(
        len({row["task"] for row in rows}),
        "tasks;",
        json.dumps(dict(sorted(right.items())), indent=1),
    )
    for key in sorted(planted):
        print(f"{key}: {caught[key]} of {planted[key]} caught ({caught[key] / planted[key]:.1%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--every", type=int, default=1, help="only tasks whose number, modulo this,"
    )
    parser.add_argument("--offset", type=int, default=0, help="is this")
    parser.add_argument(
        "--compile-every", type=int, default=1, help="compile one in so many trials"
    )
    parser.add_argument("--task", default="*", help="a glob on the tasks' file names")
    parser.add_argument("--seed", type=int, default=0, help="of the inputs and the weights")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    options = parser.parse_args()
    paths = sorted(shared_data("kernelbench").glob(f"level[12]/{options.task}.py"))
    paths = [p for p in paths if int(p.stem.split("_")[0]) % options.every == options.offset]
    jobs = [
        (
            path,
            [t for j, t in enumerate(DTYPES) if (3 * i + j) % options.compile_every == 0],
            options.seed,
        )
        for i, path in enumerate(paths)
    ]
    rows = []
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for found in pool.imap_unordered(study_task, jobs):
            rows += found
            for row in found:
                for alarm in row["alarms"]:
                    print(f"false alarm: {row['task']} {row['dtype']} {alarm}", flush=True)
    summarise(rows)
    raise SystemExit(any(row["alarms"] for row in rows))


if __name__ == "__main__":
    main()
