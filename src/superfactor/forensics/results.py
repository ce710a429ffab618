"""The result of a case. The field names are the keys of its JSON."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

from superfactor.forensics.conditions import Condition, Effect

type ReasonCode = Literal[
    "same_audio", "population_too_small", "population_holds_speaker", "validation_failed"
]


@dataclass(frozen=True)
class SampleSummary:
    """The population's samples that mirror one file. The measures are medians, as recorded."""

    count: int
    seconds: float
    bandwidth: float
    snr: float
    #: The condition that they were brought to, and how many of them each effect was simulated on.
    required: Condition
    simulated: dict[Effect, int]


@dataclass(frozen=True)
class FileSummary:
    #: The path as given, and the whole argument.
    file: str
    designation: str
    sha256: str
    channel: int | None
    annotation_file: str | None
    annotation_sha256: str | None
    #: The start and end, in seconds, of each range that is used.
    ranges: tuple[tuple[float, float], ...]
    #: The speech that is used, and that was designated.
    seconds: float
    designated_seconds: float
    condition: Condition
    samples: SampleSummary | None


@dataclass(frozen=True)
class PopulationSummary:
    path: str
    description: str | None
    #: Of the recordings that were read. It covers their content, speakers and sessions.
    sha256: str
    recording_count: int
    session_count: int
    speakers: tuple[str, ...]
    #: The speakers with each gender label.
    genders: dict[str, int]


@dataclass(frozen=True)
class Validation:
    """The cross-validation on the population. If it did not run, only the first field is set."""

    #: The speakers who have a same-speaker trial.
    speaker_count: int
    cllr: float | None = None
    #: The 95% interval, from resampling the speakers.
    cllr_interval: tuple[float, float] | None = None
    min_cllr: float | None = None
    eer: float | None = None
    target_count: int | None = None
    nontarget_count: int | None = None
    #: The shares of the same-speaker and of the different-speaker trials that favour the other.
    misleading_rates: tuple[float, float] | None = None
    #: The lowest and the highest llr that it supports.
    llr_bounds: tuple[float, float] | None = None


@dataclass(frozen=True)
class ModelSummary:
    name: str
    id: str
    #: The SHA-256 of its file and of its networks, by a description of each.
    checksums: dict[str, str]
    #: Whether WCCN is fitted on the population.
    wccn: bool


@dataclass(frozen=True, repr=False)
class CaseResult:
    """The result of `evaluate_case`. If there is no ratio, `reason` says why."""

    #: The natural logarithm of the likelihood ratio, within `validation.llr_bounds`.
    llr: float | None
    support: str | None
    reason: str | None
    reason_code: ReasonCode | None
    validation: Validation
    questioned: FileSummary
    known: tuple[FileSummary, ...]
    population: PopulationSummary
    model: ModelSummary
    versions: dict[str, str]
    command: str
    warnings: tuple[str, ...]

    @property
    def bounded(self) -> bool:
        """Whether `llr` is at a bound of what the validation supports."""
        return self.llr in (self.validation.llr_bounds or ())

    def __repr__(self) -> str:
        summary = self.reason_code if self.llr is None else f"llr {self.llr:.2f}, {self.support}"
        return f"<CaseResult: {summary}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `superfactor case --json` prints."""
        ratio = None if self.llr is None else math.exp(self.llr)
        return {"llr": self.llr, "likelihood_ratio": ratio, "bounded": self.bounded} | asdict(self)
