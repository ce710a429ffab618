"""Map-reduce. Every pass over the data maps a function over shards and sums the results.

Each call runs its matrix products on one thread, and results are added in the order of the shards,
so the result does not depend on how many cores there are. A mapped function inherits its caller's
context: a share of the threads, the cancellation events and the warning collectors.
"""

import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache, reduce
from itertools import pairwise
from typing import Protocol

import numpy as np
from threadpoolctl import ThreadpoolController

from superfactor.cancellation import cancel_on, check_cancelled
from superfactor.data import Integers
from superfactor.errors import InvalidArgumentError
from superfactor.progress import progress_callback, track_progress


class Executor(Protocol):
    """Runs a function over items. A `label` requests a progress bar."""

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str | None = None
    ) -> Iterator[Result]:
        """Yield each item's result, in order."""

    def sum[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Result:
        """Return the items' results, added with `+`."""

    def run_on_workers(self, action: Callable[[], None]) -> None:
        """Run `action` once on each machine, for example to prune its cache."""


@dataclass(frozen=True)
class ThreadExecutor:
    """Runs on `jobs` threads of this machine; by default one per core."""

    jobs: int | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InvalidArgumentError(f"`jobs=` is {self.jobs}. Give 1 or more, or leave it out.")

    @property
    def thread_count(self) -> int:
        return self.jobs or os.process_cpu_count() or 1

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str | None = None
    ) -> Iterator[Result]:
        results = self._iter_results(function, items)
        return track_progress(results, label, len(items)) if label else results

    def sum[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Result:
        total: Result = reduce(operator.add, self.map(function, items))
        return total

    def run_on_workers(self, action: Callable[[], None]) -> None:
        action()

    def _iter_results[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        thread_count, abandoned = min(self.thread_count, len(items)), threading.Event()
        nested_executor = ThreadExecutor(self.thread_count // max(thread_count, 1))

        def run_item(item: Item) -> Result:
            with cancel_on(abandoned), _current_executor.set(nested_executor):
                if len(items) > 1:
                    progress_callback.set(None)  # Only the outermost loop draws a bar.
                check_cancelled()
                result = function(item)
                check_cancelled()  # `function` may have caught the error.
                return result

        with single_threaded_blas:
            if thread_count <= 1:
                yield from (copy_context().run(run_item, item) for item in items)
                return
            pool = ThreadPoolExecutor(thread_count)
            # Limit the prefetch, since one result can take hundreds of megabytes.
            pending: deque[Future[Result]] = deque()
            try:
                for item in items:
                    pending.append(pool.submit(copy_context().run, run_item, item))
                    if len(pending) > thread_count + 1:
                        yield _wait_for_result(pending.popleft())
                while pending:
                    yield _wait_for_result(pending.popleft())
            finally:
                abandoned.set()  # After an error or Ctrl-C, running items stop at their next check.
                pool.shutdown(cancel_futures=True)


def _wait_for_result[Result](future: Future[Result]) -> Result:
    """Return the result of `future`. Once Polars is imported, Ctrl-C ends only a timed wait."""
    while wait([future], timeout=0.2).not_done:
        pass
    return future.result()


_current_executor: ContextVar[ThreadExecutor | None] = ContextVar("executor", default=None)


def get_executor() -> ThreadExecutor:
    """Return the threads that the enclosing call leaves to this code; outside any, all cores."""
    return _current_executor.get() or ThreadExecutor()


@contextmanager
def use_executor(jobs: int | None) -> Iterator[ThreadExecutor]:
    """Limit all the work in this block to `jobs` threads. None keeps the enclosing limit."""
    executor = get_executor() if jobs is None else ThreadExecutor(jobs)
    with _current_executor.set(executor), single_threaded_blas:
        yield executor


#: A number of threads, an executor such as a cluster, or None for every core.
type Jobs = int | Executor | None


def to_executor(jobs: Jobs) -> Executor:
    if jobs is None:
        return get_executor()
    if isinstance(jobs, int):
        return ThreadExecutor(jobs)
    if not hasattr(jobs, "run_on_workers"):
        raise TypeError(f"jobs takes a number of threads or a Cluster, not {jobs!r}.")
    return jobs


def get_local_executor(executor: Executor) -> ThreadExecutor:
    """Return a local executor, for work that is too small to distribute or needs this machine."""
    return executor if isinstance(executor, ThreadExecutor) else get_executor()


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


def _claim_controller() -> ThreadpoolController:
    """Take control: threadpoolctl ignores all threads but the first that limited OpenBLAS."""
    for library in _get_controller().lib_controllers:
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread(force=True)
    return _get_controller()


class _SharedLimit:
    """BLAS has one limit for the whole process, so the last caller to finish lifts it."""

    def __init__(self) -> None:
        self._lock, self._limit, self._holder_count = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._holder_count:
                self._limit.enter_context(_claim_controller().limit(limits=1))
            self._holder_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holder_count -= 1
            if not self._holder_count:
                _claim_controller()
                self._limit.close()


#: Limits BLAS to one thread per caller. Any number of threads may hold it at once.
single_threaded_blas = _SharedLimit()


def split_range(total: int, size: int) -> list[slice]:
    """Split `range(total)` into nearly equal slices of at most `size`."""
    count = -(-total // max(size, 1))
    return [slice(total * index // count, total * (index + 1) // count) for index in range(count)]


def split_by_group(group_indices: Integers, size: int) -> list[slice]:
    """Split rows into slices of about `size`, keeping each group's rows together."""
    starts = [block.start for block in split_range(len(group_indices), size)]
    group_starts = np.searchsorted(group_indices, group_indices[starts]).tolist()
    bounds = sorted({*group_starts, len(group_indices)})
    return [slice(start, stop) for start, stop in pairwise(bounds)]
