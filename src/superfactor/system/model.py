"""The stored contents of a model. `System` adds the operations."""

from dataclasses import dataclass

from superfactor.backend.calibration import Calibration
from superfactor.backend.population import Population
from superfactor.features.speech import Detector
from superfactor.system.provenance import Provenance
from superfactor.system.subsystem import Subsystem


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    detector: Detector
    subsystems: tuple[Subsystem, ...]
    #: None where scores are raw.
    calibration: Calibration | None
    history: tuple[Provenance, ...]
    #: The digest of the model at creation. Format migrations preserve it.
    id: str = ""
    #: The speakers that `adapt` stored from unlabelled recordings.
    population: Population | None = None
