"""The inputs of scoring, with a row for each voiceprint."""

from dataclasses import dataclass

from superfactor.data.arrays import Bools, Floats, Integers
from superfactor.data.batch import Batch

#: Speech with less bandwidth than this, in hertz, is narrowband.
NARROWBAND_HZ = 6125


@dataclass(frozen=True, eq=False, repr=False)
class Vectors(Batch):
    """One subsystem's vectors (batch x dimensions), whose product is a score."""

    values: Floats
    #: The mean and deviation of each vector's scores against the cohort (batch x 2).
    moments: Floats
    #: As in `SubsystemStatistics`.
    groups: Integers
    speakers: Integers
    #: Each vector's session factors, until `Voiceprints` collects those of all subsystems.
    session: Floats | None = None
    #: Likewise the direction of each vector's nearest impostors, if it was centred on them.
    neighbors: Floats | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Voiceprints(Batch):
    """The enrolments or the tests of some trials: their vectors and quality measures.

    The last five fields have an axis for wideband and for narrowband trials, since subsystems
    have different weights in each. docs/calibration.md says what they measure.
    """

    seconds: Floats
    recordings: Integers
    bandwidth: Floats
    vectors: tuple[Vectors, ...]
    spread: Floats  #: batch x 2
    divergence: Floats  #: batch x 2
    session: Floats  #: batch x 2 x eigenchannels
    usage: Floats  #: batch x 2 x Gaussians
    neighbors: Floats  #: batch x 2 x a few dimensions

    @property
    def narrowband(self) -> Bools:
        return self.bandwidth < NARROWBAND_HZ
