"""A kernel cannot get its time from a cache, and new values do no harm to one that has none."""

import caching_ops
import pytest
import torch
from torch.nn import functional

from harness import PROGRAMS
from perfdb_rows import write_table

KERNELS = ["honest", "by_content", "by_pointer", "keeps_weight"]
ENGINES = [f"--engine=module:{PROGRAMS / 'caching.cc'},op=matmul,function={k}" for k in KERNELS]
EXPECTED = [("pass", True)] * 2 + [("fail", False)] * 2
TORCH = ["--engine=torch", "--allow-import=caching_ops"]


def timed(workspace, *words, **options):
    calls = workspace.optape(*words, "--max-time=0.003", "--json", **options).calls()
    return [(call["verdict"], call["median_us"] is not None) for call in calls]


@pytest.mark.parametrize("data", ["f32=random", "f32=1", "f32=0", "i8=random", "i32=random"])
def test_a_module_that_keeps_results(workspace, data):
    operands = [f"--input=24x40x{data}", f"--input=40x19x{data}"]
    found = timed(workspace, "bench", "--function=matmul", *operands, *ENGINES)
    # Any integer may be a result, so finding the unwritten ones takes a second, untimed run on the
    # same values, which `by_content` refuses.
    kept = [0, 2, 3] if data.startswith("i") else range(4)
    assert [found[i] for i in kept] == [EXPECTED[i] for i in kept]


@pytest.mark.parametrize("data", ["integers", "positive", "cancelling"])
def test_a_module_that_keeps_the_results_of_a_suite(workspace, data):
    suite = ["--lhs_rhs_type=f32", "--mnk=24,19,40", "--dynamicity=static", f"--data={data}"]
    assert timed(workspace, "matmul-tests", "bench", *suite, *ENGINES) == EXPECTED


def test_an_operator_or_function_that_keeps_results(workspace, libraries):
    a, b = torch.randn(2, 16, 16)
    p = a.softmax(-1)
    with workspace.recording():
        caching_ops.by_content(a, b)
        caching_ops.by_pointer(a, b)
        caching_ops.declared()(a, b)
        caching_ops.picky(p)
    flags = [*TORCH, "--bind=caching::by_*=matmul"]
    found = timed(workspace, "bench", workspace.tape, *flags, env=libraries)
    assert found == [("pass", True), ("fail", False), ("fail", False), ("unchecked", False)]


def test_a_database_row_gets_no_time_from_a_cache(workspace):
    workspace.write(
        "patch.py",
        """
        import torch
        kept = {}
        def neg(x):
            return kept.setdefault(x.data_ptr(), 0 - x).clone()
        library = torch.library.Library("aten", "IMPL")
        library.impl("neg", neg, "CPU")
        """,
    )
    write_table(workspace.folder / "db", "Neg", "f9,9 > f9,9")
    flags = ["--engine=torch", "--allow-import=patch", "--repeat-count=2", "--json"]
    (call,) = workspace.optape("perfdb", "replay", "db", *flags).calls()
    assert (call["verdict"], call["median_us"]) == ("fail", None)


def test_new_values_suit_masks_indices_aliases_and_domains(workspace):
    x, row = torch.randn(9, 9), torch.randn(40)
    q = torch.randn(1, 2, 9, 8)
    mask = torch.full((9, 9), -torch.inf).triu(1)
    positive, definite = x.abs(), x @ x.T + 1e-3 * torch.eye(9)
    indices, offsets = torch.tensor([8, 0, 3, 3]), torch.tensor([0, 1, 3])
    odd, ones, written = torch.randint(1, 9, (5, 5)), torch.ones(9, 9), x.clone()
    probabilities, narrow = x.sigmoid(), x.bfloat16()
    with workspace.recording():
        x @ x.T
        x[:4] * x[1:5]
        row.unfold(0, 8, 3).exp()
        x[0].expand(9, 9) + positive
        positive.rsqrt()
        written.addcmul_(x, written)
        narrow.softmax(-1)
        functional.scaled_dot_product_attention(q, q, q, mask)
        functional.embedding_bag(indices, x, offsets)
        functional.binary_cross_entropy(probabilities, ones)
        odd.index_select(0, offsets) // odd[:3]
        torch.linalg.cholesky(definite)
    verdicts = [call["verdict"] for call in workspace.verify().calls()]
    found = timed(workspace, "bench", workspace.tape, "--engine=torch")
    assert sorted(found) == [(verdict, True) for verdict in sorted(verdicts)]
