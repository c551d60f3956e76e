"""`optape matmul-tests run`, and suites as a source."""

import shlex
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import optape
from harness import PROGRAMS

KINDS = ["integers", "normal", "positive", "cancelling", "extremes"]
PAIRS = [("i8", "i32"), ("i32", "i32"), ("f32", "f32"), ("f8E4M3FNUZ", "f32")]
PAIRS += [(narrow, wide) for narrow in ("f16", "bf16") for wide in (narrow, "f32")]
ORDERS = ["forward", "backward", "unfused", "two_lanes", "many_lanes", "pairwise", "by_blocks"]
DEPTHS = [f"--mnk=40,32,{depth}" for depth in (16, 37, 130, 330, 1000)]


def run(workspace, dtype, *flags):
    return workspace.optape("matmul-tests", "run", f"--lhs_rhs_type={dtype}", *flags)


def summing(function):
    return f"--engine=module:{PROGRAMS / 'summing.cc'},op=matmul,function={function}"


def all_pass(finished, count):
    assert [(c["id"], c["reason"]) for c in finished.calls() if c["verdict"] != "pass"] == []
    return (finished.status, len(finished.calls())) == (0, count)


def failing_kinds(finished):
    return {call["id"].split(":")[1] for call in finished.calls("fail")}


def suite_file(workspace, *flags):
    outputs = ["--output_matmul_mlir=m.mlir", "--output_calls_mlir=calls.mlir"]
    assert workspace.optape("matmul-tests", "generate", *outputs, *flags).status == 0
    return workspace.folder / "calls.mlir"


@pytest.mark.parametrize(("dtype", "accumulator"), PAIRS)
def test_the_cpu_engine_passes(workspace, dtype, accumulator):
    flags = [f"--acc_type={accumulator}", "--engine=cpu", "--json"]
    assert all_pass(run(workspace, dtype, "--shapes=small", *flags), 140)
    assert all_pass(run(workspace, dtype, "--shapes=large", "--transpose_rhs", *flags), 50)
    tiled = ["--shapes=small", "--compilation_info=LLVMGPUMatmulSimt"]
    assert all_pass(run(workspace, dtype, *tiled, *flags), 980)


@pytest.mark.parametrize(("dtype", "accumulator"), PAIRS)
def test_iree_passes_its_own_functions(workspace, dtype, accumulator):
    flags = [f"--acc_type={accumulator}", "--mnk=15,7,37", "--mnk=20,9,330,acc", "--transpose_rhs"]
    finished = run(workspace, dtype, *flags, "--dynamicity=dynamic", "--engine=iree", "--json")
    assert all_pass(finished, 10)


@pytest.mark.parametrize("dtype", ["i8", "f32", "f16", "f8E4M3FNUZ"])
def test_pytorch_passes(workspace, dtype):
    assert all_pass(run(workspace, dtype, "--shapes=small", "--engine=torch", "--json"), 140)


@pytest.mark.parametrize(
    ("dtype", "start"),
    [
        ("i8", [0, -1, -2, 2, 0, 1, 1, 2]),
        ("bf16", [0, -1, -2, 2, 0, 1, 1, 2]),
        ("f16", [4, -3, -1, 1, -1, 1, 2, 0]),
        ("f32", [8, 0, 7, -2, 6, 3, -1, 0]),
        ("f8E4M3FNUZ", [8, 0, 7, -2, 6, 3, -1, 0]),
    ],
)
def test_integers_are_those_of_iree(workspace, dtype, start):
    def stream(seed, count, reach):
        for _ in range(count):
            seed = seed * 48271 % 2**32 % (2**31 - 1)
            yield seed % (2 * reach + 1) - reach

    path = suite_file(workspace, f"--lhs_rhs_type={dtype}", "--mnk=30,20,50,acc", "--transpose_rhs")
    arguments = optape.open(path)[0].arguments
    a, b, addend = (np.asarray(arguments[name], np.float64) for name in ("a", "b", "addend"))
    reach = max(start)
    assert a.ravel()[:8].tolist() == start
    assert b.shape == (20, 50)
    assert b.ravel().tolist() == list(stream(3, 1000, reach))
    assert addend.ravel().tolist() == list(stream(4, 600, 8 if dtype == "i8" else reach))


def test_each_kind_of_data_is_what_it_says(workspace):
    calls = optape.open(suite_file(workspace, "--lhs_rhs_type=f32", "--mnk=40,32,300"))
    data = {c.id.split(":")[1]: [np.float64(c.arguments[x]) for x in "ab"] for c in calls}
    assert list(data) == KINDS
    assert all(0.95 < x.std() < 1.05 for x in data["normal"])
    assert all(x.min() > 0 for x in data["positive"])
    a, b = data["cancelling"]
    assert np.median(abs(a) @ abs(b) / abs(a @ b)) > 500
    for x in data["extremes"]:
        sizes = abs(x[np.isfinite(x) & (x != 0)])
        assert np.isnan(x).any()
        assert np.isinf(x).any()
        assert sizes.min() < 2.0**-126
        assert sizes.max() > 1e37


