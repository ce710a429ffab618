"""Scoring a trial list, with each voiceprint computed once."""

from collections.abc import Sequence
from copy import copy
from itertools import compress

import numpy as np

from superfactor.backend.calibration import Calibration
from superfactor.backend.options import Norm
from superfactor.data import Bools, Enrollment, Floats, Integers, Manifest, Trials
from superfactor.errors import InvalidArgumentError, InvalidInputError, format_names
from superfactor.parallel import Executor
from superfactor.pipeline.extraction import RecordingStatistics, StatisticsExtractor
from superfactor.system.matcher import Matcher


def list_enrollment_ids(trials: Trials, enrollment: Enrollment | None) -> list[Sequence[str]]:
    """Return each model's recording ids. Without `enrollment`, a model is one recording."""
    if not len(trials):
        raise InvalidInputError("There are no trials to score. Give a list with at least one.")
    if enrollment is None:
        return [[name] for name in trials.enroll_ids]
    if missing := [name for name in trials.enroll_ids if not enrollment.get(name)]:
        raise InvalidInputError(
            f"The enrolment map has no recordings for {format_names(missing)}, which the trials "
            "name. Add a line for each."
        )
    return [enrollment[name] for name in trials.enroll_ids]


def has_unused_embeddings(manifest: Manifest, extractors: Sequence[StatisticsExtractor]) -> bool:
    """Return whether `manifest` has embeddings that all of `extractors` ignore."""
    inputs = {extractor.input for parent in extractors for extractor in parent.extractors}
    return "embeddings" not in inputs and any(item.embedding is not None for item in manifest)


class EmbeddedTrials:
    """The enrolment and test voiceprints of a trial list, before normalisation."""

    #: The trials that have statistics on both sides.
    scored_rows: Bools | slice

    def __init__(
        self,
        matcher: Matcher,
        statistics: RecordingStatistics,
        trials: Trials,
        enrollment: Enrollment | None,
        executor: Executor,
    ) -> None:
        if matcher.needs_frames and statistics.ids and statistics.subsystems[0].frames is None:
            raise InvalidArgumentError(
                "Scorer 'frames' needs statistics from observe(frames=True)."
            )
        self.matcher, self.executor, failed_ids = matcher, executor, set(statistics.failed_ids)
        enrollment_ids = [
            [name for name in ids if name not in failed_ids]
            for ids in list_enrollment_ids(trials, enrollment)
        ]
        has_enrollment = np.array([bool(ids) for ids in enrollment_ids])
        has_test = np.array([name not in failed_ids for name in trials.test_ids])
        self.trial_count, self.scored_rows = len(trials), slice(None)
        self.trials = trials.enroll, trials.test
        if not (has_enrollment.all() and has_test.all()):
            self.scored_rows = has_enrollment[trials.enroll] & has_test[trials.test]
            self.trials = (
                (has_enrollment.cumsum() - 1)[trials.enroll[self.scored_rows]],
                (has_test.cumsum() - 1)[trials.test[self.scored_rows]],
            )
        enrollment_ids = list(filter(None, enrollment_ids))
        enroll_rows = _find_rows(statistics, [name for ids in enrollment_ids for name in ids])
        test_rows = _find_rows(statistics, list(compress(trials.test_ids, has_test)))
        if not len(self.trials[0]):
            return
        speaker_indices = np.repeat(
            np.arange(len(enrollment_ids)), [len(ids) for ids in enrollment_ids]
        )
        if len(speaker_indices) == len(enrollment_ids) and all(
            scorer.symmetric for scorer in matcher.scorers
        ):
            # A recording on both sides needs its vector only once.
            unique_rows, inverse = np.unique(np.append(enroll_rows, test_rows), return_inverse=True)
            unique_indices, indices = np.arange(len(unique_rows)), inverse.astype(np.int32)
            self.enroll = self.test = matcher.compute_unnormalized(
                statistics[unique_rows], unique_indices, executor, enrolled=True
            )
            self.trials = indices[self.trials[0]], indices[len(enroll_rows) :][self.trials[1]]
        else:
            self.enroll = matcher.compute_unnormalized(
                statistics[enroll_rows], speaker_indices, executor, enrolled=True
            )
            self.test = matcher.compute_unnormalized(
                statistics[test_rows], np.arange(len(test_rows)), executor, enrolled=False
            )

    def compute_scores(
        self, calibration: Calibration | None = None, norm: Norm | None = None
    ) -> Floats:
        """Return each trial's score under `norm`, by default the matcher's.

        A trial with a failed recording gets a log ratio of 0. A raw 0 can be a strong match, as for
        an SVM, so without `calibration` it gets the median of the other scores if that is lower.
        """
        if not len(self.trials[0]):
            return np.zeros(self.trial_count)
        matcher = copy(self.matcher)
        matcher.norms = [norm or default_norm for default_norm in matcher.norms]
        enroll = test = matcher.normalize_voiceprints(self.enroll, self.executor, enrolled=True)
        if self.test is not self.enroll or not matcher.symmetric:
            test = matcher.normalize_voiceprints(self.test, self.executor, enrolled=False)
        scores = matcher.fusion.score_trials(enroll, test, self.trials, self.executor, calibration)
        if len(scores) == self.trial_count:
            return scores
        values = np.full(self.trial_count, 0.0 if calibration else min(np.median(scores), 0.0))
        values[self.scored_rows] = scores
        return values


def _find_rows(statistics: RecordingStatistics, names: Sequence[str]) -> Integers:
    row_by_id = {name: row for row, name in enumerate(statistics.ids)}
    if missing := [name for name in names if name not in row_by_id]:
        raise InvalidInputError(
            f"The trials name {format_names(missing)}, which have no statistics."
        )
    return np.array([row_by_id[name] for name in names])
