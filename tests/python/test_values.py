"""The values, files and flags of run-module, through --function=copy."""

import struct

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

from tensor_files import write_gguf, write_irpa

COPY = "--function=copy"
NUMPY_TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
NARROW_TYPES = {
    "bf16": "bfloat16",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
    "f8E4M3FNUZ": "float8_e4m3fnuz",
    "f8E5M2FNUZ": "float8_e5m2fnuz",
}


def raw_bytes(workspace, value, *flags):
    assert workspace.call(COPY, "--output=@out.bin", *flags, inputs=[value]).values == []
    return (workspace.folder / "out.bin").read_bytes()


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("2x1x2xi16=1 -2 3 -4", "2x1x2xi16=[[1 -2]][[3 -4]]"),
        ("2x2xf64=[[1, 2.5], [3, 1e9]]", "2x2xf64=[1 2.5][3 1E+09]"),
        ("3xui8=7", "3xui8=7 7 7"),
        ("0xf32", "0xf32="),
        ("3x0xf16", "3x0xf16=[][][]"),
        ('"i64=9007199254740995"', "i64=9007199254740995"),
        ("2xi8=0xFF 129", "2xi8=-1 -127"),
        ("3xf32=-0 nan 0x1p-3", "3xf32=-0 NAN 0.125"),
        ("2xbf16=259 1e-3", "2xbf16=260 0.000999451"),
        ("3xi1=true 0 01", "3xi1=01 00 01"),
        ("2xf32=+1.5 1e-70", "2xf32=1.5 0"),
        ("2x*24=0a0b0c ffffff", "2x*24=0A0B0C FFFFFF"),
    ],
)
def test_values_print_as_they_were_meant(workspace, text, printed):
    assert workspace.call(COPY, inputs=[text]).values == [printed]


@pytest.mark.parametrize(
    "text",
    [
        *["4xi32=1 2", "2xq7=1", "?xf32", "-1xf32", "f64", "5", "ui8=256", "si16=40000", "cf64=1"],
        # IREE reads these as something else, in silence.
        *["i32=2.7", "i64=1e2", "i16=011", "f32=2x", "2xi8=1;2", "i32=4294967299", "ui32=-5"],
        *["2x2xi8=[1][2 3 4]", "3xf32@a.npy", "1.5xf32", "f32=1e40", "f32=0x40000000", "i1=7"],
    ],
)
def test_a_doubtful_value_is_refused_by_name(workspace, text):
    finished = workspace.call(COPY, inputs=[text])
    assert finished.refuses(f"--input={text}: ")
    assert finished.stdout == ""


def test_the_element_budget_cuts_rows_short(workspace):
    cut = workspace.call(COPY, "--output_max_element_count=3", inputs=["3x2xi8=1 2 3 4 5 6"])
    assert cut.values == ["3x2xi8=[1 2][3...][...]"]


@pytest.mark.parametrize("layout", ["plain", "fortran", "big-endian"])
def test_numpy_files_pass_through(workspace, layout):
    arrays = [(np.arange(24).reshape(2, 3, 4) % 7).astype(kind) for kind in NUMPY_TYPES]
    arrays += [np.array(2.5), np.zeros((2, 0), "i4"), np.array([1 + 2j, 3 - 4j], "c8")]
    with (workspace.folder / "all.npy").open("wb") as file:
        for array in arrays:
            swapped = array.astype(array.dtype.newbyteorder(">"))
            np.save(file, {"fortran": array.copy("F"), "big-endian": swapped}.get(layout, array))
    outputs = ["--output=+out.npy"] * len(arrays)
    assert workspace.call(COPY, *outputs, inputs=["@all.npy", "+all.npy", "*all.npy"]).values == []
    with (workspace.folder / "out.npy").open("rb") as file:
        for array in arrays:
            np.testing.assert_array_equal(np.load(file), array, strict=True)


