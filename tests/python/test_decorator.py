"""@optape.api and --hook: logging, recording, and replaying a library that has no reference."""

import collections
import functools
import inspect
import re
import sys
import weakref

import kernels
import numpy as np
import pytest
import torch

import optape
from harness import OPTAPE, ROOT, recorded

NUMPY_PROGRAM = """
    import numpy as np, optape, sys

    @optape.api(like="matmul")
    def product(a, b, label="none"):
        return a @ b

    @optape.api
    def other(x):
        return x

    for rows in (2, 3, 4):
        product(np.full((rows, 5), 0.5, "f4"), np.ones((5, 2), "f4"))
    other(np.array([1, np.nan, -np.inf, 5]))
    assert "torch" not in sys.modules
    print("wrapped:", hasattr(product, "__wrapped__"))
"""


def run_with(workspace, source=NUMPY_PROGRAM, **variables):
    program = workspace.write("program.py", source)
    finished = workspace.command(sys.executable, program, env=variables)
    assert finished.status == 0, finished.stderr
    return finished


def test_each_level_logs_more(workspace):
    def log(level):
        return run_with(workspace, OPTAPE_LOGLEVEL=level).stdout

    assert log("0") == "wrapped: False\n"
    assert re.match(r"(\[[-\d :]+\] optape: __main__.product\n){3}", log("1"))
    assert "  a: f32[2, 5] strides [5, 1] on cpu\n" in log("3")
    assert "  label: 'none' (default)\n  result: f32[2, 2]" in log("3")
    assert "x: f64[4] strides [1] on cpu; min 1, max 5, mean 3, nan 1, inf 1\n" in log("5")
    assert not (workspace.folder / "optape_dumps").exists()


def test_statistics_agree_with_pytorch(workspace):
    source = """
        import torch, optape
        torch.manual_seed(0)
        same = optape.api(lambda x: None)
        for dtype in (torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int8, torch.int64):
            for _ in range(2):
                x = (9 * torch.randn(300, 70) + 3).to(dtype)
                for view in (x, x.T, x[::2, 1:]):
                    same(view)
                    wide = view.double()
                    print("torch:", wide.min().item(), wide.max().item(), wide.mean().item())
    """
    log = run_with(workspace, source, OPTAPE_LOGLEVEL="5").stdout
    ours = np.array(re.findall(r"min (\S+), max (\S+), mean ([-.\d]+)", log), float)
    theirs = np.array(re.findall(r"torch: (\S+) (\S+) (\S+)", log), float)
    assert ours.shape == (30, 3)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_mates_names_and_a_log_file(workspace):
    finished = run_with(workspace, MATE_LOGLEVEL="10", MATE_LOGDEST="log_%i", MATE_DUMP_DIR="d")
    assert finished.stdout == "wrapped: True\n"
    (log,) = workspace.folder.glob("log_[0-9]*")
    assert log.read_text().count("optape: ") == 4
    verdicts = [call["verdict"] for call in workspace.verify(source="d").calls()]
    assert verdicts == ["pass", "pass", "pass", "unchecked"]


@pytest.mark.parametrize(
    ("variables", "rows"),
    [
        ({"OPTAPE_DUMP_INCLUDE": "nothing, prod*"}, [2, 3, 4]),
        ({"OPTAPE_DUMP_INCLUDE": "*", "OPTAPE_DUMP_EXCLUDE": "product"}, [4]),
        ({"OPTAPE_DUMP_MAX_COUNT": "2"}, [4, 4]),
    ],
)
def test_the_dump_variables_choose_the_calls(workspace, variables, rows):
    run_with(workspace, OPTAPE_LOGLEVEL="10", **variables)
    assert [len(call.results[0]) for call in recorded(workspace.folder / "optape_dumps")] == rows


def test_the_size_cap_drops_the_oldest_calls(workspace):
    source = """
        import numpy as np, optape
        same = optape.api(lambda x: None)
        for i in range(100):
            same(np.random.rand(10000) + i)
    """
    run_with(workspace, source, OPTAPE_LOGLEVEL="10", OPTAPE_DUMP_MAX_SIZE_GB="0.002")
    calls = recorded(workspace.folder / "optape_dumps")
    assert 5 < len(calls) < 28
    assert calls[-1].arguments["x"].min() >= 99


