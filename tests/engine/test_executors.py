import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import compressbench as cb
from compressbench.errors import ConfigError, ModelAccessError
from tests.support.server import ModelServer, error
from tests.support.studies import SHORT_LOGS, assert_same_frames, cutter, small


def fatal_once(marker):
    """A reducer that ends the first worker process to use it on a long text."""
    home, marker = os.getpid(), str(marker)

    def cut(text):
        if os.getpid() != home and len(text) > 1000:
            try:
                os.mkdir(marker)  # noqa: PTH102
            except FileExistsError:
                return text[:900]
            os._exit(9)
        return text[:900]

    return cb.Reducer.from_text(cut)


def check(executor, sides):
    with ModelServer() as server:
        options = {"model": server.model(), "repetitions": 12}
        report = cb.compare(small(), sides, executor=executor, **options)
        assert_same_frames(report, cb.compare(small(), sides, **options))
    assert_same_frames(cb.replay(SHORT_LOGS, sides, executor=executor), cb.replay(SHORT_LOGS, sides))
    return report


@pytest.fixture
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_a_process_pool_gives_the_same_results(pool):
    assert not any(
        "executor" in text
        for text in check(pool, [cutter(), cb.Reducer.from_text(lambda t: t[:99])]).warnings
    )


@pytest.mark.slow
def test_a_process_pool_that_loses_a_worker_gives_the_same_results(pool, tmp_path):
    report = check(pool, fatal_once(tmp_path / "died"))
    assert (tmp_path / "died").exists()
    assert any("The executor broke" in text for text in report.warnings)


@pytest.mark.extras
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_results(tmp_path):
    from distributed import Client, LocalCluster

    layout = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "scheduler_port": 0}
    quiet = {"dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(**layout, **quiet) as cluster, Client(cluster) as client:
        report = check(client.get_executor(), [cutter(), fatal_once(tmp_path / "died")])
    assert (tmp_path / "died").exists()
    assert not any("executor" in text for text in report.warnings)


def test_a_workers_bad_key_stops_the_study():
    with (
        ThreadPoolExecutor(2) as threads,
        ModelServer(lambda _: error(401, "bad key")) as server,
        pytest.raises(ModelAccessError, match="bad key"),
    ):
        cb.compare(small(), cutter(), model=server.model(), repetitions=99, executor=threads)
    assert len(server.requests) <= 8


def test_what_cannot_travel_is_refused_clearly():
    lock = threading.Lock()
    with ThreadPoolExecutor(1) as threads, pytest.raises(ConfigError, match="pickle"):
        cb.compare(small(), cb.Reducer.from_text(lambda text: lock and text), executor=threads)


@pytest.mark.extras
def test_a_pair_that_kills_every_dask_worker_breaks_the_executor_and_not_the_study(tmp_path):
    import dask
    from distributed import Client, LocalCluster

    home = os.getpid()
    fatal = cb.Reducer.from_text(lambda text: text[:900] if os.getpid() == home else os._exit(9))
    layout = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "scheduler_port": 0}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(**layout, dashboard_address=None, local_directory=str(tmp_path)) as cluster,
        Client(cluster) as client,
    ):
        report = cb.compare(small(), fatal, repetitions=2, executor=client.get_executor())
    assert_same_frames(report, cb.compare(small(), fatal, repetitions=2))
    assert any("The executor broke (KilledWorker)" in text for text in report.warnings)


def test_replies_from_an_executors_workers_reach_the_store(tmp_path):
    with ThreadPoolExecutor(2) as threads, ModelServer() as server:
        options = {"model": server.model(), "repetitions": 2, "store": tmp_path, "executor": threads}
        first, again = (cb.compare(small(), cb.Reducer.from_text(str.strip), **options) for _ in range(2))
    assert len(server.requests) == 12
    assert_same_frames(first, again)
