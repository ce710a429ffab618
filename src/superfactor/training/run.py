"""The state shared by all training stages: the executor, the cache and checkpoints."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from superfactor.augmentation.sounds import Sounds
from superfactor.data import Floats, Manifest
from superfactor.errors import InvalidInputError, SuperfactorError, WorkerError
from superfactor.io import trees
from superfactor.io.cache import Cache, is_enabled, make_key, remove_stale_runs
from superfactor.parallel import Executor, Jobs, single_threaded_blas, to_executor
from superfactor.progress import track_progress
from superfactor.training.recipe import Recipe

log = logging.getLogger(__package__)


@dataclass
class TrainingRun:
    recipe: Recipe
    executor: Executor
    cache: Cache
    #: The number of input recordings.
    recording_count: int
    sounds: Sounds = field(default_factory=Sounds)
    #: The deviations from the recipe. They are stored in the model file.
    notes: list[str] = field(default_factory=list)
    #: The error of each skipped recording. These name files, so the model file omits them.
    recording_errors: list[str] = field(default_factory=list)
    checkpoints: list[str] = field(default_factory=list)

    @classmethod
    @contextmanager
    def open_run(
        cls, recipe: Recipe, data: Manifest, jobs: Jobs, sounds: Sounds | None = None
    ) -> Iterator[TrainingRun]:
        """Yield a run. Unless caching is enabled, its statistics stay on disk only for resuming."""
        prefix, start_time = f"training-{trees.hash_value(tuple(data.ids))[:8]}-", time.time()
        name = "" if is_enabled() else prefix + make_key(recipe)[:8]
        run = cls(recipe, to_executor(jobs), Cache(name), len(data), sounds or Sounds())
        if name:
            log.info("Until this ends, %s holds statistics to resume it from.", run.cache.directory)
        try:
            with single_threaded_blas:
                yield run
        except WorkerError:
            raise
        except SuperfactorError:
            run.executor.run_on_workers(run.cache.close)
            raise
        for key in run.checkpoints:
            run.cache.delete_entry(key)
        run.executor.run_on_workers(run.cache.close)
        # Remove the statistics left by interrupted runs on the same data with other options.
        run.executor.run_on_workers(partial(remove_stale_runs, prefix, start_time))

    def create_rng(self, purpose: str) -> np.random.Generator:
        """Return a generator seeded by the recipe and `purpose`, independent of earlier calls."""
        return np.random.default_rng([self.recipe.seed, *purpose.encode()])

    def add_note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            log.warning("%s", text)

    def skip_recordings(self, errors: Sequence[str]) -> None:
        """Record the `errors` of skipped recordings. Fail if over half of all are skipped."""
        errors = [error for error in errors if error not in self.recording_errors]
        self.recording_errors += errors
        if len(self.recording_errors) > self.recording_count / 2:
            raise InvalidInputError(
                f"{len(self.recording_errors):,} of the {self.recording_count:,} recordings cannot "
                "be used. "
                f"`superfactor check` lists them all. The first: {self.recording_errors[0]}"
            )
        for error in errors:
            log.warning("Left out %s", error)

    def limit_size(self, name: str, requested: int, supported: int, reason: str) -> int:
        if supported < requested:
            self.add_note(f"Reduced {name} from {requested} to {supported}: {reason}.")
        return min(requested, supported)

    def round_array(self, array: Floats) -> Floats:
        """Round `array` to float16 precision if the recipe sets `half_precision`."""
        if not self.recipe.model.half_precision or np.abs(array).max(initial=0) > 6e4:
            return array
        return array.astype(np.float16).astype(np.float32)

    def run_iterations[T](
        self,
        label: str,
        inputs: object,
        result_type: type[T],
        initialize: Callable[[], T],
        step: Callable[[T, int], tuple[T, float]],
        count: int,
    ) -> T:
        """Apply `step`, which also returns its objective, `count` times.

        Each result is checkpointed under the `inputs` that determine it, so a killed run resumes.
        """
        run_key = make_key(label, inputs, self.recipe)
        keys = [make_key(run_key, completed) for completed in range(count)]
        self.checkpoints += keys
        saved = (
            (completed, self.cache.get_entry(result_type, keys[completed - 1]))
            for completed in range(count, 0, -1)
        )
        first_iteration, value = next(
            (checkpoint for checkpoint in saved if checkpoint[1] is not None), (0, None)
        )
        if value is None:
            value = initialize()
        else:
            log.info("%s: resuming after iteration %d", label, first_iteration)
        for iteration in track_progress(
            range(first_iteration, count), label, count - first_iteration
        ):
            value, objective = step(value, iteration)
            log.debug(
                "%s: iteration %d of %d, objective %.5f", label, iteration + 1, count, objective
            )
            self.cache.put_entry(keys[iteration], value)
            if iteration:
                self.cache.delete_entry(keys[iteration - 1])
        return value