def test_a_bad_variable_is_named_and_the_program_goes_on(workspace):
    finished = run_with(workspace, OPTAPE_LOGLEVEL="10", MATE_DUMP_MAX_COUNT="many")
    assert "MATE_DUMP_MAX_COUNT is 'many'" in finished.stderr


def test_safetensors_dumps_are_written_at_exit_and_listed_once(workspace):
    run_with(workspace, OPTAPE_LOGLEVEL="10", OPTAPE_DUMP_SAFETENSORS="1")
    assert (
        len(list(workspace.folder.glob("optape_dumps/*_product_call000?/inputs.safetensors"))) == 3
    )
    run_with(workspace, OPTAPE_LOGLEVEL="10")
    assert "8 calls in optape_dumps" in workspace.optape("list-dumps").stdout
    assert len(workspace.optape("replay", "--dir", "optape_dumps", "--json").calls("pass")) == 6


def test_a_crash_leaves_the_inputs(workspace):
    source = """
        import numpy as np, optape, os
        optape.api(lambda x: os.abort())(np.arange(3))
    """
    program = workspace.write("program.py", source)
    workspace.command(sys.executable, program, env={"OPTAPE_LOGLEVEL": "10"})
    assert len(workspace.verify(source="optape_dumps").calls("incomplete")) == 1
    assert list(recorded(workspace.folder / "optape_dumps")[0].arguments["x"]) == [0, 1, 2]


def verdicts_of(workspace, function, *args, declared, **kwargs):
    with workspace.recording():
        optape.api(**declared)(function)(*args, **kwargs)
    return [call["verdict"] for call in workspace.verify().calls()]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_like_and_reference_make_a_kernel_verifiable(workspace, factor, verdict):
    def attention(values, query, keys, table, hides_future=True):
        q, k, v = (x.transpose(1, 2) for x in (query, keys, values))
        sdpa = torch.nn.functional.scaled_dot_product_attention
        return sdpa(q, k, v, is_causal=hides_future).transpose(1, 2) * factor

    def norm(y, x, w, epsilon=0.5):
        y.copy_(torch.rms_norm(x, w.shape, w, epsilon) * factor)

    def scan(x):
        x.copy_(x.exp().cumsum(-1) * factor)

    def scan_in_place(x):
        x.exp_().cumsum_(-1)

    mapping = {"q": "query", "k": "keys", "v": "values", "causal": "hides_future"}
    like = {"like": "attention", "arguments": mapping, "layout": "shd"}
    v, q, k = torch.randn(3, 2, 9, 4, 16)
    y, x, w = torch.zeros(9, 16), torch.randn(9, 16), torch.randn(16)
    assert verdicts_of(workspace, attention, v, q, k, w, declared=like) == ["unchecked"]
    mapping["ignore"] = ["table"]
    assert verdicts_of(workspace, attention, v, q, k, w, declared=like) == [verdict]
    assert verdicts_of(workspace, norm, y, x, w, declared={"like": "rms_norm"}) == [verdict]
    for reference in (lambda x: x.exp().cumsum(-1), scan_in_place):
        declared = {"reference": reference}
        assert verdicts_of(workspace, scan, x.clone(), declared=declared) == [verdict]


def test_wrong_writes_and_scalars_fail(workspace):
    def forgets_out(a, b, out):
        return a @ b

    def does_nothing(x, y, z):
        pass

    def spoils_its_input(x, y):
        x.add_(1)
        return x + y - 1

    a, b, c = torch.randn(3, 8, 8)
    added = {"reference": lambda x, y, z: x + y, "arguments": None}
    assert verdicts_of(workspace, forgets_out, a, b, c, declared={"like": "matmul"}) == ["fail"]
    assert verdicts_of(workspace, does_nothing, a, b, c, declared={"like": "add"}) == ["fail"]
    assert verdicts_of(workspace, does_nothing, a, b, c, declared=added) == ["fail"]
    assert verdicts_of(workspace, spoils_its_input, a, b, declared={"like": "add"}) == ["fail"]
    summed = {"like": "sum"}
    assert verdicts_of(workspace, lambda x: x.sum().item(), a, declared=summed) == ["pass"]
    assert verdicts_of(workspace, lambda x: x.sum().item() + 0.01, a, declared=summed) == ["fail"]
    assert verdicts_of(workspace, lambda x: x, a, declared={"reference": lambda: 0}) == ["error"]


