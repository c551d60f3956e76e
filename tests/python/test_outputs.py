"""A command that fails leaves the old output whole and no part of a new one, and exits 1."""

import os
import resource
import signal
import subprocess
import sys

import pytest
import torch

from harness import OPTAPE, PROGRAMS, recorded
from perfdb_rows import HEADER, write_table
from sabotage import spoiling
from trace_logs import artifact

# It records through the C API, and so starts without importing PyTorch.
COUNTING = [sys.executable, PROGRAMS / "counting.py", "c-api"]


def content_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


@pytest.fixture(scope="module")
def earlier(shared_workspace):
    """A run with a tape, a log and a report."""
    log = artifact("graph", "text")
    shared_workspace.run(f"""
        import os, pathlib
        folder = pathlib.Path(os.environ["TORCH_TRACE"])
        folder.mkdir()
        (folder / "dedicated_log_torch_trace_a.log").write_text({log!r})
        torch.ones(3).sin()
    """)
    return shared_workspace.out


@pytest.fixture
def rerun(workspace, earlier):
    workspace.command("cp", "-a", earlier, workspace.out)
    return workspace


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["--", "pyhton", "x.py"], 127),
        (["--", sys.executable, "no_such_file.py"], 2),
        (["--", sys.executable, "-c", "def"], 1),
        (["--no-verify", "--", "true"], 1),
        (["--trace-only", "--", "true"], 1),
    ],
)
def test_a_run_that_records_nothing_keeps_the_earlier_one(rerun, words, status):
    before = content_of(rerun.out)
    assert rerun.optape("run", "--overwrite", *words).status == status
    assert content_of(rerun.out) == before


def kill_a_run(workspace, *command):
    words = [OPTAPE, "run", "--overwrite", "--", *command]
    options = {"cwd": workspace.folder, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(words, **options) as run:
        run.stdout.readline()
        run.stdout.readline()
        os.killpg(run.pid, signal.SIGKILL)


def test_a_killed_run_loses_neither_the_earlier_one_nor_its_own_calls(rerun):
    before = content_of(rerun.out)
    kill_a_run(rerun, "sh", "-c", "echo; echo; sleep 600")
    assert before.items() <= content_of(rerun.out).items()
    assert rerun.verify(source=rerun.out).status == 0

    kill_a_run(rerun, *COUNTING)
    assert before.items() <= content_of(rerun.out).items()
    assert "did not see the program end" in rerun.verify(source=rerun.out).notices
    count = len(recorded(rerun.out, "add"))
    rerun.optape("run", "--overwrite", "--", "pyhton")
    assert len(recorded(rerun.out / "tape", "add")) == count > 0
    assert [path.name for path in rerun.out.iterdir()] == ["tape"]


@pytest.fixture
def sources(workspace):
    """A tape, a log and a profile, each of which makes a small file and then a large one."""
    x = torch.randn(200, 200)
    with workspace.recording():
        torch.ones(2).cos()
        with spoiling("sin", lambda y: y.add_(1)):
            x.sin()
    workspace.write("a.log", artifact("small", "x") + artifact("large", "x" * 50_000))
    rows = [f"{'Add' if n == 1 else 'Neg'},1.5,{n},FLOAT,ND,{n},FLOAT,ND" for n in range(1, 900)]
    workspace.write("p.csv", "\n".join([f"Type,Duration(us),{HEADER}", *rows]))
    return workspace


GENERATE = "matmul-tests generate --lhs_rhs_type=f32 --output_matmul_mlir=a --output_calls_mlir="
FORMS = ["tape", "level10", "npy", "safetensors", "flagfile", "python", "pytest"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *(("", f"export tape-0 --op=sin --as={form} -o new/out") for form in FORMS),
        ("", "export tape-0 --as=level10 -o out"),
        ("", "pack tape-0"),
        ("", "report a.log"),
        ("", "perfdb import p.csv -o db"),
        ("perfdb export tape-0 --op=cos -o db", "perfdb import p.csv -o db --overwrite"),
        ("report tape-0 -o site", "report a.log -o site --overwrite"),
        (f"{GENERATE}b --mnk=1,1,1", f"{GENERATE}b --shapes=small"),
        (f"{GENERATE}b --mnk=1,1,1", f"{GENERATE}missing/b --mnk=2,2,2"),
        *(
            (
                "run-module --function=copy --input=2xf32=1 --output=@y.npy",
                f"run-module --function=copy --input=9999xf32=1 --output={mode}y.npy",
            )
            for mode in "@+"
        ),
        (
            "matmul-tests run --lhs_rhs_type=f32 --mnk=1,1,1 --junit=j.xml",
            "matmul-tests run --lhs_rhs_type=f32 --shapes=small --junit=j.xml",
        ),
    ],
)
def test_a_write_that_fails_changes_nothing(sources, first, second):
    if first:
        sources.optape(*first.split())
    before = content_of(sources.folder)
    finished = sources.optape(*second.split(), preexec_fn=small_files)
    assert finished.refuses("No such file" if "missing" in second else "File too large")
    assert content_of(sources.folder) == before


