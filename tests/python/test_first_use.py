"""Help, advice, completion, progress, Ctrl-C, and installing without Python."""

import os
import pty
import re
import shlex
import signal
import subprocess
import time

import pytest
import torch

from harness import OPTAPE, ROOT
from interface import commands_and_flags


def test_every_help_has_an_example_with_flags_that_exist(workspace):
    known = commands_and_flags(workspace)
    for command in known:
        text = workspace.optape(*command.split(), "--help").stdout
        example = re.search(r"(?:Example: .*?|#   )(optape [^)\n]*)", text)[1].split(" -- ")[0]
        words = shlex.split(example)[1:]
        assert " ".join(words).startswith(command)
        flags = known.get(" ".join(words[:2])) or known[words[0]]
        assert {word.split("=")[0] for word in words if word[0] == "-"} <= set(flags), example


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("verfiy x", "verify"),
        ("perfdb reply", "replay"),
        ("verify x --jsno", "--json"),
        ("replay --engin=cpu", "--engine"),
        ("replay tape-0 --engine=troch", "torch"),
        ("run --overwirte -- true", "--overwrite"),
        ("run-module --inptu=1", "--input"),
    ],
)
def test_did_you_mean(workspace, typed, meant):
    with workspace.recording():
        torch.ones(1)
    refused = workspace.optape(*typed.split())
    assert refused.status != 0
    assert f"did you mean {meant}?" in refused.stderr


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ve", "verify"),
        ("perfdb i", "import"),
        ("perfdb replay db --repeat", "--repeat-count"),
        ("run-module --expected_o", "--expected_output"),
        ("verify ta", ""),
        ("run -- python --js", ""),
    ],
)
def test_completion_in_bash(workspace, line, offered):
    script = f"source <({OPTAPE} completion bash); COMP_WORDS=(optape {line}); "
    script += f'COMP_CWORD={len(line.split())}; _optape; echo "${{COMPREPLY[*]}}"'
    assert workspace.command("bash", "-c", script).stdout.strip() == offered


def test_progress_has_an_estimate_and_ctrl_c_leaves_nothing(workspace):
    x = torch.randn(300, 300)
    with workspace.recording():
        for _ in range(3000):
            x @ x
    workspace.optape("pack", workspace.tape, "-o", "pack")
    scratch = workspace.folder / "scratch"
    scratch.mkdir()
    screen, terminal = pty.openpty()
    job = subprocess.Popen(
        [OPTAPE, "replay", "pack", "--engine=torch", "--repeat=3"],
        cwd=workspace.folder,
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    shown = b""
    while not re.search(rb"% of 3000 calls, about \d+ (s|min) left", shown):
        shown += os.read(screen, 1000)
    assert list(scratch.glob(".optape-*"))
    os.killpg(job.pid, signal.SIGINT)
    assert job.wait() == -signal.SIGINT
    time.sleep(0.5)
    assert os.read(screen, 10000).endswith(b"\noptape: interrupted\r\n")
    assert not list(scratch.glob(".optape-*"))


def test_cmake_installs_it_without_python(workspace):
    prefix = workspace.folder / "prefix"
    workspace.command("cmake", "--install", ROOT / "build/release", "--prefix", prefix)
    flags = ["--function=matmul", "--input=1x1xf32=2", "--input=1x1xf32=3", "--verify"]
    called = workspace.command(prefix / "bin/optape", "run-module", *flags, env={"PATH": ""})
    assert "PASS" in called.stdout
    example = ["cmake", ROOT / "examples/c_library", "-Bexample", f"-DCMAKE_PREFIX_PATH={prefix}"]
    assert workspace.command(*example).status == 0
    assert workspace.command("cmake", "--build", "example").status == 0
    assert f"optape_DIR:PATH={prefix}" in (workspace.folder / "example/CMakeCache.txt").read_text()


def test_the_manual_has_no_dead_link():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page, target, anchor)
