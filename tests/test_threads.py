"""The native loops' threads: their number, the GIL, concurrent callers and fork."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from contract import assert_close
from threadpoolctl import threadpool_limits

import fastgp
from fastgp._native import core
from fastgp._native.threads import thread_count
from fastgp.cli.timing import example_prior, flattened, simulate
from fastgp.linalg import multiply


def everything():
    """Each threaded loop, on enough work to be shared out."""
    X, Y = simulate(330, 20, 8)
    results = [fastgp.sqdist(X[:, :5], X[:, 5:10]), fastgp.sqdist(np.tile(X, 6))]
    results.append(fastgp.kron_matvec([X[:16, :16]] * 4, np.resize(Y, (16**4, 3))))
    for m, values in [(1, Y[:, 0]), (2, Y[:, :2]), (8, Y)]:
        gp = example_prior(20, m)
        prediction = gp.condition(X, values).predict(X + 0.1)
        results += [flattened(*gp.log_likelihood_and_gradient(X, values)), prediction.mean, prediction.std]
    one = example_prior(20, 1).condition(X, Y[:, 0]).factorisation
    searched = one.plan.evaluate(one.theta)
    return [*results, searched.gradient(), searched.curvature(np.diag(one.theta))]


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, 1e-11)


def run_python(code, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment | variables, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_thread_count_changes_nothing(instruction_set, monkeypatch):
    results = []
    for count in (1, 2, 5):
        monkeypatch.setattr(core, "thread_count", lambda count=count: count)
        results.append(everything())
    for found in results[1:]:
        assert_all_close(found, results[0])


def test_concurrent_callers_agree_with_a_lone_one(monkeypatch):
    monkeypatch.setattr(core, "thread_count", lambda: 2)
    expected = everything()
    with ThreadPoolExecutor(3) as pool:
        for found in [pool.submit(everything) for _ in range(4)]:
            assert_all_close(found.result(timeout=120), expected)


def test_the_gil_is_released():
    """With switching between threads put off, the main one can only resume while the other is in a native loop."""
    matrix, resumed, interval = np.ones((200, 200)), [], sys.getswitchinterval()
    seen = []

    def work():
        for _ in range(5000):
            multiply(matrix, matrix)
            if resumed:
                return seen.append(True)
        return None

    multiply(matrix, matrix)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(core, "thread_count", lambda: 1)  # asking BLAS goes through ctypes, which releases it too
        sys.setswitchinterval(1000)
        try:
            worker = threading.Thread(target=work)
            worker.start()
            resumed.append(True)
            worker.join()
        finally:
            sys.setswitchinterval(interval)
    assert seen


def test_limits_on_blas_govern_the_native_threads():
    with threadpool_limits(1):
        assert thread_count() == 1
    code = "from fastgp._native.threads import thread_count; print(thread_count())"
    assert run_python(code, OMP_NUM_THREADS="1") == ["1"]


def test_a_forked_child_hires_its_own_threads():
    code = """
import os, numpy as np, fastgp
fastgp._native.core.thread_count = lambda: 3
X = np.random.default_rng(0).normal(size=(700, 8))
gp = fastgp.GP(fastgp.kernels.SE(2.0), noise=0.1)
expected = gp.log_likelihood(X, X[:, 0])
if not os.fork():
    os._exit(int(gp.log_likelihood(X, X[:, 0]) != expected))
print(os.wait()[1], gp.log_likelihood(X, X[:, 0]) == expected)
"""
    assert run_python(code) == ["0", "True"]


def test_the_floating_point_mode_is_left_alone():
    everything()
    assert sys.float_info.min / 4 > 0


def test_an_instruction_set_can_be_forced():
    assert run_python("import fastgp; print(fastgp._native.core.variant())", FASTGP_SIMD="baseline") == ["baseline"]
    with pytest.raises(ValueError, match="'mmx' is not available here"):
        core.use_variant("mmx")
