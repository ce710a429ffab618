"""The checksums of the outputs in a directory, which tell them from files that a person edited.

Each line of the checksum file has a hash of an output's name and format, a hash of its content,
and a JSON object. Lines are only appended, each in one write, so concurrent commands need no lock.
A lost or damaged line is safe: that output then requires `force`.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from superfactor.diagnostics import warn
from superfactor.io.paths import translate_read_errors

CHECKSUM_FILE = ".superfactor-outputs"

type Metadata = dict[str, Any]


def find_record(path: Path, format_name: str) -> Metadata | None:
    """Return the metadata of the unmodified output at `path`, or None for any other file."""
    checksum_path, key = _locate_records(path, format_name)
    try:
        if key.encode() not in checksum_path.read_bytes():
            return None
        # Hash before reading the records, since a concurrent writer appends before it renames.
        pattern = rf"{key} {_hash_content(path)} ({{.*}})"
        records = re.findall(pattern, checksum_path.read_text("ascii", "replace"))
        return dict(json.loads(records[-1])) if records else None
    except OSError, ValueError:
        return None


def append_record(path: Path, format_name: str, metadata: Metadata, content_path: Path) -> None:
    """Record that the output at `path` is about to get the content of `content_path`."""
    checksum_path, key = _locate_records(path, format_name)
    # The line break comes first, to end a line that a full disk truncated.
    line = f"\n{key} {_hash_content(content_path)} {json.dumps(metadata)}"
    try:
        with checksum_path.open("ab", buffering=0) as file:
            file.write(line.encode())
    except OSError as error:
        warn(
            f"Cannot record the checksum of {path} in {CHECKSUM_FILE}: {error.strerror}. "
            "Replacing that output will require `force=True`."
        )


def _locate_records(path: Path, format_name: str) -> tuple[Path, str]:
    """Return the checksum file of `path`, and the key of its lines, which hides the name."""
    target = path.resolve()
    key = hashlib.sha256(os.fsencode(f"{format_name}/{target.name}")).hexdigest()[:16]
    return target.with_name(CHECKSUM_FILE), key


def _hash_content(path: Path) -> str:
    with translate_read_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
