"""Every code of each quantised type, against ml_dtypes, torchao and gguf."""

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from torchao.prototype.mx_formats import kernels
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from torchao.prototype.mx_formats.utils import to_blocked

import optape
from forgery import forge
from harness import recorded

SMALL = ["int4", "uint4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"]
BLOCKS = ["q8_0", "q4_0", "q4_k", "q6_k", "mxfp4", "nvfp4"]
BYTES = np.arange(256, dtype=np.uint8)


def assert_decodes(stored, values, **attributes):
    """They pass, and fail once any one of a few is changed a little."""
    values = np.array(values, np.float32)
    judgement = optape.judge("dequantize", [stored], values, **attributes)
    assert judgement.ok, judgement
    for place in np.flatnonzero(np.isfinite(values) & (np.abs(values) > 1e-30))[[0, 3, -1]]:
        wrong = values.copy()
        wrong.flat[place] *= 1.01
        assert optape.judge("dequantize", [stored], wrong, **attributes).verdict == "fail"


def every_code(name):
    return BYTES[: 64 if "6" in name else 16].view(getattr(ml_dtypes, name))


def random_blocks(name, rows=256):
    """Each byte of a block takes all of its values."""
    kind = gguf.GGMLQuantizationType[name.upper()]
    rng, size = np.random.default_rng(0), gguf.GGML_QUANT_SIZES[kind][1]
    blocks = rng.permuted(np.tile(BYTES[:, None], (1, 2 * size)), axis=0)[:rows]
    # gguf takes NaN in e8m0, and the sign bit of NVFP4's scale, for numbers.
    fields = blocks.reshape(rows, 2, size)
    fields[..., : {"mxfp4": 1, "nvfp4": 4}.get(name, 0)] &= 0x7F
    with np.errstate(all="ignore"):
        return blocks, gguf.quants.dequantize(blocks, kind), kind


@pytest.mark.parametrize("name", SMALL)
def test_types_of_less_than_a_byte(name):
    codes = every_code(name)
    assert_decodes(codes, codes.astype(np.float32))
    assert_decodes(codes.view(np.uint8), codes.astype(np.float32), format=name)


@pytest.mark.parametrize("name", SMALL[2:])
def test_rounding_to_them(name):
    x = np.arange(-40, 40, 1 / 64, dtype=np.float32)
    rounded = x.astype(getattr(ml_dtypes, name))
    assert optape.judge("copy", [x], rounded).ok
    assert optape.judge("copy", [x], np.roll(rounded, 1)).verdict == "fail"


def test_pairs():
    nibbles = np.stack([BYTES & 15, BYTES >> 4], -1).reshape(-1)
    assert_decodes(BYTES, nibbles, format="u4x2")
    assert_decodes(BYTES, nibbles.view(ml_dtypes.int4), format="i4x2")
    assert_decodes(BYTES.view(np.int32), nibbles, format="u4x2")
    packed = torch.from_numpy(BYTES)
    values = kernels.f4_unpacked_to_f32(kernels.unpack_uint4(packed))
    assert_decodes(packed.view(torch.float4_e2m1fn_x2), values.numpy())


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_decode_as_gguf_decodes_them(name):
    blocks, values, _ = random_blocks(name)
    # An infinite scale gives NaN or infinity by the order of the steps.
    finite = np.isfinite(values).all(-1)
    assert finite.sum() > 200
    assert_decodes(blocks[finite], values[finite], format=name)


def test_mxfp8_blocks():
    scales = np.arange(20, 236, dtype=np.uint8)
    codes = np.resize(BYTES, (len(scales), 32))
    values = codes.view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    values *= scales.view(ml_dtypes.float8_e8m0fnu).astype(np.float32)[:, None]
    assert_decodes(np.concatenate([scales[:, None], codes], 1), values, format="mxfp8")


@pytest.mark.parametrize("layout", ["plain", "swizzled"])
@pytest.mark.parametrize("kind", ["mxfp8", "mxfp4", "mxfp6", "nvfp4"])
def test_scales_beside_their_codes(kind, layout):
    x = torch.randn(150, 160) * torch.rand(150, 1) * 20
    if kind == "nvfp4":
        own = NVFP4Tensor.to_nvfp4(x, per_tensor_scale=torch.tensor(0.03))
        attributes = {"format": "f4x2", "group_size": 16, "global_scale": own.per_tensor_scale}
    else:
        element, name = {
            "mxfp8": (torch.float8_e4m3fn, "float8_e4m3fn"),
            "mxfp4": (torch.float4_e2m1fn_x2, "f4x2"),
            "mxfp6": ("fp6_e3m2", "float6_e3m2fn"),
        }[kind]
        own, attributes = MXTensor.to_mx(x, element), {"format": name, "group_size": 32}
    scale = to_blocked(own.scale) if layout == "swizzled" else own.scale
    attributes["scale_layout"] = layout
    assert_decodes(own.qdata, own.dequantize(torch.float32).numpy(), scale=scale, **attributes)
    judgement = optape.judge("quantize", [x], [own.qdata, scale], **attributes)
    assert judgement.ok, judgement
    assert optape.judge("quantize", [1.2 * x], [own.qdata, scale], **attributes).verdict == "fail"


