"""`test`, `shrink`, `export` and `diff` on quantised kernels."""

import copy
import re
import sys

import pytest
import torch
import torchao.quantization as ao
from torch._higher_order_ops.out_dtype import out_dtype
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

from sabotage import spoiling

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")

INT4_KERNEL = """
import torch
BUG = {bug!r}

def product(a, b, b_scale, b_zero_point, bug=None):
    codes = torch.stack([b & 15, b >> 4], -1).flatten(1).float()
    depth = a.shape[1]
    if bug == "highest code":
        codes = codes.clamp(max=14)
    if bug == "zero scale":
        b_scale = torch.where(b_scale == 0, 1, b_scale)
    if bug == "tiny scale":
        b_scale = torch.where(b_scale.abs() < 6e-5, 0, b_scale)
    if bug == "zero point":
        b_zero_point = torch.full_like(b_zero_point, 8)
    scale, zero = (x.repeat_interleave(32, 1)[:, :depth] for x in (b_scale, b_zero_point))
    weights = (codes - zero) * scale
    if bug == "partial group":
        weights[:, depth // 32 * 32 :] = 0
    return a @ weights.T

def kernel(a, b, b_scale, b_zero_point):
    return product(a, b, b_scale, b_zero_point, BUG)

def get_inputs():
    codes = torch.randint(15, (64, 128), dtype=torch.uint8)
    b_zero_point = torch.full((64, 4), 8, dtype=torch.uint8)
    b = codes[:, ::2] | codes[:, 1::2] << 4
    return [torch.randn(4, 128), b, torch.rand(64, 4) + 0.1, b_zero_point]
"""
BY_CORE_OP = """
reference = "matmul"
attributes = {"b_format": "u4x2", "transpose_b": True, "group_size": 32}
"""
BY_FUNCTION = """
def reference(a, b, b_scale, b_zero_point):
    assert b_scale.shape == b_zero_point.shape == (len(b), -(-a.shape[1] // 32))
    assert a.shape[1] == 2 * b.shape[1]
    return product(a, b, b_scale, b_zero_point)
"""
TRIGGERS = {
    "highest code": "`b` has every code",
    "zero scale": "`b_scale` has exact zeros",
    "tiny scale": "`b_scale` has tiny scales",
    "zero point": "`b_zero_point` has every code",
    "partial group": "the last axis of `a`",
}


@pytest.mark.parametrize(
    ("reference", "bug"),
    [(BY_CORE_OP, bug) for bug in (None, *TRIGGERS)]
    + [(BY_FUNCTION, bug) for bug in (None, "partial group", "highest code")],
    ids=lambda value: (
        "function" if value == BY_FUNCTION else "op" if value == BY_CORE_OP else value
    ),
)
def test_probes_find_what_the_example_hides(workspace, reference, bug):
    path = workspace.write("int4.py", INT4_KERNEL.format(bug=bug) + reference)
    tested = workspace.optape("test", path)
    assert tested.status == (bug is not None), tested.stdout
    if bug in ("zero scale", "tiny scale", "zero point", "partial group"):
        assert TRIGGERS[bug] in tested.stdout, tested.stdout


def test_probes_of_blocks_are_valid(workspace):
    source = """
        import gguf, numpy as np
        reference, attributes = "matmul", {"b_format": "q4_0", "transpose_b": True}
        KIND = gguf.GGMLQuantizationType.Q4_0

        def kernel(a, b):
            weights = gguf.quants.dequantize(np.ascontiguousarray(b), KIND)
            assert np.isfinite(weights).all()
            return a @ weights.T

        def get_inputs():
            a, weights = np.random.randn(2, 6, 96).astype(np.float32)
            return [a[:3], gguf.quants.quantize(weights, KIND)]
    """
    tested = workspace.optape("test", workspace.write("blocks.py", source), "--json")
    assert tested.status == 0, tested.stdout[:2000]
    probes = " ".join(call["probe"] for call in tested.calls("pass"))
    assert {int(size) % 32 for size in re.findall(r"a.shape\[1\]=(\d+)", probes)} == {0}
    assert all(f"b.values={recipe}" in probes for recipe in ("codes", "zeros", "tiny", "huge"))


@pytest.mark.parametrize(("guard", "status"), [(".clamp(min=1e-10)", 0), ("", 1)])
def test_probes_of_a_quantiser(workspace, guard, status):
    source = f"""
        import torch
        reference = "quantize"

        def kernel(x):
            scale = x.abs().amax(-1, keepdim=True){guard} / 448
            return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale

        def get_inputs():
            return [torch.randn(8, 64)]
    """
    tested = workspace.optape("test", workspace.write("quantiser.py", source))
    assert tested.status == status, tested.stdout


def test_shrinking_keeps_codes_and_scales_in_step(workspace):
    source = (
        INT4_KERNEL.format(bug="zero point")
        + """
import optape
kernel = optape.api(like="matmul", b_format="u4x2", transpose_b=True)(kernel)
"""
    )
    workspace.write("int4.py", source)
    program = "import int4\n*rest, zero = int4.get_inputs()\nint4.kernel(*rest, zero + 1)"
    (call,) = workspace.run(program).calls("fail")
    shrunk = workspace.optape(
        "shrink", workspace.out, "--call", call["id"], "--allow-import=int4", "-o", "small"
    )
    assert "K: 128 -> 32" in shrunk.stdout.replace(" from ", ": ").replace(" to ", " -> "), (
        shrunk.stdout + shrunk.stderr
    )


