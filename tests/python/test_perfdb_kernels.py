"""The kernel types of a performance database, against PyTorch and NumPy."""

import json

import numpy as np
import pytest

import optape
from perfdb_rows import MADE_UP, ONLY_ON_TORCH, read_table, ring, write_table
from shared_data import shared_data

WITHOUT_MATHEMATICS = {
    "AddRmsNormDynamicQuant",
    "AddRmsNormDynamicQuantAiCore",
    "DequantSwigluQuant",
    "GroupedMatmulSwigluQuantV2",
    "_triton_rope",
    "_triton_rope_siso",
    "mla_preprocess_0_mix_aic",
}
# Spoils each floating output of the PyTorch statements, and an element of each other one.
SPOILER = """
    import torch
    from optape._worker import ascend

    def spoiled(kernel):
        def run(**arguments):
            result = kernel(**arguments)
            first = result[0] if isinstance(result, tuple) else result
            if first.is_floating_point():
                first.mul_(FACTOR)
            else:
                first[(0,) * first.dim()] ^= True if first.dtype is torch.bool else 64
            return result
        return run

    ascend._KERNELS.update({name: spoiled(kernel) for name, kernel in ascend._KERNELS.items()})
"""


def sample(name):
    return shared_data("perf-database") / f"TEST_DEVICE/vllm_ascend/vllm0_torch0_cann0-{name}"


def replay(workspace, database, *flags, **options):
    words = ["perfdb", "replay", "--database-path", database, "--repeat-count=1", "--json"]
    return workspace.optape(*words, *flags, **options)


def not_passed(finished):
    return {c["id"]: c["reason"] for c in finished.calls() if c["verdict"] != "pass"}


@pytest.fixture(scope="module")
def made_up(shared_workspace):
    for kernel, rows in MADE_UP.items():
        write_table(shared_workspace.folder / "db", kernel, *rows)
    return shared_workspace


@pytest.mark.parametrize("engine", [[], ["--engine=torch"]])
def test_the_examples_of_the_manual_pass(workspace, engine):
    replayed = replay(workspace, sample("doc-examples"), *engine)
    others = not_passed(replayed)
    assert {name.removesuffix(".csv:2") for name in others} == WITHOUT_MATHEMATICS, others
    assert all(name.removesuffix(".csv:2") in reason for name, reason in others.items())
    assert (len(replayed.calls("pass")), replayed.status) == (91, 0)


@pytest.mark.parametrize("engine", [[], ["--engine=torch"]])
def test_made_up_rows_pass(made_up, engine):
    replayed = replay(made_up, "db", *engine)
    assert not_passed(replayed) == {}
    assert len(replayed.calls()) == sum(map(len, MADE_UP.values()))


@pytest.mark.parametrize("flags", [["--engine=cpu"], []])
def test_without_pytorch_the_oracle_does_not_judge_itself(made_up, flags):
    replayed = replay(made_up, "db", *flags, env={"OPTAPE_PYTHON": "missing"})
    assert {name.partition(".")[0] for name in not_passed(replayed)} == set(ONLY_ON_TORCH)
    assert replayed.alarms == []


def test_tiled_formats_hold_each_element_where_the_device_does(workspace):
    write_table(workspace.folder / "db", "TransData", *MADE_UP["TransData"][2::2])
    source = """
        import numpy as np
        from optape._worker import ascend
        convert = ascend._KERNELS["TransData"]
        def checked(x, **arguments):
            tiles = convert(x, **arguments)
            for n, c, h, w in np.ndindex(x.shape):
                tap = (c // 8 * x.shape[2] + h) * x.shape[3] + w
                at = (n, c // 8, h, w, c % 8) if tiles.dim() == 5 else (tap, n // 16, n % 16, c % 8)
                assert tiles[at] == x[n, c, h, w]
            return tiles
        ascend._KERNELS["TransData"] = checked
    """
    workspace.write("checker.py", source)
    replayed = replay(workspace, "db", "--engine=torch", "--allow-import=checker")
    assert [call["verdict"] for call in replayed.calls()] == ["pass"] * 2