def test_a_reference_has_its_own_copy_of_the_state(workspace):
    class Layer(torch.nn.Linear):
        calls = 0

        def step(self, pair):
            self.calls += 1
            pair.first.add_(1)
            return pair.second @ self.weight

    layer, x = Layer(8, 8), torch.zeros(8, 8)
    pair = collections.namedtuple("Pair", "first second")(x, x)
    with workspace.recording(include="*.step"):
        optape.api(reference=Layer.step)(Layer.step)(layer, pair)
    assert (layer.calls, x.max(), workspace.verify().status) == (1, 1, 0)
    doubled = {"reference": lambda x: x * 2}
    assert verdicts_of(workspace, lambda x: (x * 2).bfloat16(), x, declared=doubled) == ["fail"]


def test_wrapping_leaves_a_target_as_it_was(workspace):
    with workspace.recording():

        class Holder:
            relu = optape.api(torch.relu)
            cached = staticmethod(optape.api(functools.cache(abs)))
            counting = optape.api(lambda self: (yield))

            @optape.api
            def __init__(self, weight, parent):
                pass

            @optape.api
            @property
            def size(self):
                return 3

        weight, parent = torch.ones(1 << 20), torch.nn.ReLU()
        holder, alive = Holder(weight, parent), [weakref.ref(weight), weakref.ref(parent)]
        del weight, parent
        assert (holder.relu(torch.tensor(-1)), holder.size, holder.cached(-2)) == (0, 3, 2)
    assert holder.cached.cache_info().misses == 1
    assert inspect.isgeneratorfunction(Holder.counting)
    assert [reference() for reference in alive] == [None, None]


def test_a_wrong_declaration_is_refused(workspace):
    with pytest.raises(TypeError, match="eps= needs like="):
        optape.api(eps=1)
    with workspace.recording(), pytest.raises(optape.OptapeError, match="no parameter 'qq'"):
        optape.api(like="attention", arguments={"q": "qq"})(lambda q, k, v: q)


@pytest.fixture(scope="module")
def library_tape(shared_workspace):
    x = torch.randn(3, 4)
    with shared_workspace.recording(hook="kernels.*", include="kernels.*"):
        kernels.append(torch.zeros(5, 4), x[0], 2)
        kernels.into(x, out=torch.zeros(3, 4))
        for name in ("total", "ones", "largest", "nans", "neighbour", "fp8", "listed", "nothing"):
            getattr(kernels, name)(x)
        kernels.nested((x, x.T.T), {"more": [x]}, kernels.Mode.TWICE, torch.float16)
        kernels.collect(x, [], x.shape)
        kernels.converted(np.ones(3), np.dtype("f4"))
        first, second = kernels.Counter(x), kernels.Counter(-x)
        x.add_(1)
        for counter in (first, second, first, first):
            counter.add(x)
    shared_workspace.optape("export", shared_workspace.tape, "--as", "level10", "-o", "dump")
    return shared_workspace


@pytest.mark.parametrize("source", ["tape-0", "dump"])
def test_an_allowed_library_is_compared_with_its_record(library_tape, libraries, source):
    flags = ["replay", "--dir", source, "--json", "--allow-import", "kernels"]
    replayed = library_tape.optape(*flags, env={**libraries, "FAULT": "neighbour"})
    assert [(c["op"], c["reason"]) for c in replayed.calls() if c["verdict"] != "pass"] == []
    assert (len(replayed.calls()), replayed.status) == (17, 0)


@pytest.mark.parametrize("fault", ["append", "into", "total", "ones", "largest", "collect"])
def test_a_fault_of_an_allowed_library_fails(library_tape, libraries, fault):
    replayed = library_tape.replay("--allow-import", "kernels", env={**libraries, "FAULT": fault})
    assert [call["op"] for call in replayed.calls("fail")] == [f"kernels.{fault}"]