def test_a_column_that_sampling_never_visits(workspace):
    assert 100 not in np.arange(23, 457 * 512, 24) % 512
    flags = ["--mnk=457,512,330", "--data=integers", summing("one_column")]
    (call,) = run(workspace, "f32", *flags, "--json").calls("fail")
    assert (call["mismatch"]["first"][1], call["mismatch"]["last"][1]) == (100, 100)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("order", ORDERS)
def test_any_order_of_summing_passes(workspace, dtype, order):
    assert all_pass(
        run(
            workspace,
            dtype,
            "--shapes=small",
            *DEPTHS,
            "--dynamicity=static",
            summing(order),
            "--json",
        ),
        95,
    )


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("bug", ["drops_a_term", "repeats_a_block", "too_large", "zeros"])
def test_16_bit_sums_hide_no_bug_in_any_data(workspace, dtype, bug):
    finished = run(workspace, dtype, *DEPTHS, summing(bug), "--json")
    assert [call["id"] for call in finished.calls() if call["verdict"] != "fail"] == []
    assert len(finished.calls()) == 25


def test_each_kind_of_data_finds_its_own_bugs(workspace):
    def kinds(bug):
        return failing_kinds(run(workspace, "f32", "--mnk=40,32,1000", summing(bug), "--json"))

    assert "integers" in kinds("slightly_off")
    assert "normal" not in kinds("slightly_off")
    assert kinds("hides_nan") == kinds("flushes") == {"extremes"}


def test_every_failure_prints_the_command_that_reruns_it(workspace):
    finished = run(
        workspace, "f16", "--shapes=small", summing("zeros"), "--junit=j.xml", "-o", "out"
    )
    commands = [line[9:] for line in finished.stdout.splitlines() if line.startswith("  rerun: ")]
    failures = ElementTree.parse(workspace.folder / "j.xml").findall(".//failure")
    assert (finished.status, len(commands)) == (1, len(failures))
    assert len(commands) > 100
    assert commands[-1] in failures[-1].text
    (again,) = workspace.optape(*shlex.split(commands[-1])[1:], "--json").calls("fail")
    assert again["rerun"] == commands[-1]
    assert again["reason"] == failures[-1].get("message")
    assert again["id"] in (workspace.folder / "out/index.html").read_text()


def test_shards_cover_the_suite_once(workspace):
    def ids(*flags):
        return [c["id"] for c in run(workspace, "i8", "--shapes=small", "--json", *flags).calls()]

    assert sorted(x for i in range(3) for x in ids(f"--shard={i}/3")) == sorted(ids())


def test_unmet_requirements_are_a_visible_skip(workspace):
    flags = ["--shapes=small", "--requirements=+sve,+avx2", "--junit=j.xml"]
    finished = run(workspace, "f32", *flags, "--json")
    assert (finished.status, finished.json["summary"]["skipped"], finished.calls()) == (0, 140, [])
    assert "skipped: it requires" in run(workspace, "f32", *flags).stdout
    assert ElementTree.parse(workspace.folder / "j.xml").getroot().get("skipped") == "1"
    assert run(workspace, "f32", *flags, "--min-coverage=1%").status == 1
    usual = "+sse4.2" if torch.backends.cpu.get_cpu_capability().startswith("AVX") else "+neon"
    assert all_pass(run(workspace, "f32", "--mnk=2,2,2", f"--requirements={usual}", "--json"), 5)


def test_bench_times_each_schedule_apart(workspace):
    flags = ["--lhs_rhs_type=f32", "--mnk=64,64,64", "--compilation_info=SPIRVVectorizeMali"]
    quick = ["--max-time=0.01", "--json"]
    by_flags = workspace.optape("matmul-tests", "bench", *flags, *quick)
    by_file = workspace.optape("bench", suite_file(workspace, *flags), *quick)
    for finished in (by_flags, by_file):
        assert all_pass(finished, 6)
        assert all(call["median_us"] > 0 for call in finished.calls())


def test_a_generated_file_is_a_source(workspace):
    path = suite_file(workspace, "--lhs_rhs_type=i8", "--mnk=3,4,5")
    assert all_pass(workspace.optape("replay", path, "--json"), 5)
    assert all_pass(workspace.optape("report", path, "-o", "out", "--json"), 5)
    verified = workspace.verify(source=path)
    assert (verified.status, len(verified.calls("unchecked"))) == (1, 5)
    path.write_text(path.read_text().replace("--mnk=3,4,5", "--shapes-from=.."))
    assert workspace.optape("list", path).refuses("calls.mlir:1: --shapes-from=..")


def test_shapes_of_a_recorded_model(workspace):
    with workspace.recording():
        for _ in range(2):
            torch.nn.Linear(7, 5)(torch.ones(2, 3, 7)).softmax(0)
        torch.ones(4, 2, 9) @ torch.ones(4, 9, 3)
    flags = [f"--shapes-from={workspace.tape}", "--data=normal", "--json"]
    assert [call["id"] for call in run(workspace, "f32", *flags).calls("pass")] == [
        "matmul_accumulate_6x7xf32_times_7x5xf32_into_6x5xf32_6_7_5_acc_0:normal",
        "matmul_2x9xf32_times_9x3xf32_into_2x3xf32_2_9_3_1:normal",
    ]
    with workspace.recording():
        torch.ones(3).exp()
    assert run(workspace, "f32", f"--shapes-from={workspace.tape}").refuses("no matrix product")
