"""Plots of one or two systems' scores: DET, distributions, Tippett and Bayes error."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from superfactor.data import Floats
from superfactor.evaluation.curves import Band, Curves
from superfactor.report.canvas import (
    BLUE,
    COLORS,
    DASHES,
    GRAY,
    MARKERS,
    ORANGE,
    create_axes,
    render_as_svg,
)
from superfactor.report.text import shorten_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DET_TICKS = np.array([0.01, 0.1, 1, 5, 20, 50, 80])


@render_as_svg
def plot_det(systems: Mapping[str, Curves], nontarget_count: int) -> Axes:
    """Plot DET curves on normal-deviate axes, where Gaussian scores give a straight line."""

    def to_deviates(rates: Floats) -> Floats:
        return np.asarray(ndtri(np.clip(rates, 1e-7, 1 - 1e-7)))

    axes = create_axes()
    # Rates below 1 / `nontarget_count` cannot be measured, so the axes exclude them.
    limits = to_deviates(np.array([np.clip(1 / nontarget_count, 1e-4, 0.01), 0.9]))
    for index, curves in enumerate(systems.values()):
        band, color = curves.det, COLORS[index]
        warped = Band(*map(to_deviates, (band.x, band.y, band.low, band.high)))
        _draw_band(axes, warped, color, DASHES[index])
        # A curve that passes outside a corner would leave the plot blank.
        ends = np.interp(limits, warped.x, warped.y)
        if (below_limits := ends[0] <= limits[0]) or ends[1] >= limits[1]:
            corner, direction = (limits[0], 1) if below_limits else (limits[1], -1)
            axes.scatter(corner, corner, 40, color, marker=MARKERS[index], clip_on=False, zorder=3)
            axes.annotate(
                "Beyond this corner" if curves.minimum_cost.y.any() else "No errors",
                (corner, corner),
                (10 * direction, (10 + 13 * index) * direction),
                textcoords="offset points",
                ha="left" if below_limits else "right",
                color=color,
            )
    if len(systems) > 1:
        axes.legend(axes.lines, shorten_names(list(systems), 34), loc="upper right")
    axes.plot(limits, limits, color=GRAY, linewidth=0.7, linestyle=":")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_ticks(to_deviates(DET_TICKS / 100), [f"{tick:g}" for tick in DET_TICKS])
    axes.set(xlim=limits, ylim=limits, xlabel="False accepts (%)", ylabel="Misses (%)")
    return axes


@render_as_svg
def plot_distributions(curves: Curves, label: str, threshold: float | None) -> Axes:
    axes = create_axes()
    classes = (
        (curves.nontargets, ORANGE, "--", "Non-targets"),
        (curves.targets, BLUE, "-", "Targets"),
    )
    for fractions, color, dashes, name in classes:
        axes.stairs(100 * fractions, curves.bin_edges, fill=True, color=color, alpha=0.2)
        axes.stairs(100 * fractions, curves.bin_edges, color=color, linestyle=dashes, label=name)
    if threshold is not None and curves.bin_edges[0] < threshold < curves.bin_edges[-1]:
        axes.axvline(threshold, color=GRAY, linestyle=":", label="Threshold")
    axes.set(xlabel=label, ylabel="Share of the class (%)")
    return _add_top_legend(axes)


@render_as_svg
def plot_tippett(curves: Curves) -> Axes:
    axes = create_axes()
    for band, color, dashes, name in (
        (curves.false_accepts, ORANGE, "--", "Non-targets at or above"),
        (curves.misses, BLUE, "-", "Targets at or below"),
    ):
        percent = Band(band.x / np.log(10), 100 * band.y, 100 * band.low, 100 * band.high)
        _draw_band(axes, percent, color, dashes, name)
    low, high = curves.bin_edges[[0, -1]] / np.log(10)
    if low < 0 < high:
        axes.axvline(0, color=GRAY, linewidth=0.7)
    axes.set(xlim=(low, high), xlabel="log₁₀ likelihood ratio", ylabel="Share of the class (%)")
    return _add_top_legend(axes)


@render_as_svg
def plot_bayes_error(curves: Curves, threshold: float, actual: bool) -> Axes:
    """Plot the Bayes error. The gap between actual and minimum cost is the calibration loss."""
    axes = create_axes()
    if actual:
        _draw_band(axes, curves.actual_cost, ORANGE, "-", "Actual")
    _draw_band(axes, curves.minimum_cost, BLUE, "--", "Minimum")
    axes.axhline(1, color=GRAY, linewidth=0.7)
    axes.axvline(-threshold, color=GRAY, linestyle=":", label="Operating point")
    axes.set(ylim=(0, 1.3), xlabel="Prior log odds", ylabel="Normalised detection cost")
    return _add_top_legend(axes)


def _draw_band(axes: Axes, band: Band, color: str, dashes: str, label: str | None = None) -> None:
    axes.fill_between(band.x, band.low, band.high, color=color, alpha=0.16, linewidth=0)
    axes.plot(band.x, band.y, color=color, linestyle=dashes, label=label)


def _add_top_legend(axes: Axes) -> Axes:
    axes.legend(
        loc="lower center", bbox_to_anchor=(0.46, 1), ncols=3, columnspacing=1, fontsize=8.5
    )
    return axes
