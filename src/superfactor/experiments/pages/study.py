"""The page of `study`."""

from superfactor.evaluation.estimates import TOLERANCE, Estimate
from superfactor.experiments.pages import formatting
from superfactor.experiments.pages.formatting import format_counts, format_percent, format_points
from superfactor.experiments.pages.ranking import plot_ranking
from superfactor.experiments.results.study import (
    MATCHED,
    CompensationEffect,
    StudyCell,
    StudyResult,
)
from superfactor.report import estimate_plots, tables
from superfactor.report.estimate_plots import Row
from superfactor.report.page import Page, Plot, Section
from superfactor.report.tables import (
    COUNT_COLUMNS,
    CellValue,
    Column,
    MissingValue,
    Table,
    get_count_values,
    to_cell_value,
)
from superfactor.report.text import format_count, format_list

SERIES = ("Without compensation", "With compensation")
EFFECT_COLUMNS = (
    *COUNT_COLUMNS,
    tables.make_rate_column("eer_before", "EER before"),
    tables.make_rate_column("eer_after", "EER after"),
    tables.make_change_column("eer_change", "Change, points"),
    Column("reduction", "Reduction %", 1, percent=True, interval=True),
)


def build_study_page(study: StudyResult) -> Page:
    norm = formatting.NORM_NAMES[study.scoring.norm or "none"]
    scorer = f"Scores are raw, from scorer {study.scoring.scorer} with {norm}."
    rules = [
        *study.protocol.rules,
        "A cell holds the trials with its enrolment and test conditions, so impostors are tested "
        "in the same condition as targets. Each cell has its own threshold.",
        "Mirrored cells hold the same pairs of recordings, so the findings count them once, as a "
        "pair of conditions (↔) with the mean of their two EERs.",
        f"{scorer} Before and after differ only in whether the session is removed.",
    ]
    sections = [
        Section("Findings", [summarize_findings(study), build_groups_table(study)]),
        Section("Enrolment against test condition", _plot_heat_maps(study)),
        Section(
            "Matched and mismatched conditions", [_plot_kind(study, kind) for kind in study.kinds]
        ),
        *(_build_reduction_sections(study) if study.compensates else []),
        Section("Every cell", [build_cells_table(study)]),
        Section("Trials", [rules]),
        *formatting.build_skipped_sections(study.skipped),
        formatting.build_method_section(
            study.draw_count, "The speakers are those that the manifest names."
        ),
    ]
    data = f"{study.data}, by {format_list(study.by)}"
    subtitle = f"Model: {study.model}. Data: {data}. {format_counts(study.overall.counts)}"
    warnings = [*study.warnings, *list_design_warnings(study)]
    return Page("Conditions and session compensation", subtitle, sections, warnings)


def list_design_warnings(study: StudyResult) -> list[str]:
    """Return the caveats about the trials and the model, as opposed to the recordings."""
    compensation_warning = (
        "This model has no session compensation, so the figures before and after it are the same. "
        "`superfactor adapt` can learn one from other speakers."
    )
    return [
        *study.protocol.warnings,
        *[compensation_warning] * (not study.compensates),
    ]


def summarize_findings(study: StudyResult) -> list[str]:
    """Return summary sentences, counting each unordered pair of conditions once."""
    sentences, overall = [], study.overall
    before, after, change = overall.before.estimate(), overall.after.estimate(), overall.change
    if before and not study.compensates:
        sentences.append(f"Over all trials, the EER is {format_percent(before)}.")
    elif before and after and change:
        sentences.append(
            f"Over all trials, compensation takes the EER from {format_percent(before)} to "
            f"{format_percent(after)}: {format_points(change)}."
        )
    rates = {pair: rate for pair in study.pairs if (rate := pair.after.estimate())}
    ranked = sorted(rates, key=lambda pair: -rates[pair].value)
    worse = [pair for pair in ranked[:3] if rates[pair].value > rates[ranked[-1]].value + TOLERANCE]
    if worse:
        *worst, best = (
            f"{study.format_cell_name(pair, '↔')} at {format_percent(rates[pair])}"
            for pair in [*worse, ranked[-1]]
        )
        sentences.append(
            f"With {'compensation and ' * study.compensates}both directions averaged, the EER is "
            f"worst in {format_list(worst)}. It is best in {best}."
        )
    groups = study.groups
    for kind, group in groups.items():
        if (
            MATCHED in groups
            and kind != MATCHED
            and (gap := group.after.estimate_difference(groups[MATCHED].after))
        ):
            sentences.append(
                f"With {kind}, the mean EER differs from the matched one by {format_points(gap)}."
            )
    changes = {pair: change for pair in study.pairs if (change := pair.change)}
    for verb, sign in (("helps", -1), ("hurts", 1)) if changes and study.compensates else ():
        pairs = [
            pair for pair, delta in changes.items() if delta.significant and sign * delta.value > 0
        ]
        proportion = f"{len(pairs)} of {format_count(len(changes), 'pair')} of conditions"
        sentence = f"Compensation {verb} significantly in {proportion}"
        if pairs:
            largest = max(pairs, key=lambda pair: abs(changes[pair].value))
            sentence += (
                f", most in {study.format_cell_name(largest, '↔')}: "
                f"{format_points(changes[largest])}"
            )
        sentences.append(f"{sentence}.")
    if study.compensates and study.correlation:
        sentences.append(_describe_correlation(study.correlation))
    pair_count = sum(cell.enroll <= cell.test for cell in study.cells)
    if withheld := pair_count - len(study.pairs):
        proportion = f"{withheld} of {format_count(pair_count, 'pair')} of conditions"
        sentences.append(f"Too few trials or speakers for a figure: {proportion}.")
    return sentences


