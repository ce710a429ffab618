"""Training and scoring on a real scheduler and two worker processes, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import Counter

import numpy as np
import pytest
from distributed import Client
from synthetic_speech import write_corpus
from threadpoolctl import threadpool_info

from superfactor import progress
from superfactor.cancellation import cancel_on
from superfactor.cli import main
from superfactor.cluster import Cluster
from superfactor.cluster import executor as executor_module
from superfactor.cluster.placement import Placement
from superfactor.diagnostics import collect_warnings, warn
from superfactor.errors import CancelledError, SuperfactorError
from superfactor.io import container
from superfactor.io.cache import Cache
from superfactor.io.manifests import read_manifest
from superfactor.system import load, schema
from superfactor.training import train
from superfactor.training.shards import Shard
from superfactor.training.ubm import FrameSample

SMALL_SETTINGS = [
    "ubm.gaussians=8",
    "ubm.iterations=2",
    "model.eigenvoices=6",
    "model.eigenchannels=3",
    "model.iterations=2",
    "scoring.clusters=2",
    "cohort.size=30",
]
#: Sums are grouped by worker, so they round differently: by this fraction of an array's peak.
TOLERANCE = 1e-3


class ClusterProcesses:
    """A scheduler and its workers, each with a cache of its own."""

    def __init__(self, directory):
        self.directory, self.started, self.workers = directory, [], []
        self.start_process(
            "scheduler", "--port", "0", "--scheduler-file", str(directory / "scheduler.json")
        )

    def start_process(self, role, *options):
        home = self.directory / str(len(self.started))
        home.mkdir()
        loopback_options = [
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.dask_{role}",
            *loopback_options,
            *options,
        ]
        environment = os.environ | {"XDG_CACHE_HOME": str(home), "OPENBLAS_NUM_THREADS": "2"}
        with (home / "log").open("w") as log:
            self.started.append(subprocess.Popen(command, env=environment, cwd=home, stderr=log))
        return self.started[-1], home / "superfactor"

    @property
    def address(self):
        for _ in range(600):
            try:
                return json.loads((self.directory / "scheduler.json").read_text())["address"]
            except OSError, ValueError:
                time.sleep(0.1)
        pytest.fail("The scheduler did not start.")

    def ensure_workers(self, count):
        self.workers = [worker for worker in self.workers if worker[0].poll() is None]
        while len(self.workers) < count:
            self.workers.append(
                self.start_process("worker", self.address, "--no-nanny", "--nthreads", "1")
            )
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            kill_process(process)


def kill_process(process):
    process.kill()
    process.wait()


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with ClusterProcesses(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def cluster(processes):
    processes.ensure_workers(2)
    with Cluster(processes.address, timeout=30) as connected:
        yield connected


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"), range(12), 4)


@pytest.fixture(scope="module")
def trials(data, tmp_path_factory):
    ids, path = read_manifest(data).ids, tmp_path_factory.mktemp("lists") / "trials"
    path.write_text(
        "".join(f"{enroll_id} {test_id}\n" for enroll_id in ids[::4] for test_id in ids[1::4])
    )
    return path


def train_small_model(data, jobs):
    return train(data, recipe="superfactors", settings=SMALL_SETTINGS, jobs=jobs)


@pytest.fixture(scope="module")
def local_model(data):
    return train_small_model(data, 1)


def get_model_arrays(system):
    # Rounding can flip an eigenvector, and the cohort is stored coarsely. Scores check both.
    _, arrays = container.parse_container(schema.encode_model(system))
    return {name: np.abs(array) for name, array in arrays.items() if ".cohort." not in name}


def assert_close(actual, expected, tolerance=TOLERANCE):
    for name, values in expected.items():
        max_error = tolerance * np.abs(values).max(initial=0)
        np.testing.assert_allclose(actual[name], values, rtol=0, atol=max_error, err_msg=name)


def test_map_and_sum_preserve_order(cluster):
    reports = []
    token = progress.progress_callback.set(lambda *report: reports.append(report))
    squares = list(cluster.map(lambda number: number**2, range(11), "Squares"))
    progress.progress_callback.reset(token)
    assert squares == [number**2 for number in range(11)]
    assert reports[-1] == ("Squares", 11, 11)
    assert list(cluster.map(abs, [])) == []
    orders = {tuple(cluster.sum(lambda number: [number], range(7))) for _ in range(3)}
    assert orders == {(0, 2, 4, 6, 1, 3, 5)}


def test_worker_warnings_reach_the_caller(cluster):
    with collect_warnings() as warnings:
        assert cluster.sum(lambda number: warn(f"Sum {number}.") or number, range(3)) == 3
        list(cluster.map(warn, ["Map."]))
    assert sorted(warnings) == ["Map.", "Sum 0.", "Sum 1.", "Sum 2."]


def test_cancellation_stops_waiting_for_workers(cluster):
    (event := threading.Event()).set()
    with cancel_on(event), pytest.raises(CancelledError):
        cluster.sum(time.sleep, [1.5])


def test_map_limits_prefetch(cluster, tmp_path):
    results = cluster.map(lambda number: (tmp_path / str(number)).touch(), range(50))
    next(results)
    cluster.sum(abs, range(10))
    assert 1 <= len(list(tmp_path.iterdir())) <= 4


def test_blas_runs_on_one_thread(cluster):
    counts = cluster.sum(
        lambda _: [library["num_threads"] for library in threadpool_info()], range(2)
    )
    assert set(counts) == {1}


def test_remote_error_matches_local_error(cluster, tmp_path):
    with pytest.raises(SuperfactorError) as local_error:
        load(tmp_path / "absent.sf")
    with pytest.raises(SuperfactorError) as remote_error:
        cluster.sum(load, [tmp_path / "absent.sf"] * 3)
    assert str(remote_error.value) == str(local_error.value)


def test_training_and_scoring_match_local_results(
    cluster, processes, data, trials, local_model, monkeypatch, tmp_path
):
    sent, serialize = [], executor_module.serialize_value
    monkeypatch.setattr(
        executor_module,
        "serialize_value",
        lambda value, *rest: sent.append(value) or serialize(value, *rest),
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("SUPERFACTOR_CACHE", "1")
    remote = train_small_model(data, cluster)
    assert_close(get_model_arrays(remote), get_model_arrays(local_model))
    # Each shard was sent once, and its statistics were made by one worker and stayed there.
    shards = Counter(value.key for value in sent if isinstance(value, Shard | FrameSample))
    assert set(shards.values()) == {1}
    first, second = (
        {path.name for path in cache.glob("*-0.entry")} for _, cache in processes.workers
    )
    assert first and second and not first & second
    assert len(first | second) == len(shards)
    assert not list(tmp_path.rglob("*.entry"))
    monkeypatch.delenv("SUPERFACTOR_CACHE")
    expected = {"scores": local_model.score(data, trials, jobs=1).values}
    assert_close({"scores": local_model.score(data, trials, jobs=cluster).values}, expected, 1e-6)
    assert_close({"scores": remote.score(data, trials, jobs=1).values}, expected)


def test_calibrated_model_matches_local_model(cluster, data, trials, tmp_path, few_conditions):
    large_corpus = write_corpus(tmp_path / "many", range(30, 76), 4)
    settings = [*SMALL_SETTINGS, "calibration.share=0.3"]
    local_system, remote_system = (
        train(large_corpus, recipe="superfactors", settings=settings, jobs=jobs)
        for jobs in (1, cluster)
    )
    expected, actual = (
        local_system.score(data, trials, jobs=1),
        remote_system.score(data, trials, jobs=cluster),
    )
    assert actual.calibrated
    np.testing.assert_allclose(actual.values, expected.values, atol=0.05)


def test_commands_accept_scheduler_and_leave_no_cache_entries(
    cluster, processes, data, trials, local_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(data.parent)
    model, scores = str(tmp_path / "model.sf"), str(tmp_path / "scores")
    scheduler_options, entries_before = (
        ["--scheduler", cluster.address],
        set(processes.directory.rglob("*.entry")),
    )
    recipe = ["--recipe", "superfactors", *(f"--set={setting}" for setting in SMALL_SETTINGS)]
    assert main(["train", data.name, "-o", model, *recipe, *scheduler_options]) == 0
    assert_close(get_model_arrays(load(model)), get_model_arrays(local_model))
    assert (
        main(["score", data.name, str(trials), "-o", scores, "--model", model, *scheduler_options])
        == 0
    )
    expected = load(model).score(data, trials, jobs=1).values
    np.testing.assert_allclose(np.loadtxt(scores, usecols=2), expected, atol=1e-3)
    assert set(processes.directory.rglob("*.entry")) == entries_before


def test_worker_trims_cache(processes):
    processes.ensure_workers(2)

    def store_entry(name):
        os.environ["SUPERFACTOR_CACHE_GB"] = "0"
        cache.put_entry(name, np.ones(9))
        return os.environ["XDG_CACHE_HOME"]

    cache = Cache()
    with Cluster(processes.address, timeout=30) as cluster:
        assert len(cluster.sum(lambda name: [store_entry(name)], ["a", "b"])) == 2
        assert all(list(directory.glob("?.entry")) for _, directory in processes.workers)
        cluster.run_on_workers(cache.close)
    assert not any(list(directory.glob("*.entry")) for _, directory in processes.workers)
    with Client(processes.address, set_as_default=False) as client:
        client.run(lambda: os.environ.pop("SUPERFACTOR_CACHE_GB"))


def test_training_recovers_from_killed_worker(cluster, processes, data):
    expected, worker_pid = train_small_model(data, cluster), processes.workers[0][0].pid

    class WorkerKillingCluster:
        """The cluster, on which one worker is killed in the middle of a step of V's EM."""

        map, run_on_workers = cluster.map, cluster.run_on_workers

        def sum(self, step, items):
            def kill_or_run_step(item):
                if os.getpid() == worker_pid and step.func.__name__ == "_compute_expectations":
                    os.kill(worker_pid, 9)
                return step(item)

            return cluster.sum(kill_or_run_step, items)

    assert_close(
        get_model_arrays(train_small_model(data, WorkerKillingCluster())),
        get_model_arrays(expected),
        0,
    )
    assert processes.workers[0][0].poll() is not None


