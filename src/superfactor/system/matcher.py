"""Computing voiceprints from statistics, for one set of scoring options."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from superfactor.backend.fusion import Fusion, FusionTerm
from superfactor.backend.normalization import BATCH_SIZE, IDENTITY_MOMENTS, Normalizer
from superfactor.backend.options import DEFAULT_SCORING, Norm, Scoring
from superfactor.backend.population import Population
from superfactor.data import Floats, Integers, SubsystemStatistics, Vectors, Voiceprints
from superfactor.data.arrays import find_group_starts, sum_by_group
from superfactor.embedders.base import Scorer
from superfactor.errors import InvalidArgumentError
from superfactor.parallel import Executor, get_executor, split_by_group
from superfactor.pipeline.extraction import RecordingStatistics
from superfactor.system.subsystem import Subsystem


def compute_vectors(
    scorer: Scorer,
    statistics: SubsystemStatistics,
    speaker_indices: Integers,
    executor: Executor,
    *,
    enrolled: bool,
) -> Vectors:
    """Return one unnormalised vector per speaker in `speaker_indices`."""

    def embed_batch(batch: tuple[SubsystemStatistics, Integers]) -> tuple[Floats, Floats]:
        batch_statistics, indices = batch
        if enrolled or scorer.symmetric:
            return scorer.embed_with_sessions(batch_statistics, indices)
        # The score of a multi-recording test is the mean of its recordings' scores.
        tests = scorer.compute_test_vectors(batch_statistics)
        counts = np.bincount(indices).astype(np.float32)
        tests = tests if counts.max() == 1 else sum_by_group(tests, indices) / counts[:, None]
        return tests, np.zeros((len(tests), 0), np.float32)

    # Split even a short list into two batches, so that threads can share it.
    spans = split_by_group(speaker_indices, min(max(len(speaker_indices) // 2 + 1, 16), BATCH_SIZE))
    batches = [
        (statistics[span], speaker_indices[span] - speaker_indices[span][0]) for span in spans
    ]
    starts, values, sessions = find_group_starts(speaker_indices), None, []
    label = "Vectors" if len(spans) > 2 else None
    for span, (vectors, session) in zip(
        spans, executor.map(embed_batch, batches, label), strict=True
    ):
        if values is None:
            # Filled in place, since the vectors can take a gigabyte.
            values = np.empty((len(starts), vectors.shape[1]), vectors.dtype)
        values[speaker_indices[span][0] :][: len(vectors)] = vectors
        sessions.append(session)
    assert values is not None
    neutral = np.tile(IDENTITY_MOMENTS, (len(starts), 1))
    labels = (statistics.groups[starts], statistics.speakers[starts])
    return Vectors(values, neutral, *labels, np.concatenate(sessions))


def _create_normalizer(subsystem: Subsystem, scoring: Scoring, scorer: Scorer) -> Normalizer:
    cohort = subsystem.cohort
    is_default = replace(scoring, norm=None, raw=False) == replace(
        subsystem.resolve_scoring(DEFAULT_SCORING), norm=None
    )

    @cache
    def get_vectors(enrolled: bool) -> Vectors:
        if is_default and cohort.vectors is not None:
            neutral = np.tile(IDENTITY_MOMENTS, (len(cohort), 1))
            return Vectors(cohort.vectors.to_floats(), neutral, cohort.groups, cohort.speakers)
        statistics = cohort.statistics
        return compute_vectors(
            scorer, statistics, np.arange(len(statistics)), get_executor(), enrolled=enrolled
        )

    return Normalizer(scorer, cohort, lambda enrolled: get_vectors(enrolled or scorer.symmetric))


def _concatenate_weighted(weights: Floats, arrays: Sequence[Floats | None]) -> Floats:
    """Concatenate `arrays`, scaled so that a dot product weights subsystems as scores do."""
    scales = np.sqrt(weights[..., None])
    scaled = (
        scale * array[:, None]
        for scale, array in zip(scales, arrays, strict=True)
        if array is not None
    )
    return np.dstack([scales[0, :, :, :0], *scaled])


class Matcher:
    """Subsystems configured for one `scoring`.

    A score is the weighted sum of their normalised scores. With `calibrating`, voiceprints also get
    their quality measures.
    """

    def __init__(
        self,
        subsystems: Sequence[Subsystem],
        scoring: Scoring,
        calibrating: bool,
        population: Population | None = None,
    ) -> None:
        self.subsystems, self.calibrating, self.population = subsystems, calibrating, population
        self.scorings = [subsystem.resolve_scoring(scoring) for subsystem in subsystems]
        pairs = list(zip(subsystems, self.scorings, strict=True))
        self.scorers = [
            subsystem.embedder.create_scorer(options, subsystem.cohort)
            for subsystem, options in pairs
        ]
        self.normalizers = [
            _create_normalizer(*pair, scorer)
            for pair, scorer in zip(pairs, self.scorers, strict=True)
        ]
        self.norms: list[Norm] = [options.norm or "none" for options in self.scorings]

    @property
    def needs_frames(self) -> bool:
        return any(options.scorer == "frames" for options in self.scorings)

    @property
    def symmetric(self) -> bool:
        """Whether enrolment and test voiceprints of the same audio are identical."""
        same_vectors = all(scorer.symmetric for scorer in self.scorers)
        return same_vectors and set(self.norms) <= {"none", "s", "as"}

    def compute_voiceprints(
        self,
        statistics: RecordingStatistics,
        speaker_indices: Integers,
        executor: Executor,
        *,
        enrolled: bool,
    ) -> Voiceprints:
        """Return one normalised voiceprint per speaker in `speaker_indices`."""
        voiceprints = self.compute_unnormalized(
            statistics, speaker_indices, executor, enrolled=enrolled
        )
        return self.normalize_voiceprints(voiceprints, executor, enrolled=enrolled)

    def embed_speakers(
        self, speakers: Sequence[Sequence[RecordingStatistics]], *, enrolled: bool
    ) -> Voiceprints:
        """Return one voiceprint for each of `speakers`, from all their recordings' statistics."""
        statistics = RecordingStatistics.from_batches(
            [item for items in speakers for item in items]
        )
        counts = [sum(map(len, items)) for items in speakers]
        speaker_indices = np.repeat(np.arange(len(speakers)), counts)
        return self.compute_voiceprints(
            statistics, speaker_indices, get_executor(), enrolled=enrolled
        )

    def compute_unnormalized(
        self,
        statistics: RecordingStatistics,
        speaker_indices: Integers,
        executor: Executor,
        *,
        enrolled: bool,
    ) -> Voiceprints:
        starts, counts = find_group_starts(speaker_indices), np.bincount(speaker_indices)
        if self.needs_frames and not enrolled and counts.max() > 1:
            raise InvalidArgumentError("Scorer 'frames' tests one recording at a time. Give one.")
        vectors = tuple(
            compute_vectors(
                scorer, subsystem_statistics, speaker_indices, executor, enrolled=enrolled
            )
            for scorer, subsystem_statistics in zip(
                self.scorers, statistics.subsystems, strict=True
            )
        )
        seconds = sum_by_group(statistics.seconds, speaker_indices)
        bandwidth = sum_by_group(statistics.bandwidth, speaker_indices) / counts
        ones = np.ones((len(starts), 2), np.float32)
        empty = np.zeros((len(starts), 2, 0), np.float32)
        voiceprints = Voiceprints(
            seconds, counts, bandwidth, vectors, ones, ones, empty, empty, empty
        )
        return (
            self._add_condition_measures(voiceprints, statistics, speaker_indices)
            if self.calibrating
            else voiceprints
        )

    def _compute_weights(self, voiceprints: Voiceprints) -> Floats:
        """Return weights (subsystems x speakers x 2 bandwidths) that sum to 1 on axis 0."""
        weights = np.array(
            [
                np.outer(
                    subsystem.class_index is None or vectors.groups == subsystem.class_index,
                    subsystem.weights,
                )
                * np.ones((len(vectors), 1))
                for subsystem, vectors in zip(self.subsystems, voiceprints.vectors, strict=True)
            ],
            np.float32,
        )
        return np.asarray(weights / weights.sum(axis=0))

    def _add_condition_measures(
        self, voiceprints: Voiceprints, statistics: RecordingStatistics, speaker_indices: Integers
    ) -> Voiceprints:
        pairs = zip(self.subsystems, statistics.subsystems, strict=True)
        conditions = [
            subsystem.embedder.compute_acoustic_profile(item.stats, speaker_indices)
            for subsystem, item in pairs
        ]
        weights = self._compute_weights(voiceprints)
        return replace(
            voiceprints,
            vectors=tuple(replace(vectors, session=None) for vectors in voiceprints.vectors),
            divergence=np.einsum(
                "svb,sv->vb", weights, [condition.divergence for condition in conditions]
            ),
            session=_concatenate_weighted(
                weights, [vectors.session for vectors in voiceprints.vectors]
            ),
            usage=_concatenate_weighted(weights, [condition.usage for condition in conditions]),
        )

    def normalize_voiceprints(
        self, voiceprints: Voiceprints, executor: Executor, *, enrolled: bool
    ) -> Voiceprints:
        """Return `voiceprints` with their cohort statistics for normalisation."""
        skipped_norms = ("none", "t" if enrolled else "z")
        measured = tuple(
            normalizer.add_moments(unmeasured, norm, executor, enrolled=enrolled)
            if len(normalizer.cohort) and (self.calibrating or norm not in skipped_norms)
            else unmeasured
            for normalizer, unmeasured, norm in zip(
                self.normalizers, voiceprints.vectors, self.norms, strict=True
            )
        )
        weights = self._compute_weights(voiceprints)
        return replace(
            voiceprints,
            vectors=tuple(replace(vectors, neighbors=None) for vectors in measured),
            spread=np.einsum(
                "svb,sv->vb", weights, [vectors.moments[:, 1] for vectors in measured]
            ),
            neighbors=_concatenate_weighted(weights, [vectors.neighbors for vectors in measured]),
        )

    @property
    def fusion(self) -> Fusion:
        components = zip(self.subsystems, self.scorers, self.scorings, self.norms, strict=True)
        terms = [
            FusionTerm(
                scorer.compute_scores,
                norm,
                subsystem.weights,
                subsystem.class_index,
                # A cohort's moments are those of the plain cosine.
                subsystem.band_projection if scoring.compensate and norm == "none" else None,
            )
            for subsystem, scorer, scoring, norm in components
        ]
        return Fusion(terms, self.population)
