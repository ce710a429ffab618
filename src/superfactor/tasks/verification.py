"""Speaker verification: a likelihood ratio and a decision for two sets of recordings."""

import math
from dataclasses import dataclass, field

import numpy as np

from superfactor.backend.calibration import Calibration
from superfactor.backend.options import DEFAULT_SCORING, Scoring
from superfactor.backend.population import PopulationSummary
from superfactor.data import Floats
from superfactor.diagnostics import collect_warnings
from superfactor.errors import (
    ModelNotFoundError,
    UnsupportedModelError,
    require_number,
    require_type,
)
from superfactor.evaluation.costs import DEFAULT_POINT, OperatingPoint
from superfactor.parallel import use_executor
from superfactor.pipeline.recurrence import limit_recurring_scores
from superfactor.report.support import COPIES_SUPPORT, describe_support
from superfactor.system import ModelLike, System, Voiceprint, load
from superfactor.system.consistency import check_same_speaker
from superfactor.system.inputs import SpeakerAudio
from superfactor.system.loading import find_loaded_model
from superfactor.tasks.trial_sides import (
    AnalyzedSide,
    Part,
    TrialSide,
    analyze_side,
    embed_side,
    find_shared_masks,
    get_fingerprints,
    unwrap_voiceprint,
)

#: A time in seconds for both trial sides, or a pair with one for each.
type TimeOption = float | tuple[float | None, float | None] | None


@dataclass(frozen=True)
class Verdict:
    """The result of `verify`. `bool` gives `same_speaker`, and raises if the score is raw.

    `llr`, `support`, `same_speaker` and `threshold` are None where the score is raw.
    """

    #: The natural logarithm of p(recordings | one speaker) / p(recordings | two speakers).
    llr: float | None
    support: str | None
    same_speaker: bool | None
    threshold: float | None
    score: float
    calibrated: bool
    #: Why the score is raw, if it is.
    reason: str | None
    #: For each side: its seconds of speech, and whether it lacks the upper band.
    seconds: tuple[float, ...]
    narrowband: tuple[bool, ...]
    model: str
    #: Per trial side, the largest speaker count of one recording. With several, the result is for
    #: the best-matching pair, corrected for that selection.
    voices: tuple[int, int] = (1, 1)
    #: The time ranges used from each recording that was not used in full.
    parts: tuple[Part, ...] = ()
    #: Whether all the speech of one side is the same audio as some of the other's. The ratio is
    #: then no evidence that the person spoke twice.
    copies: bool = False
    warnings: tuple[str, ...] = field(default=(), compare=False)
    #: The speakers that the likelihood ratios were calibrated on, if any.
    population: PopulationSummary | None = None

    def __bool__(self) -> bool:
        if self.same_speaker is None:
            raise UnsupportedModelError(f"There is no decision, since {self.reason}. Read `score`.")
        return self.same_speaker

    def __repr__(self) -> str:
        summary = (
            f"llr {self.score:.2f}, {self.support}" if self.calibrated else f"raw {self.score:.4f}"
        )
        return f"<Verdict of model {self.model!r}: {summary}; same_speaker={self.same_speaker}>"