def test_an_object_without_its_earlier_calls_raises_no_alarm(library_tape, libraries):
    last = recorded(library_tape.tape)[-1].id
    replayed = library_tape.replay("--allow-import", "kernels", "--call", last, env=libraries)
    assert "earlier calls" in replayed.calls("unchecked")[0]["reason"]


def test_a_library_is_not_imported_unless_allowed(library_tape, libraries):
    replayed = library_tape.replay(env=libraries)
    assert (len(replayed.calls("unchecked")), replayed.status) == (17, 1)


def test_a_hooked_call_is_one_call(workspace):
    workspace.write("pack/__init__.py", "from pack.inner import Layer, fused\n")
    workspace.write(
        "pack/inner.py",
        """
        def fused(x, y): return helper(x) @ y
        def helper(x): return x * 1
        class Layer:
            def __init__(self, w): self.w = w
            def apply(self, x): return fused(x, self.w)
            @staticmethod
            def fails(): raise KeyError
        """,
    )
    source = """
        import pack
        x = torch.randn(4, 4)
        pack.fused(x, x).relu()
        pack.Layer(x).apply(x)
        __import__("pickle").dumps(pack.fused)
        try:
            pack.Layer.fails()
        except KeyError:
            torch.nn.functional.linear(x, x)
    """
    hooks = ["pack.inner.*", "torch.nn.functional.linear", "pack.typo"]
    finished = workspace.run(source, *(f"--hook={h}" for h in hooks), "--bind=fused=matmul")
    assert [(call["op"], call["verdict"]) for call in finished.calls()] == [
        ("pack.inner.fused", "pass"),
        ("aten.relu.default", "pass"),
        ("pack.inner.Layer.apply", "unchecked"),
        ("torch.nn.functional.linear", "pass"),
    ]
    assert finished.calls()[0]["code"] == "pack.fused(x, x).relu()"
    assert re.findall(r"--hook (\S+) recorded no call", finished.notices) == ["pack.typo"]


def test_a_triton_launch_is_hooked_judged_and_replayed(workspace):
    pytest.importorskip("triton")
    workspace.write(
        "mine.py",
        """
        import triton, triton.language as tl

        @triton.jit
        def add(x_ptr, y_ptr, z_ptr, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(z_ptr + at, tl.load(x_ptr + at, at < n) + tl.load(y_ptr + at, at < n), at < n)
        """,
    )
    source = """
        import mine
        x, y = torch.randn(2, 100)
        mine.add[lambda meta: (128 // meta["BLOCK"],)](x, y, torch.empty(100), 100, BLOCK=32)
        mine.add[(3,)](x, y, torch.zeros(100), 100, BLOCK=32)
    """
    interpreted = {"TRITON_INTERPRET": "1"}
    finished = workspace.run(source, "--hook=mine.*", "--bind=mine.add=add", env=interpreted)
    whole, short = finished.calls(op="mine.add")
    assert (whole["verdict"], short["verdict"], short["mismatch"]["first"]) == (
        "pass",
        "fail",
        [96],
    )
    flags = ["--json", "--allow-import", "mine", "--op", "mine.add"]
    assert len(workspace.optape("replay", "optape_out", *flags, env=interpreted).calls("pass")) == 2


def test_the_c_example_finds_the_package_and_records(workspace):
    prefix = f"-DCMAKE_PREFIX_PATH={sys.prefix}"
    configured = workspace.command("cmake", "-S", ROOT / "examples/c_library", "-B", "b", prefix)
    assert configured.status == 0, configured.stderr
    assert workspace.command("cmake", "--build", "b").status == 0
    assert workspace.command("b/softmax").status == 0
    assert not (workspace.folder / "optape_dumps").exists()
    workspace.command("b/softmax", env={"OPTAPE_LOGLEVEL": "10"})
    assert workspace.verify(source="optape_dumps").status == 0
    finished = workspace.command(OPTAPE, "run", "--json", "--", "b/softmax")
    assert (finished.status, len(finished.calls("pass")), finished.notices) == (0, 1, "")
