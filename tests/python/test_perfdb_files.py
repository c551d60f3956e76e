"""Reading, writing back, importing and exporting a performance database."""

import csv
import io
import shutil
import signal
import subprocess

import pytest
import torch

from harness import OPTAPE
from perfdb_rows import HEADER, read_table, write_table
from shared_data import shared_data

DURATION = "Average Duration(us)"
ADDED = ["Replay Median Duration(us)", "Replay Spread(%)", "Replay Engine", "Replay Host"]
ROW = '"4,8;8",FLOAT;FLOAT,ND;ND,"4,8",FLOAT,ND'


def replay(workspace, *flags, database="db"):
    return workspace.optape(
        "perfdb", "replay", "--database-path", database, "--repeat-count=3", *flags
    )


def copy_of(workspace, name="Add"):
    (path,) = workspace.folder.glob(f"out/OPTAPE_CPU_*/vllm_ascend/db/{name}.csv")
    return path


def put(workspace, text, name="Add"):
    path = workspace.write(f"db/{name}.csv", "")
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_it_prints_upstreams_lines_and_writes_nothing(workspace):
    path = put(workspace, f"{HEADER}\n{ROW}\n{ROW.replace('4,8;8', '4,8;7')}\n")
    before = path.read_bytes()
    finished = replay(workspace)
    assert finished.stdout.count("[OK] db/Add.csv:2 shapes=4,8;8 ") == 3
    assert "Processed 3 Add rows from 1 csv file(s) under db.\n" in finished.stdout
    assert "[SUMMARY] op=Add file=db/Add.csv:3 shapes=4,8;7 error=" in finished.stdout
    assert (finished.status, path.read_bytes()) == (1, before)
    assert [path.name for path in workspace.folder.rglob("*")] == ["db", "Add.csv"]


def test_write_back_changes_only_its_own_cells(workspace):
    lines = [
        f"\ufeffnote,{HEADER},{DURATION},last\r\n",
        f'"=a ""b""\nc",{ROW},nan, x \n',
        ",,,,,,,,\r\n",
        f'caf\xe9,{ROW.replace("FLOAT", "INT4")},7.50,"y"\r\n',
        'bad,"""4,x""",FLOAT,ND,4,FLOAT,ND,,z',
    ]
    put(workspace, "".join(lines))
    finished = replay(workspace, "-o", "out")
    assert (
        "db/Add.csv:6 shapes=4,x error=the row is invalid: '4,X' in Input Shapes" in finished.stdout
    )
    first = read_table(copy_of(workspace))[0]
    times = [float(word.split("=")[1]) for word in finished.stdout.split() if "duration_us" in word]
    assert float(first[DURATION]) == pytest.approx(min(times), abs=1e-3)
    assert float(first[ADDED[0]]) == pytest.approx(sorted(times)[1], abs=1e-3)
    cells = io.StringIO()
    csv.writer(cells, lineterminator="").writerow(first[name] for name in [DURATION, *ADDED])
    lines[0] = lines[0].replace(DURATION, ",".join([DURATION, *ADDED]))
    lines[1] = lines[1].replace("nan", cells.getvalue())
    lines[3:] = lines[3].replace("7.50", "7.50,,,,"), lines[4].replace(",z", ",,,,,z")
    assert copy_of(workspace).read_bytes().decode() == "".join(lines)


def test_write_takes_only_the_engines_own_folder(workspace):
    path = put(workspace, f"{HEADER}\n{ROW}\n")
    refused = replay(workspace, "--write")
    assert (refused.status, "use -o" in refused.stderr) == (2, True)
    assert path.read_text() == f"{HEADER}\n{ROW}\n"
    replay(workspace, "-o", "out")
    own = copy_of(workspace)
    before = own.read_text()
    assert replay(workspace, "--write", "--engine=torch", database=own.parent).status == 2
    assert replay(workspace, "--write", database=own.parent).status == 0
    assert own.read_text() != before
    assert own.read_text().splitlines()[0] == before.splitlines()[0]
    assert sorted(path.name for path in own.parent.iterdir()) == ["Add.csv", "reports"]


def test_missing_only_takes_the_rows_without_a_finite_positive_duration(workspace):
    cells = ["1.5,", ",2", "0,-1", "inf,nan", ",", "N/A,0.0", '"0,25",']
    rows = [f"{ROW.replace('4,8', f'{i + 1},8')},{pair}\n" for i, pair in enumerate(cells)]
    put(workspace, f"{HEADER},{DURATION},Profiling {DURATION}\n{''.join(rows)}")
    flags = ["--update-mode=missing-only", "--json", "-o", "out"]
    assert [call["line"] for call in replay(workspace, *flags).calls()] == [4, 5, 6, 7]
    measured = copy_of(workspace).read_text()
    again = replay(workspace, *flags)
    assert (again.calls(), again.status, copy_of(workspace).read_text()) == ([], 0, measured)


def test_a_killed_run_resumes(workspace):
    rows = [f"f{n},900 f900,900 > f{n},900" for n in range(300, 330)]
    write_table(workspace.folder / "db", "MatMulV2", *rows)
    words = [OPTAPE, "perfdb", "replay", "--database-path=db", "--repeat-count=3", "-o", "out"]
    with subprocess.Popen(words, cwd=workspace.folder, stdout=subprocess.PIPE, text=True) as run:
        next(line for line in run.stdout if "csv:4 " in line)
        run.send_signal(signal.SIGKILL)
    calls = replay(workspace, "-o", "out", "--json").calls("pass")
    assert 3 <= sum("before an interruption" in call["reason"] for call in calls) < len(calls)
    assert all(float(row[DURATION]) > 0 for row in read_table(copy_of(workspace, "MatMulV2")))


