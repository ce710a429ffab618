"""The embedder protocols. Speech becomes statistics, and statistics become vectors.

The first step is an `Extractor`, which exists before the rest is trained. The second is any of the
embedder's `Scorer`s.
"""

from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from superfactor.backend.cohort import Cohort
from superfactor.backend.options import ScorerName, Scoring
from superfactor.backend.plda import Plda
from superfactor.data import Features, Floats, Integers, Recording, Stats, SubsystemStatistics
from superfactor.features import Speech

type EmbedderKind = Literal["jfa", "isv", "map", "ivector", "embeddings"]
type InputKind = Literal["audio", "features", "embeddings"]
#: A few minutes of a recording: the speech in its audio, or another toolkit's frames.
type Chunk = Speech | Features

#: The scorers that each kind of embedder supports. The first is the default.
SUPPORTED_SCORERS: dict[EmbedderKind, tuple[ScorerName, ...]] = {
    "jfa": ("superfactors", "cosine", "linear", "kl", "svm", "frames", "plda"),
    "isv": ("linear", "kl", "frames"),
    "map": ("linear", "kl", "frames"),
    "ivector": ("plda", "cosine"),
    "embeddings": ("cosine", "plda"),
}
#: The options that each scorer uses, besides `norm` and `compensate`.
SCORER_OPTIONS: dict[ScorerName, tuple[str, ...]] = {
    "superfactors": ("clusters", "covariance", "sweeps"),
    "cosine": (),
    "linear": ("residual", "sweeps"),
    "kl": ("residual", "sweeps"),
    "svm": ("clusters", "covariance", "sweeps"),
    "frames": ("residual", "sweeps"),
    "plda": (),
}


class Extractor(Protocol):
    @property
    def input(self) -> InputKind:
        """The kind of input that it requires."""

    def load_resources(self) -> None:
        """Load any external resources, so that a failure is not attributed to a recording."""

    def initialize_statistics(self, recording: Recording) -> SubsystemStatistics | None:
        """Return the statistics that `recording` has before any chunk is read, or None."""

    def accumulate_chunk(
        self,
        recording: Recording,
        chunk: Chunk,
        previous: SubsystemStatistics | None,
        frames: bool = False,
    ) -> SubsystemStatistics | None:
        """Add `chunk` to the `previous` statistics. With `frames`, keep its frames too."""

    def get_info(self) -> dict[str, Any]:
        """Return the fields that `info` prints."""


class Scorer:
    """Computes enrolment vectors and test vectors, whose product is the score."""

    #: Whether a recording's enrolment vector equals its test vector.
    symmetric: ClassVar[bool] = True
    #: Whether its vectors have unit length.
    spherical: ClassVar[bool] = False

    @property
    def dimension(self) -> int:
        """The dimension of a speaker's vector."""
        raise NotImplementedError

    def compute_enrollment_vectors(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> Floats:
        """Return a vector for each speaker in `speaker_indices`."""
        raise NotImplementedError

    def embed_with_sessions(
        self, statistics: SubsystemStatistics, speaker_indices: Integers
    ) -> tuple[Floats, Floats]:
        """Return the enrolment vectors, and each speaker's session factors if they are a
        by-product.
        """
        vectors = self.compute_enrollment_vectors(statistics, speaker_indices)
        return vectors, vectors[:, :0]

    def compute_test_vectors(self, statistics: SubsystemStatistics) -> Floats:
        """Return a vector for each recording in `statistics`."""
        return self.compute_enrollment_vectors(statistics, np.arange(len(statistics)))

    def compute_scores(self, enroll: Floats, test: Floats) -> Floats:
        return np.asarray(enroll @ test.T)


class AcousticProfile(NamedTuple):
    """An embedder's measures of the recording conditions, with a row for each speaker."""

    #: The divergence of the Gaussian occupancy from that of the training speech.
    divergence: Floats
    #: Vectors whose product is high if two occupancies deviate in the same direction.
    usage: Floats


class Embedder(Protocol):
    @property
    def extractor(self) -> Extractor: ...

    @property
    def kind(self) -> EmbedderKind: ...

    @property
    def plda(self) -> Plda | None:
        """The back end of its short vectors, if one was fitted."""

    @property
    def gaussian_count(self) -> int:
        """C, which is also the maximum cluster count; or 0 without a UBM."""

    @property
    def compensates(self) -> bool:
        """Whether it has a model of session variability."""

    def compute_short_vectors(self, stats: Stats) -> Floats:
        """Return each recording's speaker factors, i-vector or embedding."""

    def create_scorer(self, scoring: Scoring, cohort: Cohort) -> Scorer: ...

    def compute_acoustic_profile(
        self, stats: Stats, speaker_indices: Integers
    ) -> AcousticProfile: ...

    def get_info(self) -> dict[str, Any]:
        """Return the fields that `info` prints."""
