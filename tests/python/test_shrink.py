"""From a large call that fails to a small one, and on to a test."""

import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

from clean_python import run_pytest, run_script
from harness import OPTAPE, PROGRAMS, recorded

# The call, the way in which it fails, and the smallest sizes at which it does.
BUGS = {
    "tail_tile": ("0:0", "fault", {"M": 1, "K": 1, "N": 49}),
    "remainder": ("0:1", "wrong value", {"M": 1, "K": 65, "N": 1}),
    "stride": ("0:2", "wrong value", {"M": 1, "K": 2, "N": 2}),
    "crash": ("0:0", "crash", {"M": 101, "K": 21, "N": 1}),
    "mask": ("0:3", "wrong value", {"batch": 1, "heads": 1, "L": 1, "S": 2, "D": 1}),
}


@pytest.fixture(scope="module")
def space(shared_workspace):
    space = shared_workspace
    torch.manual_seed(0)
    a, b, wide, tall = (torch.randn(*x) for x in [(1024, 1024)] * 2 + [(1024, 1030), (1030, 1024)])
    transposed, (q, k, v) = b.T, torch.randn(3, 2, 2, 1024, 32)
    with space.recording(include=["mm", "*attention*"]):
        a @ b, wide @ tall, a @ transposed
        torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    shutil.copy(PROGRAMS / "faulty.cc", space.folder)
    kernels = [
        {"function": name, "op": "matmul", "strided": name == "stride"}
        for name in ("tail_tile", "remainder", "stride", "crash", "hang", "race")
    ]
    arguments = ["q", "k", "v", "out", "scale", "causal"]
    kernels.append({"function": "mask", "op": "attention", "arguments": arguments})
    space.write("faulty.optape.json", json.dumps({"kernels": kernels}))
    return space


def on(function):
    return f"--engine=module:faulty.cc,function={function}"


def sizes_of(run):
    return {size["name"]: size["after"] for size in run.json["shrink"]["sizes"]}


@pytest.fixture(scope="module")
def shrunk(space):
    return {
        bug: space.optape("shrink", space.tape, "--call", call, on(bug), "-o", bug, "--json")
        for bug, (call, _, _) in BUGS.items()
    }


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_shrinks_to_its_smallest_sizes(space, shrunk, bug):
    _, failure, smallest = BUGS[bug]
    run = shrunk[bug]
    assert run.status == 0, run.stderr
    assert (run.json["shrink"]["failure"], sizes_of(run)) == (failure, smallest)
    assert len(recorded(space.folder / bug)) == 1
    assert space.optape("verify", bug).status == 1
    assert (
        space.optape("replay", bug, on(bug), "--json").calls()[0]["replayed"]["verdict"] != "pass"
    )


def test_it_says_what_it_learned(space, shrunk):
    lessons = {bug: run.json["shrink"]["lessons"] for bug, run in shrunk.items()}
    assert lessons["remainder"] == ["it fails at K=65, passes at K=64"]
    assert "it needs `mat2` not to be contiguous: its strides are [1, 2]" in lessons["stride"]
    assert "it needs is_causal=True" in lessons["mask"]
    (call,) = recorded(space.folder / "remainder")
    assert (call.arguments["self"] == 1).all()
    assert call.results[0] == 64


@pytest.mark.parametrize("bug", BUGS)
def test_the_exported_test_fails_without_optape_until_the_kernel_is_fixed(space, shrunk, bug):
    exported = space.optape("export", bug, "--as=python", on(bug), "-o", f"{bug}.py")
    assert exported.status == 0, exported.stderr
    failed = run_script(space, f"{bug}.py")
    assert "AssertionError: output_0[" in failed.stderr or failed.status == -signal.SIGSEGV
    source = space.folder / "faulty.cc"
    original = source.read_text()
    try:
        source.write_text("#define FIXED\n" + original)
        assert run_script(space, f"{bug}.py").stdout.startswith("passed")
    finally:
        source.write_text(original)


def test_a_hang_stays_a_hang(space):
    flags = ["--call=0:0", on("hang"), "--timeout=1", "-o", "hang", "--json"]
    run = space.optape("shrink", space.tape, *flags)
    assert (run.json["shrink"]["failure"], sizes_of(run)) == ("hang", {"M": 1, "K": 10, "N": 1})


def test_a_call_that_does_not_fail_is_said_not_to(space):
    run = space.optape("shrink", space.tape, "--call=0:0", on("remainder"), "-o", "none")
    assert run.refuses("the failure does not reproduce")
    assert not (space.folder / "none").exists()


def test_out_of_time_it_keeps_what_it_has(space):
    flags = ["--call=0:1", on("remainder"), "--max-time=0", "-o", "late"]
    assert "--max-time ran out" in space.optape("shrink", space.tape, *flags).stdout
    assert space.optape("verify", "late").status == 1
    assert "add --overwrite" in space.optape("shrink", space.tape, *flags).stderr


