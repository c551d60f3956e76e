"""`optape run`: its folder, its statuses, and its signals."""

import os
import pty
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

from harness import OPTAPE, ROOT, recorded


def test_the_demo_names_the_planted_call_alone(workspace):
    run = workspace.optape("run", "--json", "--", sys.executable, ROOT / "examples/planted_bug.py")
    assert run.status == 1
    (failure,) = [call for call in run.calls() if call["verdict"] != "pass"]
    assert (failure["op"], failure["module"]) == ("aten.addmm.default", "blocks.1.down")
    assert (failure["mismatch"]["first"], failure["mismatch"]["last"]) == ([0, 112], [95, 127])
    assert failure["exceeds_hard_bound"]
    assert list(run.json["summary"]) == [
        *("pass", "fail", "suspect", "unchecked", "incomplete", "error", "skipped")
    ]
    assert "blocks.1.down" in (workspace.out / "index.html").read_text()
    for path in [workspace.out, *workspace.out.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_an_existing_folder_is_refused_before_the_program_starts(workspace):
    workspace.out.mkdir()
    run = workspace.optape("run", "--", "touch", "started")
    assert run.status == 2
    assert "--overwrite" in run.stderr
    assert not (workspace.folder / "started").exists()


def test_a_file_is_not_taken_for_the_folder(workspace):
    mine = workspace.write("mine", "text")
    run = workspace.optape("run", "-o", mine, "--overwrite", "--", "true")
    assert (run.status, "is not a folder" in run.stderr) == (2, True)
    assert mine.read_text() == "text"


def test_overwrite_deletes_only_what_optape_wrote(workspace):
    workspace.run("torch.ones(1).sin()")
    mine = [workspace.out / name for name in ("notes.txt", "tape/notes.txt", "tape/stream-0/a")]
    for path in mine:
        path.write_text("mine")
    run = workspace.run("torch.ones(1).cos()", "--overwrite", "--no-report")
    assert run.status == 0
    assert [call["op"] for call in run.calls()] == ["aten.ones.default", "aten.cos.default"]
    assert run.notices == ""
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not (workspace.out / "index.html").exists()

    (workspace.out / "index.html").write_text("my page")
    assert workspace.optape("run", "--overwrite", "--", "true").status == 2
    assert (workspace.out / "index.html").read_text() == "my page"
    assert recorded(workspace.out, "cos")


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--steps=5:2", "A:B"),
        ("--max-size=lots", "not a size"),
        ("--ranks=x", "--ranks"),
        ("--sample=-1", "at least 0"),
        ("--bind=op=matmol", "not a core op"),
        ("--bind=op=rms_norm,epsilom=1", "no attribute 'epsilom'"),
        ("--numerics=tf33", "tf32"),
        ("--shard=3/3", "I/N"),
        ("--fail-on=everything", "suspect"),
        ("--paused", "--toggle-signal"),
    ],
)
def test_wrong_flags_are_refused_before_anything_happens(workspace, flag, complaint):
    run = workspace.optape("run", flag, "--", "touch", "started")
    assert run.status == 2
    assert complaint in run.stderr
    assert not list(workspace.folder.iterdir())


def test_a_missing_program_leaves_nothing_behind(workspace):
    run = workspace.optape("run", "--", "no-such-program")
    assert run.status == 127
    assert "cannot start no-such-program" in run.stderr
    assert not workspace.out.exists()


def test_a_crash_is_reported_with_the_call_that_it_died_in(workspace):
    run = workspace.run("""
        import ctypes
        library = torch.library.Library("test", "DEF")
        library.define("crash(Tensor x) -> Tensor")
        library.impl("crash", lambda x: ctypes.string_at(0), "CPU")
        torch.ops.test.crash(torch.arange(5.0))
    """)
    assert run.status == 128 + signal.SIGSEGV
    (died,) = run.calls("incomplete")
    assert died["op"] == "test.crash.default"
    assert "signal 11" in died["reason"]
    assert "test.crash" in (workspace.out / "index.html").read_text()
    np.testing.assert_array_equal(recorded(workspace.out, "crash")[0].arguments["x"], range(5))
    assert workspace.verify(source=workspace.out).status == 1


