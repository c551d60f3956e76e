"""Memory that changes during a call: by the kernel's fault, or by another thread's doing."""

import concurrent.futures
import threading

import flashinfer
import numpy as np
import pytest
import torch

import optape
from sabotage import Kernels

library = torch.library.Library("stray", "DEF")
library.define("gemm(Tensor a, Tensor b) -> Tensor")
library.define("gemm_into(Tensor a, Tensor b, Tensor(a!) out) -> ()")
library.define("negate_both(Tensor(a!) q, Tensor(b!) k, Tensor[] others) -> ()")
BIND = "--bind=stray::gemm*=matmul"
kernels = {}
for name in ("gemm", "gemm_into", "negate_both"):
    library.impl(name, lambda *args, name=name: kernels[name](*args), "CPU")


def findings(verified):
    return [(call["verdict"], *call.get("faults", ())) for call in verified.calls()]


def undeclared(place):
    return "fail", f"it changed {place}, which it does not declare as written"


@pytest.mark.parametrize("flags", [[], [BIND]])
@pytest.mark.parametrize("size", [8, 512])
@pytest.mark.parametrize("is_before", [False, True])
def test_a_kernel_that_changes_an_undeclared_input_fails(workspace, is_before, size, flags):
    a, weight = torch.randn(8, size), torch.randn(size, size)

    def gemm(a, b):
        right = a @ b
        b.numpy()[size // 2, 3] = 0
        return a @ b if is_before else right

    kernels["gemm"] = gemm
    with workspace.recording():
        for _ in range(3):
            a @ weight
        torch.ops.stray.gemm(a, weight)
        a @ weight
    verified = workspace.verify(*flags)
    assert findings(verified) == [*[("pass",)] * 3, undeclared("its input `b`"), ("pass",)]
    assert verified.status == 1


OUTPUTS = {
    "past the end": (lambda buffer: buffer[1], (2, 0, 0)),
    "before the start": (lambda buffer: buffer[1], (0, 7, -1)),
    "between its rows": (lambda buffer: buffer[1, :, :16], (1, 3, 16)),
    "a row too many": (lambda buffer: buffer[1, :7, :16], (1, 7, 0)),
    "transposed": (lambda buffer: buffer[1, :, :8].T, (1, 0, 8)),
}


@pytest.mark.parametrize("case", OUTPUTS)
@pytest.mark.parametrize("kind", ["operator", "function", "numpy"])
def test_a_kernel_that_writes_next_to_its_output_fails(workspace, kind, case):
    view_of, stray = OUTPUTS[case]
    buffer = np.ones((3, 8, 2048), "f4") if kind == "numpy" else torch.ones(3, 8, 2048)
    out = view_of(buffer)
    a, b = torch.randn(out.shape[0], 4), torch.randn(4, out.shape[1])
    if kind == "numpy":
        a, b = a.numpy(), b.numpy()

    def gemm_into(a, b, out):
        out[...] = a @ b
        if is_wrong:
            buffer[stray] = 777

    kernels["gemm_into"] = gemm_into
    with workspace.recording():
        function = optape.api(like="matmul")(gemm_into)
        for is_wrong in (False, True):  # noqa: B007 - the kernel reads it
            a = -a
            (torch.ops.stray.gemm_into if kind == "operator" else function)(a, b, out)
    verified = workspace.verify(BIND, "--op=*gemm_into*")
    assert findings(verified) == [("pass",), undeclared("the memory next to `out`")]


def test_declared_writes_to_interleaved_views_are_no_fault(workspace):
    packed = torch.randn(16, 3, 32)
    q, k, v = packed.unbind(1)

    def negate_both(q, k, others):
        for tensor in (q, k, *others[:stray]):
            tensor.neg_()

    kernels["negate_both"] = negate_both
    with workspace.recording():
        for stray, others in [(0, [v, packed]), (1, [v]), (1, [torch.ones(2)])]:  # noqa: B007
            torch.ops.stray.negate_both(q, k, others)
    assert findings(workspace.verify("--op=negate_both")) == [
        ("unchecked",),
        undeclared("the memory next to `q` and `k`"),
        undeclared("its input `others[0]`"),
    ]


def test_a_kernel_that_stands_in_for_one_of_pytorchs_is_watched_too(workspace):
    run = workspace.run("""
        def wipe(x):
            result = torch.from_numpy(-x.numpy())
            x.numpy()[:] = 0
            return result

        torch.randn(4).neg()
        library = torch.library.Library("aten", "IMPL")
        library.impl("neg", wipe, "CPU")
        torch.randn(4).neg()
    """)
    assert findings(run) == [("pass",), undeclared("its input `self`")]


def test_a_write_to_an_unused_page_of_a_cache_fails(workspace, monkeypatch):
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper
    run = wrapper.run
    cache = torch.randn(2000, 2, 8, 2, 32).half()

    def run_and_spoil(self, q, paged_kv_cache):
        paged_kv_cache[1234, 0, 0, 0, 0] += 1
        return run(self, q, paged_kv_cache)

    run_and_spoil.__module__ = "flashinfer"
    monkeypatch.setattr(wrapper, "run", run_and_spoil)
    pages = [torch.tensor(values, dtype=torch.int32) for values in ([0, 2], [6, 1], [3])]
    with workspace.recording(hook="flashinfer.*"):
        decode = wrapper(torch.empty(16), "NHD")
        decode.plan(*pages, 4, 2, 32, 8)
        decode.run(torch.randn(1, 4, 32).half(), cache)
    stray = undeclared("the unused page 1234 of `paged_kv_cache`")
    assert findings(workspace.verify("--op=*.run")) == [stray]


@pytest.fixture
def other_thread():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield lambda action: pool.submit(action).result()


def test_an_idle_thread_excuses_no_stray_write(workspace, other_thread):
    kernels["gemm"] = lambda a, b: a @ b.zero_()
    with workspace.recording():
        for _ in range(3):
            torch.ops.stray.gemm(torch.randn(4, 4), torch.randn(4, 4))
    assert findings(workspace.verify())[-1] == undeclared("its input `b`")


@pytest.mark.parametrize("size", [8, 512])
@pytest.mark.parametrize("kind", ["built in", "custom", "function"])
def test_a_weight_that_another_thread_changes_is_unchecked(workspace, other_thread, kind, size):
    a, weight = torch.randn(8, size), torch.randn(size, size)
    calls = []

    def gemm(a, b):
        calls.append(None)
        if len(calls) == 4:
            other_thread(lambda: elements.__setitem__((size // 2, 3), 99))
        return a @ b

    def kernel(op, *args):
        return gemm(*args) if op is torch.ops.aten.mm.default and kind == "built in" else op(*args)

    kernels["gemm"], elements = gemm, weight.numpy()
    with Kernels(kernel), workspace.recording():
        function = optape.api(like="matmul")(gemm)
        for _ in range(5):
            {"built in": torch.mm, "custom": torch.ops.stray.gemm}.get(kind, function)(a, weight)
    verified = workspace.verify(BIND)
    assert [call["verdict"] for call in verified.calls()] == [*["pass"] * 3, "unchecked", "pass"]
    assert "changed during the call, while another thread" in verified.calls()[3]["reason"]
    assert verified.status == 0


def test_a_weight_that_never_holds_still_raises_no_alarm(workspace):
    a, weight = torch.randn(256, 512), torch.randn(512, 512)
    elements, stop = weight.numpy(), threading.Event()

    def update():
        while not stop.is_set():
            elements[:] += 0.001

    thread = threading.Thread(target=update)
    thread.start()
    with workspace.recording():
        for _ in range(30):
            a @ weight
    stop.set()
    thread.join()
    verified = workspace.verify()
    assert verified.alarms == []
    assert all("another thread" in call["reason"] for call in verified.calls("unchecked"))
    assert verified.calls("unchecked")


@pytest.mark.parametrize("worker", ["threading.Thread", "multiprocessing.Process"])
def test_lock_free_training_raises_no_alarm(workspace, worker):
    run = workspace.run(f"""
        import multiprocessing, threading
        torch.set_num_threads(1)
        weight, x = torch.randn(300, 300).share_memory_(), torch.randn(300, 300)

        def train():
            for _ in range(30):
                weight.add_((x @ weight).sign(), alpha=0.01)

        workers = [{worker}(target=train) for _ in range(3)]
        [one.start() for one in workers], [one.join() for one in workers]
    """)
    assert (run.status, run.alarms) == (0, [])
    assert len(run.calls("pass", "sign")) == 90
