"""Files that ask for too much are refused at once, within 1 GB."""

import gzip
import json
import resource
import struct
import zipfile

import pytest
import torch

from sabotage import Kernels


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def sized(text):
    return struct.pack("<Q", len(text)) + text


def npy(shape, padding=0):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}" + " " * padding
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header.encode() + bytes(4)


def safetensors(shape):
    entry = {"t": {"dtype": "F32", "shape": shape, "data_offsets": [0, 4]}}
    return sized(json.dumps(entry).encode()) + bytes(4)


def gguf(tensors, rest):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, 0) + rest


FILES = {
    "elements.npy": (lambda: npy((1 << 33,)), "only 4 remain"),
    "overflow.npy": (lambda: npy((1 << 40, 1 << 40)), "not a possible shape"),
    "rank.npy": (lambda: npy((1,) * 200), "exceeds 128"),
    "header.npy": (lambda: npy((1,), 2 << 20), "the limit is"),
    "elements.safetensors": (lambda: safetensors([1 << 33]), "has 4 bytes"),
    "rank.safetensors": (lambda: safetensors([1] * 200), "exceeds 128"),
    "header.safetensors": (lambda: sized(b"[" + b"[]," * (20 << 20)), "the limit is"),
    "nesting.safetensors": (lambda: sized(b"[" * (1 << 20)), "nests deeper"),
    "count.gguf": (lambda: gguf(1 << 40, b""), "more than 250000"),
    "rank.gguf": (lambda: gguf(1, sized(b"t") + b"\xff" * 4 + bytes(8)), "exceeds 128"),
    "name.gguf": (lambda: gguf(1, sized(b"t" * 2000)), "the limit is"),
}


def copy(workspace, value):
    return workspace.call("--function=copy", "--output=", inputs=[value], preexec_fn=capped)


@pytest.mark.parametrize("name", FILES)
def test_tensor_files(workspace, name):
    content, cause = FILES[name]
    (workspace.folder / name).write_bytes(content())
    refused = copy(workspace, f"@{name}" + ("" if name.endswith("npy") else ":t"))
    assert refused.refuses(cause)
    assert name in refused.stderr


def test_four_bytes_that_claim_two_to_the_33_elements(workspace):
    huge = torch.ones(1).expand(1 << 33)
    torch.save({"t": huge}, workspace.folder / "a.pt")
    assert copy(workspace, "@a.pt:t").refuses("repeats its 1 elements too often")
    with Kernels(lambda *_: huge), workspace.recording():
        huge.sin()
    verified = workspace.verify("--threads=1", preexec_fn=capped)
    assert verified.status == 1
    assert "repeats a few elements" in verified.calls("unchecked")[0]["reason"]


def test_a_pickle_of_endless_nodes(workspace):
    with zipfile.ZipFile(workspace.folder / "a.pt", "w") as file:
        file.writestr("a/data.pkl", b"N" * (30 << 20))
    assert copy(workspace, "@a.pt:t").refuses("million opcodes")


def test_text_files(workspace):
    for i in range(30):
        workspace.write(f"flags{i}", f"--flagfile=flags{i + 1}\n" * 2 if i < 29 else "")
    assert workspace.call("--flagfile=flags0", preexec_fn=capped).refuses("inclusions")
    assert workspace.call("--flagfile=/dev/zero", preexec_fn=capped).refuses("binary")
    workspace.write("deep.optape.json", '{"sources": ' + "[" * 10**6 + "]" * 10**6 + "}")
    assert workspace.call("--module=deep.optape.json", preexec_fn=capped).refuses("nests deeper")
    workspace.write("Add.csv", "Input Shapes,Input Data Types\n1" + "," * (80 << 20))
    assert workspace.optape("list", "Add.csv", preexec_fn=capped).refuses("16384 columns")


def test_a_log_that_unpacks_to_one_endless_line(workspace):
    (workspace.folder / "a.log.gz").write_bytes(gzip.compress(b"a" * (1 << 24)) * 200)
    refused = workspace.optape("report", "a.log.gz", "--threads=1", preexec_fn=capped)
    assert refused.refuses("longer than 256 MiB")


def test_windows_text_in_a_folder_with_accents(workspace):
    def save(name, text):
        path = workspace.folder / "données 数" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        return path

    flags = save("flägs", "--function=copy\n--input=2xi8=1 2\n")
    assert workspace.call(f"--flagfile={flags}").values == ["2xi8=1 2"]
    save("k.cc", "")
    manifest = save("k.optape.json", '{\n"sources": ["k.cc"],\n"op": "matmul"\n}\n')
    assert "k.cc" in workspace.optape("list-modules", manifest).stdout
    record = 'V0101 00:00:00.000000 1 a.py:1] {"dynamo_start": {"stack": []}, "frame_id": 0}\n'
    log = workspace.optape("report", save("é.log", record), "--strict", "--json").json
    assert log["trace"]["logs"][0]["records"] == 1
