"""The native hook and the Python mode write equal tapes, and either can do without the other."""

import signal
import sys

import numpy as np
import pytest
from torch.utils._pytree import tree_leaves

from harness import recorded

PROGRAM = """
    import sys
    from optape._hook import mode
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(hidden_size=32, intermediate_size=48, num_hidden_layers=2,
                         num_attention_heads=2, vocab_size=50)
    model = LlamaForCausalLM(config)
    nn = torch.nn
    cnn = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.GELU("tanh"))
    optimizer = torch.optim.AdamW([*model.parameters(), *cnn.parameters()])
    in_python = []
    handle = mode.calls.record
    mode.calls.record = lambda *args: in_python.append(1) or handle(*args)
    for step in range(3):
        ids = torch.randint(0, 50, (2, 5 + step))
        with torch.autocast("cpu", enabled=step == 1):
            loss = model(ids, labels=ids).loss
        x = torch.randn(2, 2, 5, 5).to(memory_format=torch.channels_last)
        (loss + cnn(x).mean()).backward()
        optimizer.step()
        torch.set_float32_matmul_precision("high")
        with torch.inference_mode():
            model(ids)
        torch.add(x, -0.0, alpha=2, out=x.clone()).clamp(max=float("inf")).nonzero().sum().item()
        x.masked_fill(x > 0, True).to(torch.complex64).conj().to_sparse()
        try:
            x.index_select(9, ids[0]) if step else x[0, 0] @ x[0, 0, :3]
        except (IndexError, RuntimeError):
            pass
        try:
            torch.mm(x[0, 0], x[0, 0, :3])
        except RuntimeError:
            pass
    print(len(in_python), file=sys.stderr)
"""


def without_addresses(value):
    if isinstance(value, dict):
        skipped = ("storage", "duration_us", "process", "thread")
        return {key: without_addresses(x) for key, x in value.items() if key not in skipped}
    # 1 is not 1.0, and 0.0 is not -0.0.
    return [*map(without_addresses, value)] if isinstance(value, list) else repr(value)


@pytest.mark.parametrize("flags", [[], ["--sample=2", "--exclude=*mlp"]], ids=["all", "some"])
def test_their_tapes_are_equal(workspace, flags):
    tapes, through_python = [], []
    for native in "01":
        env = {"OPTAPE_NATIVE_HOOK": native}
        run = workspace.run(
            PROGRAM, "--no-verify", "--no-report", f"--output={native}", *flags, env=env
        )
        assert run.status == 0, run.stderr
        through_python.append(next(int(x) for x in run.stderr.splitlines() if x.isdigit()))
        tapes.append(recorded(workspace.folder / native))
    assert len(tapes[0]) == len(tapes[1]) > 500
    assert flags or through_python[1] < through_python[0] / 5
    for one, other in zip(*tapes):
        assert without_addresses(one._fields) == without_addresses(other._fields)
        values = [tree_leaves([call.arguments, call.results, call.writes]) for call in (one, other)]
        for mine, theirs in zip(*values, strict=True):
            if isinstance(mine, np.ndarray):
                assert mine.tobytes() == theirs.tobytes(), one.op


@pytest.mark.parametrize("compiler", ["false", "no-such-compiler"])
def test_the_python_mode_records_where_it_cannot_be_built(workspace, compiler):
    program = "for _ in range(5): torch.ones(3).exp()"
    run = workspace.run(program, env={"CXX": compiler})
    assert (run.status, len(run.calls("pass", "exp")), run.stderr.count("Traceback")) == (0, 5, 0)


def test_an_interrupt_reaches_the_program(workspace):
    run = workspace.run(f"""
        import signal
        def interrupt(*_):
            raise TimeoutError
        signal.signal({int(signal.SIGALRM)}, interrupt)
        x = torch.ones(3)
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0003)
                for _ in range(100_000):
                    x.view(3)
                raise SystemExit("an exception was lost")
            except TimeoutError:
                pass
        x.exp()
    """)
    assert (run.status, len(run.calls("pass", "exp"))) == (0, 1), run.stderr


def test_a_crash_names_its_call(workspace):
    program = workspace.write(
        "crash.py",
        """
        import os, signal, torch
        x = torch.ones(3000, 3000, dtype=torch.float64)
        for size in (2, 2, 3000):
            if size > 2:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.4)
            torch.mm(x[:size].expand(size, 3000), x[:, :size].contiguous())
        """,
    )
    run = workspace.optape("run", "--json", "--include=mm", "--", sys.executable, program)
    assert [call["verdict"] for call in run.calls(op="mm")] == ["pass", "pass", "incomplete"]
