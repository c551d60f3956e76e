"""Threads, child processes and ranks, and what escapes the hook."""

import shlex
import sys

import pytest

from harness import recorded


def test_threads_are_recorded(workspace):
    run = workspace.run("""
        import _thread, threading
        from concurrent.futures import ThreadPoolExecutor
        def work(x):
            for _ in range(50):
                x @ x
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, torch.randn(4, 30, 30)))
        done = threading.Event()
        def unjoined():
            # PyTorch itself aborts if a thread frees a tensor while Python shuts down.
            torch.ones(2).sin()
            done.set()
        _thread.start_new_thread(unjoined, ())
        done.wait()
    """)
    assert run.status == 0
    products = run.calls("pass", "aten.mm")
    assert len(products) == 200
    assert len({call["thread"] for call in products}) > 1
    assert run.calls("pass", "aten.sin")


def test_torch_may_be_imported_first_by_a_thread(workspace):
    program = workspace.write(
        "program.py",
        """
        import threading
        def load():
            import torch
            torch.ones(2).sin()
        idle = threading.Thread(target=threading.Event().wait, name="bystander", daemon=True)
        idle.start()
        loader = threading.Thread(target=load)
        loader.start()
        loader.join()
        import torch
        torch.ones(2).cos()
        """,
    )
    run = workspace.optape("run", "--json", "--", sys.executable, program)
    assert run.status == 0
    assert run.calls("pass", "sin")
    assert run.calls("pass", "cos")
    assert "(bystander)" in run.notices


def test_operators_during_interpreter_exit_work(workspace):
    run = workspace.run("""
        import atexit, os
        class Late:
            def __del__(self, ones=torch.ones, write=os.write):
                write(2, b"late %d" % ones(2).sum().item())
        late = Late()
        atexit.register(lambda: torch.ones(1).sin())
    """)
    assert "late 2" in run.stderr
    assert "Exception ignored" not in run.stderr
    assert run.calls("pass", "sin")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_data_loader_workers_are_recorded_and_close(workspace, method):
    run = workspace.run(f"""
        class Squares(torch.utils.data.Dataset):
            def __len__(self):
                return 8
            def __getitem__(self, i):
                return torch.full((3,), float(i)).sqrt()
        if __name__ == "__main__":
            loader = torch.utils.data.DataLoader(
                Squares(), 2, num_workers=2, multiprocessing_context="{method}")
            print(sum(batch.sum() for batch in loader))
    """)
    assert run.status == 0
    roots = run.calls("pass", "sqrt")
    assert len(roots) == 8
    assert len({call["process"] for call in roots}) == 2
    assert run.notices == ""


def test_workers_that_are_shut_down_in_mid_call_are_no_failure(workspace):
    run = workspace.run("""
        import multiprocessing, time
        inside = multiprocessing.Event()
        @torch.library.custom_op("test::slow", mutates_args=())
        def slow(x: torch.Tensor) -> torch.Tensor:
            inside.set()
            time.sleep(600)
        multiprocessing.Process(target=lambda: slow(torch.ones(1)), daemon=True).start()
        inside.wait()
    """)
    assert run.status == 0
    assert "shut down" in run.calls("unchecked", "test.slow")[0]["reason"]


def test_os_exit_between_calls_is_noted_but_a_crash_within_one_fails(workspace):
    source = """
        import os, signal
        library = torch.library.Library("test", "DEF")
        library.define("crash(Tensor x) -> Tensor")
        library.impl("crash", lambda x: os.kill(os.getpid(), signal.SIGKILL), "CPU")
        if os.fork() == 0:
            {}(torch.ones(2))
            os._exit(0)
        os.wait()
    """
    quiet = workspace.run(source.format("torch.sin"))
    assert quiet.status == 0
    assert "stopped without closing" in quiet.notices
    crashed = workspace.run(source.format("torch.ops.test.crash"), "--overwrite")
    assert crashed.status == 1
    assert crashed.calls("incomplete", "test.crash")