def test_an_exception_counts_only_if_it_ends_the_program(workspace):
    run = workspace.run("""
        try:
            torch.ones(2) @ torch.ones(3)
        except RuntimeError:
            pass
        torch.ones(2) + torch.ones(3)
    """)
    assert run.status == 1
    (died,) = run.calls("incomplete")
    assert died["op"] == "aten.add.Tensor"
    assert "RuntimeError: The size of tensor a" in died["reason"]
    assert recorded(workspace.out, "dot")[0].state == "threw"
    assert run.json["summary"]["skipped"] == 1


def test_the_programs_failure_status_is_passed_on(workspace):
    run = workspace.run("torch.ones(1); raise SystemExit(7)")
    assert run.status == 7
    assert "status 7" in run.notices
    assert workspace.verify(source=workspace.out).status == 0


def test_no_verify_only_records(workspace):
    run = workspace.run("torch.ones(1).sin()", "--no-verify")
    assert (run.status, run.stdout) == (0, "")
    assert "recorded 2 calls" in run.stderr
    assert "Nothing was checked" in (workspace.out / "index.html").read_text()


WAITING = """
    import sys, torch
    torch.ones(1).sin()
    print("ready", flush=True)
    sys.stdin.readline()
"""


@pytest.mark.parametrize(
    ("number", "verified"), [(signal.SIGTERM, 0), (signal.SIGINT, 0), (signal.SIGQUIT, 1)]
)
def test_signals_reach_the_program_and_there_is_still_a_report(workspace, number, verified):
    def allow_signal():
        signal.signal(number, signal.SIG_DFL)

    with workspace.start(WAITING, preexec_fn=allow_signal) as run:
        assert run.stdout.readline() == "ready\n"
        run.send_signal(number)
        assert run.wait() == 128 + number
    assert f"signal {number}" in (workspace.out / "index.html").read_text()
    assert workspace.verify(source=workspace.out).status == verified


def test_a_tape_whose_run_was_killed_too_does_not_pass(workspace):
    with workspace.start(WAITING, start_new_session=True) as run:
        assert run.stdout.readline() == "ready\n"
        os.killpg(run.pid, signal.SIGKILL)
    verified = workspace.verify(source=workspace.out)
    assert verified.status == 1
    assert verified.calls("pass", "sin")
    assert "did not see the program end" in verified.notices


@pytest.mark.parametrize("flags", [[], ["--no-browser"]])
def test_the_program_keeps_its_terminal_and_a_person_gets_a_browser(workspace, flags):
    browser = workspace.write("browser", '#!/bin/sh\necho "opened $1"\n')
    browser.chmod(0o755)
    primary, terminal = pty.openpty()
    command = [OPTAPE, "run", *flags, "--", "sh", "-c", "test -t 0 && test -t 1 && echo terminal"]
    environment = {**os.environ, "BROWSER": str(browser), "NO_COLOR": "1"}
    finished = subprocess.run(
        command,
        cwd=workspace.folder,
        env=environment,
        stdin=terminal,
        stdout=terminal,
        stderr=subprocess.PIPE,
        text=True,
    )
    shown = os.read(primary, 4096).decode()
    os.close(primary)
    os.close(terminal)
    assert shown.startswith("terminal")
    assert "\x1b" not in shown
    assert (f"opened {workspace.out}/index.html" in finished.stderr) == (not flags)


def test_python_dash_m_is_the_same_command(workspace):
    as_module = workspace.command(sys.executable, "-m", "optape", "--version")
    assert as_module.stdout == workspace.optape("--version").stdout != ""


def test_an_exception_from_a_signal_handler_is_never_swallowed(workspace):
    run = workspace.run(
        """
        import signal
        def interrupt(*_):
            raise RuntimeError("time is up")
        signal.signal(signal.SIGALRM, interrupt)
        x = torch.ones(1 << 22)
        for attempt in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.005 + attempt * 3e-4)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    x.amax()
                raise SystemExit("swallowed")
            except RuntimeError:
                pass
    """,
        "--no-verify",
    )
    assert run.status == 0, run.stderr