def verify(
    first: SpeakerAudio | Voiceprint,
    second: SpeakerAudio | Voiceprint,
    *,
    model: ModelLike = None,
    point: OperatingPoint = DEFAULT_POINT,
    false_accept_rate: float | None = None,
    scoring: Scoring = DEFAULT_SCORING,
    channel: str | int | None = None,
    start: TimeOption = None,
    end: TimeOption = None,
    force: bool = False,
    jobs: int | None = None,
) -> Verdict:
    """Return the likelihood ratio that `first` and `second` are of the same speaker.

    A recording may hold several speakers. Audio that is in both sides, such as a recorded
    greeting, is left out. Otherwise the ratio is that of `System.embed` and `System.match`.

    Parameters
    ----------
    first, second
        Each a voiceprint, or what `System.embed` takes: a recording, or a list of one person's.
    model
        By default the model that made the voiceprints, if there are any, or else that of `load()`.
    point
        The prior and costs, from which the threshold follows.
    false_accept_rate
        Set the threshold to let in this fraction of impostors instead.
    scoring
        Other choices than the model's own, which give a raw score.
    channel
        The channel of two-channel calls: "A", "B", or a number from 0.
    start, end
        The time range in seconds: one number for both sides, or a pair.
    force
        Pool the recordings of a side even if they contradict each other.
    jobs
        How many cores to use. By default, all.

    Examples
    --------
    >>> import superfactor as sf
    >>> verdict = sf.verify("ann1.wav", "bob.wav", point=sf.OperatingPoint(prior=0.5))
    >>> verdict.llr < 0, bool(verdict)
    (True, False)
    """
    require_type(point, OperatingPoint, "point")
    require_number(false_accept_rate or 0, "false_accept_rate")
    inputs = [unwrap_voiceprint(first), unwrap_voiceprint(second)]
    system = resolve_model([item for item in inputs if isinstance(item, Voiceprint)], model)
    reason = system.get_raw_reason(scoring)
    calibration = None if reason else system.calibration
    threshold = _compute_threshold(calibration, point, false_accept_rate)
    starts, ends = _to_time_pair(start), _to_time_pair(end)

    def analyze_input(index: int) -> AnalyzedSide:
        return analyze_side(system, inputs[index], scoring, channel, starts[index], ends[index])

    def embed_input(index: int) -> TrialSide:
        masks = () if copies else shared[index][0]
        return embed_side(system, analyzed[index], scoring, masks, enrolled=index == 0)

    with use_executor(jobs) as executor, collect_warnings() as warnings:
        analyzed = list(executor.map(analyze_input, [0, 1]))
        shared = [
            find_shared_masks(analyzed[index], get_fingerprints(analyzed[1 - index]))
            for index in (0, 1)
        ]
        copies = any(is_copy for _, is_copy in shared)
        enroll, test = trial_sides = list(executor.map(embed_input, [0, 1]))
        scores = system.get_matcher(scoring).fusion.score_all_pairs(
            enroll.voiceprints, test.voiceprints, executor, calibration
        )
        match analyzed:
            case [Voiceprint() as first, Voiceprint() as second] if calibration:
                scores = limit_recurring_scores(scores, [first], [second])
        best = list(zip(trial_sides, divmod(int(scores.argmax()), len(test.choices)), strict=True))
        for trial_side, row in [] if force else best:
            statistics = trial_side.choices[row].statistics
            check_same_speaker(system.get_matcher(), system.calibration, statistics)
    score = _combine_scores(scores, bool(calibration))
    return Verdict(
        llr=score if calibration else None,
        support=(COPIES_SUPPORT if copies else describe_support(score)) if calibration else None,
        same_speaker=None if threshold is None else score >= threshold,
        threshold=threshold,
        score=score,
        calibrated=bool(calibration),
        reason=reason,
        seconds=tuple(
            round(trial_side.voiceprints.seconds.item(row), 2) for trial_side, row in best
        ),
        narrowband=tuple(bool(trial_side.voiceprints.narrowband[row]) for trial_side, row in best),
        model=system.name,
        voices=(enroll.speaker_count, test.speaker_count),
        parts=tuple(part for trial_side, row in best for part in trial_side.choices[row].parts),
        copies=copies,
        warnings=tuple(warnings),
        population=system.population.summary if system.population and calibration else None,
    )


def resolve_model(voiceprints: list[Voiceprint], model: ModelLike) -> System:
    """Return `model` if it is given, or else the model that made `voiceprints`."""
    if model is not None or not voiceprints:
        return load(model)
    if system := find_loaded_model(voiceprints[0].model_id, voiceprints[0].model):
        return system
    raise ModelNotFoundError(
        f"The voiceprint was made by model {voiceprints[0].model!r} "
        f"(id {voiceprints[0].model_id[:12]}), "
        "which is not loaded or installed. Pass `model=PATH`, or embed the recordings again."
    )


def _combine_scores(scores: Floats, calibrated: bool) -> float:
    """Return the llr if any pair is equally likely to be the target, or the best raw score."""
    best = float(scores.max())
    return best + math.log(np.exp(scores - best).mean()) if calibrated else best


def _to_time_pair(times: TimeOption) -> tuple[float | None, float | None]:
    return tuple(times) if isinstance(times, tuple | list) and len(times) == 2 else (times, times)  # type: ignore[return-value]


def _compute_threshold(
    calibration: Calibration | None, point: OperatingPoint, false_accept_rate: float | None
) -> float | None:
    if calibration is None:
        return None
    return (
        point.threshold
        if false_accept_rate is None
        else calibration.compute_threshold(false_accept_rate)
    )
