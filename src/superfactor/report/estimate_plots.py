"""Plots of estimates with intervals: by row, by pair of conditions, and against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from superfactor.data import Floats
from superfactor.evaluation.estimates import Estimate
from superfactor.evaluation.intervals import Counts
from superfactor.report import tables
from superfactor.report.canvas import (
    COLORS,
    DASHES,
    FULL_WIDTH,
    GRAY,
    HALF_SIZE,
    MARKERS,
    create_axes,
    render_as_svg,
    render_responsive_svg,
)
from superfactor.report.text import shorten_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A larger heat map has no room for numbers in its cells.
MAX_ANNOTATED_SIZE = 9


@dataclass(frozen=True)
class Row:
    """A label, and one rate for each series."""

    label: str
    counts: Counts
    rates: Sequence[Estimate | None]


@render_responsive_svg
def plot_error_rates(width: float, rows: Sequence[Row], series: Sequence[str]) -> Axes:
    """Plot the EERs of `rows` on a vertical category axis, which fits long labels."""
    is_narrow = width < FULL_WIDTH
    row_height = (0.2 + 0.06 * len(series)) * (1.6 if is_narrow else 1)
    axes = create_axes((width, 0.95 + len(rows) * row_height))
    handles = []
    for series_index in range(len(series)):
        rates = {
            row_index: rate
            for row_index, row in enumerate(rows)
            if (rate := row.rates[series_index])
        }
        values, errors = _to_error_bars(list(rates.values()))
        heights = np.array(list(rates)) + (0.2 if is_narrow else 0.3) * (
            series_index - (len(series) - 1) / 2
        )
        style = {"color": COLORS[series_index], "marker": MARKERS[series_index], "markersize": 4.5}
        handles.append(axes.errorbar(values, heights, xerr=errors, linestyle="", lw=1.2, **style))  # type: ignore[arg-type]
    transform = axes.get_yaxis_transform()
    for row_index, row in enumerate(rows):
        trials = f"{row.counts.targets:,} / {row.counts.nontargets:,}"
        axes.text(1.015, row_index, trials, transform=transform, va="center", size=8, color=GRAY)
        if reason := row.counts.withheld_reason:
            axes.text(0.01, row_index, reason, transform=transform, va="center", size=8, color=GRAY)
    axes.text(1.015, 1, "Targets /\nnon-targets", transform=axes.transAxes, size=8, color=GRAY)
    labels = shorten_names([row.label for row in rows], 40 if is_narrow else 54)
    if is_narrow:  # Each label goes above its row, so that the bars keep the whole width.
        for row_index, label in enumerate(labels):
            axes.text(0.01, row_index - 0.27, label, transform=transform, size=8.5, in_layout=False)
        axes.set_yticks([])
    else:
        axes.set_yticks(range(len(rows)), labels)
    axes.set(xlim=(0, None), ylim=(len(rows) - 0.4, -0.7), xlabel="EER (%)")
    if len(series) > 1:
        axes.legend(
            handles,
            shorten_names(series),
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=1 if is_narrow else 2,
        )
    return axes


@render_responsive_svg
def plot_heat_map(
    width: float, names: Sequence[str], cells: Mapping[tuple[int, int], Row], series: int
) -> Axes:
    """Plot the EER of `series` for each (enrolment, test) pair, on a scale shared by all series."""
    size = len(names)
    is_narrow = width < FULL_WIDTH
    labels = shorten_names(names, 12 if is_narrow else 22)
    rotated = max(map(len, labels)) * size > (30 if is_narrow else 70)
    axes = create_axes((width, min(1.2 + 0.62 * size, 4.4 if is_narrow else 8) + rotated))
    percentages = [100 * rate.value for row in cells.values() for rate in row.rates if rate]
    max_percent = max([*percentages, 1])
    values = np.full((size, size), np.nan)
    for (y, x), row in cells.items():
        if rate := row.rates[series]:
            values[y, x] = 100 * rate.value
        if size <= MAX_ANNOTATED_SIZE:
            color = "white" if rate and 100 * rate.value > 0.62 * max_percent else "black"
            if not is_narrow:
                _annotate_cell(axes, x, y, row.counts, rate, color)
            elif rate:
                axes.text(
                    x, y, f"{100 * rate.value:.1f}", ha="center", va="center", size=8.5, color=color
                )
    cell_bounds = np.arange(size + 1) - 0.5
    axes.grid(False)
    mesh = axes.pcolormesh(
        cell_bounds, cell_bounds, values, cmap="Blues", vmin=0, vmax=max_percent, ec="white", lw=1
    )
    axes.figure.colorbar(
        mesh,
        label="EER (%)",
        aspect=8 + 3 * size,
        pad=0.02,
        location="top" if is_narrow else "right",
    )
    axes.set_facecolor("#eeeeee")
    axes.set_xticks(
        range(size),
        labels,
        rotation=(60 if is_narrow else 35) * rotated,
        ha="right" if rotated else "center",
    )
    axes.set_yticks(range(size), labels)
    axes.set(ylim=(size - 0.5, -0.5), xlabel="Test", ylabel="Enrolment")
    return axes


def _annotate_cell(
    axes: Axes, x: int, y: int, counts: Counts, rate: Estimate | None, color: str
) -> None:
    number, interval, reason = tables.make_rate_column("", "", 1).format_parts(
        tables.to_cell_value(rate, counts)
    )
    detail = f"{interval or reason}\n{counts.targets:,} / {counts.nontargets:,}"
    axes.text(x, y, detail, ha="center", va="top", size=7, color=color)
    axes.text(x, y - 0.03, number, ha="center", va="bottom", color=color)


@render_responsive_svg
def plot_reductions(
    width: float, groups: Mapping[str, Sequence[tuple[Estimate, Estimate]]]
) -> Axes:
    """Plot each pair's relative error reduction against its baseline EER."""
    axes = create_axes((width, 4.6))
    handles = []
    for index, points in enumerate(groups.values()):
        (x, x_errors), (y, y_errors) = (
            _to_error_bars(estimates) for estimates in zip(*points, strict=True)
        )
        color, marker = COLORS[index % len(COLORS)], MARKERS[index % len(MARKERS)]
        axes.errorbar(x, y, y_errors, x_errors, "none", ecolor=color, alpha=0.25, linewidth=0.8)
        handles.append(axes.scatter(x, y, 26, color, marker=marker, zorder=3))
    axes.axhline(0, color=GRAY, linewidth=0.8)
    # A ratio's interval can reach thousands of percent, and would flatten the points.
    lowest = min(100 * gain.value for points in groups.values() for _, gain in points)
    bottom, top = axes.get_ylim()
    axes.set_ylim(max(bottom, 1.05 * min(lowest, 0) - 50), min(top, 105))
    axes.set(xlabel="EER without compensation (%)", ylabel="Relative reduction in EER (%)")
    labels = shorten_names(list(groups))
    if width < FULL_WIDTH:
        axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1))
    else:
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return axes


