import csv
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from superfactor.errors import SuperfactorError
from superfactor.evaluation.estimates import Estimate
from superfactor.evaluation.intervals import Counts
from superfactor.io.escaping import escape_cell
from superfactor.report import estimate_plots, tables
from superfactor.report.estimate_plots import Row
from superfactor.report.page import Page, Plot, Section
from superfactor.report.tables import COUNT_COLUMNS, Column, MissingValue, Table
from superfactor.report.text import shorten_names

UNSAFE_NAMES = ["</svg><script>x</script>", "$x^{$ & \\frac", "=1+1", "a\tb\x1b\u202e", "名" * 300]
RATE = Estimate(0.1, 0.05, 0.2)


def make_table(names):
    columns = [
        Column("name", "Name"),
        *COUNT_COLUMNS,
        tables.make_change_column("change", "Change"),
    ]
    rows = [[name, 1000, 2, 3, RATE] for name in names]
    return Table(
        "", "Caption.", columns, [*rows, ["small", 1, 2, 3, MissingValue("too few trials")]]
    )


class TagCollector(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names = set()
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)


def test_page_escapes_names_and_is_self_contained():
    rows = [Row(name, Counts(50, 500, 9), [RATE, None]) for name in UNSAFE_NAMES]
    plots = [
        estimate_plots.plot_error_rates(rows, UNSAFE_NAMES[:2]),
        estimate_plots.plot_heat_map(
            UNSAFE_NAMES, {(index, 0): row for index, row in enumerate(rows)}, 0
        ),
        estimate_plots.plot_reductions({name: [(RATE, RATE)] for name in UNSAFE_NAMES}),
    ]
    blocks = [
        UNSAFE_NAMES[0],
        UNSAFE_NAMES,
        make_table(UNSAFE_NAMES),
        *(Plot(svg, UNSAFE_NAMES[0]) for svg in plots),
    ]
    html = Page(
        UNSAFE_NAMES[0], UNSAFE_NAMES[0], [Section(UNSAFE_NAMES[0], blocks)], UNSAFE_NAMES
    ).to_html()
    assert not TagCollector(html).names & {"script", "link", "img", "iframe"}
    assert html.count("<svg") == html.count("</svg>") == 6
    assert all("$x^{$ &amp; \\frac" in svg for svg in plots)
    assert not re.search("https?:|[\x1b\u202e]", html)


def test_tsv_stores_fractions_and_escapes_formulas(tmp_path):
    Page("", "", [Section("", [make_table(UNSAFE_NAMES)])]).write_files(tmp_path / "page.html")
    with (tmp_path / "page.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert list(rows[2].values()) == ["'=1+1", "1000", "2", "3", "0.1", "0.05", "0.2", "yes"]
    assert len(rows) == len(UNSAFE_NAMES) + 1
    assert rows[-1]["change"] == rows[-1]["change_significant"] == ""


def test_page_overwrites_its_table_but_not_a_manifest(tmp_path):
    page = Page("", "", [Section("", [make_table([])])])
    page.write_files(tmp_path / "page.html")
    page.write_files(tmp_path / "page.html")
    (tmp_path / "recordings.tsv").write_text("id\tpath\n")
    with pytest.raises(SuperfactorError, match="would be lost"):
        page.write_files(tmp_path / "recordings.html")
    with pytest.raises(SuperfactorError, match=r"ends in \.html"):
        page.write_files(tmp_path / "scores.txt")
    assert (tmp_path / "recordings.tsv").read_text() == "id\tpath\n"


def test_column_adds_digits_to_narrow_intervals():
    column = tables.make_rate_column("eer", "EER")
    assert column.format_text(Estimate(0, 0, 3e-5)) == "0.000 (0.000 to 0.003)"
    assert column.format_text(RATE) == "10.00 (5.00 to 20.00)"


@given(st.text())
def test_escape_cell_returns_single_non_formula_field(text):
    (field,) = next(csv.reader([f"{escape_cell(text)}\tend"], delimiter="\t"))[:-1]
    assert field == escape_cell(text)
    assert not field.lstrip().startswith(("=", "@"))


def test_shorten_names_preserves_distinctness():
    labels = shorten_names([f"{'a' * 40}{middle}{'z' * 40}" for middle in "1231"])
    assert len(set(labels)) == 3
    assert labels[0] == labels[3]
    assert max(map(len, labels)) < 30
