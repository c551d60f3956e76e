"""What users of MATE, FlashInfer and SGLang type, from turning dumps on to replaying one."""

import json
import shlex
import sys

import pytest
import torch

PROGRAM = """
    import os, sys, torch, kernels
    kernels.product(torch.randn(3, 4), torch.randn(4, 5))
    if sys.argv[1:]:
        import optape
        optape.api(lambda x: os.abort())(torch.arange(3))
"""
LIBRARY = """
    import optape

    @optape.api(like="matmul")
    def product(a, b):
        return a @ b

    @optape.api
    def scaled(x, factor):
        return x * factor
"""


def run_program(workspace, variable, *words, source=PROGRAM):
    workspace.write("kernels.py", LIBRARY)
    program = workspace.write("program.py", source)
    return workspace.command(sys.executable, program, *words, env={variable: "10"})


@pytest.mark.parametrize("library", ["mate", "flashinfer"])
def test_a_librarys_variable_gives_call_folders_that_replay(workspace, library):
    assert run_program(workspace, f"{library.upper()}_LOGLEVEL").status == 0
    (folder,) = workspace.folder.glob(f"{library}_dumps/*_product_call0001")
    assert len(workspace.optape("replay", "--dir", folder, "--json").calls("pass")) == 1
    assert f"1 call in {library}_dumps" in workspace.optape("list-dumps").stdout


def test_the_folders_appear_after_a_crash_too(workspace):
    assert run_program(workspace, "MATE_LOGLEVEL", "crash").status < 0
    records = sorted(workspace.folder.glob("mate_dumps/*/metadata.jsonl"))
    states = [json.loads(path.read_text())["execution_status"] for path in records]
    assert states == ["completed", "inputs_saved"]


def test_the_refusal_to_import_gives_the_command_and_verbose_the_arguments(workspace):
    source = "import torch, kernels; kernels.scaled(torch.randn(3), 2.5)"
    run_program(workspace, "MATE_LOGLEVEL", source=source)
    text = workspace.optape("replay", "--dir", "mate_dumps", "--verbose").stdout
    assert "function: scaled, module: kernels, status: completed" in text
    assert "    x: f32[3]\n    factor: 2.5\n" in text
    (call,) = workspace.optape("replay", "--dir", "mate_dumps", "--json").calls("unchecked")
    command = shlex.split(call["reason"].partition(": optape ")[2])
    assert command == ["replay", "mate_dumps", "--allow-import", "kernels"]
    assert len(workspace.optape(*command, "--json").calls("pass")) == 1


def test_what_is_missing_is_an_error(workspace):
    assert workspace.optape("replay", "--dir", "nowhere").refuses("nowhere")
    assert workspace.optape("list-modules", "nothing").refuses("nothing")


@pytest.mark.parametrize("architectures", ["2.2 3.1", ""])
def test_mates_list_of_architectures_counts(workspace, architectures):
    variables = {"MATE_MUSA_ARCH_LIST": architectures, "OPTAPE_PYTHON": "false"}
    config = json.loads(workspace.optape("show-config", "--json", env=variables).stdout)
    expected = (True, "22 31") if architectures else (False, "31")
    assert (config["musa_arch_available"], config["musa_arch_list"]) == expected


def flattened(key, value, tensors, metadata):
    """Where SGLang's logger puts a value."""
    if isinstance(value, torch.Tensor):
        tensors[key] = value
    elif isinstance(value, (list, tuple, dict)):
        is_dict = isinstance(value, dict)
        for name, item in value.items() if is_dict else enumerate(value):
            flattened(f"{key}_{name}", item, tensors, metadata)
        about = {"keys": list(value)} if is_dict else {"length": len(value)}
        metadata[f"{key}__container"] = {"type": type(value).__name__, **about}
    else:
        metadata[key] = value


def sglang_dump(workspace, name, inputs, result=None, **record):
    folder = workspace.folder / f"dumps/20260101_000000_000_pid7_{name}_call0001"
    folder.mkdir(parents=True)
    record = {"function_name": name, "process_id": 7, "execution_status": "completed", **record}
    for side, values in (("input", inputs), ("output", {"result": result})):
        tensors, metadata = {}, {}
        for key, value in values.items():
            flattened(key, value, tensors, metadata)
        if tensors:
            torch.save(tensors, folder / f"{side}s.pt")
        record |= {f"{side}_metadata": metadata, f"{side}_tensor_keys": list(tensors)}
    (folder / "metadata.json").write_text(json.dumps(record, indent=2))
    return folder


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_sglangs_dump_of_a_known_kernel_is_judged(workspace, factor, verdict):
    x, weight = torch.randn(5, 64), torch.randn(64)
    result = torch.rms_norm(x, [64], weight, 0.5) * factor
    inputs = {"arg_0": x, "arg_1": weight, "arg_2": 0.5}
    folder = sglang_dump(workspace, "sgl_kernel.rmsnorm", inputs, result)
    for source in (folder, folder.parent):
        assert [call["verdict"] for call in workspace.verify(source=source).calls()] == [verdict]
    assert workspace.optape("pack", "dumps", "-o", "all.tar.zst").status == 0
    assert len(workspace.verify(source="all.tar.zst").calls(verdict)) == 1


def test_sglangs_nested_values_and_exceptions_are_read(workspace):
    x = torch.ones(2)
    inputs = {"arg_0": [x, (3, None)], "kwarg_a": {"b": x, "c": "text"}, "kwarg_a_scale": x}
    sglang_dump(workspace, "srt.layers.Norm.forward", inputs, (x, 4))
    exception = {"type": "RuntimeError", "message": "device-side assert"}
    sglang_dump(workspace, "x.boom", {}, execution_status="exception", exception=exception)
    text = workspace.optape("replay", "--dir", "dumps", "-v").stdout
    assert "function: Norm.forward, module: sglang.srt.layers" in text
    assert "0: [f32[2], [3, None]]\n" in text
    assert [line.split(":")[0].strip() for line in text.splitlines() if line.startswith("    ")][
        :3
    ] == ["0", "a", "a_scale"]
    assert "it raised RuntimeError: device-side assert" in text


def test_a_torn_record_of_sglangs_is_damage_and_another_metadata_file_is_no_dump(workspace):
    folder = sglang_dump(workspace, "sgl_kernel.rmsnorm", {"arg_0": torch.ones(2)})
    (folder / "metadata.json").write_text('{"function_name": "sgl')
    workspace.write("dumps/notes/metadata.json", "{}")
    (call,) = workspace.verify(source="dumps").calls()
    assert (call["verdict"], "metadata.json is torn" in call["reason"]) == ("incomplete", True)