def test_worker_reports_unrecoverable_shard(cluster, processes, tmp_path):
    data = write_corpus(tmp_path / "data", range(20, 26), 3)

    class CacheLosingCluster:
        """The cluster, which loses its caches and a recording once it has their statistics."""

        sum, run_on_workers = cluster.sum, cluster.run_on_workers

        def map(self, step, items, label=None):
            results = list(cluster.map(step, items, label))
            if step is Shard.load_index:
                for directory in (data / "s20", *(cache for _, cache in processes.workers)):
                    shutil.rmtree(directory)
            return results

    with pytest.raises(SuperfactorError, match=r"changed or gone.*s20"):
        train_small_model(data, CacheLosingCluster())


def test_placement_reassigns_slots_of_dead_worker():
    placement = Placement()
    placement.update_workers({"a": 2, "b": 1})
    partitions = [terms for _, terms in placement.partition_items(range(6))]
    assert partitions == [[0, 3], [2, 5], [1, 4]]
    placement.update_workers({"a": 2})
    assert [slot.worker for slot in placement.slots] == ["a", "a", "a"]
    placement.update_workers({"a": 2, "c": 1})
    assert [slot.worker for slot in placement.slots] == ["a", "c", "a"]
    assert [terms for _, terms in placement.partition_items(range(6))] == partitions


