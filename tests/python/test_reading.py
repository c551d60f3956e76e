"""`list`, `show`, `optape.open` and `optape.recording`."""

import ml_dtypes
import numpy as np
import pytest
import torch

import optape
from harness import recorded


def test_every_dtype_and_layout_reads_back(workspace):
    names = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2"
    names += " int8 int64 uint16 bool complex64"
    bases = [(torch.rand(4, 5, 6) * 9).to(getattr(torch, name)) for name in names.split()]
    views = [
        view
        for base in bases
        for view in (
            base.permute(2, 0, 1),
            base[1:, ::2, 3],
            base[:1].expand(3, 5, 6),
            base[0, 0].unfold(0, 3, 1),
            base[:0],
            base[1, 2, 3],
        )
    ]
    with workspace.recording():
        for view in views:
            view.clone()
    for view, call in zip(views, recorded(workspace.tape), strict=True):
        name = str(view.dtype).removeprefix("torch.")
        for array in (call.arguments["self"], call.results[0]):
            assert (array.dtype, array.shape) == (
                np.dtype(getattr(ml_dtypes, name, name)),
                view.shape,
            )
            assert array.tolist() == view.tolist()


def test_a_change_behind_torchs_back_is_recorded_as_it_is(workspace):
    array = np.zeros(1 << 20, np.float32)
    weight = torch.from_numpy(array)
    with workspace.recording():
        for value in (1, 1, 2, 3, 1):
            array[777_777] = value
            weight.sum()
    assert [call.arguments["self"][777_777] for call in recorded(workspace.tape)] == [1, 1, 2, 3, 1]
    assert workspace.verify().json["summary"]["pass"] == 5


def test_scalars_that_compare_equal_stay_distinct(workspace):
    x, scalars = torch.ones(2, dtype=torch.int32), [1, 1.0, True, 0.0, -0.0, float("inf"), 2j]
    with workspace.recording():
        for scalar in scalars:
            x * scalar
    assert [repr(call.arguments["other"]) for call in recorded(workspace.tape)] == list(
        map(repr, scalars)
    )


@pytest.fixture
def tape(workspace):
    x = torch.tensor([[1.0, 2, float("nan")], [4, 5, float("inf")]])
    with workspace.recording():
        x.T.add_(1)
    x.sin()
    return workspace.tape


def test_open_gives_inputs_before_and_writes_after(tape):
    with optape.open(tape) as source:
        view, addition = source
        assert source["0:1"].op == source[-1].op == "aten.add_.Tensor"
        with pytest.raises(KeyError):
            source["0:2"]
    assert view.role == "view"
    assert view.results[0] == optape.TensorInfo("float32", (3, 2), "not needed")
    assert addition.arguments["self"][0].tolist() == [1, 4]
    assert addition.writes["self"][0].tolist() == [2, 5]
    with pytest.raises(optape.OptapeError, match="closed"):
        len(source)


def test_recording_refuses_to_replace_a_tape(tape):
    with pytest.raises(optape.OptapeError, match="already holds a tape"), optape.recording(tape):
        pass
    assert len(optape.open(tape)) == 2


def test_list_and_show(workspace, tape):
    lines = workspace.optape("list", tape).stdout.splitlines()
    assert len(lines) == 2
    assert lines[1].split()[:2] == ["0:1", "aten.add_.Tensor"]
    assert [
        call["id"] for call in workspace.optape("list", tape, "--json", "--op=add_").json["calls"]
    ] == ["0:1"]
    assert workspace.optape("list", tape, "--json", "--op=absent").json == {"calls": []}

    shown = workspace.optape("show", tape, "0:1").stdout
    assert "strides [1, 3]" in shown
    assert "min 1, max 5, mean 3, std 1.58114; 1 NaN, 1 Inf" in shown
    assert "[2, 5, 3, 6, nan, inf]" in shown
    tensor = workspace.optape("show", tape, "0:1", "--json", "--values=2").json["writes"]["self"][
        "tensor"
    ]
    assert tensor["values"] == [2, 5]
    assert tensor["statistics"]["std"] == pytest.approx(np.std([2, 5, 3, 6]))
    missing = workspace.optape("show", tape, "9:9")
    assert missing.status == 2
    assert "no call '9:9'" in missing.stderr


def test_shards_cover_every_call_once_and_threads_change_nothing(workspace):
    with workspace.recording():
        for size in range(1, 400, 40):
            x = torch.randn(size, size)
            x @ x
    whole = workspace.verify("--threads=1").calls()
    assert workspace.verify("--threads=2").calls() == whole
    parts = [call["id"] for i in range(3) for call in workspace.verify(f"--shard={i}/3").calls()]
    assert sorted(parts) == sorted(call["id"] for call in whole)
