"""The page of `compare`."""

from superfactor.evaluation.estimates import Estimate
from superfactor.experiments.pages.formatting import (
    NORM_NAMES,
    build_method_section,
    format_counts,
    format_percent,
    format_points,
)
from superfactor.experiments.results.comparison import ComparisonResult, ScorerResult
from superfactor.report import estimate_plots, tables
from superfactor.report.estimate_plots import Row
from superfactor.report.page import Page, Plot, Section
from superfactor.report.tables import (
    COUNT_COLUMNS,
    COUNT_KEYS,
    CellValue,
    Column,
    MissingValue,
    Table,
    get_count_values,
    to_cell_value,
)


def build_comparison_page(result: ComparisonResult) -> Page:
    rows = [
        Row(entry.name, result.counts, [entry.unnormalized.estimate(), entry.normalized.estimate()])
        for entry in result.scorers
    ]
    plot = Plot(
        estimate_plots.plot_error_rates(rows, ["Not normalised", "Normalised"]),
        "EER of each scorer.",
    )
    sections = [
        Section("Findings", [summarize_findings(result)]),
        Section("Scorers", [build_scorers_table(result), plot]),
    ]
    if result.sweep:
        sections.append(
            Section("Number of clusters", [*_plot_sweep(result), build_sweep_table(result)])
        )
    timing = (
        "Scores are raw, not likelihood ratios. Seconds are wall-clock time from statistics to "
        "both sets of scores, cohort included. The statistics were computed once, in "
        f"{result.statistics_seconds:.1f} s."
    )
    sections.append(build_method_section(result.draw_count, result.speakers_note, timing))
    return Page(
        "Scorers compared",
        f"Model: {result.model}. Data: {result.data}. {format_counts(result.counts)}",
        sections,
        result.warnings,
    )


def summarize_findings(result: ComparisonResult) -> list[str]:
    """Return summary sentences about the normalised results."""
    rates = {
        candidate: eer
        for candidate in [*result.scorers, *result.sweep]
        if (eer := candidate.normalized.estimate())
    }
    if not rates:
        return [
            f"There are {result.counts.withheld_reason} for any figure: "
            f"{format_counts(result.counts)}"
        ]

    def describe_difference(entry: ScorerResult, other: ScorerResult) -> list[str]:
        change = entry.normalized.estimate_difference(other.normalized)
        if entry is other or change is None:
            return []
        return [f"From {other.name} to {entry.name}, the EER changes by {format_points(change)}."]

    best = min(result.scorers, key=lambda candidate: rates[candidate].value)
    sentences = [
        f"The best scorer's normalised EER is {format_percent(rates[best])}, from {best.name}."
    ]
    sentences += describe_difference(best, result.scorers[0])
    if result.sweep:
        best_sweep = min(result.sweep, key=lambda candidate: rates[candidate].value)
        sentences.append(
            f"The lowest of the sweep is {format_percent(rates[best_sweep])}, from "
            f"{best_sweep.name}. It was picked on these trials, so it is slightly optimistic."
        )
        sentences += describe_difference(best_sweep, result.sweep[0]) + describe_difference(
            best_sweep, result.scorers[0]
        )
    return list(dict.fromkeys(sentences))


def build_scorers_table(result: ComparisonResult) -> Table:
    baseline = result.scorers[0]
    rows = [
        [entry.name, entry.norm, *_build_row(result, entry, baseline)] for entry in result.scorers
    ]
    caption = f"Each scorer without and with {NORM_NAMES[result.norm]}."
    if any(entry.norm != result.norm for entry in result.scorers):
        caption += " Scorer frames has T-norm, since a model file holds no frames."
    caption += (
        f" Differences are from {baseline.name}, both normalised. {format_counts(result.counts)}"
    )
    columns = [Column("scorer", "Scorer"), Column("norm", "Norm"), *_build_columns()]
    return Table("", caption, columns, rows, ["norm", *COUNT_KEYS])


def build_sweep_table(result: ComparisonResult) -> Table:
    first = result.sweep[0]
    rows = [
        [
            entry.scoring.clusters or 0,
            entry.scoring.covariance or "",
            *_build_row(result, entry, first),
        ]
        for entry in result.sweep
    ]
    caption = (
        "Superfactors. Differences are from the first row, both normalised. "
        f"{format_counts(result.counts)}"
    )
    columns = [Column("clusters", "Clusters", 0), Column("covariance", "Covariance")]
    return Table("clusters", caption, [*columns, *_build_columns()], rows, COUNT_KEYS)


def _build_columns() -> list[Column]:
    return [
        *COUNT_COLUMNS,
        Column("dimension", "Dimension", 0),
        tables.make_rate_column("eer_no_norm", "No norm EER"),
        tables.make_rate_column("eer", "Normalised EER"),
        tables.make_cost_column("min_dcf", "minDCF at 0.01"),
        tables.make_change_column("eer_norm_change", "Effect of norm, points"),
        tables.make_change_column("eer_change", "Difference, points"),
        Column("seconds", "Seconds", 1),
    ]


def _build_row(
    result: ComparisonResult, entry: ScorerResult, baseline: ScorerResult
) -> list[CellValue]:
    normalized = entry.normalized
    estimates = [
        entry.unnormalized.estimate(),
        normalized.estimate(),
        normalized.estimate("min_dcf"),
        normalized.estimate_difference(entry.unnormalized),
    ]
    change = None if entry is baseline else normalized.estimate_difference(baseline.normalized)
    return [
        *get_count_values(result.counts),
        entry.dimension,
        *(to_cell_value(estimate, result.counts) for estimate in estimates),
        change or MissingValue(""),
        entry.seconds,
    ]


def _plot_sweep(result: ComparisonResult) -> list[Plot]:
    estimates = [
        variant.estimate()
        for entry in result.sweep
        for variant in (entry.unnormalized, entry.normalized)
    ]
    linear = [entry for entry in result.scorers if entry.scoring.scorer == "linear"]
    estimates += [entry.unnormalized.estimate() for entry in linear]
    if not (upper_bounds := [rate.high for rate in estimates if rate]):
        return []
    plots = []
    for normalized, title in (False, NORM_NAMES["none"]), (True, NORM_NAMES[result.norm]):
        lines: dict[str, dict[int, Estimate]] = {}
        baselines = {}
        for entry in [*result.sweep, *linear]:
            rate = (entry.normalized if normalized else entry.unnormalized).estimate()
            if rate and entry.scoring.clusters:
                line = lines.setdefault(f"{entry.scoring.covariance} covariance", {})
                line[entry.scoring.clusters] = rate
            elif rate:
                baselines[entry.name] = rate
        caption = f"Superfactors with {title}. {format_counts(result.counts)}"
        plots.append(
            Plot(estimate_plots.plot_sweep(lines, baselines, max(upper_bounds)), caption, half=True)
        )
    return plots
