"""Scaled products, and attention's windows, caps and sequences, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest

import optape

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype("f4")


def attention(q, k, v, diagonal=None, left=np.inf, right=np.inf, cap=None):
    k, v = (np.repeat(x, len(q) // len(x), 0).astype("f8") for x in (k, v))
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2])
    scores = cap * np.tanh(scores / cap) if cap else scores
    queries, keys = scores.shape[1:]
    offset = np.arange(keys) - np.arange(queries)[:, None]
    offset -= keys - queries if diagonal is None else diagonal
    powers = np.exp(scores) * ((offset >= -left) & (offset <= right))
    return powers @ v / powers.sum(2, keepdims=True), np.log(powers.sum(2))


def assert_judged_and_run(workspace, op, inputs, outputs, attributes):
    """The oracle tells right from wrong, and the cpu engine gives the right values."""
    outputs = [output.astype("f4") for output in outputs]
    assert optape.judge(op, inputs, outputs, **attributes).verdict == "pass"
    for index in range(len(outputs)):
        spoiled = [output.copy() for output in outputs]
        spoiled[index].flat[-1] += 0.01 * np.abs(outputs[index]).max()
        assert optape.judge(op, inputs, spoiled, **attributes).verdict == "fail"

    def stored(name, array):
        np.save(workspace.folder / f"{name}.npy", array)
        return f"@{name}.npy"

    flags = [
        f"--attr={name}={stored(name, value) if isinstance(value, np.ndarray) else value}"
        for name, value in attributes.items()
    ]
    values = [stored(index, array) for index, array in enumerate(inputs)]
    finished = workspace.call(
        f"--function={op}", "--verify", "--output=@out.npy", *flags, inputs=values
    )
    assert finished.values[-1].startswith("PASS")
    tolerance = 1e-5 * np.abs(outputs[0]).max()
    np.testing.assert_allclose(np.load(workspace.folder / "out.npy"), outputs[0], atol=tolerance)


@pytest.mark.parametrize("queries", [3, 140])
@pytest.mark.parametrize(
    ("attributes", "meaning"),
    [
        ({"window_left": 9, "window_right": 4}, {"left": 9, "right": 4}),
        ({"window_left": 100, "causal": True}, {"diagonal": 0, "left": 100, "right": 0}),
        ({"window_left": 0, "causal": "bottom_right"}, {"left": 0, "right": 0}),
        ({"soft_cap": 1.5, "causal": "bottom_right"}, {"cap": 1.5, "right": 0}),
    ],
)
def test_windows_and_caps(workspace, queries, attributes, meaning):
    qkv = [normal(4, queries, 16), normal(2, 230, 16), normal(2, 230, 9)]
    assert_judged_and_run(workspace, "attention", qkv, attention(*qkv, **meaning), attributes)


QUERY_LENGTHS, KEY_LENGTHS = [3, 0, 20, 1], [5, 4, 37, 16]


def sequences():
    lengths = zip(QUERY_LENGTHS, KEY_LENGTHS)
    parts = [(normal(4, n, 8), normal(2, s, 8), normal(2, s, 6)) for n, s in lengths]
    results = [attention(*part, right=0) for part in parts]
    attributes = {"causal": "bottom_right", "query_starts": np.cumsum([0, *QUERY_LENGTHS])}
    return parts, [np.concatenate(column, 1) for column in zip(*results)], attributes


def test_packed_sequences(workspace):
    parts, outputs, attributes = sequences()
    attributes["key_starts"] = np.cumsum([0, *KEY_LENGTHS]).tolist()
    qkv = [np.concatenate(column, 1) for column in zip(*parts)]
    assert_judged_and_run(workspace, "attention", qkv, outputs, attributes)


def test_a_paged_cache_whose_unused_slots_are_nan(workspace):
    parts, outputs, attributes = sequences()
    table = rng.permutation(24).reshape(4, 6)[:, :5]
    caches = [np.full((24, 2, 8, width), np.nan, "f4") for width in (8, 6)]
    for pages, (_, *keys_and_values) in zip(table, parts):
        for cache, rows in zip(caches, keys_and_values):
            for key in range(rows.shape[1]):
                cache[pages[key // 8], :, key % 8] = rows[:, key]
    inputs = [np.concatenate([part[0] for part in parts], 1), *caches]
    attributes |= {"page_table": table, "key_lengths": KEY_LENGTHS}
    assert_judged_and_run(workspace, "attention", inputs, outputs, attributes)
    table[2, 4] = 24
    with pytest.raises(optape.OptapeError, match="sequence 2 uses page 24 of 24"):
        optape.judge("attention", inputs, outputs, **attributes)


def test_a_padded_batch(workspace):
    q, k, v = normal(2, 3, 1, 8), normal(2, 3, 9, 8), normal(2, 3, 9, 8)
    results = [attention(q[i], k[i, :, :n], v[i, :, :n]) for i, n in enumerate([4, 9])]
    outputs = [np.stack(column) for column in zip(*results)]
    assert_judged_and_run(workspace, "attention", [q, k, v], outputs, {"key_lengths": [4, 9]})


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize(
    ("a_block", "b_block"),
    [((20, 72), (72, 40)), ((1, 72), (72, 1)), ((1, 32), (32, 32)), ((1, 8), (24, 1))],
)
def test_scaled_products(workspace, dtype, a_block, b_block):
    a, b = ((30 * normal(*shape)).astype(dtype) for shape in [(20, 72), (72, 40)])
    attributes, real = {"group_size": 32} if 32 in a_block else {}, []
    for name, operand, block in [("a_scale", a, a_block), ("b_scale", b, b_block)]:
        attributes[name] = normal(*(-(-size // step) for size, step in zip(operand.shape, block)))
        factors = np.kron(attributes[name], np.ones(block))
        real.append(operand.astype("f8") * factors[: len(operand), : operand.shape[1]])
    assert_judged_and_run(workspace, "matmul", [a, b], [real[0] @ real[1]], attributes)
