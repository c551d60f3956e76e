"""Recording changes no result, and the tape shows what happened."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from harness import PROGRAMS, recorded
from programs.fidelity import CASES


@pytest.fixture(scope="module")
def runs(shared_workspace):
    space, program = shared_workspace, [sys.executable, PROGRAMS / "fidelity.py"]
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(space.folder / "inductor")}
    plain = space.command(*program, "plain.pt", env=cache)
    assert plain.status == 0, plain.stderr
    run = space.optape("run", "--json", "--", *program, "recorded.pt", env=cache)
    return SimpleNamespace(
        run=run,
        plain=torch.load(space.folder / "plain.pt", weights_only=False),
        recorded=torch.load(space.folder / "recorded.pt", weights_only=False),
        calls=recorded(space.out),
        verdicts={call["id"]: call for call in run.json["calls"]},
    )


def calls_of(runs, case, op=""):
    step = list(CASES).index(case) + 1
    return [call for call in runs.calls if call.step == step and op in call.op]


def verdicts_of(runs, case, op):
    return [runs.verdicts[call.id] for call in calls_of(runs, case, op)]


@pytest.mark.parametrize("case", CASES)
def test_results_are_bit_identical(runs, case):
    assert not isinstance(runs.plain[case], Exception)
    assert not isinstance(runs.recorded[case], Exception)
    for plain, under_hook in zip(
        tree_leaves(runs.plain[case]), tree_leaves(runs.recorded[case]), strict=True
    ):
        if isinstance(plain, torch.Tensor):
            torch.testing.assert_close(under_hook, plain, rtol=0, atol=0)
        else:
            assert under_hook == plain
    assert calls_of(runs, case)


def test_none_of_it_raises_an_alarm(runs):
    assert runs.run.alarms == []
    assert runs.run.status == 0
    assert not [call for call in runs.run.calls() if "could not describe" in call["reason"]]


def test_the_cases_show_what_they_are_meant_to(runs):
    assert runs.recorded["dynamo_stays_unimported"][1] is False
    assert runs.recorded["complex_lstsq_is_right"] is True
    assert runs.recorded["foreach_writes_are_noticed_by_autograd"][0] is True
    assert len(runs.recorded["compile_with_graph_breaks"][1]) >= 2
    assert runs.recorded["inductor"][1] == 1


def test_fast_paths_stay_on(runs):
    assert calls_of(runs, "attention_fast_path", "_native_multi_head_attention")
    layers = verdicts_of(runs, "encoder_fast_path_with_nested_tensors", "_encoder_layer_fwd")
    assert ["nested" in layer["reason"] for layer in layers] == [True, True]


def test_a_backward_call_is_placed_at_its_forward_call(runs):
    (call,) = calls_of(runs, "backward", "tanh_backward")
    assert (call.backward, call.module) == ("TanhBackward0", "1")
    assert call.code.endswith("# the forward line")


def test_inference_mode_is_judged_by_the_oracle(runs):
    for op in (
        "linear",
        "layer_norm",
        "rms_norm",
        "scaled_dot_product",
        "matmul",
        "_softmax",
        "_to_copy",
    ):
        verdicts = verdicts_of(runs, "inference_mode", f"aten.{op}")
        assert {(v["verdict"], v["method"]) for v in verdicts} == {("pass", "oracle")}, op


def test_hidden_writes_are_recorded(runs):
    for op in ("native_batch_norm", "batch_norm_update_stats"):
        for call in calls_of(runs, "hidden_writes", op):
            assert not np.array_equal(call.arguments["running_mean"], call.writes["running_mean"])
    (last,) = calls_of(runs, "hidden_writes", "batch_norm_update_stats")
    np.testing.assert_array_equal(last.writes["running_var"], runs.plain["hidden_writes"][1])


def test_random_calls_are_told_from_attention(runs):
    verdicts = verdicts_of(runs, "attention_with_and_without_dropout", "attention")
    assert [verdict["verdict"] for verdict in verdicts] == ["pass", "unchecked"]
    (fill,) = calls_of(runs, "random_state", "bernoulli_")
    assert fill.role == "random_fill"
    assert fill.id not in runs.verdicts
    assert "random" in verdicts_of(runs, "random_state", "multinomial")[0]["reason"]


@pytest.mark.parametrize(
    ("case", "op", "reason"),
    [
        ("sparse", "addmm", "sparse_coo"),
        ("higher_order_operators", "higher_order.cond", "not seen"),
        ("higher_order_operators", "higher_order.while_loop", "not seen"),
        ("higher_order_operators", "higher_order.flex_attention", "not seen"),
        ("custom_operators", "fidelity.square", "--bind"),
    ],
)
def test_what_cannot_be_judged_says_why(runs, case, op, reason):
    verdict = verdicts_of(runs, case, op)[-1]
    assert verdict["verdict"] == "unchecked"
    assert reason in verdict["reason"]


def test_fake_and_meta_tensors_are_skipped(runs):
    calls = calls_of(runs, "fake_and_meta", "exp") + calls_of(runs, "fake_and_meta", "mv")
    assert len(calls) >= 2
    assert not any(call.id in runs.verdicts for call in calls)


def test_lazy_views_are_stored_by_value(runs):
    (product,) = calls_of(runs, "tensors_that_look_plain", "aten.mm")
    np.testing.assert_array_equal(product.arguments["self"], [[1 - 2j, 3 + 4j]])
    negated = [c for c in calls_of(runs, "tensors_that_look_plain", "clone") if c.results[0].any()]
    np.testing.assert_array_equal(negated[0].arguments["self"], [[-2, 4]])


def test_a_custom_operator_is_one_call(runs):
    assert len(calls_of(runs, "custom_operators", "fidelity.square")) == 2
    assert not calls_of(runs, "custom_operators", "aten.mm")


def test_users_modes_nest_above_the_hook(runs):
    ops = {call.op for call in calls_of(runs, "users_dispatch_modes")}
    assert "aten.sin.default" in ops
    assert not ops & {"aten.cos.default", "aten.tan.default"}


def test_a_compiled_graph_stands_for_its_calls_to_aten(runs):
    assert [v["verdict"] for v in verdicts_of(runs, "inductor", "inductor.graph")] == ["pass"] * 2
    assert not calls_of(runs, "inductor", "addmm.out")


def test_a_call_knows_its_module_and_line(runs):
    (inner,), (outer,) = (calls_of(runs, "module_paths", op) for op in ("softplus", "neg"))
    assert (inner.module, outer.module) == ("layers.1.0", "Outer")
    assert inner.file == str(PROGRAMS / "fidelity.py")
    assert (
        "# the user's line" in (PROGRAMS / "fidelity.py").read_text().splitlines()[inner.line - 1]
    )
    assert inner.duration_us > 0
