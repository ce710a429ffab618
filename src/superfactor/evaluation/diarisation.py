"""The diarisation error rate (DER), as pyannote.metrics defines it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array, csr_array

from superfactor.data import Floats, Segment
from superfactor.errors import InvalidArgumentError
from superfactor.evaluation.reprs import format_repr

#: The seconds excluded on each side of a reference boundary, since labelled times are inexact.
DEFAULT_COLLAR = 0.25


@dataclass(frozen=True)
class DiarizationErrors:
    """Seconds of scored reference speech and of each error type. Overlap counts once per speaker.

    The rates are fractions of `seconds`. With no reference speech, any false alarm is a rate of 1.
    """

    seconds: float = 0.0
    missed_seconds: float = 0.0
    false_alarm_seconds: float = 0.0
    confusion_seconds: float = 0.0

    def __repr__(self) -> str:
        return format_repr(self, der=self.der, seconds=round(self.seconds))

    @classmethod
    def from_files(cls, files: Iterable[DiarizationErrors]) -> DiarizationErrors:
        return cls(*map(sum, zip(*map(astuple, files), strict=True)))

    @property
    def der(self) -> float:
        return self.missed + self.false_alarm + self.confusion

    @property
    def missed(self) -> float:
        return self._compute_rate(self.missed_seconds)

    @property
    def false_alarm(self) -> float:
        return self._compute_rate(self.false_alarm_seconds)

    @property
    def confusion(self) -> float:
        return self._compute_rate(self.confusion_seconds)

    def _compute_rate(self, seconds: float) -> float:
        return seconds / self.seconds if self.seconds else float(seconds > 0)


def diarisation_errors(
    hypothesis: Sequence[Segment], reference: Sequence[Segment], *, collar: float = DEFAULT_COLLAR
) -> DiarizationErrors:
    """Return the errors of `hypothesis` against `reference` for one recording. Overlap is scored.

    Parameters
    ----------
    hypothesis, reference
        Turns in any order. Their speakers are mapped one to one to maximise the common time, so
        the names need not agree. Channels are ignored.
    collar
        The seconds excluded on each side of a reference boundary: half of pyannote's `collar`.

    Examples
    --------
    >>> truth = [Segment(0, 6, "ann"), Segment(6, 10, "bob")]
    >>> errors = diarisation_errors([Segment(1, 10, "x")], truth, collar=0)
    >>> errors.der, errors.missed, errors.confusion
    (0.5, 0.1, 0.4)
    """
    if not 0 <= collar < math.inf:
        raise InvalidArgumentError(f"The collar is {collar}. Give 0 or more seconds, such as 0.25.")
    hypothesis, reference = (
        [turn for turn in turns if turn.seconds] for turns in (hypothesis, reference)
    )
    collars = _to_spans(reference).reshape(-1, 1) + np.array([-collar, collar])
    # The active speakers are constant between consecutive boundaries.
    boundaries = np.unique(
        np.vstack([_to_spans(hypothesis), _to_spans(reference), collars]).round(9)
    )
    if not len(boundaries):
        return DiarizationErrors()
    scored_seconds = np.diff(boundaries) * (
        _count_coverage(collars, [None] * len(collars), boundaries).sum(axis=0) == 0
    )
    hypothesis_coverage, reference_coverage = (
        _count_coverage(_to_spans(turns), [turn.speaker for turn in turns], boundaries)
        for turns in (hypothesis, reference)
    )
    rows, columns = linear_sum_assignment(
        (hypothesis_coverage.multiply(scored_seconds) @ reference_coverage.T).toarray(),
        maximize=True,
    )
    correct: Floats = hypothesis_coverage[rows].minimum(reference_coverage[columns]).sum(axis=0)
    detected: Floats = hypothesis_coverage.sum(axis=0)
    expected: Floats = reference_coverage.sum(axis=0)
    matched = np.minimum(detected, expected)
    counts = expected, expected - matched, detected - matched, matched - correct
    return DiarizationErrors(*(float(scored_seconds @ count) for count in counts))


def _to_spans(segments: Sequence[Segment]) -> Floats:
    return np.array([(segment.start, segment.end) for segment in segments], float).reshape(-1, 2)


def _count_coverage(
    spans: Floats, names: Sequence[str | None], boundaries: Floats
) -> csr_array[np.float64]:
    """Return how many of each name's `spans` cover each interval (names x intervals)."""
    # Sorted, so that ties between speaker mappings do not depend on the order of the turns.
    name_indices = {name: row for row, name in enumerate(sorted(set(names), key=repr))}
    first, last = np.searchsorted(boundaries, spans.round(9)).T
    rows = np.repeat(np.array([name_indices[name] for name in names], int), last - first)
    columns = np.concatenate([np.zeros(0, int), *map(np.arange, first, last, strict=True)])
    return coo_array(
        (np.ones(len(rows)), (rows, columns)), (len(name_indices), len(boundaries) - 1)
    ).tocsr()
