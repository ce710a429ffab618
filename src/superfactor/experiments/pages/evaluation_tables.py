"""The tables of an evaluation, for both the page and the terminal."""

from dataclasses import replace

from superfactor.evaluation.metrics import PrimaryCost
from superfactor.experiments.results.evaluation import EvaluationResult
from superfactor.report import tables
from superfactor.report.tables import (
    COUNT_COLUMNS,
    CellValue,
    Column,
    MissingValue,
    Table,
    get_count_values,
    to_cell_value,
)
from superfactor.report.text import format_list

#: Each metric's column, and whether it reads scores as likelihood ratios.
METRICS = [
    (tables.make_rate_column("eer", "EER"), False),
    (tables.make_cost_column("min_dcf", "minDCF"), False),
    (tables.make_cost_column("min_cllr", "minCllr"), False),
    (tables.make_cost_column("act_dcf", "Actual DCF"), True),
    (tables.make_cost_column("cllr", "Cllr"), True),
    (tables.make_rate_column("miss_rate", "Misses"), True),
    (tables.make_rate_column("false_accept_rate", "False accepts"), True),
]


def describe_calibration(result: EvaluationResult) -> str:
    """Return a note on whether the scores are calibrated, and which metrics therefore apply."""
    decisions = f"misses and false accepts at the threshold {result.point.threshold:.3g}"
    if result.calibrated:
        return f"The scores are calibrated natural-log likelihood ratios, with {decisions}."
    if result.calibrated is False:
        return (
            "The scores are raw, not likelihood ratios. Actual DCF, Cllr and decisions would mean "
            "nothing, and are not given."
        )
    return (
        "Nothing says whether the scores are calibrated. They are read as natural-log likelihood "
        f"ratios for the actual DCF, Cllr, and {decisions}; ignore those if the scores are raw."
    )


def select_metric_columns(result: EvaluationResult) -> list[Column]:
    return [
        column for column, needs_llrs in METRICS if not (needs_llrs and result.calibrated is False)
    ]


def build_summary_table(result: EvaluationResult) -> Table:
    columns, rows = select_metric_columns(result), []
    for index, (name, metrics) in enumerate(zip(result.names, result.system_metrics, strict=True)):
        row: list[CellValue] = [name, metrics.targets, metrics.nontargets]
        for column in columns:
            estimate = result.overall[index].estimate(column.key) if result.overall else None
            row.append(estimate or getattr(metrics, column.key))
        rows.append(row)
    caption = f"All trials. Detection costs (DCF) are for {result.point}."
    return Table("", caption, [Column("scores", "Scores"), *COUNT_COLUMNS[:2], *columns], rows)


def build_differences_table(result: EvaluationResult) -> Table:
    (first, baseline), counts = result.overall, result.overall[0].counts
    columns = [
        replace(column, heading=column.heading.replace("%", "points"), signed=True)
        for column in select_metric_columns(result)
    ]
    row = [
        *get_count_values(counts),
        *(
            to_cell_value(first.estimate_difference(baseline, column.key), counts)
            for column in columns
        ),
    ]
    caption = f"{result.names[0]} less {result.names[1]}. A negative difference favours the first."
    return Table("differences", caption, [*COUNT_COLUMNS, *columns], [row], tables.COUNT_KEYS)


def build_conditions_table(result: EvaluationResult) -> Table:
    paired = len(result.names) > 1
    metrics = select_metric_columns(result)
    text_columns = [Column("by", "By"), Column("enroll", "Enrolment"), Column("test", "Test")]
    baseline_columns = [
        tables.make_rate_column("eer_against", "Other EER"),
        tables.make_change_column("eer_change", "Difference"),
    ]
    rows = []
    for cell in result.cells:
        first, baseline, counts = cell.systems[0], cell.systems[-1], cell.systems[0].counts
        row = [cell.by, cell.enroll or "", cell.test, *get_count_values(counts)]
        row += [to_cell_value(first.estimate(), counts)]
        row += [first.estimate(column.key) or MissingValue("") for column in metrics[1:]]
        row += [
            baseline.estimate() or MissingValue(""),
            first.estimate_difference(baseline) or MissingValue(""),
        ] * paired
        rows.append(row)
    hidden = ["min_cllr", "act_dcf", "miss_rate", "false_accept_rate", *["cllr"] * paired]
    hidden += ["enroll"] * all(cell.enroll is None for cell in result.cells)
    columns = [*text_columns, *COUNT_COLUMNS, *metrics, *baseline_columns * paired]
    return Table("conditions", "Each condition's own trials and threshold.", columns, rows, hidden)


def describe_primary_cost(result: EvaluationResult) -> list[str]:
    def describe_cost(subject: str, cost: PrimaryCost) -> str:
        kind = "pooled over all trials" if cost.pooled else "with partitions weighted equally"
        kind = f"the mean of {format_list(list(cost.sources))}" if len(cost.sources) > 1 else kind
        actual = f"actual {cost.actual:.3f}, " * (result.calibrated is not False)
        return f"{subject}, {kind}: {actual}minimum {cost.minimum:.3f}."

    if not (total := result.primary):
        return []
    sentences = [describe_cost(f"Cprimary of {name}", cost) for name, cost in total.sources.items()]
    return sentences if len(sentences) == 1 else [describe_cost("Cprimary", total), *sentences]
