"""The result types of `study`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from superfactor.backend.options import Scoring
from superfactor.evaluation import estimates
from superfactor.evaluation.estimates import Estimate, SampledMetric
from superfactor.evaluation.intervals import Counts, Performance
from superfactor.evaluation.reprs import format_repr
from superfactor.report.text import shorten_names
from superfactor.training.protocol import TrialProtocol

MATCHED, SEVERAL_MISMATCHED = "matched", "several mismatched"


@dataclass(frozen=True, eq=False)
class CompensationEffect:
    """The performance on the same trials before and after session compensation."""

    before: Performance
    after: Performance

    def __repr__(self) -> str:
        return format_repr(self, before=self.before.eer, after=self.after.eer)

    @property
    def counts(self) -> Counts:
        return self.before.counts

    @property
    def change(self) -> Estimate | None:
        """The EER after minus the EER before: negative where compensation helps."""
        return self.after.estimate_difference(self.before)

    @property
    def reduction(self) -> SampledMetric | None:
        """The relative EER reduction from compensation."""
        if not self.before.metrics:
            return None
        return self.after.metrics["eer"].compute_reduction(self.before.metrics["eer"])

    @staticmethod
    def compute_mean(
        effects: Sequence[CompensationEffect], *, same_trials: bool = False
    ) -> CompensationEffect:
        """Return the unweighted mean of the EERs of `effects`, as in the paper."""
        counts = Counts(
            sum(effect.counts.targets for effect in effects),
            sum(effect.counts.nontargets for effect in effects),
            max(effect.counts.speakers for effect in effects),
        )
        stages = [effect.before for effect in effects], [effect.after for effect in effects]
        eers = ([result.metrics["eer"] for result in stage] for stage in stages)
        means = (estimates.compute_mean(stage_eers, same_trials=same_trials) for stage_eers in eers)
        return CompensationEffect(*(Performance(counts, {"eer": eer}) for eer in means))


@dataclass(frozen=True, eq=False)
class StudyCell(CompensationEffect):
    """Enrolment in one condition and tests in another, as indexes of `Study.conditions`."""

    enroll: int
    test: int
    #: "matched", "COLUMN mismatched" or "several mismatched".
    kind: str

    def __repr__(self) -> str:
        return format_repr(
            self, enroll=self.enroll, test=self.test, before=self.before.eer, after=self.after.eer
        )


@dataclass(frozen=True, eq=False)
class StudyResult:
    data: str
    model: str
    #: If False, the metrics before and after compensation are the same.
    compensates: bool
    warnings: Sequence[str]
    by: Sequence[str]
    conditions: Sequence[str]
    protocol: TrialProtocol
    overall: CompensationEffect
    cells: Sequence[StudyCell]
    #: The scorer and normalisation that were used.
    scoring: Scoring
    draw_count: int
    skipped: Sequence[str]
    #: Those of `skipped` that have another cause than a lack of speech.
    errors: Sequence[str] = ()

    def __repr__(self) -> str:
        return format_repr(self, data=self.data, by=self.by, cells=len(self.cells))

    @property
    def measured_cells(self) -> list[StudyCell]:
        """The cells that have enough trials and speakers for metrics."""
        return [cell for cell in self.cells if not cell.counts.withheld_reason]

    @cached_property
    def pairs(self) -> list[StudyCell]:
        """Each measured pair of conditions once, as the mean of its cell and the mirrored one.

        The two contain the same pairs of recordings, so they are one finding. Their scores differ
        where the scorer treats enrolment and test differently, so neither represents both.
        """
        mirrored: dict[frozenset[int], list[StudyCell]] = {}
        for cell in self.measured_cells:
            mirrored.setdefault(frozenset([cell.enroll, cell.test]), []).append(cell)
        means = {
            pair[0]: CompensationEffect.compute_mean(pair, same_trials=True)
            for pair in mirrored.values()
        }
        return [
            replace(cell, before=effect.before, after=effect.after)
            for cell, effect in means.items()
        ]

    @property
    def kinds(self) -> list[str]:
        all_kinds = [MATCHED, *(f"{column} mismatched" for column in self.by), SEVERAL_MISMATCHED]
        return [kind for kind in all_kinds if any(cell.kind == kind for cell in self.cells)]

    @property
    def groups(self) -> dict[str, CompensationEffect]:
        """The mean of the measured pairs of each kind."""
        cells = {kind: [pair for pair in self.pairs if pair.kind == kind] for kind in self.kinds}
        return {
            kind: CompensationEffect.compute_mean(pairs) for kind, pairs in cells.items() if pairs
        }

    @property
    def correlation(self) -> Estimate | None:
        """Pearson's r, across pairs, between the EER before and its relative reduction."""
        gains = {cell: gain for cell in self.pairs if (gain := cell.reduction)}
        r = estimates.compute_correlation(
            [cell.before.metrics["eer"] for cell in gains], [*gains.values()]
        )
        return r.estimate if r else None

    def format_cell_name(self, cell: StudyCell, arrow: str = "→") -> str:
        """Return a short label of `cell` for a sentence or a plot. Tables use the full names."""
        labels = shorten_names(self.conditions)
        return f"{labels[cell.enroll]} {arrow} {labels[cell.test]}"