@pytest.mark.parametrize(("name", "numpy_name"), NARROW_TYPES.items())
def test_narrow_floats_pass_through_npy(workspace, name, numpy_name):
    array = np.array([0.5, -3, 1.25], getattr(ml_dtypes, numpy_name))
    np.save(workspace.folder / "in.npy", array)
    assert workspace.call(COPY, inputs=[f"3x{name}=@in.npy"]).values == [f"3x{name}=0.5 -3 1.25"]
    workspace.call(COPY, "--output=@out.npy", inputs=[f"3x{name}=0.5 -3 1.25"])
    assert np.load(workspace.folder / "out.npy").tobytes() == array.tobytes()
    assert workspace.call(COPY, inputs=["@out.npy"]).values == [f"3x{name}=0.5 -3 1.25"]


def test_raw_files_are_read_on(workspace):
    np.arange(5, dtype="i2").tofile(workspace.folder / "raw.bin")
    inputs = ["2xi16=@raw.bin", "2xi16=+raw.bin", "i16=@raw.bin"]
    assert workspace.call(COPY, inputs=inputs).values == ["2xi16=0 1", "2xi16=2 3", "i16=0"]
    assert workspace.call(COPY, inputs=["6xi16=@raw.bin"]).refuses("raw.bin")


def test_tensors_of_safetensors(workspace):
    names = ["float32", "float16", "bfloat16", "float8_e4m3fn", "int64", "uint8", "bool"]
    tensors = {name: (torch.rand(2, 3) * 3).to(getattr(torch, name)) for name in names}
    safetensors.torch.save_file(tensors, workspace.folder / "a.safetensors", {"by": "a test"})
    for name, tensor in tensors.items():
        expected = tensor.view(torch.uint8).numpy().tobytes()
        assert raw_bytes(workspace, f"@a.safetensors:{name}") == expected
    assert workspace.call(COPY, inputs=["@a.safetensors:bfloat16"]).values[0].startswith("2x3xbf16")
    assert workspace.call(COPY, inputs=["@a.safetensors:absent"]).refuses("float16")
    scoped = raw_bytes(workspace, "@model:int64", "--parameters=model=a.safetensors")
    assert scoped == tensors["int64"].numpy().tobytes()


def test_tensors_of_gguf(workspace):
    arrays = {kind: np.arange(64).reshape(2, 32).astype(kind) for kind in ["f4", "f2", "i4", "f8"]}
    quantised = gguf.quantize(arrays["f4"], gguf.GGMLQuantizationType.Q8_0)
    write_gguf(workspace.folder / "a.gguf", quantised, **arrays)
    assert raw_bytes(workspace, "@a.gguf:q8") == quantised.tobytes()
    for name, array in arrays.items():
        workspace.call(COPY, "--output=@out.npy", inputs=[f"@a.gguf:{name}"])
        np.testing.assert_array_equal(np.load(workspace.folder / "out.npy"), array, strict=True)


def test_tensors_of_irpa(workspace):
    write_irpa(workspace.folder / "a.irpa", stored=np.full(4, 1.5, "f4"), repeated=np.int16([9]))
    finished = workspace.call(COPY, inputs=["4xf32=@a.irpa:stored", "2x2xi16=@a.irpa:repeated"])
    assert finished.values == ["4xf32=1.5 1.5 1.5 1.5", "2x2xi16=[9 9][9 9]"]
    assert workspace.call(COPY, inputs=["5xf32=@a.irpa:stored"]).status == 1


