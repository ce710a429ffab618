"""The frozen values that flow between layers."""

from superfactor.data.arrays import Bools, Floats, Integers
from superfactor.data.recordings import Audio, Features, Manifest, Recording, Source
from superfactor.data.segments import Segment
from superfactor.data.stats import Stats
from superfactor.data.subsystem_statistics import SubsystemStatistics
from superfactor.data.trials import Enrollment, Scores, Trials
from superfactor.data.voiceprints import NARROWBAND_HZ, Vectors, Voiceprints

__all__ = [
    "NARROWBAND_HZ",
    "Audio",
    "Bools",
    "Enrollment",
    "Features",
    "Floats",
    "Integers",
    "Manifest",
    "Recording",
    "Scores",
    "Segment",
    "Source",
    "Stats",
    "SubsystemStatistics",
    "Trials",
    "Vectors",
    "Voiceprints",
]
