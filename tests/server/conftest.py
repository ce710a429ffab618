import shutil
from pathlib import Path

import pytest
from browser import browser, page  # noqa: F401
from serving import open_client

import superfactor as sf

TRANSCRIPT = """1
00:00:01,000 --> 00:00:04,000
The harbour was <b>closed</b> on Monday.

2
00:00:07,000 --> 00:00:11,000
Nobody told the ferry.
"""


@pytest.fixture(scope="session")
def indexed_directory(example_directory, tmp_path_factory):
    """The recordings of `workspace`, and voices.db with `archive` and a transcript indexed."""
    directory = tmp_path_factory.mktemp("indexed")
    for path in example_directory.glob("*.wav"):
        shutil.copy(path, directory)
    shutil.copytree(example_directory / "archive", directory / "archive")
    (directory / "archive/monday.srt").write_text(TRANSCRIPT)
    sf.Archive(directory / "voices.db", "bundled").index(directory / "archive", jobs=1)
    return directory


@pytest.fixture
def server_directory(indexed_directory, tmp_path, monkeypatch):
    """Make a copy of `indexed_directory` the working directory."""
    monkeypatch.chdir(shutil.copytree(indexed_directory, tmp_path / "server"))
    return Path.cwd()


@pytest.fixture
def client(server_directory):
    with open_client(directories=["archive"]) as client:
        yield client