def test_the_share_of_a_real_profiles_time_is_reported(workspace):
    profile = shared_data("perf-database") / "raw/cnn-nz_kernel_details.csv"
    workspace.optape("perfdb", "import", profile, "-o", "db")
    replayed = replay(workspace, "db", "--max-memory=2MB")
    rows = [row for row in read_table(profile) if not row["Type"].startswith("hcom")]
    columns = ("Input Shapes", "Input Data Types", "Output Shapes", "Output Data Types")
    checked = set()
    for call in replayed.calls("pass"):
        name, line = call["id"].split(":")
        row = read_table(workspace.folder / "db" / name)[int(line) - 2]
        checked.add((name[:-4], *(row[column].strip('"') for column in columns)))
    times = [
        (
            float(row["Duration(us)"]),
            (row["Type"], *(row[c].strip('"') for c in columns)) in checked,
        )
        for row in rows
    ]
    share = sum(time for time, is_checked in times if is_checked) / sum(time for time, _ in times)
    assert 0 < share == pytest.approx(replayed.json["time_coverage"], rel=1e-3)


def test_an_incremental_ring_without_outputs_and_its_lines(workspace):
    row = ring(20, 30, "-", merges=True).partition(">")[0] + ">"
    write_table(workspace.folder / "db", "RINGMLAPrefillBF16Kernel", row)
    write_table(workspace.folder / "db", "Mystery", "f3 > f3")
    text = workspace.optape("perfdb", "replay", "db", "--repeat-count=1").stdout
    assert " mask_type=no_mask calc_type=calc_type_default seqlen=[[20], [30]] repeat=1/1" in text
    assert "[SUMMARY] Mystery: 0 rows invalid or wrong, 1 not run" in text


def test_the_database_is_found_within_msmodelings_checkout(workspace):
    root = workspace.folder / "tensor_cast/performance_model/profiling_database/data"
    words = ["perfdb", "replay", "--device=D", "--vllm-version=0.1", "--repeat-count=1", "--json"]
    assert workspace.optape(*words).refuses("--database-root")
    write_table(root / "D/vllm_ascend/vllm0.1_torch2_cann8", "Exp", "f9 > f9")
    assert len(workspace.optape(*words).calls("pass")) == 1


def test_an_assumption_is_replaced_or_the_user_is_told(made_up):
    def assuming(text):
        return replay(made_up, "db", "--op=RmsNorm", "--assume", text)

    whole = assuming("eps=1")
    assert ("eps=1" in whole.calls("pass")[0]["assumptions"], whole.notices) == (True, "")
    assert "--assume epsilon changes nothing" in assuming("epsilon=1").notices
    mistyped = assuming("eps=true")
    assert (mistyped.status, mistyped.calls("pass")) == (1, [])
    assert "it takes a value such as" in mistyped.calls()[0]["reason"]


@pytest.mark.parametrize("factor", [0, 1.1])
def test_a_wrong_output_fails_and_is_not_timed(made_up, factor):
    made_up.write("spoiler.py", SPOILER.replace("FACTOR", str(factor)))
    calls = replay(made_up, "db", "--engine=torch", "--allow-import=spoiler").calls()
    assert [(c["id"], c["verdict"]) for c in calls if c["verdict"] != "fail"] == []
    assert {call["min_us"] for call in calls} == {None}


def test_the_real_products_pass_in_their_own_orientation(workspace):
    calls = replay(
        workspace, sample("cnn-train"), "--ops", "MatMulV2.csv", "MatMulV3_run.py"
    ).calls()
    calls += replay(workspace, sample("llm-train"), "--ops", "MatMulV2", "MatMulV3").calls()
    assert [call["verdict"] for call in calls] == ["pass"] * 20
    forms = [call["assumptions"][0] for call in calls]
    assert forms[3:5] == ["A B, as the shapes show", "A^T B, as the shapes show"]
    assert forms[5] == "A B^T, though the shapes allow another"


def test_the_fixtures_of_attention_pass(workspace):
    root = ["--database-root", shared_data("perf-database"), "--vllm-version", "v0.15.0"]
    words = ["perfdb", "replay", *root, "--repeat-count=1", "--max-gflop=2", "--json"]
    calls = workspace.optape(*words).calls()
    assert [call["verdict"] for call in calls].count("pass") == 7
    assert all(c["verdict"] == "pass" or "beyond --max-gflop" in c["reason"] for c in calls)


