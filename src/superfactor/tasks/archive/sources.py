"""The audio files behind an archive's recordings, which it reads again only for some turns."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from superfactor.data import Audio, Recording, Segment
from superfactor.errors import NoSpeechError, UnreadableAudioError
from superfactor.io.audio import compute_content_hash, read_range
from superfactor.io.paths import get_file_version
from superfactor.storage.database import Transaction
from superfactor.storage.files import FileRow, PathCodec, read_file_rows
from superfactor.system import System, Voiceprint

#: A voiceprint is computed from at most this many seconds of turns.
MAX_EMBEDDED_SECONDS = 60


def read_version(path: Path) -> str | None:
    """Return a text that changes whenever the file at `path` may have, or None if it is absent."""
    try:
        # Without the inode, which network file systems do not keep.
        return " ".join(map(str, get_file_version(path)[1:]))
    except OSError:
        return None


def hash_file(name: str, path: Path) -> str:
    return compute_content_hash(Recording(name, path))


def read_sources(tables: Transaction, recording_id: int) -> list[FileRow]:
    return read_file_rows(tables, "recording_id = ?", recording_id)


def locate_audio(paths: PathCodec, sources: Sequence[FileRow]) -> Path:
    """Return the first of a recording's `sources` that still has the content that was indexed."""
    for source in sources:
        version = read_version(path := paths.decode_path(source.path))
        if version and (
            version == source.version or hash_file(path.name, path) == source.content_hash
        ):
            return path
    raise UnreadableAudioError(
        f"{paths.format_path(sources[0].path if sources else None)} is missing, or has changed "
        "since it was indexed. Run `superfactor index` on its directory."
    )


def locate_appearance(tables: Transaction, paths: PathCodec, appearance_id: int) -> Path:
    """Return a file with the audio of an appearance, as `locate_audio` does."""
    recording_id = tables.read_value("appearances", "recording_id", appearance_id)
    return locate_audio(paths, read_sources(tables, recording_id))


def read_turn_audio(path: Path, turn: Segment) -> Audio:
    return read_range(Recording(str(path), path), turn.start, turn.end, channel=turn.channel)


def embed_turns(system: System, path: Path, turns: Sequence[Segment]) -> Voiceprint | None:
    """Return the voiceprint of the longest of `turns` in `path`, or None if they are too short."""
    excerpts, remaining = list[Audio](), float(MAX_EMBEDDED_SECONDS)
    for turn in sorted(turns, key=lambda turn: -turn.seconds):
        if (seconds := min(turn.seconds, remaining)) > 0.1:
            excerpt = Segment(turn.start, turn.start + seconds, None, turn.channel)
            excerpts.append(read_turn_audio(path, excerpt))
            remaining -= seconds
    if not excerpts:
        return None
    samples = np.concatenate([excerpt.samples for excerpt in excerpts])
    try:
        return system.embed(Audio(samples, excerpts[0].rate), force=True)
    except NoSpeechError:
        return None