@render_as_svg
def plot_sweep(
    lines: Mapping[str, Mapping[int, Estimate]], baselines: Mapping[str, Estimate], max_rate: float
) -> Axes:
    """Plot EER against the cluster count, with `baselines` as lines, up to `max_rate`."""
    axes = create_axes((HALF_SIZE[0], 4.3))
    for index, (name, line) in enumerate(lines.items()):
        values, errors = _to_error_bars(list(line.values()))
        x = np.log2(list(line)) + 0.1 * (index - (len(lines) - 1) / 2)
        axes.errorbar(x, values, errors, fmt="none", ecolor=COLORS[index], alpha=0.4, linewidth=1)
        axes.plot(x, values, color=COLORS[index], marker=MARKERS[index], ms=4.5, label=name)
    for dashes, (name, rate) in zip(DASHES[1:], baselines.items(), strict=False):
        axes.axhline(100 * rate.value, color=GRAY, linestyle=dashes, linewidth=1, label=name)
    clusters = sorted({count for line in lines.values() for count in line})
    axes.set_xticks(np.log2(clusters), map(str, clusters), size=8.5)
    axes.set(ylim=(0, 105 * max_rate), xlabel="Clusters", ylabel="EER (%)")
    axes.legend(loc="lower center", bbox_to_anchor=(0.46, 1), ncols=2, fontsize=8.5)
    return axes


def _to_error_bars(estimates: Sequence[Estimate]) -> tuple[Floats, Floats]:
    """Return the values in percent, and the lengths of their lower and upper error bars."""
    table = np.array(
        [(estimate.value, estimate.low, estimate.high) for estimate in estimates]
    ).reshape(-1, 3)
    values, low, high = 100 * table.T
    return values, np.array([values - low, high - values])
