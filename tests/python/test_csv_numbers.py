"""The numbers of a profile or a table, as spreadsheets save them."""

import csv
import re

import pytest

from perfdb_rows import HEADER, read_table
from shared_data import shared_data

ROW = ["4,8", "FLOAT", "ND", "4,8", "FLOAT", "ND"]
DURATION = "Profiling Average Duration(us)"


def save(path, rows, delimiter=","):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def import_cells(workspace, cells, delimiter=","):
    """Imports a run of its own type for each pair of a duration and a counter."""
    header = ["Type", "Duration(us)", "aiv_total_cycles", *HEADER.split(",")]
    rows = [[f"T{i}", *pair, *ROW] for i, pair in enumerate(cells)]
    save(workspace.folder / "p.csv", [header, *rows], delimiter)
    return workspace.optape("perfdb", "import", "p.csv", "-o", "db")


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        ([("313,886", "7"), ("6,54", "1.234")], ",", [313.886, 7, 6.54, 1234]),
        ([("313,886", "7"), ("6.54", "1,234")], ",", [313886, 7, 6.54, 1234]),
        ([("1.234", "2.910.056")], ";", [1234, 2910056]),
        ([("1.234", "7")], ",", [1.234, 7]),
        ([("1\u202f234,5", "2 910 056")], ";", [1234.5, 2910056]),
        ([("1'234.5", "29,10,056")], "\t", [1234.5, 2910056]),
        ([("0,125", "2,91E+06")], ";", [0.125, 2910000]),
    ],
)
def test_a_file_has_one_decimal_mark(workspace, cells, delimiter, expected):
    assert import_cells(workspace, cells, delimiter).status == 0
    rows = [read_table(path)[0] for path in sorted(workspace.folder.glob("db/*.csv"))]
    columns = [DURATION, "Profiling Average aiv_total_cycles"]
    assert [float(row[column]) for row in rows for column in columns] == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "cause"),
    [
        ([("7", "7"), ("313,886", "7")], ",", "p.csv:3: '313,886' in Duration(us) may have"),
        ([("1.234", "7")], ";", "p.csv:2: '1.234' in Duration(us) may have"),
        ([("1.234", "1,234")], ",", "p.csv:2: '1,234' in aiv_total_cycles may have"),
        ([("1.5", "7"), ("2,5", "7")], ",", "p.csv:3: '2,5' in Duration(us) needs a decimal comma"),
        ([("1.5", "12,34,5")], ",", "p.csv:2: '12,34,5' in aiv_total_cycles is no number"),
    ],
)
def test_a_cell_that_cannot_be_told_is_named(workspace, cells, delimiter, cause):
    assert import_cells(workspace, cells, delimiter).refuses(cause)
    assert not (workspace.folder / "db").exists()


def respelled(cell, mark, group):
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell):
        return cell
    whole, point, fraction = cell.partition(".")
    return f"{int(whole):,}".replace(",", group) + point.replace(".", mark) + fraction


@pytest.mark.parametrize("name", ["cnn-train_kernel_details.csv", "op_summary_1.csv"])
@pytest.mark.parametrize(
    ("mark", "group", "delimiter", "spell"),
    [
        (",", "", ",", str),
        (",", ".", ";", str.upper),
        (".", ",", ",", lambda name: name.replace("_", " ").title().replace("(", " (")),
        (",", "\u00a0", "\t", lambda name: name.lower().replace(" ", "_")),
    ],
)
def test_a_saved_profile_gives_the_same_database(workspace, name, mark, group, delimiter, spell):
    original = shared_data("perf-database") / "raw" / name
    with original.open(newline="") as file:
        header, *rows = csv.reader(file)
    rows = [[respelled(cell, mark, group) for cell in row] for row in rows]
    save(workspace.folder / "saved.csv", [map(spell, header), *rows], delimiter)
    tables = []
    for profile, folder in ((original, "clean"), ("saved.csv", "saved")):
        assert workspace.optape("perfdb", "import", profile, "-o", folder).status == 0
        tables.append({p.name: p.read_bytes() for p in workspace.folder.glob(f"{folder}/*")})
    assert tables[0] == tables[1]


def test_a_table_has_one_decimal_mark_too(workspace):
    def replay(*durations):
        rows = [[*ROW, duration] for duration in durations]
        save(workspace.folder / "Neg.csv", [[*HEADER.split(","), DURATION], *rows])
        return workspace.optape("perfdb", "replay", "Neg.csv", "--repeat-count=1", "--json")

    assert [call["duration_us"] for call in replay("313,886", "6,5").calls()] == [313.886, 6.5]
    assert "Neg.csv:2: '313,886'" in replay("313,886").notices
    assert "Neg.csv:2: '313,886'" in replay("313,886", "6,5", "6.5").notices


def test_a_shape_with_grouped_digits_is_refused(workspace):
    save(workspace.folder / "Neg.csv", [HEADER.split(","), ["4,096", "FLOAT", "ND"] * 2])
    assert "take it for a number" in workspace.optape("perfdb", "replay", "Neg.csv").stdout