def test_shrink_keeps_the_tape_that_it_cannot_replace(workspace):
    operands = ["--input=3x8xf32=random", "--input=8x9xf32=random"]
    workspace.call("--function=matmul", *operands, "--record=tape")
    engine = f"--engine=module:{PROGRAMS / 'kernels.cc'},op=matmul,function=short_tail"
    words = ["shrink", "tape", "--call=0:0", engine, "--overwrite", "--max-time=0.1"]
    assert workspace.optape(*words).status == 0
    before = content_of(workspace.folder)
    tiny = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))}
    assert workspace.optape(*words, **tiny).refuses("File too large")
    assert content_of(workspace.folder) == before
    assert workspace.optape(*words).status == 0


@pytest.mark.parametrize("form", ["tape", "level10"])
def test_an_export_of_nothing_or_of_a_damaged_call_writes_nothing(sources, form):
    words = ["export", sources.tape, f"--as={form}", "-o", "out"]
    before = content_of(sources.folder).keys()
    assert sources.optape(*words, "--call=9:9").status == 2
    assert sources.optape(*words, "--op=tan").refuses("out was not written")
    (segment,) = sources.tape.glob("stream-0/*")
    with segment.open("r+b") as file:
        file.seek(100_000)
        file.write(b"damage")
    assert sources.optape(*words).refuses("a call is damaged")
    assert content_of(sources.folder).keys() == before
    assert sources.optape(*words, "--op=cos").status == 0


def test_an_output_may_be_a_link_or_stdout(sources):
    target = sources.write("target.xml", "old")
    target.chmod(0o640)
    (sources.folder / "link.xml").symlink_to("target.xml")
    sources.verify("--junit=link.xml")
    assert (target.read_text()[:5], target.stat().st_mode & 0o777) == ("<?xml", 0o640)
    assert "<?xml" in sources.verify("--junit=/dev/stdout").stdout


@pytest.mark.parametrize(
    "words",
    [
        "--version",
        "--help",
        "env",
        "verify tape-0 --op=cos --json",
        "verify tape-0 --op=cos --junit=j.xml",
        "replay tape-0 --op=cos --engine=cpu -o site",
        "list tape-0",
        "show tape-0 0:0",
        "report a.log --json",
        "perfdb import p.csv -o db",
        "perfdb replay table --repeat-count=1",
        "run-module --function=copy --input=f32=1",
    ],
)
def test_a_full_stdout_is_an_error(sources, words):
    write_table(sources.folder / "table", "Neg", "f4 > f4")
    script = f'"$0" {words} > /dev/full'
    assert sources.command("sh", "-c", script, OPTAPE).refuses("No space left on device")


@pytest.mark.parametrize(
    "words",
    [
        "replay --dir empty",
        "replay --dir empty --no-run",
        "replay --dir tape-0 --no-compare",
        "list-dumps empty",
        "list-dumps tape-0",
        "list tape-0",
        "verify tape-0",
        "bench tape-0",
        "diff tape-0 tape-0",
        "pack tape-0",
        "report empty",
        "report empty.log",
        "perfdb export tape-0 -o db",
        "perfdb import header.csv -o db",
        "perfdb replay header.csv",
        "list-modules unknown",
    ],
)
def test_a_command_with_nothing_to_work_on_exits_1(workspace, words):
    with workspace.recording():
        pass
    (workspace.folder / "empty").mkdir()
    workspace.write("empty.log", "")
    workspace.write("header.csv", f"Type,Duration(us),{HEADER}\n")
    before = content_of(workspace.folder)
    finished = workspace.optape(*words.split())
    assert (finished.status, bool(finished.stdout + finished.stderr)) == (1, True)
    assert content_of(workspace.folder) == before
