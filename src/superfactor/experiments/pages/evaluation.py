"""The page of `eval` and `run`."""

from collections.abc import Sequence

from superfactor.errors import InvalidArgumentError
from superfactor.experiments.pages import evaluation_tables as tables
from superfactor.experiments.pages.formatting import (
    build_method_section,
    format_counts,
    format_percent,
    format_points,
    shorten_paths,
)
from superfactor.experiments.pages.ranking import plot_ranking
from superfactor.experiments.results.evaluation import EvaluationResult
from superfactor.report import score_plots
from superfactor.report.estimate_plots import Row
from superfactor.report.page import Page, Plot, Section
from superfactor.report.tables import Table

GLOSSARY = (
    "DCF is the expected cost of errors, scaled so that ignoring the scores costs 1. Cllr is the "
    "bits of uncertainty that the likelihood ratios leave, where 1 is no help. Their minimums are "
    "what the best threshold or calibration would give on these very trials."
)


def build_evaluation_page(result: EvaluationResult, extra: Sequence[Section] = ()) -> Page:
    if not result.overall:
        raise InvalidArgumentError("A report needs intervals. Evaluate again with intervals=True.")
    first, baseline = result.overall[0], result.overall[-1]
    blocks: list[str | Table] = []
    warnings = list(result.warnings)
    if eer := first.estimate():
        blocks.append(
            f"The equal error rate is {format_percent(eer)}, on {format_counts(first.counts)}"
        )
    else:
        warnings.append(
            f"There are {first.counts.withheld_reason} for intervals: "
            f"{format_counts(first.counts)} The figures "
            "describe this list alone, and say little about other speakers."
        )
    blocks += [
        tables.describe_calibration(result),
        tables.build_summary_table(result),
        *tables.describe_primary_cost(result),
    ]
    if baseline is not first:
        if change := first.estimate_difference(baseline):
            blocks.append(f"Against {result.names[1]}, the EER differs by {format_points(change)}.")
        blocks.append(tables.build_differences_table(result))
    sections = [Section("Results", blocks), Section("Errors and scores", _plot_scores(result))]
    if result.cells:
        sections.append(
            Section(
                "By condition", [*_plot_conditions(result), tables.build_conditions_table(result)]
            )
        )
    sections += [*extra, build_method_section(result.draw_count, result.speakers_note, GLOSSARY)]
    return Page(
        "Speaker verification report", result.describe_systems(), sections, shorten_paths(warnings)
    )


def _plot_scores(result: EvaluationResult) -> list[Plot]:
    pairs = zip(result.names, result.overall, strict=True)
    systems = {name: system.curves for name, system in pairs if system.curves}
    curves = systems[result.names[0]]
    counts = result.overall[0].counts
    raw = result.calibrated is False
    threshold = result.point.threshold
    label = "Natural-log likelihood ratio" if result.calibrated else "Raw score" if raw else "Score"
    owner_suffix = f" of {result.names[0]}" * (len(systems) > 1)
    calibration_note = " Scores are read as natural-log likelihood ratios." * (
        result.calibrated is None
    )
    plots = {
        "Detection error trade-off (DET). The EER is on the diagonal.": score_plots.plot_det(
            systems, counts.nontargets
        ),
        f"Score distributions{owner_suffix}.": score_plots.plot_distributions(
            curves, label, None if raw else threshold
        ),
    }
    if not raw:
        plots[f"Tippett plot{owner_suffix}.{calibration_note}"] = score_plots.plot_tippett(curves)
    bayes_caption = (
        f"Bayes error{owner_suffix}, with equal costs. Above 1, ignoring the scores is better."
    )
    plots[bayes_caption + calibration_note] = score_plots.plot_bayes_error(
        curves, threshold, actual=not raw
    )
    return [
        Plot(svg, f"{caption} {format_counts(counts)}", half=True) for caption, svg in plots.items()
    ]


def _plot_conditions(result: EvaluationResult) -> list[Plot]:
    plots = []
    for by in dict.fromkeys(cell.by for cell in result.cells):
        cells = [cell for cell in result.cells if cell.by == by]
        rows = [
            Row(cell.name, cell.systems[0].counts, [system.estimate() for system in cell.systems])
            for cell in cells
        ]
        direction = " (enrolment → test)" * (cells[0].enroll is not None)
        plots.append(plot_ranking(rows, result.names, 0, f"EER by {by}{direction}"))
    return plots
