"""A summary claims no more than was checked."""

import os
import sys

import pytest
import torch

from harness import recorded
from triton_kernels import COMPILED_FOR_A_GPU, KERNELS

library = torch.library.Library("coverage", "DEF")
library.define("gemm(Tensor a, Tensor b) -> Tensor")
library.impl("gemm", torch.matmul, "CPU")
INTERPRETED = {"TRITON_INTERPRET": "1"}


def test_a_heavy_unchecked_kernel_outweighs_many_light_calls(workspace):
    x, weight = torch.randn(64, 256), torch.randn(256, 512)
    with workspace.recording():
        for _ in range(24):
            x.neg()
        torch.ops.coverage.gemm(x, weight)
    light, heavy = 24 * 2 * x.numel(), 2 * 64 * 256 * 512
    verified = workspace.verify("--min-coverage=90%")
    assert verified.json["coverage"] == 24 / 25
    assert verified.json["work_coverage"] == pytest.approx(light / (light + heavy))
    assert (verified.status, verified.notices[:29]) == (1, "4.4% of the work was checked;")
    printed = workspace.optape("verify", workspace.tape).stdout
    assert printed.startswith("Checked 4.4% of the work, in 96% of 25 computing calls.\n")
    assert workspace.verify("--min-coverage=1", "--bind=coverage::gemm=matmul").status == 0


def test_many_light_unchecked_calls_count_too(workspace):
    x, weight = torch.randn(256, 256), torch.randn(2, 2)
    with workspace.recording():
        x @ x
        for _ in range(3):
            torch.ops.coverage.gemm(weight, weight)
    printed = workspace.optape("verify", workspace.tape, "--min-coverage=0.5")
    assert printed.stdout.startswith("Checked 25% of 4 computing calls, and 99.9% of their work.")
    assert printed.status == 1


@pytest.mark.parametrize("limit", [{"max_size": 1 << 20}, {"keep_last": 100}])
def test_dropped_calls_count_and_their_views_do_not(workspace, limit):
    x, weight = torch.randn(8, 32), torch.randn(32, 32)
    with workspace.recording(**limit):
        x = x @ weight
        for _ in range(3000):
            x = x.view(8, 32) + 1
    verified = workspace.verify()
    kept = len(verified.calls("pass"))
    assert (verified.status, verified.json["dropped"]) == (0, 3001 - kept)
    assert verified.json["coverage"] == kept / 3001
    assert verified.json["work_coverage"] == pytest.approx(kept * 512 / (3000 * 512 + 2 * 8192))
    assert workspace.verify("--min-coverage=90%").status == 1
    assert workspace.verify("--fail-on=unchecked").status == 1
    assert workspace.verify("--min-coverage=1", "--call", verified.calls()[0]["id"]).status == 0
    for shard in range(2):
        workspace.write(f"{shard}.json", workspace.verify(f"--shard={shard}/2").stdout)
    merged = workspace.optape("merge", "0.json", "1.json", "--json").json
    assert all(merged[key] == verified.json[key] for key in ("coverage", "work_coverage"))


# The default size cap follows the free space, so this makes every disk seem to have 3 MB.
SMALL_DISK = """
#include <sys/statvfs.h>
int statvfs(const char* path, struct statvfs* disk) {
  *disk = (struct statvfs){.f_frsize = 4096, .f_blocks = 750, .f_bfree = 750, .f_bavail = 750};
  return 0;
}
int statvfs64(const char* path, struct statvfs* disk) { return statvfs(path, disk); }
"""


def test_calls_lost_to_the_default_size_fail_the_run(workspace):
    source = workspace.write("disk.c", SMALL_DISK)
    assert workspace.command("cc", "-shared", "-fPIC", source, "-o", "disk.so").status == 0
    small_disk = {"LD_PRELOAD": str(workspace.folder / "disk.so")}
    program = "x = torch.ones(8, 32)\nfor _ in range(4000): x = x + 1"
    run = workspace.run(program, "--no-report", env=small_disk)
    assert run.status == 1
    assert "dropped its oldest calls at the default --max-size" in run.notices
    assert workspace.run(program, "--overwrite", "--max-size=2M", env=small_disk).status == 0


