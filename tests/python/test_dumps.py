"""The level-10 dumps that MATE and FlashInfer wrote."""

import json
import pickle
import shutil
import zipfile

import pytest
import torch
from safetensors.torch import load_file, save_file

from shared_data import shared_data

NO_PYTHON = {"OPTAPE_PYTHON": "false"}
ROOTS = {
    "mate/linear_f32": ["pass"],
    "mate/linear_parameter": ["pass"],
    "mate/mlp_bf16_safetensors": ["pass"] * 3,
    "mate/sdpa_f16_aliased_views": ["pass"],
    "mate/matmul_i32": ["pass"],
    "mate/matmul_out_kwarg": ["pass"],
    "mate/rms_norm_tuple_arg": ["pass"],
    "mate/topk_tuple_result": ["pass"],
    "mate/stateful_loss": ["pass"] * 2,
    "mate/clone_dtypes": ["pass"] * 9,
    "mate/gemm_fp8_groupwise": ["pass"],
    "mate/flash_attn_kvcache_append": ["pass"],
    "mate/log_nan_output": ["pass"],
    "mate/crash_after_inputs": ["pass", "pass", "pass", "incomplete"],
    "mate/torn_last_line": ["pass"],
    "mate/wrong_output": ["fail"],
    "mate/value_encodings": ["unchecked"],
    "flashinfer/rms_norm_f32": ["pass"],
    "flashinfer/matmul_strided_aliased": ["pass"],
    "flashinfer/cat_nested_safetensors": ["pass"],
    "flashinfer/clone_dtypes_safetensors": ["pass"] * 9,
    "flashinfer/silu_inplace": ["pass"],
    "flashinfer/rmsnorm_bf16_out": ["pass"],
    "flashinfer/fused_add_rmsnorm_inplace": ["unchecked"],
    "flashinfer/single_prefill_gqa_lse": ["pass"],
    "flashinfer/merge_state_safetensors": ["pass"],
    "flashinfer/paged_decode_plan_run": ["pass"] * 2,
    "flashinfer/graph_flushes": ["pass"] * 3,
    "flashinfer/crash_after_inputs": ["incomplete"],
    "flashinfer/wrong_output_small_values": ["fail"],
    "flashinfer/value_encodings": ["unchecked"],
}
REMARKS = {
    "mate/flash_attn_kvcache_append": "does not hold what it wrote to k_cache and v_cache",
    "mate/log_nan_output": "NaN arises here",
    "mate/torn_last_line": "metadata.jsonl, line 2: it is torn",
    "mate/wrong_output": "result[2, 5]",
    "mate/value_encodings": "example_kernels.probe is not run",
    "flashinfer/fused_add_rmsnorm_inplace": "does not hold what it wrote to input and residual",
}


def root(name):
    return shared_data("level10") / name


def copy_of(workspace, name):
    """A copy of a root, and the folder of its last call."""
    copy = shutil.copytree(root(name), workspace.folder / "dump", copy_function=shutil.copyfile)
    for path in [copy, *copy.rglob("*")]:
        path.chmod(0o700)
    return copy, max(copy.glob("*_call*"))


def edit_record(folder, **changes):
    path = folder / "metadata.jsonl"
    path.write_text(json.dumps({**json.loads(path.read_text().splitlines()[-1]), **changes}))


def replay(workspace, folder, *flags, **options):
    return workspace.optape("replay", "--dir", folder, "--json", *flags, **options)


@pytest.mark.parametrize("name", ROOTS)
def test_a_root_gives_its_expected_result_without_python(workspace, name):
    replayed = replay(workspace, root(name), env=NO_PYTHON)
    assert [call["verdict"] for call in replayed.calls()] == ROOTS[name]
    is_good = set(ROOTS[name]) == {"pass"} and "torn" not in name
    assert replayed.status == (0 if is_good else 1)
    assert REMARKS.get(name, "") in workspace.optape("replay", root(name), env=NO_PYTHON).stdout


@pytest.mark.parametrize("name", ROOTS)
def test_an_export_keeps_the_verdicts(workspace, name):
    workspace.optape("export", root(name), "--as", "level10", "-o", "copy")
    assert [call["verdict"] for call in replay(workspace, "copy").calls()] == ROOTS[name]
    for path in workspace.folder.glob("copy/*/metadata.jsonl"):
        record = json.loads(path.read_text())
        keys = record["tensor_info"]["input_tensor_keys"]
        assert sorted(load_file(path.with_name("inputs.safetensors"))) == sorted(keys)


