"""On a real Dask cluster of separate processes, which listens on the loopback address only."""

import gc
import json
import os
import pickle
import signal
import threading
import time
from functools import partial

import joblib
import numpy as np
import pytest
from test_batch import Fatal, assert_same, simulate

import fastgp
from fastgp.cli.main import main
from fastgp.runtime.parallel import Resident, cluster_size, spread

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "silence_logs": 50}
    # Without a dashboard the scheduler still opens an HTTP port, by default 8787, which may be taken.
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "allowed_failures": 1}
    with (
        # By default the cluster gives up a worker for good if it is absent, even restarting again, 15 s after a death.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def on_dask(client):
    client.wait_for_workers(2, timeout=120)
    return partial(joblib.parallel_config, "dask", client=client)


def wait_until(condition):
    """The deadline only keeps a failure from hanging."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def kill_a_worker(client):
    """One of the processes that the fixture started. Its nanny starts another.

    Until the scheduler has noticed, it would count the dead worker and send `client.run` to it.
    """
    pid, address = min((pid, address) for address, pid in client.run(os.getpid).items())
    os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    wait_until(lambda: address not in client.nthreads())


def tasks_run(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def test_many_fits_equal_the_local_ones(client, on_dask):
    datasets, before = simulate(10), tasks_run(client)
    with on_dask():
        results = fastgp.fit_many([*datasets, ([1.0], [1.0, 2.0])], on_error="return")
    assert tasks_run(client) > before
    assert isinstance(results.pop(), ValueError)
    assert_same(results, fastgp.fit_many(datasets, 1))


def test_many_fits_survive_a_killed_worker(client, on_dask):
    datasets, workers = simulate(40, rows=80), set(client.nthreads())

    def with_a_death():
        yield from datasets[:3]
        killer.start()
        yield from datasets[3:]

    killer = threading.Thread(target=kill_a_worker, args=[client])
    with on_dask():
        results = fastgp.fit_many(with_a_death())
    killer.join()
    assert not workers <= set(client.nthreads())
    assert_same(results, fastgp.fit_many(datasets, 1))


def test_a_data_set_that_kills_every_worker_loses_no_other(on_dask):
    datasets = simulate(4)
    with on_dask():
        results = fastgp.fit_many([datasets[0], (Fatal(), None), *datasets[1:]], on_error="return")
    assert isinstance(results.pop(1), MemoryError)
    assert_same(results, fastgp.fit_many(datasets, 1))


def test_restarts_equal_the_local_ones(client, on_dask):
    ((X, y),) = simulate(1)
    with on_dask():
        assert os.getpid() not in spread(lambda _: os.getpid(), range(4))
        before = tasks_run(client)
        posterior = fastgp.fit(X, y, restarts=4)
    assert tasks_run(client) > before
    assert_same([posterior], [fastgp.fit(X, y, restarts=4)])


def test_a_large_prediction_equals_the_local_one(client, on_dask, rng):
    posterior, points, before = fastgp.fit(*simulate(1)[0]), rng.uniform(size=(25_001, 2)), tasks_run(client)
    with on_dask():
        prediction, mean = posterior.predict(points), posterior.mean(points)
    assert tasks_run(client) >= before + 4
    expected = posterior.predict(points)
    np.testing.assert_allclose([mean, prediction.mean, prediction.std], [expected.mean, expected.mean, expected.std])


# The inducing-point optimum is so flat that a change in the last bit of y moves it by 1e-4.
@pytest.mark.parametrize(("solver", "rtol"), [(fastgp.solvers.Vecchia(10), 1e-7), (fastgp.solvers.Inducing(30), 1e-2)])
def test_one_large_fit_equals_the_local_one_though_a_worker_is_killed(client, on_dask, monkeypatch, solver, rtol):
    ((X, y),), kernel = simulate(1, rows=7000), fastgp.kernels.Matern52()
    expected = fastgp.fit(X, y, kernel=kernel, solver=solver)
    steps, local_map, workers = [], Resident.map, set(client.nthreads())

    def map_with_a_death(resident, *arguments):
        if resident._client is not None:
            steps.append(len(pickle.dumps(arguments)))
            if len(steps) == 2:
                kill_a_worker(client)
        return local_map(resident, *arguments)

    monkeypatch.setattr(Resident, "map", map_with_a_death)
    with on_dask():
        posterior = fastgp.fit(X, y, kernel=kernel, solver=solver)
    assert not workers <= set(client.nthreads())
    assert max(steps) < y.nbytes / 2
    for path, value in expected.gp.parameters.items():
        np.testing.assert_allclose(posterior.gp.parameters[path], value, rtol=rtol)


def test_resident_pieces_outlive_a_worker_and_go_with_their_owner(client, on_dask):
    def held():
        return [key for key in client.who_has() if key.startswith("_keep")]

    pieces = list(np.arange(4000.0).reshape(4, -1))
    expected = Resident(pieces).map(np.dot, np.ones(1000))
    with on_dask():
        assert cluster_size() == 2
        resident = Resident(pieces)
    assert os.getpid() not in resident.map(lambda piece: os.getpid())  # an idle worker may steal another's piece
    kill_a_worker(client)
    assert resident.map(np.dot, np.ones(1000)) == expected
    assert pickle.loads(pickle.dumps(resident)).map(np.dot, np.ones(1000)) == expected
    assert held()
    del resident
    gc.collect()
    wait_until(lambda: not held())


def test_the_command_fits_groups_on_a_scheduler(client, on_dask, tmp_path, capsys):
    pytest.importorskip("pyarrow")
    datasets, table, before = simulate(4), tmp_path / "t.csv", tasks_run(client)
    rows = np.vstack([np.column_stack([np.full(len(y), group), X, y]) for group, (X, y) in enumerate(datasets)])
    np.savetxt(table, rows, "%.17g", ",", header="g,u,v,y", comments="")
    words = ["fit", str(table), "--outputs", "y", "--by", "g", "-o", str(tmp_path / "models"), "--json"]
    assert main([*words, "--scheduler", client.scheduler.address]) == 0
    assert json.loads(capsys.readouterr().out)["fitted"] == 4
    assert tasks_run(client) > before
    assert_same(map(fastgp.load, sorted(tmp_path.glob("models/*.fastgp"))), fastgp.fit_many(datasets, 1))
