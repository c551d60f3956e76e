"""`optape pack`, beside tar and zstd."""

import tarfile

import pytest
import torch

from sabotage import spoiling


@pytest.fixture
def packed(workspace):
    x = torch.ones(200, 200)
    with spoiling("sin", lambda y: y[1].add_(1)), workspace.recording():
        (x @ x).sin()
    (workspace.folder / "scratch").mkdir()
    assert workspace.optape("pack", workspace.tape).status == 0
    return workspace.folder / "tape-0.tar.zst"


def test_a_pack_is_a_source(workspace, packed):
    env = {"TMPDIR": str(workspace.folder / "scratch")}
    verified = workspace.verify(source=packed, env=env)
    assert [call["verdict"] for call in verified.calls()] == ["pass", "fail"]
    assert verified.calls()[1]["mismatch"] == workspace.verify().calls()[1]["mismatch"]
    assert workspace.optape("report", packed, "-o", "site", env=env).status == 1
    assert "aten.sin" in (workspace.folder / "site/index.html").read_text()
    assert not list((workspace.folder / "scratch").iterdir())
    assert packed.stat().st_size < 5000
    assert workspace.optape("pack", workspace.tape).status == 2


def test_tar_reads_ours_and_we_read_tars(workspace, packed):
    assert workspace.command("tar", "xf", packed, "-C", "scratch").status == 0
    assert workspace.command("diff", "-r", "scratch", workspace.tape).status == 0
    workspace.command("tar", "--zstd", "--format=ustar", "-cf", "theirs", "-C", "scratch", ".")
    assert len(workspace.verify(source="theirs").calls()) == 2


def test_one_call_or_a_dump_is_packed(workspace, packed):
    workspace.optape("pack", packed, "--op=sin", "-o", "one")
    assert [call["verdict"] for call in workspace.verify(source="one").calls()] == ["fail"]
    workspace.optape("export", packed, "--as=level10", "-o", "dumps")
    workspace.optape("pack", "dumps")
    assert len(workspace.verify(source="dumps.tar.zst").calls("fail")) == 1


def test_damage_never_changes_a_result(workspace, packed):
    whole, expected = packed.read_bytes(), workspace.verify(source=packed).calls()
    flips = [whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :] for i in range(0, len(whole), 5)]
    for damaged in flips + [whole[:i] for i in range(0, len(whole), 29)] + [whole[:-1]]:
        packed.write_bytes(damaged)
        verified = workspace.verify(source=packed)
        assert verified.calls() == expected if verified.stdout else verified.refuses(packed.name)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "a/../../b"}, "leads outside"),
        ({"name": "/b"}, "leads outside"),
        ({"type": tarfile.SYMTYPE, "linkname": ".."}, "no plain file"),
        ({"type": tarfile.LNKTYPE, "linkname": "x"}, "no plain file"),
        ({"size": 1 << 40}, "unpacks to more than"),
        ({}, "holds no tape"),
    ],
)
def test_a_bad_member_is_refused(workspace, fields, cause):
    member = tarfile.TarInfo("a")
    for name, value in fields.items():
        setattr(member, name, value)
    (workspace.folder / "a").write_bytes(member.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    workspace.command("zstd", "a")
    assert workspace.optape("list", "a.zst").refuses(cause)
