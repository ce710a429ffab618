"""The networks that `download` installs. One TOML file in this directory describes each."""

import posixpath
import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

#: The entry that is the model `neural`, and the entry that diarisation segments with.
NEURAL, SEGMENTATION = "neural", "segmentation"
REPOSITORY_PATTERN = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+))?")


@dataclass(frozen=True)
class NetworkOrigin:
    """The identity of a network, as stored in a model file. It contains no local path."""

    #: A bare file name, or `owner/repository:file`.
    name: str
    checksum: str
    #: The repository's commit, so that a later upload does not break the model.
    revision: str = ""
    #: The name of a registry entry, for which any installed export of its weights serves.
    entry_name: str = ""

    def __post_init__(self) -> None:
        # The checksum becomes a file name, and may come from an untrusted model.
        if not re.fullmatch("[0-9a-f]{64}", self.checksum):
            raise ValueError(f"{self.checksum!r} is not a SHA-256 checksum")

    @property
    def title(self) -> str:
        return get_entry(self.entry_name).title if self.entry_name else self.name

    @property
    def hub_location(self) -> tuple[str, str, str | None] | None:
        """The repository, file and commit, if the network came from Hugging Face."""
        if not (match := REPOSITORY_PATTERN.fullmatch(self.name)) or not match[2]:
            return None
        # A revision that is not a commit hash is ignored. The checksum is still verified.
        commit = self.revision if re.fullmatch("[0-9a-f]{40}", self.revision) else None
        return match[1], posixpath.normpath(match[2]), commit


@dataclass(frozen=True)
class RegistryEntry:
    """The content of the TOML file at `path`. docs/encoders.md lists its keys."""

    path: Path
    title: str
    role: Literal["encoder", "segmentation"]
    source: dict[str, Any]
    features: dict[str, Any]
    model_id: str = ""
    #: The module of tasks/download that rewrites the graph for this machine.
    preparation: str = ""
    calibration: dict[str, Any] = field(default_factory=dict)
    clustering: dict[str, Any] = field(default_factory=dict)

    @property
    def origin(self) -> NetworkOrigin:
        name = "{repository}:{file}".format(**self.source)
        return NetworkOrigin(name, self.source["checksum"], self.source["revision"], self.path.stem)


@cache
def read_entries() -> dict[str, RegistryEntry]:
    """Return every entry, by the stem of its file."""
    return {
        path.stem: RegistryEntry(path, **tomllib.loads(path.read_text("utf-8")))
        for path in sorted(Path(__file__).parent.glob("*.toml"))
    }


def get_entry(name: str) -> RegistryEntry:
    return read_entries()[name]


def find_entry(checksum: str) -> RegistryEntry | None:
    """Return the entry whose pinned file has `checksum`, or None."""
    entries = read_entries().values()
    return next((entry for entry in entries if entry.source["checksum"] == checksum), None)
