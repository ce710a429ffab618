"""One subsystem's statistics of some recordings, from which its scorers compute vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from superfactor.data.arrays import Integers
from superfactor.data.batch import Batch
from superfactor.data.stats import Stats


@dataclass(frozen=True, eq=False, repr=False)
class SubsystemStatistics(Batch):
    stats: Stats
    #: Each recording's class, such as its gender. All 0 unless the recipe splits by a column.
    groups: Integers
    #: Each recording's speaker index in the cohort, or -1. Normalisation excludes that speaker.
    speakers: Integers
    #: Each recording's frames, for the one scorer that needs more than statistics.
    frames: NDArray[Any] | None = None

    @classmethod
    def from_recording(
        cls, stats: Stats, group: int = 0, frames: object = None
    ) -> SubsystemStatistics:
        frame_array = None if frames is None else np.array([frames])
        return cls(stats, np.array([group]), np.array([-1]), frame_array)
