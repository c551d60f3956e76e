"""What is handed on holds neither the program's arguments, its environment, nor stray files."""

import gzip
import shutil
import sys

import pytest
import torch

from perfdb_rows import write_table
from shared_data import shared_data
from trace_logs import Report, artifact, files_in

SECRET = "made-up-secret"
# Journal lines as earlier versions wrote them. The last is damaged.
OLDER_LINES = (
    "65741ec4553f23f9 started 0 0 python x.py --api-key made-up-secret\n"
    "5fda6822fad69a03 note 0 0 `python -I x.py --api-key made-up-secret` "
    "uses PyTorch but was not recorded.\n"
    "d46701d58b11abf4 exited 0 0 \n"
    "0000000000000000 note 0 0 made-up-secret\n"
)


def leaks(folder):
    return [name for name in files_in(folder) if SECRET.encode() in (folder / name).read_bytes()]


def unpacked(workspace, source):
    assert workspace.optape("pack", source, "-o", "pack.tar.zst").status == 0
    (workspace.folder / "unpacked").mkdir()
    assert workspace.command("tar", "xf", "pack.tar.zst", "-C", "unpacked").status == 0
    return workspace.folder / "unpacked"


def add_strays(folder):
    for inner in [folder, *(path for path in folder.rglob("*") if path.is_dir())]:
        (inner / ".git").mkdir()
        for name in (".env", ".git/config", "notes.txt", "credentials.csv", "weights.pt"):
            (inner / name).write_text(f"user,key\nme,{SECRET}\n")


def test_a_compiled_run_and_its_pack_hold_no_secret(workspace):
    program = workspace.write("model.py", "import torch\ntorch.compile(torch.sin)(torch.ones(4))")
    env = {
        "TORCH_HUB_TOKEN": SECRET,
        "MY_TRITON_KEY": f"{SECRET}'\nimport os\n\n{SECRET}",
        "TORCH_TRACE": str(workspace.folder / "own"),
    }
    flags = ["--json", "--junit=optape_out/junit.xml"]
    run = workspace.optape(
        "run", *flags, "--", sys.executable, program, "--api-key", SECRET, env=env
    )
    assert run.status == 0
    assert leaks(workspace.folder / "own"), "PyTorch no longer logs the environment"
    assert (leaks(workspace.out), SECRET in run.stdout + run.stderr) == ([], False)
    (script,) = workspace.out.glob("*/fx_graph_runnable*")
    assert "# TORCH_HUB_TOKEN was set" in script.read_text()
    compile(script.read_text(), script.name, "exec")

    # A run of an earlier version kept the logs as PyTorch wrote them.
    shutil.copytree(workspace.folder / "own", workspace.out / "trace", dirs_exist_ok=True)
    add_strays(workspace.out)
    assert leaks(unpacked(workspace, workspace.out)) == []
    assert Report(workspace, "pack.tar.zst", "--strict").trace["compiles"]
    assert leaks(Report(workspace, "own", "--strict", folder="from_log").folder) == []


@pytest.mark.parametrize(
    "save",
    [
        lambda log: log,
        lambda log: log.replace(b"\n", b"\r\n"),
        gzip.compress,
        lambda log: log[: log.rindex(SECRET.encode()) + len(SECRET)],
        lambda log: log.replace(b'{"artifact"', b"{artifact"),
        # The value then lies across two of the blocks in which a log is read.
        lambda log: b"\n" * ((1 << 18) - log.index(SECRET.encode()) - 4) + log,
    ],
)
def test_a_report_holds_no_value_however_the_log_was_saved(workspace, save):
    script = (
        f"\nimport os\nos.environ['TORCH_A'] = '{SECRET}\n{SECRET}'\nos.environ['TORCH_B'] = '1'"
    )
    log = artifact("fx_graph_runnable", script) + artifact("after", "text")
    (workspace.folder / "a.log").write_bytes(save(log.encode()))
    report = Report(workspace, "a.log")
    assert leaks(report.folder) == []
    assert "TORCH_A was set" in report.text("raw.log")


def test_a_damaged_payload_stays_damaged(workspace):
    log = artifact("fx_graph_runnable", f"os.environ['TORCH_A'] = '{SECRET}'\nx = 1")
    workspace.write("a.log", log.replace("x = 1", "x = 2"))
    assert Report(workspace, "a.log").trace["logs"][0]["lost"] == 1


def test_the_arguments_on_an_older_tape_are_not_handed_on(workspace):
    with workspace.recording():
        torch.ones(2).sin()
    journal = workspace.tape / "journal"
    text = journal.read_text()
    journal.write_text((OLDER_LINES + text)[: len(text)])
    verified = workspace.verify()
    assert "`python` uses PyTorch" in verified.notices
    assert "line 4 is damaged" in verified.notices
    assert leaks(unpacked(workspace, workspace.tape)) == []
    assert workspace.verify(source="unpacked").notices.count("\n") == verified.notices.count("\n")
    assert SECRET not in verified.stdout


@pytest.mark.parametrize("name", ["mate/stateful_loss", "flashinfer/graph_flushes"])
def test_of_a_dump_only_its_own_files_are_packed(workspace, name):
    source = shared_data("level10") / name
    dump = shutil.copytree(source, workspace.folder / "dump", copy_function=shutil.copyfile)
    workspace.command("chmod", "-R", "u+w", dump)
    add_strays(dump)
    for flushes in dump.glob("*/graph_flushes"):
        shutil.rmtree(flushes / ".git")
    assert leaks(unpacked(workspace, dump)) == []
    assert (
        workspace.verify(source="pack.tar.zst").calls() == workspace.verify(source=source).calls()
    )


def test_of_a_database_only_its_tables_are_packed(workspace):
    write_table(workspace.folder / "db/v1", "Neg", "f4 > f4")
    add_strays(workspace.folder / "db")
    assert files_in(unpacked(workspace, "db")) == {"v1/Neg.csv"}