def test_pytorch_runs_its_own_functions_and_objects(workspace):
    names = ["mate/stateful_loss", "mate/matmul_out_kwarg", "mate/sdpa_f16_aliased_views"]
    names += ["mate/topk_tuple_result", "flashinfer/silu_inplace", "flashinfer/rms_norm_f32"]
    for name in names:
        shutil.copytree(root(name), workspace.folder / "all", dirs_exist_ok=True)
        workspace.command("chmod", "-R", "u+w", "all")
    replayed = replay(workspace, "all", "--engine", "torch", "--device", "cpu")
    assert [call["replayed"]["verdict"] for call in replayed.calls()] == ["pass"] * 7


def test_the_statuses_are_mates(workspace):
    def status(name, *flags):
        return replay(workspace, root(name), *flags).status

    assert replay(workspace, "missing").status == 1
    assert replay(workspace, ".").status == 1
    assert status("mate/wrong_output", "--no-compare") == 0
    assert status("mate/wrong_output", "--no-run") == 0
    assert status("mate/wrong_output", "--run", "--compare") == 1
    assert status("mate/crash_after_inputs", "--no-run") == 1
    assert status("mate/crash_after_inputs", "--no-compare") == 0
    assert status("mate/value_encodings", "--no-compare") == 0
    assert status("mate/linear_f32", "--device", "musa:0") == 1
    one_call = next(root("mate/linear_f32").glob("*_call*"))
    assert f"PASS {one_call.name}" in workspace.optape("replay", "--dir", one_call, "-v").stdout


def test_a_fixed_rule_replaces_the_budget(workspace):
    def verdict(*flags):
        (call,) = replay(workspace, root("mate/wrong_output"), *flags).calls()
        return call["verdict"], call["method"]

    assert verdict("--atol", "0.51") == ("pass", "tolerance")
    assert verdict("--atol", "0.49") == ("fail", "tolerance")
    assert verdict("--rtol", "0.001") == ("fail", "tolerance")
    assert verdict("--exact") == ("fail", "exact")
    assert replay(workspace, root("mate/clone_dtypes"), "--exact").status == 0


def test_a_method_without_its_constructor_is_unchecked(workspace):
    (call,) = replay(workspace, max(root("flashinfer/paged_decode_plan_run").glob("2*"))).calls()
    assert call["verdict"] == "unchecked"
    assert "give the whole root" in call["reason"]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("mate/linear_f32", lambda tensors: tensors.update(result=tensors["result"][None])),
        ("mate/linear_f32", lambda tensors: tensors.update(result=tensors["result"].double())),
        ("mate/topk_tuple_result", lambda tensors: tensors["result_1"][1, 2].add_(1)),
    ],
)
def test_a_wrong_shape_type_or_index_fails(workspace, name, change):
    dump, folder = copy_of(workspace, name)
    tensors = torch.load(folder / "outputs.pt")
    change(tensors)
    torch.save(tensors, folder / "outputs.pt")
    assert len(replay(workspace, dump).calls("fail")) == 1


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_flipped_stored_bit_is_found(workspace, is_exported):
    dump, folder = copy_of(workspace, "mate/linear_f32")
    stored = torch.load(folder / "outputs.pt")["result"].numpy().tobytes()
    if is_exported:
        workspace.optape("export", dump, "--as", "level10", "-o", dump := dump.with_name("copy"))
    (path,) = dump.glob("*/outputs.*")
    data = bytearray(path.read_bytes())
    data[data.index(stored)] ^= 1
    path.write_bytes(data)
    (call,) = replay(workspace, dump).calls("incomplete")
    assert path.name in call["reason"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "metadata.jsonl").unlink(), "metadata.jsonl"),
        (lambda folder: (folder / "metadata.jsonl").write_text(""), "is empty"),
        (lambda folder: (folder / "outputs.safetensors").unlink(), "holds 'result'"),
        (lambda folder: (folder / "inputs.safetensors").write_bytes(b"\x10\0"), "inputs.safet"),
        (lambda folder: edit_record(folder, process_id="x"), "is malformed"),
        (lambda folder: edit_record(folder, input_metadata={"arg_x": 1}), "no place"),
    ],
)
def test_damage_costs_only_its_own_call(workspace, damage, cause):
    dump, folder = copy_of(workspace, "mate/mlp_bf16_safetensors")
    damage(folder)
    calls = replay(workspace, dump).calls()
    assert [call["verdict"] for call in calls] == ["pass", "pass", "incomplete"]
    assert cause in calls[2]["reason"]
    assert workspace.optape("list-dumps", dump).status == 0


