"""A core op is defined once, and every part of optape then knows it."""

from pathlib import Path

import numpy as np
import pytest

import optape

DOCS = Path(__file__).parents[2] / "docs"


def rotated(x, cos, sin, interleaved, width):
    """A rotation is a product of complex numbers."""
    first = np.arange(0, width, 2) if interleaved else np.arange(width // 2)
    second = first + (1 if interleaved else width // 2)
    turned = (x[..., first] + 1j * x[..., second]) * (cos + 1j * sin)
    result = x.copy()
    result[..., first], result[..., second] = turned.real, turned.imag
    return result


def operands(width):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 6, (5, width // 2)).astype(np.float32)
    return rng.standard_normal((3, 5, 16), np.float32), np.cos(angles), np.sin(angles)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("width", [16, 8])
def test_rotary_embedding_tells_the_pairings_apart(interleaved, width):
    x, cos, sin = inputs = operands(width)

    def verdict(output):
        attributes = {"interleaved": interleaved, "rotary_width": width}
        return optape.judge("rotary_embedding", list(inputs), output, **attributes).verdict

    right = rotated(x, cos, sin, interleaved, width)
    assert verdict(right) == "pass"
    assert verdict(rotated(x, cos, sin, not interleaved, width)) == "fail"
    assert verdict(rotated(x, cos, -sin, interleaved, width)) == "fail"
    right[..., -1] *= 1.0001
    assert verdict(right) == "fail"


def test_run_module_computes_a_new_op(workspace):
    inputs = operands(16)
    for i, array in enumerate(inputs):
        np.save(workspace.folder / f"{i}.npy", array)
    flags = [f"--input=@{i}.npy" for i in range(3)]
    ran = workspace.optape("run-module", "--function=rotary_embedding", *flags, "--output=@y.npy")
    assert ran.status == 0
    expected = rotated(*inputs, False, 16)
    np.testing.assert_allclose(np.load(workspace.folder / "y.npy"), expected, atol=1e-6)


def test_the_manual_lists_the_ops_of_this_build(workspace):
    assert workspace.optape("ops", "--markdown").stdout in (DOCS / "python.md").read_text()


def test_a_recorded_program_loads_only_the_recorder(workspace):
    maps = workspace.run("torch.ones(2) + 1; print(open('/proc/self/maps').read())").stdout
    assert "liboptape_recorder.so" in maps
    assert "liboptape.so" not in maps
