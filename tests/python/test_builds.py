"""The build cache, and the commands that look at it."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from harness import OPTAPE, ROOT

# In the C ABI alone, which compiles in no time.
ANSWER = """
    #include <tvm/ffi/c_api.h>
    #include "number.h"
    extern "C" TVM_FFI_DLL_EXPORT int __tvm_ffi_main(void*, TVMFFIAny*, int, TVMFFIAny* result) {
      result->type_index = kTVMFFIInt;
      result->v_int64 = NUMBER + EXTRA;
      return 0;
    }
"""


@pytest.fixture
def project(workspace, monkeypatch):
    workspace.write("my modules/answer.cc", ANSWER)
    set_number(workspace, 1)
    compiler = workspace.write(
        "compiler",
        f"""\
        #!/bin/sh
        case " $* " in *" -c "*) echo >> {workspace.folder}/compiled; sleep ${{DELAY:-0}} ;; esac
        exec c++ "$@"
        """,
    )
    compiler.chmod(0o755)
    workspace.write("compiled", "")
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("OPTAPE_MODULE_PATH", str(workspace.folder / "my modules"))
    monkeypatch.setenv("OPTAPE_WORKSPACE_BASE", str(workspace.folder))
    monkeypatch.setenv("OPTAPE_AOT_DIR", str(workspace.folder / "aot"))
    return workspace


def set_number(workspace, number):
    text = f"#define NUMBER {number}\n#ifndef EXTRA\n#define EXTRA 0\n#endif\n"
    header = workspace.write("my modules/number.h", text)
    # Only the content may tell that it changed.
    os.utime(header, (1e9, 1e9))


def answer(workspace, *flags, **env):
    (value,) = workspace.call("--module=answer", *flags, env=env).values
    return int(value.removeprefix("i64="))


def compilations(workspace):
    return len((workspace.folder / "compiled").read_text())


def details(workspace):
    return json.loads(workspace.optape("list-modules", "answer").stdout)


def start(workspace, delay):
    command = [OPTAPE, "run-module", "--module=answer"]
    options = {"stdout": subprocess.PIPE, "start_new_session": True, "cwd": workspace.folder}
    return subprocess.Popen(command, env={**os.environ, "DELAY": delay}, **options)


def test_the_key_covers_headers_flags_architecture_and_compiler(project):
    assert (answer(project), answer(project), compilations(project)) == (1, 1, 1)
    set_number(project, 2)
    assert (answer(project), compilations(project)) == (2, 2)
    assert answer(project, OPTAPE_EXTRA_CFLAGS="-DEXTRA=10") == 12
    assert answer(project, "--compile_flag=-DEXTRA=20") == 22
    assert (answer(project), compilations(project)) == (2, 4)
    assert (answer(project, OPTAPE_CPU_ARCH="native"), compilations(project)) == (2, 5)
    with (project.folder / "compiler").open("a") as compiler:
        compiler.write("# a new release\n")
    assert (answer(project), compilations(project)) == (2, 6)


def test_concurrent_users_share_one_build(project):
    processes = [start(project, "0.5") for _ in range(4)]
    assert all(process.communicate()[0].endswith(b"i64=1\n") for process in processes)
    assert compilations(project) == 1


def test_an_interrupted_build_leaves_nothing_to_trip_on(project):
    process = start(project, "2")
    while compilations(project) == 0 and process.poll() is None:
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert details(project)["status"] == "Not Compiled"
    assert answer(project) == 1


def test_a_compile_error_shows_the_compilers_message(project):
    set_number(project, "undeclared_name")
    finished = project.call("--module=answer")
    assert finished.refuses("number.h:1:16: error:")
    assert "\n    1 | #define NUMBER undeclared_name\n" in finished.stderr
    assert project.optape("build-modules", "answer").refuses("undeclared_name")


def test_status_ahead_of_time_and_clearing(project):
    assert project.optape("list-modules").stdout.split() == [
        "answer",
        "attention",
        "matmul",
        "rms_norm",
    ]
    assert (details(project)["status"], details(project)["library_path"]) == ("Not Compiled", None)
    assert project.call("--module=answer", env={"OPTAPE_DISABLE_JIT": "1"}).refuses("DISABLE_JIT")
    assert "answer.cc" in project.optape("module-status", "--detailed").stdout
    assert compilations(project) == 0

    answer(project)
    assert project.optape("module-status", "--filter=jit").stdout.split()[:3] == [
        "answer",
        "JIT",
        "Compiled",
    ]
    assert os.path.exists(details(project)["ninja_path"])
    assert project.optape("build-modules", "answer").status == 0
    assert details(project)["library_path"] == details(project)["aot_path"]
    assert "1 build" in project.optape("clear-cache").stdout
    assert not os.path.exists(details(project)["jit_library_path"])
    assert answer(project, OPTAPE_DISABLE_JIT="1", CXX="no-compiler-here") == 1

    set_number(project, 5)
    assert (details(project)["status"], answer(project)) == ("Not Compiled", 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"op": "matmul",\n "argumnets": []}', '"argumnets" is no key'),
        ('{"op": "matmol"}', "not a core op"),
        ('{"dtypes": "f32"}', "must be a list"),
        ('{"op": "matmul"\n "batched": true}', "line 2"),
        ('{"sources": ["gone.cc"]}', "gone.cc"),
    ],
)
def test_a_wrong_manifest_is_named_and_hides_no_other_module(project, text, message):
    project.write("my modules/answer.optape.json", text)
    finished = project.call("--module=answer")
    assert finished.refuses("answer.optape.json")
    assert message in finished.stderr
    assert project.optape("export-compile-commands", "--module=answer").status == 1
    assert "matmul" in project.optape("module-status").stdout


def test_clangd_accepts_the_compile_commands(workspace):
    assert workspace.optape("export-compile-commands").status == 0
    entries = json.loads((workspace.folder / "compile_commands.json").read_text())
    assert len(entries) == 3
    for entry in entries:
        flags = [f"--check={entry['file']}", "--check-lines=1", "--compile-commands-dir=."]
        checked = workspace.command("clangd", "--clang-tidy=false", *flags)
        assert "Compile command from CDB" in checked.stderr
        assert "All checks completed, 0 errors" in checked.stderr


@pytest.mark.parametrize(
    ("suffix", "variable", "architectures", "flags"),
    [
        ("cu", "CUDA", "9.0a;8.6", ["nvcc", "code=sm_86", "code=sm_90a"]),
        ("mu", "MUSA", "2.2 3.1", ["mcc", "--offload-arch=mp_22", "--offload-arch=mp_31"]),
    ],
)
def test_each_suffix_has_its_compiler(workspace, suffix, variable, architectures, flags):
    source = workspace.write(f"kernel.{suffix}", "")
    env = {f"OPTAPE_{variable}_ARCH_LIST": architectures}
    workspace.optape("export-compile-commands", "out.json", "--module", source, env=env)
    (entry,) = json.loads((workspace.folder / "out.json").read_text())
    assert all(flag in entry["command"] for flag in flags)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_a_cuda_module_compiles_without_a_device(workspace):
    flags = [f"--module={ROOT / 'examples' / 'naive_gemm.cu'}", "--list_functions"]
    assert workspace.call(*flags, env={"OPTAPE_CUDA_ARCH_LIST": "9.0"}).stdout == "gemm\n"


def test_a_changed_archive_is_linked_again(project):
    project.write(
        "my modules/number.h", "int number();\n#define NUMBER number()\n#define EXTRA 0\n"
    )
    project.write("my modules/answer.optape.json", '{"link_flags": ["-L..", "-lnumber"]}')
    for number in (7, 8):
        project.write("number.cc", f"int number() {{ return {number}; }}")
        project.command("c++", "-fPIC", "-c", "number.cc")
        project.command("ar", "rcs", "libnumber.a", "number.o")
        assert answer(project) == number