def test_cluster_rejects_version_mismatch(processes, monkeypatch):
    processes.ensure_workers(1)
    with Cluster(processes.address, timeout=30) as cluster:
        monkeypatch.setattr(executor_module, "compute_code_version", lambda: "another")
        with pytest.raises(SuperfactorError, match="A worker does not have the same version"):
            cluster.sum(abs, [1])
    with pytest.raises(SuperfactorError, match="same version"), Cluster(processes.address):
        pass


def test_cluster_reports_lost_workers_and_scheduler(processes):
    processes.ensure_workers(1)
    with Cluster(processes.address, timeout=3, worker_timeout=0) as cluster:
        with pytest.raises(SuperfactorError, match="has no workers"):
            cluster.sum(os._exit, [1])
        with (
            pytest.raises(SuperfactorError, match="no workers"),
            Cluster(cluster.address, timeout=1),
        ):
            pass
        kill_process(processes.started[0])
        with pytest.raises(SuperfactorError, match="Lost the Dask scheduler"):
            cluster.sum(abs, [1])


def test_cluster_reports_unreachable_scheduler():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}", "nonsense://"):
            with (
                pytest.raises(SuperfactorError, match="Cannot reach"),
                Cluster(address, timeout=0.3),
            ):
                pass


def test_cluster_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SuperfactorError, match="'cluster' extra"), Cluster("nonsense://"):
        pass