@pytest.mark.parametrize("name", BLOCKS)
def test_a_gguf_weight_is_multiplied_shown_and_exported(workspace, name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    blocks, values, _ = random_blocks(name)
    smallest = np.abs(values).max(-1).argsort()[:6]
    blocks, values = blocks[smallest], values[smallest]
    writer = gguf.GGUFWriter(workspace.folder / "model.gguf", "test")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    x = np.random.default_rng(0).standard_normal((3, values.shape[1]), np.float32)
    np.save(workspace.folder / "x.npy", x)
    flags = [
        "--function=matmul",
        "--attr=transpose_b=true",
        "--input=@x.npy",
        "--input=@model.gguf:w",
    ]
    assert workspace.optape("run-module", *flags, "--output=@y.npy").status == 0
    expected = x.astype(np.float64) @ values.T
    np.testing.assert_allclose(
        np.load(workspace.folder / "y.npy"), expected, atol=1e-5 * abs(expected).max()
    )
    typed = blocks.view([(name, f"V{blocks.shape[1] // 2}")])
    forge(
        workspace.folder / "tape",
        [("matmul", {"a": x, "b": typed, "transpose_b": True}, [expected.astype(np.float32)])],
    )
    assert workspace.verify(source="tape").calls("pass")
    shown = workspace.optape("show", "tape", "0:0").stdout
    assert f"{name}[6, 2]" in shown
    assert f"min {values.min():.6g}, max {values.max():.6g}" in shown
    np.testing.assert_array_equal(recorded(workspace.folder / "tape")[0].arguments["b"], blocks)
    exported = workspace.optape(
        "export", "tape", "--call=0:0", "--as=flagfile", "-o", "again.flags"
    )
    assert exported.status == 0, exported.stderr
    assert workspace.optape("run-module", "--flagfile=again.flags").status == 0
    workspace.optape("export", "tape", "--call=0:0", "--as=safetensors", "-o", "b.safetensors")
    workspace.call("--function=dequantize", "--output=@b.npy", inputs=["@b.safetensors:b"])
    np.testing.assert_allclose(
        np.load(workspace.folder / "b.npy"), values, atol=1e-7 * abs(values).max()
    )


@pytest.mark.parametrize("name", SMALL)
def test_small_types_go_through_tapes_and_safetensors(workspace, name):
    codes = every_code(name)
    with workspace.recording():
        optape.api(like="dequantize")(lambda x: x.astype(np.float32))(codes)
    assert [call["verdict"] for call in workspace.verify().calls()] == ["pass"]
    assert recorded(workspace.tape)[0].arguments["x"].tobytes() == codes.tobytes()
    workspace.optape(
        "export", workspace.tape, "--call=0:0", "--as=safetensors", "-o", "x.safetensors"
    )
    ran = workspace.call("--function=dequantize", "--output=@y.npy", inputs=["@x.safetensors:x"])
    assert ran.status == 0, ran.stderr
    np.testing.assert_array_equal(np.load(workspace.folder / "y.npy"), codes.astype(np.float32))


def test_fp4_pairs_go_through_tapes_and_safetensors(workspace):
    packed = torch.from_numpy(BYTES).view(16, 16).view(torch.float4_e2m1fn_x2)
    with workspace.recording():
        torch.cat([packed, packed])
    assert [call["replayed"]["verdict"] for call in workspace.replay("--engine=torch").calls()] == [
        "pass"
    ]
    assert "min -6, max 6" in workspace.optape("show", workspace.tape, "0:0").stdout
    workspace.optape(
        "export", workspace.tape, "--call=0:0", "--as=safetensors", "-o", "x.safetensors"
    )
    loaded = safetensors.torch.load_file(workspace.folder / "x.safetensors")["tensors_0"]
    assert loaded.dtype == packed.dtype
    assert torch.equal(loaded.view(torch.uint8), packed.view(torch.uint8))
    safetensors.torch.save_file({"w": packed}, workspace.folder / "w.safetensors")
    assert (
        workspace.call(
            "--function=dequantize", "--output=@y.npy", inputs=["@w.safetensors:w"]
        ).status
        == 0
    )
    values = kernels.f4_unpacked_to_f32(kernels.unpack_uint4(packed.view(torch.uint8)))
    np.testing.assert_array_equal(np.load(workspace.folder / "y.npy"), values)


def test_irees_packed_integers_can_be_computed_with(workspace):
    assert workspace.call("--function=dequantize", inputs=["3xi4=-8 7 -1"]).values == [
        "3xf32=-8 7 -1"
    ]


def test_bytes_that_are_no_whole_blocks_are_refused():
    with pytest.raises(
        optape.OptapeError, match="rows of 20 bytes are not whole q4_0 blocks of 18"
    ):
        optape.judge("dequantize", [BYTES[:20]], np.zeros(32, np.float32), format="q4_0")