@pytest.mark.parametrize("name", ["linear_dynamic", "quantize_per_tensor", "int4pack_mm", "cat"])
def test_exported_tests_run(workspace, name):
    x, weight = torch.randn(3, 64), torch.randn(16, 64)
    pairs = torch.randint(256, (4, 4), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    packed = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (16, 64)).int(), 1)
    with workspace.recording():
        codes = torch.quantize_per_tensor(weight, 0.03, 0, torch.qint8)
        torch.ops.quantized.linear_dynamic(x, torch.ops.quantized.linear_prepack(codes), True)
        torch._weight_int4pack_mm_for_cpu(x, packed, 32, torch.rand(2, 16, 2))
        torch.cat([pairs, pairs])
    (call,) = workspace.verify().calls("pass", name)
    exported = workspace.optape(
        "export", workspace.tape, "--call", call["id"], "--as=python", "-o", "check.py"
    )
    assert exported.status == 0, exported.stderr
    ran = workspace.command(sys.executable, "check.py")
    assert ran.status == 0, ran.stderr


QUANTISERS = {
    "int8": lambda model: ao.quantize_(model, ao.Int8WeightOnlyConfig()),
    "int8 both": lambda model: ao.quantize_(model, ao.Int8DynamicActivationInt8WeightConfig()),
    "int4": lambda model: ao.quantize_(model, PrototypeInt4WeightOnlyConfig(group_size=32)),
    "fp8": lambda model: ao.quantize_(model, ao.Float8WeightOnlyConfig()),
    "dynamic": lambda model: torch.ao.quantization.quantize_dynamic(model, inplace=True),
}


def two_runs(workspace, kind):
    model = torch.nn.Sequential(torch.nn.Linear(128, 64), torch.nn.GELU(), torch.nn.Linear(64, 32))
    x, twin = torch.randn(8, 128), copy.deepcopy(model)
    with torch.no_grad(), workspace.recording():
        model(x)
    plain = workspace.tape
    with torch.no_grad(), workspace.recording():
        QUANTISERS[kind](twin)
        twin(x)
    return plain, workspace.tape, model, twin, x


@pytest.mark.parametrize("kind", QUANTISERS)
def test_the_loss_is_measured_by_module_and_fails_nothing(workspace, kind):
    plain, quantised, model, twin, x = two_runs(workspace, kind)
    verified = workspace.verify("--min-coverage=99%")
    assert (verified.status, verified.alarms) == (0, [])
    with torch.no_grad():
        hidden = twin[1](twin[0](x))
        losses = [
            (twin[i](y) - model[i](y)).norm() / model[i](y).norm() for i, y in ((0, x), (2, hidden))
        ]
    for runs in ((plain, quantised), (quantised, plain)):
        diff = workspace.optape("diff", *runs, "--json")
        assert diff.status == 0, diff.json["calls"]
        found = diff.json["quantisation_loss"]
        assert [loss["module"].split(".")[-1] for loss in found] == ["0", "2"]
        assert [loss["own"] for loss in found] == pytest.approx([*map(float, losses)], rel=0.03)


def test_a_wrong_kernel_is_still_a_finding_and_the_loss_is_plotted(workspace):
    with spoiling("_weight_int4pack_mm_for_cpu", lambda y: y.mul_(1.01)):
        plain, quantised, *_ = two_runs(workspace, "int4")
    diff = workspace.optape("diff", plain, quantised, "--json", "-o", "report")
    assert (diff.status, {call["kind"] for call in diff.calls()}) == (1, {"wrong_kernel"})
    assert "Quantisation loss by module" in (workspace.folder / "report/index.html").read_text()


def test_a_mask_of_bytes_does_not_excuse_a_wrong_module(workspace):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return x.exp() if self.training else x.exp() * mask

    model, x, mask = torch.nn.Sequential(Layer()), torch.randn(8, 8), torch.eye(8).byte()
    tapes = []
    for is_right in (True, False):
        with workspace.recording():
            model.train(is_right)(x)
        tapes.append(workspace.tape)
    assert [call["kind"] for call in workspace.optape("diff", *tapes, "--json").calls()] == [
        "wrong_module"
    ]


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_a_compiled_model_is_judged_on_the_tensors_within_its_weights(workspace, kind):
    model, x = (
        torch.nn.Sequential(torch.nn.Linear(128, 64, bias=False)).bfloat16(),
        torch.randn(4, 128).bfloat16(),
    )
    QUANTISERS[kind](model)
    torch._dynamo.reset()
    with torch.no_grad(), workspace.recording():
        compiled = torch.compile(model)
        compiled(x), compiled(x)
    assert [call["verdict"] for call in workspace.verify().calls(op="inductor.graph")] == [
        "pass"
    ] * 2


def test_the_product_within_out_dtype_is_seen(workspace):
    a, b = torch.randint(-128, 128, (2, 32, 32)).char()
    with workspace.recording():
        out_dtype(torch.ops.aten.mm.default, torch.int32, a, b)
    assert workspace.verify("--min-coverage=100%").calls("pass", "mm")
