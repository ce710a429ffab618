"""Escaping of user text, so that it is never a terminal's control code or a spreadsheet formula."""

import re

#: Control characters, those that reorder the text around them, and those that XML forbids.
UNPRINTABLE = re.compile(
    "[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
NUMBER = re.compile(r"[-+]?\d+\.?\d*")
#: Text that could be a formula, after any apostrophes, so that adding one can be reversed.
FORMULA = re.compile(r"""'*\s*[-=+@"]""")


def escape_unprintable(text: str) -> str:
    """Escape the characters of `text` that would break a line, a terminal or a page."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_formula(text: str) -> str:
    """Return `text`, prefixed with an apostrophe if a spreadsheet could take it for a formula."""
    return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def escape_cell(text: str) -> str:
    """Return `text` as a spreadsheet cell that is printable and is no formula."""
    return escape_formula(escape_unprintable(text))


def unescape_formula(cell: str) -> str:
    """Return `cell` without the apostrophe that `escape_formula` adds.

    >>> unescape_formula(escape_formula("+4420.wav")), unescape_formula("'t Hart")
    ('+4420.wav', "'t Hart")
    """
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