def test_inputs_are_seeded_valid_and_spread_out(workspace):
    write_table(workspace.folder / "db", "GatherV2", "h90000,2 l500 l1 > h500,2")
    write_table(workspace.folder / "db", "MoeTokenUnpermute", "h57,8 i57 h19,3 > h19,8")
    gather, unpermute = (call.arguments for call in optape.open(workspace.folder / "db"))
    assert len(set(gather["indices"])) == 500
    assert np.histogram(gather["indices"], 5, (0, 90000))[0].min() > 60
    assert sorted(unpermute["indices"]) == list(range(57)) != list(unpermute["indices"])
    assert (optape.open(workspace.folder / "db")[0].arguments["x"] == gather["x"]).all()


@pytest.mark.parametrize("blocks", [1, 2, 5])
def test_chained_rings_are_plain_attention(workspace, blocks):
    random = np.random.default_rng(blocks)
    queries, keys = 37, 37 + 50 * (blocks - 1)
    q, k, v = (random.normal(size=(n, 4, d)) for n, d in ((queries, 192), (keys, 192), (keys, 128)))
    # The first ring has the queries' own keys, and each later one some of those before them.
    scores = np.einsum("ihd,jhd->hij", q, k) / np.sqrt(192)
    scores[:, :, :queries][:, ~np.tri(queries, dtype=bool)] = -np.inf
    lse = np.log(np.exp(scores).sum(-1))
    expected = np.einsum("hij,jhd->ihd", np.exp(scores - lse[..., None]), v)
    for start in (0, *range(queries, keys, 50)):
        own = slice(start, start + (50 if start else queries))
        parts = [q[..., :128], q[..., 128:], k[own, :, :128], k[own, :, 128:], v[own]]
        for i, part in enumerate([*parts, 1 - np.tri(512)]):
            np.save(workspace.folder / f"{i}.npy", part.astype("f4"))
        state = ["--attr=pre_out=@out.npy", "--attr=prev_lse=@lse.npy"] if start else []
        inputs = [f"@{i}.npy" for i in range(5 if start else 6)]
        outputs = ["--output=@out.npy", "--output=@lse.npy"]
        ran = workspace.call("--function=ring_mla", *state, *outputs, inputs=inputs)
        assert ran.status == 0, ran.stderr
    np.testing.assert_allclose(np.load(workspace.folder / "out.npy"), expected, atol=3e-6)
    np.testing.assert_allclose(np.load(workspace.folder / "lse.npy"), lse, atol=3e-6)


def test_a_mask_that_is_no_triangle_is_not_judged():
    parts = [np.ones((3, 1, 8), "f4")] * 5
    assert optape.judge("ring_mla", [*parts, 1 - np.tri(512, dtype="f4")], parts[0]).ok
    mask = np.zeros((512, 512), "f4")
    assert optape.judge("ring_mla", [*parts, mask], parts[0]).verdict == "unchecked"


@pytest.mark.parametrize("refuses", ["", "1"])
def test_the_npu_gets_its_arguments_and_variants(workspace, libraries, refuses):
    rows = ring(30, 30, kv_heads=2), ring(600, 600, "-", merges=True)
    write_table(workspace.folder / "db", "RINGMLAPrefillBF16Kernel", *rows)
    environment = {**libraries, "NPU_REFUSES": refuses}
    first, later = replay(workspace, "db", "--engine=torch:npu", env=environment).calls("pass")
    log = [json.loads(x) for x in (workspace.folder / "npu_calls.jsonl").read_text().splitlines()]
    assert "causal=True" in first["assumptions"]
    assert log[0] == [[30], "mask_type_triu", False]
    assert log[2] == [[[600], [600]], "no_mask", True]
    assert log[-1] == ([[[512, 88]] * 2, "no_mask", False] if refuses else log[2])
    assert later["assumptions"][-1].startswith(f"variant {4 if refuses else 1} of 8")
