"""The result types of `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass

from superfactor.backend.options import Norm, Scoring
from superfactor.evaluation.intervals import Counts, Performance
from superfactor.evaluation.reprs import format_repr


@dataclass(frozen=True, eq=False)
class ScorerResult:
    """The performance of one scoring configuration, without normalisation and with `norm`."""

    scoring: Scoring
    norm: Norm
    unnormalized: Performance
    normalized: Performance
    dimension: int
    #: Wall-clock time from statistics to both sets of scores.
    seconds: float

    def __repr__(self) -> str:
        return format_repr(
            self, name=self.name, unnormalized=self.unnormalized.eer, normalized=self.normalized.eer
        )

    @property
    def name(self) -> str:
        scoring = self.scoring
        if scoring.scorer == "superfactors":
            return f"superfactors, {scoring.clusters} {scoring.covariance}"
        return f"{scoring.scorer}{', D = 0' * (scoring.residual is False)}"


@dataclass(frozen=True, eq=False)
class ComparisonResult:
    data: str
    model: str
    warnings: Sequence[str]
    counts: Counts
    #: One entry for each scorer. Differences are taken from the first.
    scorers: Sequence[ScorerResult]
    #: Superfactors from 1 cluster up, with local and then global covariance.
    sweep: Sequence[ScorerResult]
    norm: Norm
    statistics_seconds: float
    speakers_note: str
    draw_count: int
    #: The message of each recording that could not be decoded.
    errors: Sequence[str] = ()

    def __repr__(self) -> str:
        return format_repr(self, data=self.data, scorers=len(self.scorers), sweep=len(self.sweep))
