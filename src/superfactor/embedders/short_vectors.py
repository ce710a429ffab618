"""The scorers of short vectors: i-vectors, embeddings and, for PLDA, speaker factors."""

from superfactor.backend.options import Scoring
from superfactor.data import Floats, Integers, SubsystemStatistics
from superfactor.data.arrays import normalize_length, sum_by_group
from superfactor.embedders.base import Embedder, Scorer


class CosineScorer(Scorer):
    """The cosine, after centring and compensation if the embedder has a back end."""

    spherical = True

    def __init__(self, embedder: Embedder, scoring: Scoring, size: int) -> None:
        self.embedder, self.compensate, self.size = embedder, scoring.compensate, size

    @property
    def dimension(self) -> int:
        return self.size

    def compute_enrollment_vectors(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> Floats:
        vectors = self.embedder.compute_short_vectors(statistics.stats)
        if plda := self.embedder.plda:
            vectors = (
                plda.compensate_vectors(vectors)
                if self.compensate
                else plda.center_vectors(vectors)
            )
        return normalize_length(sum_by_group(normalize_length(vectors), speaker_indices))


class PldaScorer(CosineScorer):
    """PLDA's likelihood ratio."""

    symmetric = spherical = False

    def compute_enrollment_vectors(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> Floats:
        assert self.embedder.plda is not None
        return self.embedder.plda.build_enrollment_rows(
            self.embedder.compute_short_vectors(statistics.stats), speaker_indices
        )

    def compute_test_vectors(self, statistics: SubsystemStatistics) -> Floats:
        assert self.embedder.plda is not None
        return self.embedder.plda.build_test_rows(
            self.embedder.compute_short_vectors(statistics.stats)
        )
