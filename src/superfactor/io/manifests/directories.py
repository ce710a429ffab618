"""Directory trees: a directory for each speaker, with subdirectories as sessions."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from superfactor.cancellation import check_cancelled
from superfactor.data import Recording
from superfactor.diagnostics import warn
from superfactor.errors import InvalidInputError, format_names
from superfactor.io.audio.files import peek_bytes
from superfactor.io.names import has_audio_extension
from superfactor.io.paths import format_path, translate_read_errors

log = logging.getLogger(__name__)

#: Hidden entries, the metadata in archives from macOS, and a page's copies for playback.
IGNORED_NAMES = re.compile(r"(?is)\..*|__MACOSX|.*\.html?\.audio")
#: These lie beside recordings, and `index` reads them, so they are not reported as skipped.
TRANSCRIPT_SUFFIXES = (".srt", ".vtt", ".json")


def read_recordings(directory: Path) -> Iterator[Recording]:
    """Yield the audio files in `directory`, with relative paths as ids. Manifests are ignored.

    An unreadable subdirectory or a broken link is yielded too, and reading it gives the cause.
    """
    root = directory.absolute()
    skipped = []
    for parts, is_accessible in walk_files(root):
        name = "/".join(parts)
        # An inaccessible entry may be a directory of recordings, so reading it must fail.
        if not _is_audio(root / name) and (is_accessible or _is_dangling_document(root / name)):
            if not name.lower().endswith(TRANSCRIPT_SUFFIXES):
                skipped.append(name)
            continue
        labels = {"speaker": parts[0]} if len(parts) > 1 else {}
        if len(parts) > 2:
            # Include the speaker, because "day1" of two speakers is not one session.
            labels["session"] = "/".join(parts[:2])
        yield Recording(name, root / name, labels=labels)
    if skipped:
        log.info("In %s, these are not audio by their names: %s.", directory, format_names(skipped))
    spreadsheets = [name for name in skipped if "/" not in name and name.endswith((".tsv", ".csv"))]
    if spreadsheets:
        log.info(
            "To use the ids and labels in %s, give that file as the data.",
            directory / spreadsheets[0],
        )


def _is_audio(path: Path) -> bool:
    if path.suffix.lower() in (".ts", ".mts"):
        # TypeScript has these extensions too. Unlike a transport stream, it has no null byte.
        with suppress(OSError):
            return b"\0" in peek_bytes(path, count=4096)[0]
    return has_audio_extension(path.name)


def _is_dangling_document(path: Path) -> bool:
    """Return whether the inaccessible `path` is a link whose extension is not a recording's."""
    return bool(path.suffix) and not path.is_dir()


def walk_files(
    directory: Path, ancestors: tuple[Path, ...] = ()
) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Yield the path components of each non-hidden file, sorted, and whether it is accessible.

    Links are followed, except in cycles. A subdirectory that cannot be listed counts as a file.
    """
    check_cancelled()
    if (resolved := directory.resolve()) in ancestors:
        warn(f"{format_path(directory)} is a link to a directory above it, and is not followed.")
        return
    with translate_read_errors(format_path(directory)), os.scandir(directory) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    for entry in entries:
        if IGNORED_NAMES.fullmatch(entry.name):
            continue
        try:
            if entry.is_dir():
                children = list(walk_files(directory / entry.name, (*ancestors, resolved)))
            else:
                children = [((), entry.is_file() or not entry.is_symlink())]
        except OSError, InvalidInputError:
            children = [((), False)]
        yield from (((entry.name, *parts), is_accessible) for parts, is_accessible in children)