DISTRIBUTED = """
    import torch
    import torch.distributed as dist
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    total = torch.full((2,), rank + 1.0)
    dist.all_reduce(total)
    assert total.tolist() == [3, 3]
    received = torch.zeros(2)
    requests = [dist.irecv(received, 1 - rank), dist.isend(total * rank, 1 - rank)]
    for request in requests:
        request.wait()
    assert received.tolist() == [3 * (1 - rank)] * 2
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    model(torch.ones(2, 4)).sum().backward()
    mesh = init_device_mesh("cpu", (2,))
    rows = distribute_tensor(torch.randn(12, 5), mesh, [Shard(0)])
    assert rows.tanh().full_tensor().cos().shape == (12, 5)
    dist.barrier()
    dist.destroy_process_group()
"""


def test_every_rank_of_torchrun_is_recorded(workspace):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    program = workspace.write("program.py", DISTRIBUTED)
    run = workspace.optape(
        "run", "--json", "--", *launcher, program, env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert run.status == 0, run.stderr
    local = run.calls("pass", "aten.tanh")
    assert sorted((call["rank"], call["signature"]) for call in local) == [
        (rank, "(f32[6, 5]) -> f32[6, 5]") for rank in (0, 1)
    ]
    assert len(run.calls("pass", "aten.cos")) == 2
    assert {call["verdict"] for call in run.calls(op="c10d.allreduce_")} == {"pass"}


def test_ranks_selects_processes_that_learn_their_rank_late(workspace):
    run = workspace.run(
        """
        def work(rank):
            store = "file://" + __file__ + ".store"
            torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
            torch.ones(2).sin()
            torch.distributed.barrier()
            torch.distributed.destroy_process_group()
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
        """,
        "--ranks=1",
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert [call["rank"] for call in run.calls("pass", "sin")] == [1]


def test_the_programs_own_sitecustomize_still_runs(workspace):
    workspace.write("site/sitecustomize.py", "import builtins; builtins.greeting = 'hello'")
    run = workspace.run(
        """
        import sitecustomize, sys
        print(greeting, sitecustomize.__file__, [entry for entry in sys.path if "_boot" in entry])
        torch.ones(1)
        """,
        env={"PYTHONPATH": str(workspace.folder / "site")},
    )
    assert run.status == 0
    assert f"hello {workspace.folder}/site/sitecustomize.py []" in run.stdout


def test_an_isolated_python_is_reported_with_the_remedy(workspace):
    python, code = shlex.quote(sys.executable), "-c 'import torch; torch.ones(1)'"
    alone = workspace.optape("run", "--json", "--", "sh", "-c", f"{python} -I {code}")
    assert alone.status == 1
    assert "-I, -E and -S" in alone.notices
    script = f"{python} {code}; {python} -E {code}"
    mixed = workspace.optape("run", "--json", "--overwrite", "--", "sh", "-c", script)
    assert mixed.calls("pass")
    assert f"`{sys.executable}` uses PyTorch but was not recorded" in mixed.notices


def test_a_cuda_graph_replay_is_listed_as_unchecked(workspace):
    # Replaying needs a GPU, so this replaces the C++ method that the hooked one calls.
    run = workspace.run("""
        class Native(torch._C._CUDAGraph):
            def replay(self):
                print("replayed")
        class Graph(torch.cuda.CUDAGraph, Native):
            _tracker = None
        torch.ones(1)
        torch._C._CUDAGraph.__new__(Graph).replay()
    """)
    assert "replayed" in run.stdout
    assert run.calls("unchecked", "cuda_graph.replay")
    assert "run without CUDA graphs" in run.notices


def test_optape_need_not_be_installed_for_the_programs_python(workspace):
    import torch

    workspace.command(sys.executable, "-m", "venv", "--without-pip", "other")
    (packages,) = workspace.folder.glob("other/lib/*/site-packages")
    (packages / "torch.pth").write_text(torch.__path__[0].removesuffix("/torch"))
    python = workspace.folder / "other/bin/python"
    assert workspace.command(python, "-c", "import optape").status == 1
    run = workspace.optape(
        "run", "--json", "--", python, "-c", "import torch; torch.ones(3).diag_embed()"
    )
    assert run.calls("pass", "diag_embed")[0]["method"] == "graph"
    assert len(recorded(workspace.out)) == 2
