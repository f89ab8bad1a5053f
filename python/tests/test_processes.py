"""Threads, processes, pickles and a Dask cluster."""

import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilex

x = np.linspace(-3, 3, 600_000, dtype=np.float32).reshape(600, 1000)

SCRIPT = """
    import multiprocessing, sys
    import numpy as np
    import tilex

    @tilex.kernel(threads=2)
    def wave(x: "T[*R, N]", y: "Out[T[*R, N]]"):
        y[...] = tanh(x) - mean(x, axis=-1, keepdims=True)

    x = np.linspace(-3, 3, 600_000, dtype=np.float32).reshape(600, 1000)
"""


def test_many_threads_share_a_kernel():
    expected, kernel = tilex.ops.softmax(x), tilex.compile("softmax")
    with ThreadPoolExecutor(8) as pool:
        counts = [1, 600, 7, 300] * 10
        results = pool.map(lambda count: kernel(x[:count]), counts)
        assert all(np.array_equal(y, expected[: len(y)]) for y in results)


@pytest.mark.parametrize("length, trips", [(1 << 20, 300), (1, 30_000_000)])
def test_a_long_call_releases_the_gil(length, trips):
    kernel = tilex.compile("""
        def spin(y: InOut[f32[N]], trips: i64):
            for i in parallel(N):
                v = y[i]
                for _ in range(trips):
                    v = v * 0.5 + 1
                y[i] = v
    """)
    y, go, ran = np.zeros(length, np.float32), threading.Event(), []
    kernel(y, trips)
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    other.start()
    interval = sys.getswitchinterval()
    # The other thread now runs only if this one lets it.
    sys.setswitchinterval(100)
    try:
        go.set()
        assert any(kernel(y, trips) or ran for _ in range(50))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_growing_shapes_compile_a_bounded_number_of_times(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEX_CACHE_DIR", str(tmp_path))
    softmax = tilex.compile("softmax")

    def entries_after(lengths):
        for length in lengths:
            softmax(np.zeros((32, length), np.float32))
            softmax(x[:32, :length])
        return sorted(tmp_path.rglob("*"))

    early = entries_after(range(1, 4))
    assert len(early) > 2 and entries_after(range(4, 1000)) == early


def test_a_pickle_needs_no_file(tmp_path):
    path = tmp_path / "k.tile"
    path.write_text("def k(x: T[R, N], y: Out[T[R, N]], by: f32): y[...] = x * by")
    kernel = tilex.compile(path, plan="width=4", set={"by": 2})
    path.unlink()
    copy = pickle.loads(pickle.dumps(kernel))
    assert np.array_equal(copy(x), x * 2) and copy.explain() == kernel.explain()
    assert pickle.loads(pickle.dumps(kernel)) is copy
    assert pickle.loads(pickle.dumps(tilex.ops.argmax))(x) == x.size - 1
    with pytest.raises(IndexError) as raised:
        tilex.ops.take(x, np.array([x.size]))
    error = pickle.loads(pickle.dumps(raised.value))
    assert type(error) is raised.type and str(error) == str(raised.value)


def test_a_pickle_of_version_1_loads():
    kernel = pickle.loads((Path(__file__).parent / "version1.pickle").read_bytes())
    assert kernel(np.array([1, 2], np.float32)).tolist() == [3, 6]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(run_python, method):
    code = """
    def through_the_global(part):
        return wave(part)

    if __name__ == "__main__":
        expected = wave(x)
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            for function in (wave, through_the_global):
                print(np.array_equal(np.vstack(pool.map(function, np.split(x, 2))), expected))
    """
    assert run_python(SCRIPT + code, method) == "True\nTrue\n"


@pytest.mark.parametrize("backend", ["llvm", "cranelift"])
def test_a_fork_during_the_first_call_of_another_thread(run_python, backend):
    code = """
    import os, signal, sys, threading
    import numpy as np
    import tilex

    @tilex.kernel(backend=sys.argv[1])
    def double(x: "f32[4]", y: "Out[f32[4]]"):
        y[...] = x + x

    def is_right():
        return double(np.ones(4, np.float32)).tolist() == [2] * 4

    def forked(work):
        if child := os.fork():
            return child
        signal.alarm(60)
        os._exit(0 if work() else 1)

    def succeeded(child):
        return os.waitpid(child, 0)[1] == 0

    def trial():
        # The children are forked one after another all through the first call, and then run.
        sys.setswitchinterval(1e-5)
        first, (gate, opener), children = threading.Thread(target=is_right), os.pipe(), []
        first.start()
        while not children or (first.is_alive() and len(children) < 25):
            children.append(forked(lambda: os.read(gate, 1) and is_right()))
        os.write(opener, bytes(len(children)))
        return all([succeeded(child) for child in children])

    print(all(succeeded(forked(trial)) for _ in range(3)))
    """
    assert run_python(code, backend) == "True\n"


@pytest.mark.parametrize("cores", [1, 2])
def test_workers_get_the_cores_of_a_process_that_openmp_has_pinned(run_python, cores):
    given = sorted(os.sched_getaffinity(0))[-cores:]
    printed = run_python(f"""
        import os
        os.sched_setaffinity(0, {given})
        os.environ.update(OMP_PROC_BIND="true", OMP_PLACES="threads")
        import torch, tilex

        x = torch.ones(2000, 1000).exp()
        pinned = os.sched_getaffinity(0)
        tilex.ops.softmax(x)
        before = set(os.listdir("/proc/self/task"))
        tilex.compile("softmax", threads=3)(x)
        added = set(os.listdir("/proc/self/task")) - before
        print(len(pinned), os.sched_getaffinity(0) == pinned, 3 - len(added))
        print(*{{tuple(sorted(os.sched_getaffinity(int(thread)))) for thread in added}})
    """)
    assert printed == f"1 True {len(given)}\n{tuple(given)}\n"


def test_dask_on_a_local_cluster(run_python):
    code = """
    if __name__ == "__main__":
        import dask.array, distributed

        options = dict(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
        with distributed.Client(**options):
            blocks = dask.array.from_array(x, chunks=(100, -1))
            found = blocks.map_blocks(wave).map_blocks(tilex.ops.softmax).compute()
        print(np.array_equal(found, tilex.ops.softmax(wave(x))))
    """
    assert run_python(SCRIPT + code) == "True\n"
