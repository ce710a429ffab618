"""The result types of `evaluate`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import zip_longest
from typing import Any

from superfactor.evaluation.costs import OperatingPoint
from superfactor.evaluation.intervals import Performance
from superfactor.evaluation.metrics import Metrics, PrimaryCost
from superfactor.evaluation.reprs import format_repr


@dataclass(frozen=True, eq=False)
class Cell:
    """The trials of one condition. `enroll` is None where the condition is not of a pair."""

    by: str
    enroll: str | None
    test: str
    #: The performance of `scores`, and then that of `against`, if given.
    systems: Sequence[Performance]

    def __repr__(self) -> str:
        return format_repr(self, name=self.name, eer=self.systems[0].eer)

    @property
    def name(self) -> str:
        return self.test if self.enroll is None else f"{self.enroll} → {self.test}"


@dataclass(frozen=True, eq=False)
class EvaluationResult:
    """Each per-system sequence has the entry for `scores` first, and then that for `against`."""

    names: Sequence[str]
    system_metrics: Sequence[Metrics]
    point: OperatingPoint
    #: True for likelihood ratios, False for raw scores, None if unknown.
    calibrated: bool | None
    primary: PrimaryCost | None = None
    #: The metrics with their intervals and curves. Empty if intervals were not requested.
    overall: Sequence[Performance] = ()
    cells: Sequence[Cell] = ()
    #: A sentence on the source of the speaker labels.
    speakers_note: str = ""
    draw_count: int = 0
    #: The model that gave each system's scores, where that is known.
    models: Sequence[str | None] = ()
    warnings: Sequence[str] = ()

    def __repr__(self) -> str:
        return format_repr(
            self, eer=self.metrics.eer, min_dcf=self.metrics.min_dcf, cells=len(self.cells) or None
        )

    @property
    def metrics(self) -> Metrics:
        return self.system_metrics[0]

    def describe_systems(self) -> str:
        """Return the names of the scores, each with its model where that is known."""
        return " against ".join(
            name if model in (None, name) else f"{name} (model {model})"
            for name, model in zip_longest(self.names, self.models)
        )

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-serialisable values. A withheld metric is None."""
        result: dict[str, Any] = asdict(self.metrics) | asdict(self.point)
        result |= {"threshold": self.point.threshold, "calibrated": self.calibrated}
        result |= {"model": next(iter(self.models), None), "warnings": list(self.warnings)}
        if self.primary:
            result["cprimary"] = asdict(self.primary)
        if self.overall:
            result |= _serialize_intervals(self.overall) | {"speakers_note": self.speakers_note}
        if len(self.system_metrics) > 1:
            result["against"] = asdict(self.system_metrics[1])
        if self.cells:
            result["cells"] = [
                {"by": cell.by, "enroll": cell.enroll, "test": cell.test}
                | {"eer": cell.systems[0].eer}
                | _serialize_intervals(cell.systems)
                for cell in self.cells
            ]
        return result


def _serialize_intervals(systems: Sequence[Performance]) -> dict[str, Any]:
    first, *baselines = systems
    result: dict[str, Any] = asdict(first.counts) | {"withheld": first.counts.withheld_reason}
    result["intervals"] = {
        name: asdict(estimate) for name in first.metrics if (estimate := first.estimate(name))
    }
    for baseline in baselines:
        result["differences"] = {
            name: asdict(change) | {"significant": change.significant}
            for name in first.metrics
            if (change := first.estimate_difference(baseline, name))
        }
    return result
