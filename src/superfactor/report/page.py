"""A report: one self-contained HTML file, with its tables alongside as TSV files."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path

from superfactor.errors import InvalidArgumentError
from superfactor.io.escaping import escape_unprintable
from superfactor.io.outputs import PAGE, TABLE, FileFormat, check_outputs, write_text
from superfactor.io.paths import PathLike, require_path
from superfactor.report.tables import Table


@dataclass(frozen=True)
class Plot:
    """A plot. `svg` is the only markup that is not escaped. `half` makes it half the page wide."""

    svg: str
    caption: str
    half: bool = False


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs (strings), bulleted lists, tables and plots."""

    heading: str
    blocks: Sequence[str | list[str] | Table | Plot]


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]
    #: Caveats about the results, shown in a box at the top.
    warnings: Sequence[str] = ()

    def to_html(self, path: Path = Path("report.html")) -> str:
        """Return the HTML of the page, naming its TSV files after `path`."""
        return render_template("page.html", path, page=self)

    def write_files(self, path: PathLike, *, force: bool = False) -> None:
        """Write PAGE.html, its main table as PAGE.tsv, and the others as PAGE.NAME.tsv."""
        blocks = (block for section in self.sections for block in section.blocks)
        tables = [block for block in blocks if isinstance(block, Table)]
        files = list_page_files(path, [table.name for table in tables])
        check_outputs(files, force=force)
        texts = [self.to_html(Path(path)), *(table.to_tsv() for table in tables)]
        for (file, format), text in zip(files, texts, strict=True):
            write_text(file, text, format, force=force)


def read_resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def compute_csp_hash(source: str) -> str:
    """Return the source expression by which a content security policy allows inline `source`."""
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def render_template(template: str, path: Path, **values: object) -> str:
    """Render `template` for a page to be saved at `path`, with `values` escaped."""
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = escape_unprintable
    environment.filters["tsv_name"] = lambda table: get_table_path(path, table.name).name
    environment.tests["plot"] = lambda block: isinstance(block, Plot)
    environment.tests["table"] = lambda block: isinstance(block, Table)
    version = metadata.version("superfactor")
    return environment.from_string(read_resource(template)).render(
        values, path=path, version=version
    )


def get_table_path(page: Path, name: str = "") -> Path:
    return page.with_suffix(f".{name}.tsv" if name else ".tsv")


def list_page_files(path: PathLike, tables: Sequence[str]) -> list[tuple[Path, FileFormat]]:
    """Return the path and format of the page at `path`, and then those of its `tables`."""
    require_path(path, "the path of a page to write")
    if (path := Path(path)).suffix.lower() not in (".html", ".htm"):
        raise InvalidArgumentError(f"{path} would be a web page. Give a name that ends in .html.")
    return [(path, PAGE), *((get_table_path(path, name), TABLE) for name in tables)]


def check_page_path(
    path: PathLike,
    tables: Sequence[str],
    inputs: Sequence[PathLike | None] = (),
    *,
    force: bool = False,
) -> None:
    """Raise an error if writing the page at `path` or its `tables` would fail or lose data."""
    check_outputs(list_page_files(path, tables), inputs, force=force)
