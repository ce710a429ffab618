"""From pairs of voiceprints to scores: the weighted sum of the subsystems' normalised products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from superfactor.backend.calibration import Calibration, Evidence, compute_quality, soft_clip_llrs
from superfactor.backend.compensation import compute_projected_cosines
from superfactor.backend.normalization import normalize_scores
from superfactor.backend.options import Norm
from superfactor.backend.population import (
    MIN_SPEAKER_COUNT,
    ImpostorLevels,
    Population,
    PopulationSource,
    PopulationSummary,
    adjust_llrs,
    sample_rows,
)
from superfactor.data import Floats, Integers, Voiceprints
from superfactor.errors import CorruptDataError
from superfactor.parallel import Executor, split_range

#: Trials are scored in tiles of at most this many enrolments by this many tests.
TILE_SIZE = 1024
#: With few tests, a tile is up to this many times as high, since each has a fixed cost.
MAX_HEIGHT_FACTOR = 16


class FusionTerm(NamedTuple):
    """How one subsystem scores. `Subsystem` describes the last three fields."""

    product: Callable[[Floats, Floats], Floats]
    norm: Norm
    weights: tuple[float, float]
    class_index: int | None
    band_projection: Floats | None


@dataclass(frozen=True)
class Fusion:
    terms: Sequence[FusionTerm]
    #: The speakers that likelihood ratios are calibrated on, besides the model's calibration.
    population: Population | None = None

    @property
    def population_summary(self) -> PopulationSummary | None:
        return self.population.summary if self.population else None

    def fit_population(
        self,
        enroll: Voiceprints,
        test: Voiceprints,
        calibration: Calibration | None,
        source: PopulationSource = "collection",
    ) -> Fusion:
        """Return a copy that calibrates on the speakers of a collection, or itself if too few.

        `enroll` and `test` are the collection's voiceprints in both roles. A fixed number of them
        is sampled, so the cost does not grow with the collection.
        """
        if not (calibration and calibration.population) or len(enroll) < MIN_SPEAKER_COUNT:
            return self
        sample = enroll[rows := sample_rows(len(enroll))]
        sides = sample, sample if test is enroll else test[rows]
        population = Population.fit(*sides, self._compute_llr_matrix(*sides, calibration), source)
        return replace(self, population=population or self.population)

    def compute_raw_scores(
        self, enroll: Voiceprints, test: Voiceprints, rows: Integers, columns: Integers
    ) -> Floats:
        """Return the raw scores of the trials (enroll[rows[i]], test[columns[i]])."""
        bands = enroll.narrowband[rows], test.narrowband[columns]
        flat_indices, scores = rows * np.intp(len(test)) + columns, np.zeros(len(rows))
        for term, enroll_vectors, test_vectors in zip(
            self.terms, enroll.vectors, test.vectors, strict=True
        ):
            weights = np.where(bands[0] | bands[1], term.weights[1], term.weights[0])
            if term.class_index is not None:
                weights *= (
                    0.5 * (enroll_vectors.groups == term.class_index)[rows]
                    + 0.5 * (test_vectors.groups == term.class_index)[columns]
                )
            if weights.any():
                values = enroll_vectors.values, test_vectors.values
                raw = term.product(*values).take(flat_indices)
                if term.band_projection is not None and (mask := bands[0] != bands[1]).any():
                    cosines = compute_projected_cosines(*values, term.band_projection)
                    raw[mask] = cosines.take(flat_indices[mask])
                moments = (
                    enroll_vectors.moments.take(rows, axis=0),
                    test_vectors.moments.take(columns, axis=0),
                )
                scores += weights * normalize_scores(raw, *moments, term.norm)
        return scores

    def score_trials(
        self,
        enroll: Voiceprints,
        test: Voiceprints,
        trials: tuple[Integers, Integers],
        executor: Executor,
        calibration: Calibration | None = None,
    ) -> Floats:
        """Score the trials (enroll[rows[i]], test[columns[i]]), with `calibration` if given.

        Vectors are wide, so none is ever gathered per trial. A tile of trials takes one matrix
        product, of only the enrolments and tests that it references.
        """
        rows, columns = trials
        levels = self._measure_levels(enroll, test, calibration, executor) if len(rows) else None

        def score_tile(tile: tuple[Integers, Integers]) -> Floats:
            (enroll_rows, tile_rows), (test_rows, tile_columns) = map(_select_referenced, tile)
            arguments = enroll[enroll_rows], test[test_rows], tile_rows, tile_columns
            if calibration is None:
                return self.compute_raw_scores(*arguments)
            llrs = self._compute_unbounded_llrs(*arguments, calibration)
            if levels and calibration.population:
                sides = levels[0][tile[0]], levels[1][tile[1]]
                llrs = adjust_llrs(llrs, calibration.population, *sides)
            return soft_clip_llrs(llrs, calibration.bounds)

        tiles = _split_into_tiles(rows, columns, len(enroll), len(test))
        tasks, results = [(rows[tile], columns[tile]) for tile in tiles], np.empty(len(rows))
        tile_scores = executor.map(score_tile, tasks, "Scores" if len(tiles) > 4 else None)
        for tile, scores in zip(tiles, tile_scores, strict=True):
            results[tile] = scores
        return _require_finite(results)

    def score_all_pairs(
        self,
        enroll: Voiceprints,
        test: Voiceprints,
        executor: Executor,
        calibration: Calibration | None,
    ) -> Floats:
        """Return the score of every pair (enrolments x tests)."""
        rows, columns = np.indices((len(enroll), len(test)), np.int32).reshape(2, -1)
        scores = self.score_trials(enroll, test, (rows, columns), executor, calibration)
        return scores.reshape(len(enroll), len(test))

    def _compute_unbounded_llrs(
        self,
        enroll: Voiceprints,
        test: Voiceprints,
        rows: Integers,
        columns: Integers,
        calibration: Calibration,
    ) -> Floats:
        scores = self.compute_raw_scores(enroll, test, rows, columns)
        quality = compute_quality(enroll, test, rows, columns)
        return calibration.compute_unbounded_llrs(Evidence(scores, quality))

    def _compute_llr_matrix(
        self, enroll: Voiceprints, test: Voiceprints, calibration: Calibration
    ) -> Floats:
        """Return the unbounded llr of every pair (enrolments x tests), without the population."""
        rows, columns = np.indices((len(enroll), len(test)), np.int32).reshape(2, -1)
        llrs = self._compute_unbounded_llrs(enroll, test, rows, columns, calibration)
        return _require_finite(llrs).reshape(len(enroll), len(test))

    def _measure_levels(
        self,
        enroll: Voiceprints,
        test: Voiceprints,
        calibration: Calibration | None,
        executor: Executor,
    ) -> tuple[ImpostorLevels, ImpostorLevels] | None:
        """Return the impostor levels of `enroll` and of `test`, if there is a population."""
        if not (calibration and (population := self.population)):
            return None

        def measure_enrollments(rows: slice) -> ImpostorLevels:
            llrs = self._compute_llr_matrix(enroll[rows], population.test, calibration)
            return population.measure_levels(llrs, enroll[rows].narrowband)

        def measure_tests(rows: slice) -> ImpostorLevels:
            llrs = self._compute_llr_matrix(population.enroll, test[rows], calibration)
            return population.measure_levels(llrs.T, test[rows].narrowband)

        enroll_levels = executor.map(measure_enrollments, split_range(len(enroll), TILE_SIZE))
        levels = ImpostorLevels.from_batches(list(enroll_levels))
        if test is enroll and population.test is population.enroll:
            return levels, levels
        test_levels = executor.map(measure_tests, split_range(len(test), TILE_SIZE))
        return levels, ImpostorLevels.from_batches(list(test_levels))


def _require_finite(scores: Floats) -> Floats:
    if not np.isfinite(scores).all():
        raise CorruptDataError(
            "A score is not a number: the model or a voiceprint is damaged. Create it again."
        )
    return scores


def _select_referenced(rows: Integers) -> tuple[slice | Integers, Integers]:
    """Return a selection that covers `rows`, and `rows` as indices into it."""
    low, high = int(rows.min()), int(rows.max()) + 1
    used = np.bincount(rows - low) > 0
    if used.mean() > 0.5:
        return slice(low, high), rows - low
    return low + np.flatnonzero(used), (used.cumsum() - 1)[rows - low]


def _split_into_tiles(rows: Integers, columns: Integers, height: int, width: int) -> list[Integers]:
    """Return the trial indices of each non-empty tile."""
    tiles_per_row = len(split_range(width, TILE_SIZE))
    max_height = TILE_SIZE * min(max(TILE_SIZE // max(width, 1), 1), MAX_HEIGHT_FACTOR)
    # Even a short list gets several tiles, for the threads to share.
    tile_indices = (
        rows // max(min(max_height, height // 4 + 1), 128) * np.int64(tiles_per_row)
        + columns // TILE_SIZE
    )
    tile_indices = tile_indices.astype(np.min_scalar_type(tile_indices.max(initial=0)))
    order = np.argsort(tile_indices, kind="stable")
    return [tile for tile in np.split(order, np.bincount(tile_indices).cumsum()[:-1]) if len(tile)]
