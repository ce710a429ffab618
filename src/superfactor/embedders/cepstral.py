"""Extraction of UBM statistics from speech."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from superfactor.data import Features, Floats, Integers, Recording, Stats, SubsystemStatistics
from superfactor.embedders.base import Chunk, InputKind
from superfactor.errors import ModelMismatchError
from superfactor.features import FrontEnd, Speech
from superfactor.jfa.aligner import Aligner
from superfactor.jfa.frames import Frames


def extract_frames(chunk: Chunk, front_end: FrontEnd | None) -> Floats:
    """Return the frames of `chunk` under `front_end`, or its precomputed frames if that is None."""
    if isinstance(chunk, Speech) and front_end is not None:
        return front_end.extract_frames(chunk)
    if isinstance(chunk, Features) and front_end is None:
        return chunk.frames
    actual, expected = ("audio", "features") if front_end is None else ("features", "audio")
    raise ModelMismatchError(
        f"It holds {actual}, but the model is for {expected}. Give {expected}."
    )


@dataclass(frozen=True, eq=False)
class ClassModels:
    """The values of a column such as gender, with a UBM for each."""

    column: str
    names: tuple[str, ...]
    aligners: tuple[Aligner, ...]
    #: Whether the classes' statistics are concatenated, as in Tied Factor Analysis.
    tied: bool

    def classify_recording(self, recording: Recording, frames: Floats) -> int:
        """Return the class index of `recording`: its label's, or else the most likely one."""
        if (label := recording.labels.get(self.column)) in self.names:
            return self.names.index(label)
        log_likelihoods = [
            aligner.ubm.compute_moments(aligner.get_alignment_features(frames)).log_likelihood
            for aligner in self.aligners
        ]
        return int(np.argmax(log_likelihoods))


@dataclass(frozen=True, eq=False)
class CepstralExtractor:
    """A front end and a UBM. Without a front end, it takes features from another toolkit."""

    front_end: FrontEnd | None
    aligner: Aligner
    classes: ClassModels | None = None

    @property
    def block_count(self) -> int:
        """The number of classes whose Gaussians are concatenated."""
        return len(self.classes.names) if self.classes and self.classes.tied else 1

    @property
    def input(self) -> InputKind:
        return "audio" if self.front_end else "features"

    @property
    def weights(self) -> Floats:
        """The UBM weight of each Gaussian in each block."""
        return np.tile(self.aligner.ubm.weights, self.block_count).astype(np.float32)

    def partition_gaussians(self, count: int) -> list[Integers]:
        """Return the Gaussians of each of `count` clusters: adjacent indices, in every block."""
        gaussian_count = len(self.aligner.ubm)
        assignment = np.tile(np.arange(gaussian_count) * count // gaussian_count, self.block_count)
        return [np.flatnonzero(assignment == cluster) for cluster in range(count)]

    def load_resources(self) -> None:
        pass

    def initialize_statistics(self, recording: Recording) -> None:
        return None

    def create_empty_statistics(self) -> SubsystemStatistics:
        """Return the statistics of zero frames."""
        sums = np.zeros((1, len(self.weights), self.aligner.shape[1]), np.float32)
        return SubsystemStatistics.from_recording(Stats(sums[:, :, 0], sums))

    def accumulate_chunk(
        self,
        recording: Recording,
        chunk: Chunk,
        previous: SubsystemStatistics | None,
        frames: bool = False,
    ) -> SubsystemStatistics | None:
        if not len(values := extract_frames(chunk, self.front_end)):
            return previous
        if self.front_end is None and values.shape[1] != self.aligner.shape[1]:
            raise ModelMismatchError(
                f"Its features have {values.shape[1]} dimensions, but the model's have "
                f"{self.aligner.shape[1]}. Extract them with the same settings."
            )
        group, aligner, first_gaussian = 0, self.aligner, 0
        if self.classes:
            group = (
                int(previous.groups[0])
                if previous
                else self.classes.classify_recording(recording, values)
            )
            if self.classes.tied:
                aligner, first_gaussian = self.classes.aligners[group], group * len(aligner.ubm)
        stats = aligner.compute_stats(values).apply_weight(
            self.front_end.frame_weight if self.front_end else 1
        )
        if self.block_count > 1:
            padding = (first_gaussian, (self.block_count - 1) * len(aligner.ubm) - first_gaussian)
            counts = np.pad(stats.counts, [(0, 0), padding])
            stats = Stats(counts, np.pad(stats.sums, [(0, 0), padding, (0, 0)]))
        if previous:
            stats += previous.stats
            if previous.frames is not None:
                values = np.concatenate([previous.frames[0].values, values])
        return SubsystemStatistics.from_recording(
            stats, group, Frames(values, aligner, first_gaussian) if frames else None
        )

    def get_info(self) -> dict[str, Any]:
        front_end, classes = self.front_end, self.classes
        source = front_end and f"{front_end.scale} cepstra up to {front_end.max_frequency:g} Hz"
        return {
            "input": source or "features from a file",
            "classes": classes and {classes.column: list(classes.names)},
        }
