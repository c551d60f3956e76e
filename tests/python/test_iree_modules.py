"""run-module on IREE, beside the real iree-run-module."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from harness import OPTAPE, PROGRAMS, iree_tool
from tensor_files import write_gguf, write_irpa

TARGET = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]
LIBRARY = "module @library { func.func @twice(%x: i32) -> i32 { %y = arith.addi %x, %x : i32 \
  return %y : i32 } }"
USER = "module @user { func.func private @library.twice(i32) -> i32 \
  func.func @main(%x: i32) -> i32 { %y = call @library.twice(%x) : (i32) -> i32 return %y : i32 } }"

ALL = "--module=functions.vmfb"
ADD = f"{ALL} --function=add '--input=4xf32=1 2 3 4' --input=4xf32=0.5"
SQUARES = f"{ALL} --function=squares"
SEVERAL = (
    f"{ALL} --function=several --input=3xf16=0.1,2,7e4 --input=2xbf16=0.1 --input=3xi1=01,00,01"
)
SCALED = "--module=parameters.vmfb --input=2x2xf32=3"

SUCCEEDING = [
    ADD,
    f"{ADD} --device=local-sync",
    f"{ADD} --device=local-task --task_topology_group_count=2 --task_worker_spin_us=1",
    f"{ADD} --device_allocator=caching --module_mode=mmap",
    f"{ADD} --print_statistics",
    f"{ADD} --trace_execution",
    f"{ADD} --output=-",
    f"{ADD} --output=",
    f"{ADD} --output=@out.npy",
    f"{ADD} --output=+out.bin",
    f"{ADD} --output_max_element_count=2",
    f"{ADD} '--expected_output=4xf32=1.5 2.5 3.5 4.50001'",
    f"{ADD} '--expected_output=(ignored)'",
    f"{ADD} --expected_output=4xf32=3 --expected_f32_threshold=2",
    f"{ALL} --function=add --input=@two.npy --input=+two.npy",
    f"{ALL} --function=add '--input=*two.npy'",
    f"{ALL} --function=add --input=4xf32=@raw.bin --input=4xf32=+raw.bin",
    f"{ALL} --function=add --input=4xf32=nan,inf,-0,1e7 --input=4xf32=1e-9",
    f"{SQUARES} '--input=2x3xi32=[1 2 3][4 5 6]'",
    f"{SQUARES} --input=40x40xi32=3",
    f"{SQUARES} --input=3x3xi32=2 --output_max_element_count=0",
    f"{SQUARES} --input=2x2xi32=7 --output=@out.npy",
    SEVERAL,
    f"{SEVERAL} --output=@out.npy --output=+out.npy --output=@out.bin",
    f"{SEVERAL} --output=- --output= --output=-",
    f"{ALL} --function=scalars --input=-7 --input=5e6 --input=9007199254740993",
    f"{ALL} --function=scalars --input=1 --input=.1 --input=3 --output=- --output=@out.b --output=",
    f"{ALL} --function=mixed --input=0x10 --input=f32=2.5",
    f"{ALL} --function=nothing",
    f"{ALL} --function=into --input=4xf32=1,2,3,4 '--input=&4xf32'",
    f"{ALL} --function=storage '--input=&2xi16=1,2'",
    f"{ALL} --function=storage '--input=&2xi16=1,2' --output=@out.npy",
    f"{ALL} --function=storage '--input=(null)'",
    f"{ALL} --function=later --input=4xf32=1,2,3,4",
    f"{ALL} --function=listed --input=5",
    "--module=- --function=add --input=4xf32=1 --input=4xf32=2",
    "--module=library.vmfb --module=user.vmfb --function=main --input=21",
    "--flagfile=flags.txt --input=4xf32=2",
    f"{SCALED} --parameters=model=weights.safetensors",
    f"{SCALED} --parameters=model=weights.gguf --parameter_mode=preload",
    f"{SCALED} --parameters=weights.gguf --parameters=model=weights.irpa",
    "--list_drivers",
    "--list_devices=local-task",
    "--task_topology_group_count=3 --dump_task_topologies",
]
FAILING = [
    f"{ADD} '--expected_output=4xf32=1.5 2.5 9 4.5'",
    f"{ADD} --expected_output=2x2xf32=1",
    f"{ADD} --expected_output=4xf32=1.5,2.5,3.5,4.50001 --equality_mode=exact",
    f"{ADD} --expected_output=4xf32 --expected_output=4xf32",
    f"{ADD} --output=- --output=-",
    f"{ADD} --input=4xf32",
    f"{ADD} --no_such_flag",
    f"{ADD} --task_no_such_flag",
    f"{ADD} --device=no-such-driver",
    f"{SEVERAL} --expected_output=3xi1=01,00,01",
    f"{SEVERAL} --expected_output=3xi1=01 --expected_output=3xf16=0 --expected_output=2xbf16=0.1",
    f"{ALL} --function=add --input=4xf32",
    f"{ALL} --function=add --input=4xf32 --input=5xf32",
    f"{ALL} --function=add --input=4xf32 --input=4xf32=1,2",
    f"{ALL} --function=absent",
    ALL,
    "--module=absent.vmfb",
    "--module=raw.bin",
    SCALED,
]


@pytest.fixture(scope="module")
def modules(shared_workspace):
    space, folder = shared_workspace, shared_workspace.folder
    sources = [space.write("library.mlir", LIBRARY), space.write("user.mlir", USER)]
    compiler = Path(sys.executable).with_name("iree-compile")
    for source in [*PROGRAMS.glob("*.mlir"), *sources]:
        compiled = space.command(compiler, source, "-o", f"{source.stem}.vmfb", *TARGET)
        assert compiled.status == 0, compiled.stderr
    weight = np.float32([[1, 2], [3, 4]])
    safetensors.numpy.save_file({"weight": weight}, folder / "weights.safetensors")
    write_gguf(folder / "weights.gguf", weight=weight)
    write_gguf(folder / "newer.gguf", count=np.int32([1]), weight=weight)
    write_irpa(folder / "weights.irpa", weight=5 * weight)
    np.arange(8, dtype="f4").tofile(folder / "raw.bin")
    with (folder / "two.npy").open("wb") as file:
        np.save(file, np.float32([1, 2, 3, 4]))
        np.save(file, np.float32([10, 20, 30, 40]))
    space.write("flags.txt", f"# a comment\n{ALL}\n--function=add\n--input=4xf32=1 2 3 4\n")
    return space


def observe(space, program, line):
    with (space.folder / "functions.vmfb").open("rb") as stdin:
        finished = space.command(*program, *shlex.split(line), stdin=stdin)
    files = {path.name: path.read_bytes() for path in space.folder.glob("out.*")}
    for name in files:
        (space.folder / name).unlink()
    return finished.status, finished.stdout, files


@pytest.mark.parametrize("line", SUCCEEDING + FAILING)
def test_status_stdout_and_files_are_those_of_iree(modules, line):
    theirs = observe(modules, [iree_tool("iree-run-module")], line)
    assert theirs[0] == (1 if line in FAILING else 0)
    assert observe(modules, [OPTAPE, "run-module"], line) == theirs


@pytest.mark.parametrize(
    "line",
    [
        f"{ALL} --function=mixed --input=3 --input=f32= --expected_output=f32= --expected_output=3",
        f"{SQUARES} --input=1x2xi32=3 --expected_output=1x2xsi32=9",
        f"{SEVERAL} --output= --output= --output=@out.npy",
        f"{ALL} --function=add --input=4xf32=+1 --input=4xf32=1e-60",
        f"{SCALED} --parameters=model=newer.gguf --expected_output=2x2xf32=3,6,9,12",
        f"{SCALED} --parameters=model=weights.irpa --parameter_mode=mmap",
    ],
)
def test_what_iree_refuses_works(modules, line):
    assert observe(modules, [iree_tool("iree-run-module")], line)[0] != 0
    assert observe(modules, [OPTAPE, "run-module"], line)[0] == 0


def test_a_wrong_scalar_is_a_mismatch(modules):
    flags = [ALL, "--function=mixed", "--expected_output=f32=1", "--expected_output=4"]
    finished = modules.call(*flags, inputs=["3", "f32=1"])
    assert finished.status == 1
    assert "result[1]: i32=3 does not match the expected i32=4" in finished.stdout


def test_a_function_runs_once(modules):
    assert modules.call(*shlex.split(ADD), "--print_statistics").stderr.count("HOST_LOCAL") == 1


def test_verifying_and_recording(modules):
    product = [ALL, "--function=matmul", "--input=3x5xf32=random", "--input=5x2xf32=random"]
    assert modules.call(*product, "--verify", "--record=tape").values[-1].startswith("PASS ")
    assert len(modules.verify(source="tape").calls("pass", "matmul")) == 1
    wrong = modules.call(*shlex.split(ADD), "--verify=mul")
    assert (wrong.status, "FAIL" in wrong.stdout) == (1, True)
    assert modules.call(ALL, "--function=nothing", "--verify").refuses("--verify=matmul")


def test_mlir_is_compiled_once_and_again_when_it_changes(workspace):
    source = workspace.write("a.mlir", LIBRARY)
    frozen = {"OPTAPE_DISABLE_JIT": "1"}
    assert workspace.call("--module=a.mlir", inputs=["4"]).values == ["i32=8"]
    assert workspace.call("--module=a.mlir", inputs=["4"], env=frozen).values == ["i32=8"]
    source.write_text(LIBRARY.replace("addi", "muli"))
    assert workspace.call("--module=a.mlir", inputs=["4"], env=frozen).refuses("OPTAPE_DISABLE_JIT")
    assert workspace.call("--module=-", inputs=["4"], input=source.read_text()).values == ["i32=16"]
    source.write_text(LIBRARY.replace("addi", "sum"))
    assert workspace.call("--module=a.mlir").refuses("a.mlir:1:")


@pytest.mark.parametrize(
    ("module", "extra"), [(PROGRAMS / "functions.mlir", "iree"), ("matmul", "modules")]
)
def test_a_missing_extra_names_its_install_command(workspace, module, extra):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", workspace.folder / "bare"])
    python = os.fspath(workspace.folder / "bare" / "bin" / "python")
    finished = workspace.call(f"--module={module}", env={"OPTAPE_PYTHON": python})
    assert finished.refuses(f"{python} -m pip install 'optape[{extra}]'")


def test_a_library_goes_to_iree_by_its_symbols(workspace):
    """The wheel has no headers to build a whole module with, so this one only declines."""
    for name in ("iree_vm_dynamic_module_create", "other"):
        workspace.write("native.c", f"long {name}(void) {{ return 12; }}")
        workspace.command("cc", "-shared", "-fPIC", "native.c", "-o", f"{name[:4]}.so")
    assert workspace.call("--module=./iree.so", "--function=main").refuses("UNIMPLEMENTED")
    assert workspace.call("--module=./othe.so").refuses("exports neither a kernel")


def test_iree_reads_our_bf16_npy_which_is_the_one_of_ml_dtypes(modules):
    modules.call("--function=copy", "--output=@ours.npy", inputs=["4xbf16=1 2 3 4"])
    np.save(modules.folder / "theirs.npy", np.array([1, 2, 3, 4], ml_dtypes.bfloat16))
    ours, theirs = ((modules.folder / f"{name}.npy").read_bytes() for name in ("ours", "theirs"))
    assert ours == theirs
    # It gets as far as the function, which wants f32.
    words = [*ADD.split()[:2], "--input=@ours.npy", "--input=@ours.npy"]
    assert "invoking function 'add'" in modules.command(iree_tool("iree-run-module"), *words).stderr


def test_a_wrong_number_of_inputs_is_told_as_iree_tells_it(modules):
    words = [*ADD.split()[:2], "--input=4xf32=1"]
    ours = modules.optape("run-module", *words)
    assert ours.status == 1
    assert modules.command(iree_tool("iree-run-module"), *words).stderr.strip() in ours.stderr


def test_two_quotes_in_a_flagfile_are_an_empty_value(modules):
    names = ("parameters", "device", "record", "numerics", "instrument_file", "output")
    modules.write("empty.flags", "".join(f'--{name}=""\n' for name in names))
    finished = modules.optape("run-module", *shlex.split(ADD), "--flagfile=empty.flags")
    assert (finished.status, finished.stderr) == (0, "")
    assert not (modules.folder / '""').exists()
