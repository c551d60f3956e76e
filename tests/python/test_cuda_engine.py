"""The cuda engine. Without a GPU, its kernels are compiled for one and run on the host."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import pytest
import torch

from harness import OPTAPE, PROGRAMS, ROOT

CHECK = [sys.executable, ROOT / "scripts/gpu/check.py"]
ON_PATH = {"PATH": f"{Path(OPTAPE).parent}:{os.environ['PATH']}"}
PRODUCT = ["--function=matmul", "--input=8x8xf32=random", "--input=8x8xf32=random"]


@pytest.fixture(scope="module")
def mock(shared_workspace):
    """The environment in which the stand-ins for the driver and cuBLASLt are found."""
    toolkit = Path(importlib.util.find_spec("nvidia").submodule_search_locations[0], "cu13")
    flags = ["-shared", "-fPIC", "-O1", "-std=c++17", "-x", "c++", f"-I{toolkit}/include"]
    flags.append(f"-I{Path(importlib.util.find_spec('optape').origin).with_name('cuda')}")
    for library, sources in [
        ("libcuda.so.1", ["mock_driver.cc", "kernels_on_host.cu"]),
        ("libcublasLt.so.13", ["mock_cublaslt.cu"]),
    ]:
        files = [PROGRAMS / source for source in sources]
        built = shared_workspace.command("c++", *flags, *files, "-o", library)
        assert built.status == 0, built.stderr
    return {**ON_PATH, "LD_LIBRARY_PATH": str(shared_workspace.folder)}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_on_a_gpu(workspace):
    checked = workspace.command(*CHECK, env=ON_PATH)
    assert checked.status == 0, checked.stdout + checked.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_driver_it_says_what_is_missing(workspace):
    assert workspace.call("--engine=cuda", *PRODUCT).refuses("libcuda.so.1")
    assert workspace.command(*CHECK, env=ON_PATH).refuses("libcuda.so.1")
    config = json.loads(workspace.optape("show-config", "--json").stdout)
    assert "libcuda.so.1" in config["remedies"]["cuda_engine"]


def test_an_old_driver_is_not_given_a_new_toolkit(workspace, mock):
    old = {**mock, "MOCK_OLD_DRIVER": "1", "CUDA_HOME": str(workspace.folder)}
    assert workspace.call("--engine=cuda", *PRODUCT, env=old).refuses("too old for CUDA 13")


def test_conformance_on_the_host(workspace, mock):
    checked = workspace.command(*CHECK, "--part=conformance", env=mock)
    assert checked.status == 0, checked.stdout + checked.stderr
    assert "ok   ring MLA" in checked.stdout


def test_the_models_of_the_check_pass_on_the_cpu(workspace):
    checked = workspace.command(*CHECK, "--part=models", "--device=cpu", env=ON_PATH)
    assert checked.stdout.count("ok   a ") == 7, checked.stdout + checked.stderr
    assert checked.stdout.count("% of work") == 7


def test_the_check_names_its_planted_bugs_on_the_cpu(workspace):
    checked = workspace.command(*CHECK, "--part=planted", "--device=cpu", env=ON_PATH)
    assert checked.status == 0, checked.stdout + checked.stderr
    assert checked.stdout.count("planted bugs") == 4


@pytest.mark.parametrize(("device", "architecture"), [(0, 80), (1, 90)])
def test_every_kernel_compiles_and_is_cached(workspace, mock, device, architecture):
    flags = [f"--engine=cuda:{device}", "--function=softmax", "--input=2x3xf32=1"]
    assert workspace.call(*flags, env=mock).status == 0
    cache = Path(os.environ["OPTAPE_WORKSPACE_BASE"])
    (cubin,) = cache.rglob(f"cuda-sm_{architecture}-*/kernels.cubin")
    for kernel in ("elementwise", "rowwise", "attention"):
        assert all(f".text.{kernel}_{t}".encode() in cubin.read_bytes() for t in ("f32", "f64"))
    assert workspace.call(*flags, env={**mock, "OPTAPE_DISABLE_JIT": "1"}).status == 0
    example = ROOT / "examples/naive_gemm.cu"
    env = {"OPTAPE_CUDA_ARCH_LIST": f"{architecture / 10}"}
    if json.loads(workspace.optape("show-config", "--json").stdout)["remedies"].get("nvcc"):
        pytest.skip("the example module needs nvcc")
    built = workspace.optape("build-modules", example, env=env)
    assert built.status == 0, built.stderr


def test_a_device_fault_is_one_calls_error(workspace, mock):
    inputs = [torch.randn(rows, 5) for rows in (2, 3, 4)]
    with workspace.recording():
        for x in inputs:
            x.softmax(1)
    calls = workspace.replay("--engine=cuda", env={**mock, "MOCK_FAULTY_BLOCKS": "3"}).calls()
    assert [call["verdict"] for call in calls] == ["pass", "error", "pass"]
    assert "illegal memory access" in calls[1]["reason"]


@pytest.mark.parametrize("is_cold", [False, True])
def test_times_come_from_events(workspace, mock, is_cold):
    flags = ["--engine=cuda", "--json", *PRODUCT, *["--cold"] * is_cold]
    timed = workspace.optape("bench", *flags, env=mock)
    assert timed.calls("pass")[0]["median_us"] == 7000
    assert ("swept" in timed.stderr) == is_cold


def test_a_module_is_given_a_stream(workspace, mock):
    workspace.write(
        "stream.cc",
        """
        #include <tvm/ffi/container/tensor.h>
        #include <tvm/ffi/extra/c_env_api.h>
        #include <tvm/ffi/function.h>
        static bool has_stream(tvm::ffi::TensorView x) {
          return TVMFFIEnvGetStream(x.device().device_type, x.device().device_id) != nullptr;
        }
        TVM_FFI_DLL_EXPORT_TYPED_FUNC(has_stream, has_stream)
        """,
    )
    for device, answer in [("cuda:1", "i1=01"), ("cpu", "i1=00")]:
        flags = ["--module=stream.cc", f"--device={device}", "--input=1xf32=0"]
        assert workspace.call(*flags, env=mock).values == [answer]


def test_it_shows_in_the_configuration(workspace, mock):
    config = json.loads(workspace.optape("show-config", "--json", env=mock).stdout)
    assert (config["cuda_engine"], config["cublaslt"]) == ("Mock GPU", "libcublasLt.so.13")


def test_a_bundle_runs_from_another_folder(workspace):
    assert workspace.command("sh", "-c", f"cd '{ROOT}' && scripts/bundle.sh").status == 0
    workspace.command("cp", "-r", ROOT / "build/bundle", "bundle")
    env = {"LD_LIBRARY_PATH": "bundle/lib", "LD_DEBUG": "libs"}
    finished = workspace.command("bundle/optape/optape", "run-module", *PRODUCT, env=env)
    assert finished.status == 0
    assert "calling init: bundle/lib/libtbb" in finished.stderr