def test_a_row_of_the_copy_is_never_lost(workspace):
    put(workspace, f"{HEADER}\n{ROW}\n")
    replay(workspace, "-o", "out")
    kept = copy_of(workspace).read_text()
    put(workspace, f"{HEADER}\n{ROW.replace('4,8', '5,8')}\n")
    assert "would be lost" in replay(workspace, "-o", "out").stdout
    assert copy_of(workspace).read_text() == kept


def test_limits_wrong_outputs_and_fail_fast(workspace):
    rows = ["f900,900 f900,900 > f900,900", "f9,9 f9,9 > h9,9", "f9,9 f9,9 > f9,9"]
    write_table(workspace.folder / "db", "MatMulV2", *rows)
    for limit in ("--max-gflop=1", "--max-memory=1MB"):
        large, wrong, small = replay(workspace, limit, "--json").calls()
        assert limit.split("=")[0] in large["reason"]
        assert (
            "the row gives output 0 as f16[9, 9], and its inputs give f32[9, 9]" in wrong["reason"]
        )
        assert small["verdict"] == "pass"
    assert len(replay(workspace, "--fail-fast", "--json").calls()) == 2


def test_a_file_saved_by_a_spreadsheet_is_read_and_stays_so(workspace):
    row = '"4,8;8";"FLOAT;FLOAT";"ND;ND";4,8;FLOAT;ND'
    header = f"{HEADER},Profiling {DURATION}".upper().replace(",", ";")
    put(workspace, f"\ufeffMy kernels;;\r\n\r\n{header}\r\n{row};1.234,5\r\n;;;;;;\r\n")
    (call,) = replay(workspace, "--json", "-o", "out").calls("pass")
    assert (call["line"], call["duration_us"]) == (4, 1234.5)
    written = copy_of(workspace).read_text().splitlines()[3].removeprefix(row + ";").split(";")
    assert float(written[0].replace(",", ".")) == pytest.approx(call["min_us"])
    assert "." not in written[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (f"{HEADER}\n{ROW}\n".encode("utf-16"), "UTF-16"),
        (HEADER.replace("Output Formats", "x"), "no column 'Output Formats'"),
        (f'{HEADER}\n"4,8,FLOAT\n', "Add.csv:2: a quote is never closed"),
        (f"{HEADER}\n4.8,FLOAT,ND,4.8,FLOAT,ND\n", "did a spreadsheet take it for a number?"),
        (f"{HEADER}\n{ROW.replace(chr(34), '')}\n", "it has 8 fields, and the header 6"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(workspace, text, cause):
    put(workspace, text)
    finished = replay(workspace)
    assert (finished.status, cause in finished.stdout) == (1, True)


def imported(workspace, name):
    return workspace.optape(
        "perfdb", "import", shared_data("perf-database") / "raw" / name, "-o", "db"
    )


@pytest.mark.parametrize(("name", "merged"), [("llm-train", "Add.csv"), ("cnn-train", "Cast.csv")])
def test_import_gives_upstreams_rows(workspace, name, merged):
    assert imported(workspace, f"{name}_kernel_details.csv").status == 0
    folder = shared_data("perf-database") / f"TEST_DEVICE/vllm_ascend/vllm0_torch0_cann0-{name}"
    ours = {path.name: path.read_bytes() for path in workspace.folder.glob("db/*.csv")}
    theirs = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name] != theirs[name]] == [merged]
    assert len(read_table(workspace.folder / "db" / merged)) > len(read_table(folder / merged))


def test_the_profiles_that_upstream_refuses(workspace):
    assert imported(workspace, "level0_kernel_details.csv").refuses(
        "lacks the columns Input Shapes"
    )
    assert imported(workspace, "cnn-nz_kernel_details.csv").status == 0
    assert "Profiling Average vec_time(us)" in read_table(workspace.folder / "db/Cast.csv")[0]
    flags = ["--ops", "MatMul", "TransData", "--max-gflop=0.3", "--max-memory=20MB", "--json"]
    replayed = replay(workspace, *flags)
    assert replayed.alarms == []
    assert {call["op"] for call in replayed.calls("pass")} == {
        "ascend.MatMulV2",
        "ascend.TransData",
    }
    assert imported(workspace, "op_summary_1.csv").status == 2
    shutil.rmtree(workspace.folder / "db")
    assert (
        "op_summary_1.csv:17 is left out: it has 31"
        in imported(workspace, "op_summary_1.csv").stdout
    )


def test_imported_text_is_neither_a_formula_nor_a_path(workspace):
    workspace.write("p.csv", f"Type,OP State,Duration(us),{HEADER}\n../x,=1+1,2,{ROW}\n")
    workspace.optape("perfdb", "import", "p.csv", "-o", "db")
    assert read_table(workspace.folder / "db/_._x.csv")[0]["OP State"] == "'=1+1"


def test_a_tape_becomes_a_database_that_replays_with_a_plot(workspace):
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, 0, batch_first=True)
    with workspace.recording():
        for _ in range(2):
            (layer(torch.randn(2, 9, 32)).softmax(-1) * 2).sum(1)
    assert workspace.optape("perfdb", "export", workspace.tape, "-o", "db").status == 0
    products = read_table(workspace.folder / "db/MatMulV2.csv")
    assert '"18,32;64,32;64"' in [row["Input Shapes"] for row in products]
    replayed = replay(workspace, "--json", "-o", "out")
    assert [(c["id"], c["reason"]) for c in replayed.calls() if c["verdict"] != "pass"] == []
    assert "ascend.FusedInferAttentionScore" in {call["op"] for call in replayed.calls()}
    page = (workspace.folder / "out/index.html").read_text()
    assert page.count("<circle") == len(replayed.calls())
    assert workspace.optape("report", "db", "-o", "plot").status == 0