def test_a_cut_or_lying_file_is_named(workspace):
    np.save(workspace.folder / "a.npy", np.arange(9))
    safetensors.torch.save_file({"x": torch.ones(9)}, workspace.folder / "a.safetensors")
    for reference in ["a.npy", "a.safetensors:x"]:
        path = workspace.folder / reference.split(":")[0]
        whole = path.read_bytes()
        for length in range(1, len(whole), 13):
            path.write_bytes(whole[:length])
            assert workspace.call(COPY, inputs=[f"@{reference}"]).refuses(path.name)
    (workspace.folder / "a.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0))
    assert workspace.call(COPY, inputs=["@a.gguf:x"]).refuses("a.gguf")


def test_random_values_follow_their_seed(workspace):
    inputs = ["9xf32=random", "9xf32=random", "9xf32=random:7", "9xf32=random:7"]
    first, second, third, fourth = workspace.call(COPY, inputs=inputs).values
    assert first != second
    assert third == fourth
    normal = np.frombuffer(raw_bytes(workspace, "40000xf32=random"), "f4")
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize(
    ("value", "expected", "flags", "matches"),
    [
        ("2xf32=1 2", "2xf32=1 2.00005", [], True),
        ("2xf32=1 2", "2xf32=1 2.001", [], False),
        ("2xf32=1 2", "2xf32=1 2.001", ["--expected_f32_threshold=0.01"], True),
        ("f32=1234.5688", "f32=1234.5678", [], True),
        ("f32=1234.5688", "f32=1234.5678", ["--expected_f32_threshold=0"], False),
        ("f32=1234.5688", "f32=1234.5678", ["--expected_f16_threshold=0"], True),
        ("f32=100", "f32=101", ["--expected_f32_threshold=0", "--expected_rtol=0.1"], True),
        ("2xf32=1 2", "2xf32=1 2.00005", ["--equality_mode=exact"], False),
        ("f32=nan", "f32=1", ["--equality_mode=absolute"], False),
        ("f32=1", "f32=nan", ["--equality_mode=relative"], False),
        ("f32=nan", "f32=nan", [], True),
        ("f32=inf", "f32=3e38", ["--expected_f32_threshold=inf"], False),
        ("2xi32=1 2", "2xsi32=1 2", [], True),
        ("2xi32=1 2", "2xui32=1 2", [], False),
        ("2xi32=1 2", "1x2xi32=1 2", [], False),
        ("f8E4M3FNUZ=1", "f8E4M3FNUZ=2", [], False),
        ("2xi32=1 2", "(ignored)", [], True),
    ],
)
def test_expected_outputs(workspace, value, expected, flags, matches):
    finished = workspace.call(COPY, f"--expected_output={expected}", *flags, inputs=[value])
    assert (finished.status, "[SUCCESS]" in finished.stdout) == (0 if matches else 1, matches)
    assert ("[FAILED] result[0]: " in finished.stdout) != matches


def test_a_mismatch_shows_the_digits_that_differ(workspace):
    flags = ["--expected_output=1xf32=1234.5677", "--equality_mode=exact"]
    text = workspace.call(COPY, *flags, inputs=["1xf32=1234.5688"]).stdout
    assert "(1234.5688) does not match the expected (1234.5677)" in text


def test_an_output_is_written_beside_an_expectation_and_cannot_become_it(workspace):
    np.save(workspace.folder / "a.npy", np.float32([1, 2]))
    flags = ["--expected_output=@a.npy", "--output=@a.npy"]
    assert workspace.call(COPY, *flags, inputs=["2xf32=3 4"]).status == 1
    assert np.load(workspace.folder / "a.npy").tolist() == [3, 4]


def test_flagfiles_nest_and_errors_name_their_line(workspace):
    workspace.write("inner.txt", '// a comment\n--input="2xi8=1 2"\n')
    outer = "\ufeff# a comment\r\n\r\n  --function=copy \r\n--flagfile=inner.txt\r\n"
    (workspace.folder / "outer.txt").write_bytes(outer.encode())
    assert workspace.call("--flagfile=outer.txt", inputs=["i8=3"]).values == ["2xi8=1 2", "i8=3"]
    workspace.write("inner.txt", "\n--inptu=f32=1\n")
    assert workspace.call("--flagfile=outer.txt").refuses("inner.txt:2: --inptu")
    workspace.write("inner.txt", "--flagfile=inner.txt")
    assert workspace.call("--flagfile=outer.txt").refuses("includes itself")


def test_the_help_is_a_flagfile(workspace):
    workspace.write("help.txt", workspace.call("--help").stdout)
    assert workspace.call("--flagfile=help.txt", COPY, inputs=["f32=1"]).values == ["f32=1"]


@pytest.mark.parametrize(
    "flag", ["--output_max_element_count=many", "--output=a.npy", "stray", "--trace_execution"]
)
def test_wrong_usage_is_status_1(workspace, flag):
    assert workspace.call(flag, COPY, inputs=["f32=1"]).refuses(flag.split("=")[0])
