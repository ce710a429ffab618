"""The embedder for neural embeddings, computed by an encoder or read from a file."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from superfactor.backend.cohort import Cohort
from superfactor.backend.options import Scoring
from superfactor.backend.plda import Plda
from superfactor.data import Floats, Integers, Recording, Stats, SubsystemStatistics
from superfactor.embedders.base import (
    AcousticProfile,
    Chunk,
    EmbedderKind,
    Extractor,
    InputKind,
    Scorer,
)
from superfactor.embedders.short_vectors import CosineScorer, PldaScorer
from superfactor.errors import InvalidInputError, ModelMismatchError, NoSpeechError


class EmbeddingExtractor(Extractor, Protocol):
    @property
    def dimension(self) -> int: ...


def make_weighted_stats(vector: Floats, weight: float) -> Stats:
    """Return `vector` as statistics with count `weight`, which add and pool like any others."""
    sums = (weight * vector[None, None]).astype(np.float32)
    return Stats(np.full((1, 1), weight, np.float32), sums)


@dataclass(frozen=True, eq=False)
class PrecomputedExtractor:
    """Takes each recording's embedding from a file that the user supplies."""

    dimension: int
    input: ClassVar[InputKind] = "embeddings"

    def load_resources(self) -> None:
        pass

    def initialize_statistics(self, recording: Recording) -> SubsystemStatistics:
        if (vector := recording.embedding) is None:
            raise InvalidInputError(
                "It has no embedding, and the model needs one. Give `embeddings=` a file that "
                "holds a vector for this id."
            )
        if vector.shape != (self.dimension,) or not np.isfinite(vector).all():
            raise ModelMismatchError(
                f"Its embedding has {vector.size} numbers, but the model needs {self.dimension}, "
                "all finite. Use the encoder that the model was trained for."
            )
        if not vector.any():
            raise NoSpeechError(
                "Its embedding is all zero, which marks a recording with no speech."
            )
        return SubsystemStatistics.from_recording(make_weighted_stats(vector, 1))

    def accumulate_chunk(
        self,
        recording: Recording,
        chunk: Chunk,
        previous: SubsystemStatistics | None,
        frames: bool = False,
    ) -> SubsystemStatistics | None:
        return previous

    def get_info(self) -> dict[str, Any]:
        return {"input": "embeddings from a file"}


@dataclass(frozen=True, eq=False)
class NeuralEmbedder:
    """Without a back end, the score is the plain cosine."""

    extractor: EmbeddingExtractor
    plda: Plda | None = None
    kind: ClassVar[EmbedderKind] = "embeddings"
    gaussian_count: ClassVar[int] = 0

    @property
    def compensates(self) -> bool:
        return self.plda is not None

    def compute_short_vectors(self, stats: Stats) -> Floats:
        return stats.flat / stats.counts

    def create_scorer(self, scoring: Scoring, cohort: Cohort) -> Scorer:
        scorer_class = PldaScorer if scoring.scorer == "plda" else CosineScorer
        return scorer_class(self, scoring, self.extractor.dimension)

    def compute_acoustic_profile(self, stats: Stats, speaker_indices: Integers) -> AcousticProfile:
        usage = np.zeros((speaker_indices[-1] + 1, 0), np.float32)
        return AcousticProfile(np.ones(len(usage), np.float32), usage)

    def get_info(self) -> dict[str, Any]:
        return {"dimensions": self.extractor.dimension, **self.extractor.get_info()}