def test_ctrl_c_keeps_the_best_so_far(space):
    command = [OPTAPE, "shrink", space.tape, "--call=0:0", on("hang"), "--timeout=1", "-o", "cut"]
    options = {"stdout": subprocess.PIPE, "text": True, "cwd": space.folder}
    with subprocess.Popen(command, **options) as process:
        # Each hang costs a worker, so a third one follows a smaller call that hung.
        workers = set()
        while len(workers) < 3 and process.poll() is None:
            with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
                workers |= set(children.read().split())
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "it was interrupted" in process.stdout.read()
    assert recorded(space.folder / "cut")[0].arguments["self"].size < 1024 * 1024


def test_repeating_finds_a_result_that_varies(space):
    def replay(engine, *flags):
        return space.optape("replay", "remainder", engine, "--json", *flags).calls()[0]

    assert replay(on("race"))["replayed"]["verdict"] == "pass"
    racing = replay(on("race"), "--repeat=5")
    assert (racing["distinct_results"], racing["replayed"]["verdict"]) == (2, "fail")
    assert replay("--engine=cpu", "--repeat=5")["varies"] is False


def record_faulty(workspace, libraries, code, *flags):
    run = workspace.run(f"import faulty_ops\n{code}", "--no-verify", *flags, env=libraries)
    return recorded(workspace.out, "faulty")[0].id, run


@pytest.mark.parametrize(
    ("code", "binding", "shape", "lesson"),
    [
        (
            "faulty_ops.gemm(torch.randn(1024, 2048)[:, :1024], *torch.randn(2, 1024, 1024))",
            "gemm=matmul",
            (2, 1),
            "`a` not to be contiguous: its strides are [2, 1]",
        ),
        (
            "x = torch.randn(1024, 1024); x[700, 300] = 200; faulty_ops.softmax(x)",
            "softmax=softmax",
            (1, 1),
            "",
        ),
        ("faulty_ops.crashing(*torch.randn(2, 1024, 1024))", "crashing=matmul", (101, 1), "M=100"),
        (
            "x = torch.randn(1025); faulty_ops.accumulate(x[1:], x[:-1])",
            "accumulate=add",
            (2,),
            "share memory",
        ),
        (
            "faulty_ops.rms_norm(torch.randn(64, 1024), torch.randn(1024), 1e-6)",
            "rms_norm=rms_norm",
            (1, 13),
            "passes at x.shape[1]=12",
        ),
    ],
    ids=["gaps", "outlier", "crash", "aliases", "function"],
)
def test_kernels_in_pytorch(workspace, libraries, code, binding, shape, lesson):
    call, _ = record_faulty(workspace, libraries, code, "--hook=faulty_ops.rms_norm")
    flags = ["--engine=torch", "--allow-import=faulty_ops", f"--bind=*{binding}"]
    run = workspace.optape("shrink", "optape_out", "--call", call, *flags, env=libraries)
    assert run.status == 0, run.stderr
    assert lesson in run.stdout
    (small,) = recorded(workspace.folder / "optape_shrunk")
    assert next(iter(small.arguments.values())).shape == shape
    command = run.stdout.split("export: optape ")[1]
    exported = workspace.command("sh", "-c", f"{OPTAPE} {command}", env=libraries)
    assert exported.status == 0, exported.stderr
    failed = run_pytest(workspace, "test_kernel.py", libraries)
    assert "elements are wrong" in failed.stdout or failed.status == -signal.SIGSEGV
    assert run_pytest(workspace, "test_kernel.py", {**libraries, "FIXED": "1"}).status == 0


def test_the_walk_through_runs_as_written(workspace):
    root = PROGRAMS.parents[2]
    shutil.copytree(root / "examples/hunt", workspace.folder, dirs_exist_ok=True)
    page = (root / "docs/hunting.md").read_text().split("\n## ")[1]
    steps = [step.splitlines() for step in page.split("\n    $ ")[1:]]
    assert len(steps) >= 5
    env = {"PATH": f"{sys.executable.rpartition('/')[0]}:/usr/bin:/bin"}
    for command, *lines in steps:
        run = workspace.command("sh", "-c", f"{command} 2>&1", env=env)
        for line in lines[: lines.index("") if "" in lines else None]:
            for part in line.strip().split("..."):
                assert part in run.stdout, (command, run.stdout)


def test_a_kernel_with_two_bugs_keeps_the_one_that_it_showed(workspace):
    source = """
        import torch

        @torch.library.custom_op("two::gemm", mutates_args=())
        def gemm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
            return a[:, :100] @ b[:100] + (len(a) == 1)
    """
    workspace.write("two.py", source)
    flags = ["--bind=gemm=matmul", "--allow-import=two"]
    run = workspace.run(
        "import two; two.gemm(torch.randn(20, 300), torch.randn(300, 30))", flags[0]
    )
    shrunk = workspace.optape(
        "shrink", "optape_out", "--call", run.calls("fail")[0]["id"], *flags, "--json"
    )
    assert sizes_of(shrunk) == {"M": 2, "K": 101, "N": 1}
