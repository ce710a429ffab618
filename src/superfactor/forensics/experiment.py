"""The validation experiment: the design's samples, and a case, through the same scoring."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from superfactor.backend.calibration import compute_llr_bounds
from superfactor.data import Floats, Voiceprints
from superfactor.diagnostics import warn
from superfactor.evaluation.bootstrap import Bootstrap
from superfactor.evaluation.intervals import Performance, measure_performance
from superfactor.forensics.design import Design, SpeakerSamples, is_valid_trial
from superfactor.forensics.population import Population, Sample, Speaker
from superfactor.forensics.validation import (
    CASE,
    TrialMatrix,
    compute_membership_llrs,
    create_wccn_scorer,
    cross_validate,
)
from superfactor.parallel import get_executor
from superfactor.pipeline.extraction import RecordingStatistics
from superfactor.report.text import format_count
from superfactor.system import System

#: One speaker's statistics of each of several files.
type Enrollment = Sequence[RecordingStatistics]


class Member(NamedTuple):
    name: str
    #: The llr of being that speaker, less the log of the number of speakers that were tried.
    llr: float


@dataclass(frozen=True, eq=False)
class Outcome:
    """The validation's performance, and the bounded llrs of the cases (known x questioned)."""

    performance: Performance
    #: The lowest and the highest llr that the validation supports.
    bounds: tuple[float, float]
    #: The shares of the same-speaker and of the different-speaker trials that favour the other.
    misleading_rates: tuple[float, float]
    llrs: Floats
    #: For each known side, the population's speaker who is most likely to be the same person.
    members: list[Member]


def extract_design(population: Population, design: Design) -> Design:
    """Extract the samples of `design`, and return it without those that lost their speech."""
    samples = [
        item for index in range(len(design.requirements)) for item in design.list_samples(index)
    ]
    population.extract_samples(samples)
    if failed := {sample for sample in samples if not population.samples[sample].statistics}:
        warn(f"No speech was left in {format_count(len(failed), 'population sample')}.")
    remaining = {
        speaker: SpeakerSamples(
            tuple(sample for sample in questioned if sample not in failed),
            tuple(item for item in known if failed.isdisjoint(item)),
        )
        for speaker, (questioned, known) in design.samples.items()
    }
    return Design(design.requirements, {key: item for key, item in remaining.items() if any(item)})


def uses_wccn(system: System) -> bool:
    """Return whether `system` is a plain cosine. Any other model has its own compensation."""
    subsystem, *others = system.subsystems
    is_plain = not subsystem.embedder.plda and system.defaults.norm == "none"
    return not others and subsystem.embedder.kind == "embeddings" and is_plain


def run_experiment(
    population: Population,
    design: Design,
    known: Sequence[Enrollment],
    questioned: Sequence[RecordingStatistics],
) -> Outcome:
    """Validate on the extracted `design`, and score each of `known` with each of `questioned`."""
    system = population.system
    # This order spreads the speakers with same-speaker trials evenly over the folds.
    speakers = sorted(design.samples, key=lambda item: not design.samples[item].has_target_trial)
    rows = [
        (index, item) for index, key in enumerate(speakers) for item in design.samples[key].known
    ]
    columns = [
        (index, item)
        for index, key in enumerate(speakers)
        for item in design.samples[key].questioned
    ]
    enrollments = [[population.samples[sample].statistics for sample in item] for _, item in rows]
    enroll = system.get_matcher().embed_speakers([*enrollments, *known], enrolled=True)

    def embed_tests(samples: list[tuple[int, Sample]], others: Enrollment = ()) -> Voiceprints:
        statistics = [*(population.samples[sample].statistics for _, sample in samples), *others]
        return system.get_matcher().embed_speakers([[item] for item in statistics], enrolled=False)

    def compute_raw_scores(test: Voiceprints) -> Floats:
        return system.get_matcher().fusion.score_all_pairs(enroll, test, get_executor(), None)

    test, trials = embed_tests(columns, questioned), _build_trials(rows, columns, known, questioned)
    trials = _exclude_mixed_genders(trials, speakers)
    if uses_wccn(system):
        scorer = create_wccn_scorer(enroll.vectors[0].values, test.vectors[0].values, trials)
        trial_llrs, case_llrs = cross_validate(scorer, trials)
    else:
        scores = compute_raw_scores(test)
        trial_llrs, case_llrs = cross_validate(lambda *_: scores, trials)

    # The known speaker is sought among the samples in the known files' own conditions.
    known_columns = list(dict.fromkeys((index, sample) for index, item in rows for sample in item))
    membership_llrs = compute_membership_llrs(
        compute_raw_scores(embed_tests(known_columns)),
        _build_trials(rows, known_columns, known, ()),
    )
    members = [
        Member(speakers[row.argmax()].name, row.max() - math.log(len(speakers)))
        for row in membership_llrs[len(rows) :]
    ]

    row_indices, column_indices = np.nonzero(trials.mask)
    pairs = trials.known_speakers[row_indices], trials.questioned_speakers[column_indices]
    target = trials.target[trials.mask]
    session_pairs = {
        frozenset([rows[row][1][0].session, columns[column][1].session])
        for row, column in zip(row_indices[target], column_indices[target], strict=True)
    }
    speaker_pairs = np.unique(np.sort(np.array(pairs)[:, ~target], axis=0), axis=1)
    llrs = trial_llrs[trials.mask].clip(
        *compute_llr_bounds(len(session_pairs), speaker_pairs.shape[1])
    )
    bounds = min(float(llrs.min()), 0), max(float(llrs.max()), 0)
    return Outcome(
        measure_performance(llrs, target, Bootstrap.draw_speakers(*pairs), curves=True),
        bounds,
        (float(np.mean(llrs[target] < 0)), float(np.mean(llrs[~target] > 0))),
        case_llrs[len(rows) :, len(columns) :].clip(*bounds),
        members,
    )


def _build_trials(
    rows: Sequence[tuple[int, Sequence[Sample]]],
    columns: Sequence[tuple[int, Sample]],
    known: Sequence[object],
    questioned: Sequence[object],
) -> TrialMatrix:
    """Return the trials of (speaker index, samples) pairs, followed by the cases' two sides."""
    mask = np.array([[is_valid_trial(item, sample) for _, sample in columns] for _, item in rows])
    return TrialMatrix(
        np.array([index for index, _ in rows] + [CASE] * len(known)),
        np.array([index for index, _ in columns] + [CASE] * len(questioned)),
        np.pad(mask, [(0, len(known)), (0, len(questioned))]),
    )


def _exclude_mixed_genders(trials: TrialMatrix, speakers: Sequence[Speaker]) -> TrialMatrix:
    """Return `trials` without those between a man and a woman, which are too easy."""
    codes = np.array([{"m": 1, "f": -1}.get(speaker.gender, 0) for speaker in speakers])
    is_mixed = np.outer(codes[trials.known_speakers], codes[trials.questioned_speakers]) < 0
    return TrialMatrix(trials.known_speakers, trials.questioned_speakers, trials.mask & ~is_mixed)
