"""Markdown tables, printed a row at a time."""


def format_seconds(timing):
    value = timing.seconds
    return (
        f"{1000 * value:.3g} ms"
        if value < 0.9995
        else f"{value:.3g} s"
        if value < 100
        else f"{value:,.0f} s"
    )


def format_megabytes(timing):
    return f"{timing.memory / 1e6:,.0f} MB"


class TablePrinter:
    """Starts a new table whenever the columns change."""

    def __init__(self):
        self.columns = None

    def print_row(self, row):
        if list(row) != self.columns:
            self.columns = list(row)
            print(f"\n{_format_line(row)}\n{_format_line(['---'] * len(row))}")
        print(_format_line(row.values()), flush=True)


def _format_line(cells):
    return f"| {' | '.join(map(str, cells))} |"
