"""The plot of conditions from worst to best, which `eval` and `study` share."""

from collections.abc import Sequence

from superfactor.report.estimate_plots import Row, plot_error_rates
from superfactor.report.page import Plot

#: A plot with more rows exceeds a printed page. The tables list every row.
MAX_PLOTTED_ROWS = 32


def plot_ranking(rows: Sequence[Row], series: Sequence[str], sort_index: int, subject: str) -> Plot:
    """Plot `rows` by descending rate of series `sort_index`, with rows that have no rate last."""
    ranked = sorted(rows, key=lambda row: -rate.value if (rate := row.rates[sort_index]) else 1)
    caption = f"{subject}, worst first."
    if len(rows) > MAX_PLOTTED_ROWS:
        caption += f" Only the first {MAX_PLOTTED_ROWS} of {len(rows):,} are drawn."
    return Plot(plot_error_rates(ranked[:MAX_PLOTTED_ROWS], series), caption)
