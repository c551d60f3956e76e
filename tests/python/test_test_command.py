"""`optape test` as a command: its files, its outputs, and what it keeps."""

import contextlib
import json
import math
import os
import pty
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch

from clean_python import run_pytest
from harness import OPTAPE, PROGRAMS, ROOT

SINE = """
    import torch
    def reference(x): return x.sin()
    def get_inputs(): return [torch.randn(4, 8)]
"""


@pytest.fixture(scope="module")
def example(shared_workspace):
    shutil.copy(ROOT / "examples/rms_norm_kernel.py", shared_workspace.folder)
    flags = ["--json", "--junit=results.xml", "-o", "kept"]
    return shared_workspace.optape("test", "rms_norm_kernel.py", *flags)


def test_the_example_passes_allclose_and_fails_twice(shared_workspace, example):
    assert shared_workspace.command(sys.executable, "rms_norm_kernel.py").status == 0
    assert example.status == 1
    assert [found["trigger"].partition(" (")[0] for found in example.json["test"]["findings"]] == [
        "only in backward, when the upstream gradient is not contiguous",
        "only when the last axis of `x` is no multiple of 64",
    ]
    assert all("pass=" in call["probe"] for call in example.calls())
    suite = ElementTree.parse(shared_workspace.folder / "results.xml").getroot()
    assert int(suite.get("failures")) == len(example.calls("fail"))


def test_its_command_repeats_a_finding(shared_workspace, example):
    found = example.json["test"]["findings"][0]
    again = shared_workspace.optape(*shlex.split(found["rerun"])[1:], "--json")
    assert [call["reason"] for call in again.calls("fail")] == [found["reason"]]


def test_kept_probes_replay_and_export(shared_workspace, example):
    space, allowed = shared_workspace, "--allow-import=rms_norm_kernel.py"
    assert (space.folder / "kept/index.html").exists()
    assert len(space.verify(source="kept").calls("fail")) == 2
    for number in range(2):
        flags = ["--call", f"0:{number}", "--as=pytest", "-o", f"test_{number}.py"]
        exported = space.optape("export", "kept", allowed, *flags)
        assert exported.status == 0, exported.stderr
        assert "AssertionError: output_0[" in run_pytest(space, f"test_{number}.py").stdout
    assert [c["wrong"] for c in space.optape("replay", "kept", allowed, "--json").calls()] == [
        "both"
    ] * 2

    source = (space.folder / "rms_norm_kernel.py").read_text()
    space.write("fixed/rms_norm_kernel.py", source + "kernel = reference\n")
    fixed = space.optape("replay", "kept", "--allow-import=fixed/rms_norm_kernel.py", "--json")
    assert [call["wrong"] for call in fixed.calls()] == ["recorded"] * 2
    assert "is not empty" in space.optape("test", "rms_norm_kernel.py", "-o", "kept").stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SINE, "k.py does not define `kernel`"),
        ("kernel = reference = abs", "k.py does not define `get_inputs`"),
        ("\nimport absent_library", "No module named 'absent_library'\") at k.py:2"),
        (SINE + "    kernel = reference\n    def get_inputs(): 1 / 0", "get_inputs() raised Zero"),
        (SINE + "    kernel = reference = torch.det", "the reference does not take the example"),
    ],
)
def test_a_file_that_will_not_do_is_named(workspace, source, message):
    workspace.write("k.py", source)
    assert workspace.optape("test", "k.py").refuses(message)


def test_raising_refuses_a_probe_but_is_an_error_on_the_example(workspace):
    workspace.write(
        "k.py",
        SINE
        + "    def kernel(x):\n        assert len(x) % 4 == 0, 'ragged'\n        return x.sin()",
    )
    tested = workspace.optape("test", "k.py")
    assert tested.status == 0
    assert "AssertionError: ragged" in tested.stdout.partition("The kernel refused")[2]
    workspace.write("k.py", SINE + "    def kernel(x): raise ValueError('never')")
    assert [c["verdict"] for c in workspace.optape("test", "k.py", "--json").calls()] == ["error"]


def test_a_large_example_runs_as_it_is_and_its_probes_are_small(workspace):
    source = """
        import torch
        noise = iter(range(10**6))
        def kernel(x, w): return torch.nn.functional.linear(x, w) * (1 + 1e-7 * (next(noise) % 2))
        def reference(x, w): return x @ w.T
        def get_inputs(): return [torch.randn(512, 1024), torch.randn(768, 1024)]
    """
    workspace.write("k.py", source)
    screen, terminal = pty.openpty()
    with (workspace.folder / "printed").open("w") as output:
        words = [OPTAPE, "test", "k.py", "--json"]
        job = subprocess.Popen(words, cwd=workspace.folder, stderr=terminal, stdout=output)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while part := os.read(screen, 4096):
            shown += part
    os.close(screen)
    assert (job.wait(), b"20 probes tried" in shown) == (0, True)
    printed = (workspace.folder / "printed").read_text()
    sizes = [math.prod(json.loads(s)) for s in re.findall(r'"signature":"\(f32(\[.*?\])', printed)]
    assert sizes[0] == 512 * 1024
    assert statistics.median(sizes) <= 8192
    assert "results vary between runs" in printed


@pytest.mark.parametrize("is_wrong", [False, True])
def test_the_interpreter_computes_in_bf16(workspace, is_wrong):
    source = f"""
        import sys
        sys.path.append({str(ROOT / "tests/python")!r})
        from triton_subjects import store_without_a_mask
        kernel, reference, inputs = store_without_a_mask({is_wrong})
        def get_inputs(): return [x.bfloat16() for x in inputs]
    """
    workspace.write("k.py", source)
    tested = workspace.optape("test", "k.py", "--json")
    assert (tested.status, tested.calls()[0]["verdict"]) == (is_wrong, "pass"), tested.stdout


def test_a_custom_operator_and_a_compiled_function(workspace):
    source = """
        import torch

        @torch.library.custom_op("mine::doubled", mutates_args=())
        def doubled(x: torch.Tensor) -> torch.Tensor:
            result = torch.empty(x.shape)
            result[:40] = 2 * x[:40]
            return result

        doubled.register_fake(lambda x: x.new_empty(x.shape))
        kernel = torch.compile(lambda x: doubled(x) + 1, backend="aot_eager")
        def reference(x): return 2 * x + 1
        def get_inputs(): return [torch.randn(32)]
    """
    workspace.write("k.py", source)
    (found,) = workspace.optape("test", "k.py", "--json").json["test"]["findings"]
    assert found["trigger"] == "only when the length of `x` is over 40"
    assert "nan" in found["reason"]


def test_a_module_from_a_file_and_from_a_recorded_call(workspace):
    shutil.copy(PROGRAMS / "faulty.cc", workspace.folder)
    engine = "--engine=module:faulty.cc,function=remainder,op=matmul"
    source = """
        import torch
        reference = "matmul"
        def get_inputs(): return [torch.randn(8, 64), torch.randn(64, 16)]
    """
    workspace.write("k.py", source)
    a, b = torch.randn(8, 64), torch.randn(64, 16)
    with workspace.recording():
        a @ b
    for start in (["k.py"], [workspace.tape, "--call=0:0"]):
        (found,) = workspace.optape("test", *start, engine, "--json").json["test"]["findings"]
        assert found["trigger"].endswith("is over 64 and no multiple of 64")
        assert found["signature"].startswith("(f32[1, 65], f32[65, 1])")
    assert workspace.optape("test", workspace.tape, "--call=0:0").status == 0
