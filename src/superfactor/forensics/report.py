"""The report of a case: its wording and its Tippett plot. The template is report/case_page.html."""

import inspect
import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from superfactor.evaluation.curves import Curves
from superfactor.forensics.conditions import TELEPHONE_START_HZ, Condition
from superfactor.forensics.results import CaseResult, FileSummary
from superfactor.forensics.validation import FOLD_COUNT
from superfactor.io.audio.channels import format_channel
from superfactor.io.outputs import PAGE, write_text
from superfactor.io.paths import PathLike
from superfactor.report.canvas import render_as_svg
from superfactor.report.page import render_template
from superfactor.report.score_plots import plot_tippett
from superfactor.report.support import SUPPORT_SCALE, format_ratio
from superfactor.report.text import format_count, format_list

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Samples this many decibels noisier than their file do not mirror it.
MAX_SNR_DEFICIT_DB = 10


def format_fraction(llr: float) -> str:
    """Return the likelihood ratio of `llr`, as in '340' or '1/25'."""
    return ("1/" if llr < 0 else "") + format_ratio(abs(llr))


def describe_ratio(result: CaseResult) -> str:
    """Return the meaning of the ratio in `result`, as a sentence."""
    assert result.llr is not None
    speakers = ["the known speaker", "another speaker from the relevant population"]
    favored, other = speakers if result.llr >= 0 else reversed(speakers)
    bound = " That is the most that the validation supports, and the ratio is bounded there."
    ratio = format_ratio(abs(result.llr))
    return (
        f"The evidence is {ratio} times more likely if the questioned speech is "
        f"of {favored} than if it is of {other}.{bound * result.bounded}"
    )


def describe_simulation(file: FileSummary) -> str:
    """Return what was simulated on the samples that mirror `file`, or '' if nothing was."""
    if not file.samples:
        return ""
    required = file.samples.required
    codec = "Opus at the bit rate of AMR" if _is_amr(required) else describe_codec(required)
    descriptions = {
        "bandwidth": f"a bandwidth of {required.bandwidth:,.0f} Hz",
        "high_pass": f"a high-pass filter at {required.low_cutoff:.0f} Hz",
        "noise": f"pink noise, to a signal-to-noise ratio of {required.snr:.0f} dB",
        "telephone_codecs": "one of several telephone codecs (G.711, G.726, Opus, MP3)",
        "codec": f"the codec {codec}",
    }
    counts = {str(effect): count for effect, count in file.samples.simulated.items()}
    return format_list(
        [
            f"{text} (on {'all' if counts[effect] == file.samples.count else counts[effect]})"
            for effect, text in descriptions.items()
            if effect in counts
        ]
    )


def _is_amr(condition: Condition) -> bool:
    return bool(condition.codec and condition.codec.name == "amr_nb")


def describe_codec(condition: Condition) -> str:
    if not (codec := condition.codec):
        return "unknown"
    return codec.name + (f" at {codec.kilobits} kbit/s" if codec.kilobits else "")


def describe_band(condition: Condition) -> str:
    has_filter = condition.narrowband and condition.low_cutoff >= TELEPHONE_START_HZ
    start = f"about {round(condition.low_cutoff, -1):.0f}" if has_filter else "up"
    band = "narrowband" if condition.narrowband else "wideband"
    return f"{band}, {start} to {condition.bandwidth:,.0f} Hz"


def format_ranges(ranges: Sequence[tuple[float, float]]) -> str:
    return ", ".join(f"{start:.2f}\u2013{end:.2f}" for start, end in ranges)


def list_scale_steps() -> list[tuple[str, str]]:
    """Return the range of ratios and the term of each step of ENFSI's scale, from the weakest."""
    terms = sorted(SUPPORT_SCALE, key=SUPPORT_SCALE.__getitem__)
    lows = [f"{SUPPORT_SCALE[term]:,}" for term in terms]
    ranges = [f"{low} to {high}" for low, high in pairwise(lows)]
    return [
        (f"under {lows[0]}", "inconclusive"),
        *zip([*ranges, f"over {lows[-1]}"], terms, strict=True),
    ]


@render_as_svg
def plot_case(curves: Curves, llr: float | None) -> Axes:
    """Return the validation's Tippett plot, with a line at the case's `llr` if there is one."""
    axes: Axes = inspect.unwrap(plot_tippett)(curves)
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.set_size_inches(7.4, 3.1)
    handles = list(axes.lines[:2])
    labels = ["Different speakers, at or above", "Same speaker, at or below"]
    if llr is not None:
        handles.append(axes.axvline(llr / math.log(10), color="black", linewidth=2))
        labels.append(f"This case: {format_fraction(llr)}")
    low, high = curves.misses.x[[0, -1]] / math.log(10)
    axes.set(xlim=(low - 0.15, high + 0.15), ylabel="Share of the trials (%)")
    axes.legend(handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return axes


def write_report(
    result: CaseResult,
    curves: Curves | None,
    path: PathLike,
    inputs: Sequence[Path],
    *,
    force: bool,
) -> None:
    known_count = len(result.known)
    names = [f"Known {index + 1}" if known_count > 1 else "Known" for index in range(known_count)]
    functions = (
        *(describe_ratio, describe_simulation, describe_codec, describe_band),
        *(format_fraction, format_ranges, format_channel, format_count, format_list),
    )
    html = render_template(
        "case_page.html",
        Path(path),
        result=result,
        files=list(zip(["Questioned", *names], [result.questioned, *result.known], strict=True)),
        plot=plot_case(curves, result.llr) if curves and result.validation.cllr else None,
        scale=list_scale_steps(),
        fold_count=FOLD_COUNT,
        max_snr_deficit=MAX_SNR_DEFICIT_DB,
        **{function.__name__: function for function in functions},
    )
    write_text(path, html, PAGE, inputs, force=force)
