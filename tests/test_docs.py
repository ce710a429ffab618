"""The documentation's examples run, its other commands parse, and its links resolve.

Each page starts in a new copy of the fixture `workspace`, with `archive` renamed to `recordings`.
Its blocks run in order and share their variables. Every `python` block runs, and in the README so
does each line of an `sh` block that begins with `superfactor`, apart from `superfactor download`.

To leave out a block that needs a cluster, the network or a large corpus, put a comment that says
why on the line before it:

    <!-- not run: needs a cluster -->
"""

import re
import shlex
import socket
from pathlib import Path

import pytest

from superfactor.cli import create_app, main

CHECKOUT = Path(__file__).resolve().parents[1]
BLOCK_PATTERN = re.compile(
    r"(?P<skip_reason><!-- not run: [^\n]+ -->\s*?)?"
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^ *```",
    re.MULTILINE | re.DOTALL,
)
COMMAND_PATTERN = re.compile(r"^superfactor (?!download\b)(.*)", re.MULTILINE)


def extract_examples(markdown, *, commands):
    """Yield each example's line number, and its Python source or command arguments."""
    for block in BLOCK_PATTERN.finditer(markdown):
        line = markdown.count("\n", 0, block.start("text")) + 1
        text = re.sub(f"(?m)^{block['indent']}", "", block["text"])
        if block["skip_reason"]:
            continue
        if block["language"] == "python":
            yield line, text
        elif block["language"] == "sh" and commands:
            for arguments in COMMAND_PATTERN.findall(text.replace("\\\n", " ")):
                yield line, shlex.split(arguments, comments=True)


PAGES = {
    page.name: list(extract_examples(page.read_text("utf-8"), commands=page.name == "README.md"))
    for page in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))
}


@pytest.mark.parametrize("page", [name for name in PAGES if PAGES[name] or name == "README.md"])
def test_documentation_examples_run(page, workspace, monkeypatch):
    remedy = "needs the network. Mark it: <!-- not run: REASON -->"
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail(f"{page} {remedy}"))
    assert PAGES[page]
    Path("archive").rename("recordings")
    variables = {}
    for line, example in PAGES[page]:
        assert "://" not in str(example), f"{page}:{line} {remedy}"
        if isinstance(example, str):
            exec(compile("\n" * (line - 1) + example, page, "exec"), variables)
        else:
            assert main(example) == 0, f"{page}:{line}: superfactor {shlex.join(example)}"


def test_documented_commands_parse():
    text = "".join(page.read_text("utf-8") for page in CHECKOUT.glob("docs/*.md"))
    # A line with square brackets is a synopsis.
    commands = re.findall(r"(?m)^ *superfactor ([^\n\[]*)$", text.replace("\\\n", " "))
    assert commands
    for command in commands:
        create_app().parse_args(shlex.split(command, comments=True), exit_on_error=False)


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK_PATTERN.sub("", page.read_text("utf-8")))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_documentation_links_resolve():
    broken_links = []
    for page in *CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"):
        for file, anchor in re.findall(r"]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {file}#{anchor}")
    assert broken_links == []


def test_extract_examples_skips_only_marked_blocks():
    markdown = (
        "<!-- not run: needs a cluster -->\n\n```python\nfirst\n```\n"
        "- Then:\n  ```python\n  second\n  ```\n"
        "```text\nsuperfactor said\n```\n"
        "```sh\npip install .\nsuperfactor download\nsuperfactor info \\\n  'a b'  # Why.\n```\n"
    )
    assert list(extract_examples(markdown, commands=True)) == [
        (8, "second\n"),
        (14, ["info", "a b"]),
    ]
