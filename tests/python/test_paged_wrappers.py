"""The state of FlashInfer's paged wrappers that changes without `plan`."""

import json
import shutil

import flashinfer
import pytest
import torch
from plain_attention import Fault

from shared_data import shared_data

SIZES = (4, 2, 32, 8)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def operands(tokens=2):
    return torch.randn(tokens, 4, 32).half(), torch.randn(4000, 2, 8, 2, 32).half()


def planned(**options):
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(torch.empty(8))
    wrapper.plan(ints(0, 2, 5), ints(6, 1, 3, 0, 4), ints(3, 8), *SIZES, **options)
    return wrapper


def fast_plan():
    wrapper = planned(sm_scale=0.7)
    pages = ints(0, 1, 2, 4), ints(9, 3000, 2, 7), ints(8, 5, 1)
    flashinfer.fast_decode_plan(wrapper, *pages, *SIZES, logits_soft_cap=2.0)
    wrapper.run(*operands(3))


def fast_plan_under_a_graph():
    buffers = ints(0, 0, 0), torch.full((64,), 10**6, dtype=torch.int32), ints(0, 0)
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        torch.empty(8), "NHD", True, False, *buffers
    )
    pages = ints(0, 1, 2), ints(5, 6), ints(8, 8)
    wrapper.plan(*pages, *SIZES)
    buffers[0][2], buffers[1][2], buffers[2][1] = 3, 77, 2
    flashinfer.fast_decode_plan(wrapper, *pages, *SIZES)
    wrapper.run(*operands())


def run_after_forward():
    wrapper = planned(window_left=9, logits_soft_cap=1.0)
    wrapper.forward(*operands(), sm_scale=0.9, window_left=4)
    wrapper.run(*operands())


def plan_after_forward():
    wrapper = planned()
    wrapper.forward(*operands(), sm_scale=0.9)
    wrapper.plan(ints(0, 1, 2), ints(1, 2), ints(8, 8), *SIZES)
    wrapper.run(*operands())


def prefill_after_forward():
    wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(torch.empty(8))
    wrapper.plan(ints(0, 5, 8), ints(0, 2, 3), ints(2, 0, 1), ints(3, 8), *SIZES, causal=True)
    wrapper.forward(*operands(8))
    wrapper.run(*operands(8))


def mla_with_rewritten_buffers():
    wrapper = flashinfer.BatchMLAPagedAttentionWrapper(torch.empty(8))
    lists = ints(0, 1, 2), ints(0, 1, 2), ints(5, 6, 7), ints(8, 8)
    wrapper.plan(*lists, 4, 32, 16, 8, False, 0.2, torch.float16, torch.float16)
    lists[1][2], lists[3][1] = 3, 13
    shapes = (2, 4, 32), (2, 4, 16), (9, 8, 32), (9, 8, 16)
    wrapper.run(*(torch.randn(shape).half() for shape in shapes))


def ragged_run_after_forward():
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(torch.empty(8))
    wrapper.plan(ints(0, 5, 8), ints(0, 9, 20), 4, 2, 32, causal=True)
    q, (k, v) = torch.randn(8, 4, 32).half(), torch.randn(2, 20, 2, 32).half()
    wrapper.forward(q, k, v, sm_scale=0.5)
    wrapper.run(q, k, v)


CASES = [
    mla_with_rewritten_buffers,
    ragged_run_after_forward,
    fast_plan,
    fast_plan_under_a_graph,
    run_after_forward,
    plan_after_forward,
    prefill_after_forward,
]


def record(workspace, action):
    torch.manual_seed(0)
    with workspace.recording(hook=["flashinfer.*"], include=["flashinfer.*"]):
        action()


def verdicts(finished):
    return {call["verdict"] for call in finished.calls()}


@pytest.mark.parametrize("action", CASES)
def test_a_run_is_judged_by_the_state_that_it_had(workspace, action):
    record(workspace, action)
    assert verdicts(workspace.verify()) == {"pass"}
    workspace.optape("export", workspace.tape, "--as=level10", "-o", "dump")
    assert verdicts(workspace.verify(source="dump")) == {"pass"}


@pytest.mark.parametrize("action", CASES)
def test_a_wrong_run_still_fails(workspace, monkeypatch, action):
    monkeypatch.setattr(Fault, "change", lambda x: x * 1.1)
    record(workspace, action)
    assert verdicts(workspace.verify()) == {"fail"}


@pytest.mark.parametrize("action", [fast_plan, run_after_forward])
def test_the_library_is_replayed_in_that_state(workspace, libraries, action):
    record(workspace, action)
    replayed = workspace.replay("--allow-import=flashinfer", "--exact", env=libraries)
    assert verdicts(replayed) == {"pass"}


def test_an_option_of_forward_that_is_not_modelled_leaves_later_runs_unchecked(workspace):
    def action():
        wrapper = planned()
        wrapper.forward(*operands(), pos_encoding_mode="ALIBI")
        wrapper.run(*operands())

    record(workspace, action)
    assert [call["verdict"] for call in workspace.verify().calls()] == ["unchecked"] * 2


@pytest.mark.parametrize("action", [fast_plan, run_after_forward])
def test_a_dump_that_lacks_the_state_is_unchecked(workspace, action):
    record(workspace, action)
    workspace.optape("export", workspace.tape, "--as=level10", "-o", "dump")
    plans = sorted(workspace.folder.glob("dump/*.plan_call*"))
    # FlashInfer's logger writes neither these calls nor optape's extension.
    unlogged = [*workspace.folder.glob("dump/*forward*"), *workspace.folder.glob("dump/*fast_*")]
    for folder in [*plans[1:], *unlogged]:
        shutil.rmtree(folder)
    for path in workspace.folder.glob("dump/*/metadata.jsonl"):
        stored = json.loads(path.read_text())
        del stored["optape"]
        path.write_text(json.dumps(stored))
    (call,) = workspace.verify(source="dump").calls()
    assert call["verdict"] == "unchecked"
    assert "fast_decode_plan" in call["reason"]


@pytest.mark.parametrize("wrong", [50.0, torch.nan])
def test_a_dump_fails_where_no_state_could_explain_it(workspace, wrong):
    source = shared_data("level10") / "flashinfer/paged_decode_plan_run"
    dump = shutil.copytree(source, workspace.folder / "dump", copy_function=shutil.copyfile)
    path = max(dump.glob("*/outputs.pt"))
    outputs = torch.load(path)
    outputs["result"][1, 2, 3] = wrong
    torch.save(outputs, path)
    assert [call["verdict"] for call in workspace.verify(source=dump).calls()] == ["pass", "fail"]
