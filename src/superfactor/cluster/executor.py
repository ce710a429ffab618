"""An executor that runs steps as futures on an existing Dask cluster."""

import operator
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self
from weakref import WeakKeyDictionary

from superfactor.cancellation import check_cancelled
from superfactor.cluster import tasks
from superfactor.cluster.placement import Placement, Slot
from superfactor.cluster.serialization import SerializedValue, serialize_value
from superfactor.diagnostics import warn
from superfactor.embedders.cepstral import CepstralExtractor
from superfactor.errors import WorkerError, import_extra
from superfactor.io.cache import compute_code_version
from superfactor.parallel import ThreadExecutor
from superfactor.progress import track_progress
from superfactor.training.shards import Shard
from superfactor.training.ubm import FrameSample

#: A `distributed.Future`. That package is an extra, so it is not imported here.
type Future = Any
#: Objects shared by the items of many passes. Each is sent once, and kept while it is in use.
RESIDENT_TYPES = (Shard, FrameSample, CepstralExtractor)


@dataclass
class _Job:
    item: object
    slot: Slot | None
    future: Future | None = None


class Cluster:
    """The Dask cluster whose scheduler is at `address`. Use it in a `with` block, as `jobs`.

    It waits `timeout` seconds for the scheduler and for a first worker, and `worker_timeout`
    seconds for a replacement if every worker dies.
    """

    def __init__(self, address: str, *, timeout: float = 5, worker_timeout: float = 120) -> None:
        self.address, self.timeout, self.worker_timeout = address, timeout, worker_timeout
        self._placement = Placement()
        #: For each resident object, its future, then the futures of the residents that it contains.
        self._residents: WeakKeyDictionary[object, dict[str, Future]] = WeakKeyDictionary()
        self._finished = threading.Event()

    def __enter__(self) -> Self:
        self._dask = import_extra("distributed", "cluster", "Running on a Dask cluster")
        config = import_extra("dask.config", "cluster", "Running on a Dask cluster")
        with ExitStack() as stack:
            # Models are embedded in the graph deliberately: scattered data is lost with its worker.
            stack.enter_context(
                config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
            )
            self._client = self._create_client()
            stack.callback(self._client.close)
            self._wait_for_workers(self.timeout)
            self._check_versions()
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit_stack:
            self._residents.clear()

    def run_on_workers(self, action: Callable[[], None]) -> None:
        action()
        with suppress(WorkerError), self._translate_connection_errors():
            self._client.run(action, on_error="ignore", callback_timeout=self.timeout)

    def __reduce__(self) -> tuple[type[ThreadExecutor], tuple[int]]:
        """Unpickle as a single-threaded executor, so that nested work runs on the worker."""
        return ThreadExecutor, (1,)

    def map[Item, Result](
        self, step: Callable[[Item], Result], items: Sequence[Item], label: str | None = None
    ) -> Iterator[Result]:
        results = self._iter_results(step, items)
        return track_progress(results, label, len(items)) if label else results

    def sum[Item, Result](self, step: Callable[[Item], Result], items: Sequence[Item]) -> Result:
        step_future = self._submit_step(step)
        level = [
            (slot, self._submit_reduction(step_future, terms, slot))
            for slot, terms in self._placement.partition_items(items)
        ]
        while len(level) > 1:
            level = [
                self._submit_addition(*level[index : index + 2])
                for index in range(0, len(level), 2)
            ]
        ((_, future),) = level
        while not future.done():
            self._wait_for_task()
        total: Result = self._get_result(future)
        return total

    def _iter_results[Item, Result](
        self, step: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        step_future = self._submit_step(step)
        jobs = (
            _Job(item, self._placement.assign_slot(item, index)) for index, item in enumerate(items)
        )
        # Limit the prefetch, since one result can take hundreds of megabytes.
        window = deque(islice(jobs, 2 * len(self._placement)))
        while window:
            # A slot gets one task at a time. Dask would move a queued one away from its cache.
            busy = {job.slot for job in window if job.future and not job.future.done()}
            for job in window:
                if job.future is None and (job.slot is None or job.slot not in busy):
                    job.future = self._submit_reduction(step_future, [job.item], job.slot)
                    busy.add(job.slot)
            if window[0].future and window[0].future.done():
                yield self._get_result(window.popleft().future)
                window.extend(islice(jobs, 1))
            else:
                self._wait_for_task()

    def _submit_step(self, step: object) -> Future:
        """Start a pass: refresh the list of workers, and send `step`."""
        self._wait_for_workers(self.worker_timeout)
        return self._submit_task(None, SerializedValue, serialize_value(step))

    def _submit_reduction(self, step: Future, items: list[Any], slot: Slot | None) -> Future:
        return self._submit_task(
            slot,
            tasks.reduce_items,
            compute_code_version(),
            step,
            *self._serialize_value(items, slot),
        )

    def _submit_addition(
        self, left: tuple[Slot, Future], right: tuple[Slot, Future] | None = None
    ) -> tuple[Slot, Future]:
        slot, total = left
        return (
            left
            if right is None
            else (slot, self._submit_task(slot, operator.add, total, right[1]))
        )

    def _serialize_value(self, value: object, slot: Slot | None) -> tuple[bytes, dict[str, Future]]:
        """Return `value` pickled without its resident objects, and their futures by id."""
        futures: dict[str, Future] = {}

        def get_resident_id(part: object) -> str | None:
            if not isinstance(part, RESIDENT_TYPES):
                return None
            if part not in self._residents:
                content, nested_futures = self._serialize_value(part, slot)
                future = self._submit_task(slot, SerializedValue, content)
                self._residents[part] = {secrets.token_hex(8): future, **nested_futures}
            futures.update(self._residents[part])
            return next(iter(self._residents[part]))

        return serialize_value(value, get_resident_id), futures

    def _submit_task(
        self, slot: Slot | None, function: Callable[..., object], *arguments: object
    ) -> Future:
        restrictions = {"workers": [slot.worker], "allow_other_workers": True} if slot else {}
        with self._translate_connection_errors():
            future = self._client.submit(function, *arguments, pure=False, **restrictions)
            future.add_done_callback(lambda _: self._finished.set())
        return future

    def _wait_for_task(self) -> None:
        """Block until a task ends. Dask alone would block forever if all workers died."""
        if not self._finished.wait(1):
            self._wait_for_workers(self.worker_timeout)
        self._finished.clear()
        check_cancelled()

    def _get_result(self, future: Future) -> Any:
        with self._translate_connection_errors():
            if future.status != "error":
                result: tasks.TaskResult = future.result()
                for warning in result.warnings:
                    warn(warning)
                return result.value
            error = future.exception()
        if isinstance(error, self._dask.KilledWorker):
            raise WorkerError(
                f"Several workers of {self.address} died on the same step, most likely for lack of "
                "memory. Give each more memory or fewer threads; training resumes where it stopped."
            ) from error
        raise error

    def _create_client(self) -> Any:
        try:
            return self._dask.Client(self.address, timeout=self.timeout, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise WorkerError(
                f"Cannot reach a Dask scheduler at {self.address!r}. Check that `dask scheduler` "
                "is running, and give the address that it prints, such as tcp://HOST:8786."
            ) from error

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        disconnect_errors = (
            self._dask.client.FutureCancelledError,
            self._dask.client.ClosedClientError,
        )
        try:
            yield
        except (OSError, *disconnect_errors) as error:
            raise WorkerError(
                f"Lost the Dask scheduler at {self.address}. Start the cluster again and repeat "
                "the command; training resumes where it stopped."
            ) from error

    def _wait_for_workers(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        with self._translate_connection_errors():
            while not (thread_counts := self._client.nthreads()):
                if time.monotonic() > deadline:
                    raise WorkerError(
                        f"The Dask cluster at {self.address} has no workers. "
                        f"Start some with `dask worker {self.address}`."
                    )
                check_cancelled()
                time.sleep(0.2)
        self._placement.update_workers(thread_counts)

    def _check_versions(self) -> None:
        with self._translate_connection_errors():
            try:
                # The scheduler unpickles each task, so it must be able to import them too.
                versions = {self.address: self._client.run_on_scheduler(tasks.get_code_version)}
                versions |= self._client.run(tasks.get_code_version, on_error="return")
            except (ImportError, AttributeError) as error:
                raise tasks.make_version_error(f"The cluster at {self.address}") from error
        for address, version in versions.items():
            # Ignore a worker that has just died: it returns an OSError.
            if version != compute_code_version() and not isinstance(version, OSError):
                raise tasks.make_version_error(f"The Dask process at {address}")