def test_a_call_lost_to_the_default_tensor_size_fails_the_run(workspace):
    huge, small = torch.empty(2**31 + 1, dtype=torch.uint8), torch.ones(3)
    for limit, status in [(0, 1), (2**31, 0)]:
        with workspace.recording(max_tensor_size=limit):
            torch.equal(huge, small)
            small.neg()
        verified = workspace.verify()
        assert (verified.status, len(verified.calls("unchecked"))) == (status, 1)
        assert ("at the default --max-tensor-size" in verified.notices) == bool(status)


def test_calls_lost_to_the_default_count_of_a_dump_fail_it(workspace):
    program = workspace.write(
        "logged.py",
        """
        import numpy, optape
        negate = optape.api(like="neg")(lambda x: -x)
        for _ in range(1100):
            negate(numpy.ones(2))
        """,
    )
    for name, count, status in [("a", {}, 1), ("b", {"OPTAPE_DUMP_MAX_COUNT": "1000"}, 0)]:
        logging = {"OPTAPE_LOGLEVEL": "10", "OPTAPE_LOGDEST": os.devnull, "OPTAPE_DUMP_DIR": name}
        assert workspace.command(sys.executable, program, env={**logging, **count}).status == 0
        verified = workspace.verify(source=name)
        assert (verified.status, verified.json["dropped"]) == (status, 100)


def test_arithmetic_on_the_meta_device_is_skipped(workspace):
    real = torch.ones(3)
    with workspace.recording():
        x = torch.ones(4, 4, device="meta")
        (x @ x).relu_().sum()
        torch._foreach_add_([x], 1)
        real.to("meta")
        real.neg()
    verified = workspace.verify("--min-coverage=1", "--fail-on=unchecked")
    assert (verified.status, [call["op"] for call in verified.calls()]) == (0, ["aten.neg.default"])
    assert recorded(workspace.tape, "mm")


def test_interpreted_triton_launches_count(workspace):
    workspace.write("mine.py", KERNELS)
    source = """
        import mine
        a, b, c = torch.randn(32, 64), torch.randn(64, 32), torch.empty(32, 32)
        mine.product[(1,)](a, b, c_ptr=c, PRECISION=None)
        mine.product.warmup(a, b, c, PRECISION=None, grid=(1,))
        c.neg()
    """
    run = workspace.run(source, "--min-coverage=40%", env=INTERPRETED)
    assert [(call["op"], call["verdict"]) for call in run.calls()] == [
        ("triton.launch", "unchecked"),
        ("aten.neg.default", "pass"),
    ]
    assert run.json["work_coverage"] == pytest.approx(2048 / (2048 + 2 * 32 * 64 * 32))
    assert run.status == 1


@pytest.mark.parametrize(("precision", "verdict"), [(None, "pass"), ("ieee", "fail")])
def test_a_triton_product_may_use_tf32_unless_it_asks_for_more(workspace, precision, verdict):
    workspace.write("mine.py", KERNELS)
    source = f"""
        import mine
        a, b, c = torch.randn(32, 64), torch.randn(64, 32), torch.empty(32, 32)
        mine.product[(1,)](a, b, c, PRECISION={precision!r})
    """
    run = workspace.run(source, "--hook=mine.*", "--bind=mine.product=matmul", env=INTERPRETED)
    assert [call["verdict"] for call in run.calls()] == [verdict]


def test_compiled_triton_kernels_count_and_declare_tf32(workspace):
    workspace.write("mine.py", KERNELS)
    flags = ["--bind=mine::gemm=matmul"]
    cache = {"TRITON_CACHE_DIR": str(workspace.folder / "cache")}
    run = workspace.run(COMPILED_FOR_A_GPU, *flags, env=cache)
    assert [(call["op"], call["verdict"], call["numerics"]) for call in run.calls()] == [
        ("triton.launch", "unchecked", []),
        ("triton.launch", "unchecked", []),
        ("mine.gemm.default", "pass", ["tf32"]),
        ("mine.gemm.default", "fail", []),
        ("mine.gemm.default", "fail", []),
        ("mine.gemm.default", "fail", []),
    ]
