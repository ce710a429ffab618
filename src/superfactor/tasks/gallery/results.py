"""The result types of a gallery, and the ranking of candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from superfactor.backend.population import PopulationSummary
from superfactor.data import Floats
from superfactor.errors import InvalidArgumentError, UnsupportedModelError, require_number
from superfactor.evaluation.costs import OperatingPoint
from superfactor.report.support import describe_support
from superfactor.tasks.trial_sides import Part


@dataclass(frozen=True)
class EnrolledSpeaker:
    name: str
    recordings: int
    seconds: float


@dataclass(frozen=True)
class BulkEnrollment:
    """The result of `Gallery.enroll_all`."""

    speakers: tuple[EnrolledSpeaker, ...]
    #: The error message of each speaker who was not enrolled, and of each recording without one.
    problems: dict[str, str]
    model: str
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class EnrolledRecording:
    """One of a speaker's recordings. All fields but `number` are None if it is damaged."""

    #: Its position in order of enrolment, from 1.
    number: int
    seconds: float | None
    #: When it was enrolled, in UTC, where that is known.
    added: str | None
    #: Its llr against the speaker's other recordings, if there are any and the model is calibrated.
    llr: float | None


@dataclass(frozen=True)
class Candidate:
    """`llr`, `probability` and `support` are None where the model has no calibration."""

    name: str
    llr: float | None
    probability: float | None
    score: float
    #: The verbal strength of `llr`.
    support: str | None = None


@dataclass(frozen=True)
class Identification:
    """The result of `identify`. True if it names a speaker; `bool` raises if it is raw."""

    #: The enrolled speaker whose posterior probability exceeds 0.5 on strong evidence, or None.
    speaker: str | None
    candidates: tuple[Candidate, ...]
    stranger_probability: float | None
    calibrated: bool
    seconds: float
    model: str
    #: The speakers whose stored voiceprints are damaged, and so were not compared.
    damaged: tuple[str, ...] = ()
    #: The number of speakers detected and, if several, the turns of the one that was identified.
    voices: int = 1
    parts: tuple[Part, ...] = ()
    #: Whether all its speech is the same audio as was enrolled, and so no new evidence.
    copies: bool = False
    #: The speakers who were enrolled from audio that it holds. Unless `copies`, that is left out.
    enrolled_audio_of: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    #: The speakers that the likelihood ratios were calibrated on, if any.
    population: PopulationSummary | None = None

    def __bool__(self) -> bool:
        if not self.calibrated:
            raise UnsupportedModelError("There is no decision: the model has no calibration.")
        return self.speaker is not None

    def __repr__(self) -> str:
        best = self.candidates[0]
        summary = f"speaker={self.speaker!r}, best {best.name!r} at {best.score:.2f}"
        return f"<Identification by model {self.model!r}: {summary}>"


def check_identify_options(prior: float, top: int) -> None:
    OperatingPoint(prior)
    require_number(top, "top")
    if top < 1:
        raise InvalidArgumentError(f"`top=` is {top}. Ask for one candidate or more.")


def rank_candidates(
    names: Sequence[str], scores: Floats, prior: float | None, top: int, min_llr: float
) -> tuple[str | None, tuple[Candidate, ...], float | None]:
    """Return the speaker, the `top` candidates and the probability of an unknown speaker.

    `prior` is None for raw scores. Nobody is named below `min_llr`.
    """
    best_rows = np.argsort(-scores, kind="stable")[:top].tolist()
    if prior is None:
        return (
            None,
            tuple(Candidate(names[row], None, None, scores.item(row)) for row in best_rows),
            None,
        )
    odds = np.exp(scores - OperatingPoint(prior).threshold) / len(names)
    probabilities = odds / (1 + odds.sum())
    candidates = tuple(
        Candidate(names[row], llr, probabilities.item(row), llr, describe_support(llr))
        for row, llr in zip(best_rows, scores[best_rows].tolist(), strict=True)
    )
    best = best_rows[0]
    speaker = names[best] if probabilities[best] > 0.5 and scores[best] >= min_llr else None
    return speaker, candidates, float(1 / (1 + odds.sum()))