def build_groups_table(study: StudyResult) -> Table:
    effects = {"all trials, pooled": study.overall} | study.groups
    rows = [[name, *_build_table_row(effect)] for name, effect in effects.items()]
    caption = "Before and after compensation. Each kind of cell gives the mean of its cells' EERs."
    return Table("groups", caption, [Column("group", "Cells"), *EFFECT_COLUMNS], rows)


def build_cells_table(study: StudyResult) -> Table:
    text_columns = Column("enroll", "Enrolment"), Column("test", "Test")
    rows = [
        [
            study.conditions[cell.enroll],
            study.conditions[cell.test],
            *_build_table_row(cell),
            cell.kind,
        ]
        for cell in study.cells
    ]
    caption = "Each ordered pair of conditions. A negative change means that compensation helps."
    return Table(
        "", caption, [*text_columns, *EFFECT_COLUMNS, Column("kind", "Kind")], rows, hidden=["kind"]
    )


def _build_table_row(effect: CompensationEffect) -> list[CellValue]:
    counts, gain = effect.counts, effect.reduction
    return [
        *get_count_values(counts),
        to_cell_value(effect.before.estimate(), counts),
        effect.after.estimate() or MissingValue(""),
        effect.change or MissingValue(""),
        gain.estimate
        if gain
        else MissingValue("" if counts.withheld_reason else "no errors before"),
    ]


def _build_plot_row(study: StudyResult, cell: StudyCell) -> Row:
    return Row(
        study.format_cell_name(cell), cell.counts, [cell.before.estimate(), cell.after.estimate()]
    )


def _plot_heat_maps(study: StudyResult) -> list[Plot]:
    cells = {(cell.enroll, cell.test): _build_plot_row(study, cell) for cell in study.cells}
    return [
        Plot(
            estimate_plots.plot_heat_map(study.conditions, cells, index),
            f"EER {name.lower()}. The table of cells has their intervals and counts. "
            "Grey cells have no figure.",
        )
        for index, name in enumerate(SERIES[: 1 + study.compensates])
    ]


def _plot_kind(study: StudyResult, kind: str) -> Plot:
    rows = [_build_plot_row(study, cell) for cell in study.cells if cell.kind == kind]
    return plot_ranking(rows, SERIES, 1, f"{kind[0].upper()}{kind[1:]} (enrolment → test)")


def _build_reduction_sections(study: StudyResult) -> list[Section]:
    groups: dict[str, list[tuple[Estimate, Estimate]]] = {}
    for cell in study.pairs:
        if (gain := cell.reduction) and (before := cell.before.estimate()):
            groups.setdefault(cell.kind, []).append((before, gain.estimate))
    if not groups:
        return []
    caption = "Each point is a pair of conditions, with both directions averaged. "
    caption += (
        _describe_correlation(r) if (r := study.correlation) else "The pairs give no correlation."
    )
    caption += (
        " Read it with care: chance in the EER before moves both axes, and a pair with few errors "
        "can have an extreme reduction."
    )
    return [
        Section("Gain against difficulty", [Plot(estimate_plots.plot_reductions(groups), caption)])
    ]


def _describe_correlation(r: Estimate) -> str:
    text = Column("", "", 2, signed=True).format_text(r)
    return f"Across pairs, the EER before and its relative reduction have a correlation of {text}."
