"""The papers' scorers, which work on JFA's matrices.

To add one, subclass `JfaScorer`, and list it in `SCORERS` here and in the tables of `base.py`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from superfactor.backend.cohort import Cohort
from superfactor.backend.options import ScorerName, Scoring
from superfactor.backend.svm import CohortSvm
from superfactor.data import Floats, Integers, SubsystemStatistics
from superfactor.data.arrays import find_group_starts, normalize_length, sum_by_group
from superfactor.embedders.base import Scorer
from superfactor.embedders.cepstral import CepstralExtractor
from superfactor.jfa.frames import compute_mean_log_ratios
from superfactor.jfa.joint import Factors, Jfa
from superfactor.jfa.superfactors import Superfactors


@dataclass(eq=False)
class JfaScorer(Scorer):
    jfa: Jfa
    extractor: CepstralExtractor
    scoring: Scoring
    cohort: Cohort
    balance: bool = False

    @property
    def dimension(self) -> int:
        return self.jfa.eigenvoices.rank * (self.scoring.clusters or 1)

    def estimate_factors(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> Factors:
        residual, sweeps = bool(self.scoring.residual), self.scoring.sweeps or 0
        return self.jfa.estimate_factors(
            statistics.stats, speaker_indices, residual=residual, sweeps=sweeps
        )


class SuperfactorScorer(JfaScorer):
    """The cosine between superfactors."""

    spherical = True

    @cached_property
    def superfactors(self) -> Superfactors:
        clusters = self.extractor.partition_gaussians(self.scoring.clusters or 1)
        return Superfactors(self.jfa.eigenvoices, clusters)

    def compute_enrollment_vectors(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> Floats:
        return self._compute_superfactors(statistics, speaker_indices)[0]

    def _compute_superfactors(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> tuple[Floats, Floats]:
        sessions = self.estimate_factors(statistics, speaker_indices).session
        compensated = self.jfa.remove_session(statistics.stats, sessions).sum_by_group(
            speaker_indices
        )
        is_local = self.scoring.covariance != "global"
        cluster_factors = (
            self.superfactors.estimate_local_factors(compensated)
            if is_local
            else self.superfactors.estimate_global_factors(compensated)
        )
        cluster_factors = normalize_length(cluster_factors) if self.balance else cluster_factors
        sizes = np.bincount(speaker_indices)[:, None] * max(sessions.shape[1], 1) ** 0.5
        session = (sum_by_group(sessions, speaker_indices) / sizes).astype(np.float32)
        return normalize_length(cluster_factors.reshape(len(cluster_factors), -1)), session

    embed_with_sessions = _compute_superfactors


class SpeakerFactorScorer(JfaScorer):
    """The cosine between speaker factors."""

    spherical = True

    def compute_enrollment_vectors(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> Floats:
        return normalize_length(self.estimate_factors(statistics, speaker_indices).speaker)


class LinearScorer(JfaScorer):
    """(V y + D z)' (f - N U x) / frames, with the test's x estimated against the UBM."""

    symmetric = False

    @property
    def dimension(self) -> int:
        return self.jfa.diagonal.size

    def compute_enrollment_vectors(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> Floats:
        factors = self.estimate_factors(statistics, speaker_indices)
        offsets = self.jfa.eigenvoices.compute_offsets(factors.speaker)
        if factors.residual is not None:
            offsets += factors.residual
        return offsets.reshape(len(offsets), -1)

    def compute_test_vectors(self, statistics: SubsystemStatistics) -> Floats:
        compensated = self.jfa.remove_session(
            statistics.stats, self.jfa.eigenchannels.estimate_factors(statistics.stats)
        )
        scaled: Floats = compensated.flat / statistics.stats.frames
        return scaled


class KullbackLeiblerScorer(LinearScorer):
    """The product of two speakers' offsets, with each Gaussian scaled by its weight."""

    symmetric = True

    def compute_enrollment_vectors(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> Floats:
        scales = np.sqrt(self.extractor.weights).repeat(statistics.stats.sums.shape[2])
        return super().compute_enrollment_vectors(statistics, speaker_indices) * scales

    compute_test_vectors = Scorer.compute_test_vectors


class FrameScorer(LinearScorer):
    """The mean log-likelihood ratio of the test's frames. Its test "vectors" hold those frames."""

    def compute_test_vectors(self, statistics: SubsystemStatistics) -> Floats:
        assert statistics.frames is not None
        rows = np.empty((len(statistics), 2), object)
        sessions = self.jfa.eigenchannels.estimate_factors(statistics.stats)
        for row, pair in enumerate(zip(statistics.frames, sessions, strict=True)):
            rows[row] = pair
        return rows

    def compute_scores(self, enroll: Floats, test: Floats) -> Floats:
        offsets = enroll.reshape(len(enroll), *self.jfa.diagonal.shape)
        sessions = self.jfa.eigenchannels.compute_offsets(np.stack(list(test[:, 1])))
        return compute_mean_log_ratios(offsets, list(test[:, 0]), sessions)


class SvmScorer(SuperfactorScorer):
    """A support vector machine for each speaker against the cohort, on superfactors.

    With one cluster, the superfactors are the speaker factors.
    """

    symmetric = spherical = False
    embed_with_sessions = Scorer.embed_with_sessions

    @cached_property
    def classifier(self) -> CohortSvm:
        return CohortSvm(self.compute_test_vectors(self.cohort.statistics)[:, :-1])

    def compute_enrollment_vectors(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> Floats:
        cohort_mask = self.cohort.compute_eligibility_mask(
            statistics[find_group_starts(speaker_indices)], len(self.cohort.counts)
        )
        return self.classifier.fit(
            super().compute_enrollment_vectors(statistics, speaker_indices), cohort_mask
        )

    def compute_test_vectors(self, statistics: SubsystemStatistics) -> Floats:
        vectors = super().compute_enrollment_vectors(statistics, np.arange(len(statistics)))
        return np.column_stack([vectors, np.ones(len(statistics), np.float32)])


SCORERS: dict[ScorerName, type[JfaScorer]] = {
    "superfactors": SuperfactorScorer,
    "cosine": SpeakerFactorScorer,
    "linear": LinearScorer,
    "kl": KullbackLeiblerScorer,
    "svm": SvmScorer,
    "frames": FrameScorer,
}