def test_a_link_out_of_the_dump_is_not_followed(workspace):
    dump, folder = copy_of(workspace, "mate/linear_f32")
    (folder / "inputs.pt").rename(workspace.folder / "elsewhere.pt")
    (folder / "inputs.pt").symlink_to(workspace.folder / "elsewhere.pt")
    assert "not a plain file" in replay(workspace, dump).calls("incomplete")[0]["reason"]


@pytest.mark.parametrize("flags", [[], ["--allow-import", "os", "--allow-import", "torch"]])
@pytest.mark.parametrize(
    "target", ["os system", "torch load", "torch.os system", "torch.serialization load"]
)
def test_a_function_that_is_no_kernel_is_not_run(workspace, target, flags):
    module, name = target.split()
    workspace.write(
        "dump/metadata.jsonl",
        json.dumps(
            {
                "module": module,
                "function_name": name,
                "execution_status": "completed",
                "input_metadata": {"arg_0": "touch ran"},
                "output_metadata": {"result": 0},
            }
        ),
    )
    replayed = replay(workspace, "dump", *flags)
    assert replayed.status == 1
    assert f"{module}.{name} is not run" in replayed.calls()[0]["replayed"]["reason"]
    assert not (workspace.folder / "ran").exists()


class Toucher:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_pickle_with_a_foreign_global_runs_nothing(workspace):
    dump, folder = copy_of(workspace, "mate/linear_f32")
    with zipfile.ZipFile(folder / "inputs.pt", "w") as archive:
        archive.writestr("inputs/data.pkl", pickle.dumps({"arg_0": Toucher()}, 2))
    (call,) = replay(workspace, dump).calls("incomplete")
    assert "io.open" in call["reason"]
    assert not (workspace.folder / "ran").exists()


def test_list_dumps(workspace):
    shutil.copytree(root("mate/crash_after_inputs"), workspace.folder / "mate_dumps")
    lines = workspace.optape("list-dumps").stdout.splitlines()
    folders = sorted(path.name for path in workspace.folder.glob("mate_dumps/2*"))
    assert lines[1] == f"{folders[1]}: silu [completed]"
    assert lines[3] == f"{folders[3]}: linear [inputs_saved]"
    details = workspace.optape("list-dumps", "--details").stdout
    assert f"timestamp: {folders[2][:19]}\n  tensors: 3 in, 1 out" in details
    assert workspace.optape("list-dumps", "missing").refuses("cannot open missing")


def test_a_pt_file_is_an_input(workspace):
    base = torch.arange(24.0).view(4, 6)
    tensors = {"view": base[1:, ::2].T, "layers": [{"w": torch.nn.Parameter(base.bfloat16())}]}
    torch.save(tensors, workspace.folder / "t.pt")
    torch.save(base, workspace.folder / "old.pt", _use_new_zipfile_serialization=False)
    save_file({"w": base.bfloat16()}, workspace.folder / "t.safetensors")

    def copied(reference):
        return workspace.call("--function=copy", inputs=[reference])

    assert copied("@t.pt:view").values == ["3x3xf32=[6 12 18][8 14 20][10 16 22]"]
    assert copied("@t.pt:layers.0.w").values == copied("@t.safetensors:w").values
    assert copied("@old.pt:x").refuses("legacy form")


def test_a_zip64_file_is_read(workspace, monkeypatch):
    torch.save({"x": torch.arange(3.0)}, workspace.folder / "small.pt")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 4)
    with (
        zipfile.ZipFile(workspace.folder / "small.pt") as small,
        zipfile.ZipFile(workspace.folder / "large.pt", "w") as large,
    ):
        for name in small.namelist():
            large.writestr(name, small.read(name))
    assert workspace.call("--function=copy", inputs=["@large.pt:x"]).values == ["3xf32=0 1 2"]
