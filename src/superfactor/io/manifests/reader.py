"""Manifest format detection, and the validation common to all formats."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from superfactor.data import Manifest, Recording
from superfactor.diagnostics import warn
from superfactor.errors import InvalidInputError, format_names
from superfactor.io.audio.channels import parse_channel
from superfactor.io.manifests import directories, kaldi, lhotse, rttm, spreadsheets
from superfactor.io.names import NameResolver, has_audio_extension
from superfactor.io.paths import PathLike, require_path
from superfactor.io.text import normalize_spaces
from superfactor.io.vectors import list_vector_files, read_vectors

GENDERS = {"m": "m", "male": "m", "man": "m", "f": "f", "female": "f", "woman": "f"}
GROUPING_COLUMNS = ("speaker", "session", "gender")


def read_manifest(
    data: PathLike | Manifest,
    *,
    channel: str | None = None,
    allow_commands: bool = False,
    embeddings: PathLike | None = None,
) -> Manifest:
    """Read a manifest from `data` in any supported format.

    Args:
        data: A directory, spreadsheet, Kaldi directory, Lhotse or RTTM file, or a `Manifest`.
        channel: The channel of recordings that select none.
        allow_commands: Let the shell commands in a Kaldi or Lhotse list run when audio is read.
        embeddings: A file of vectors by id, which replace the audio.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = Path(directory, "list.csv").write_text("path,speaker\\na.wav,ann")
    ...     read_manifest(f"{directory}/list.csv").get_column("speaker")
    ['ann']
    """
    manifest = list_recordings(data, channel=channel, allow_commands=allow_commands)
    if duplicates := find_duplicate_ids(manifest):
        raise InvalidInputError(
            f"{manifest.name} has more than one recording with the id {format_names(duplicates)}. "
            "Give each its own id, or remove the repeats."
        )
    if embeddings is not None:
        return _attach_embeddings(manifest, embeddings)
    if manifest is not data and (
        without_audio := [
            recording.id
            for recording in manifest
            if recording.source is None and recording.embedding is None
        ]
    ):
        raise InvalidInputError(
            f"{manifest.name} names no audio for {format_names(without_audio)}. "
            "Give each a 'path' or remove its row, or pass `embeddings=`."
        )
    return manifest


def list_recordings(
    data: PathLike | Manifest, *, channel: str | None = None, allow_commands: bool = False
) -> Manifest:
    """Return the recordings as `data` lists them, duplicate ids included."""
    default_channel = parse_channel(channel)
    if not isinstance(data, Manifest):
        require_path(data, "the path of a directory or a manifest, or a Manifest")
        data = Manifest(
            [
                _normalize_labels(recording)
                for recording in _read_recordings(Path(data), allow_commands)
            ],
            str(data),
        )
    if not len(data):
        raise InvalidInputError(
            f"{data.name} has no recordings. Give a directory of audio files, or a manifest with "
            "a row for each."
        )
    if default_channel is None:
        return data
    recordings = [
        replace(recording, channel=default_channel) if recording.channel is None else recording
        for recording in data
    ]
    return replace(data, recordings=recordings)


def find_duplicate_ids(manifest: Manifest) -> list[str]:
    return [name for name, count in Counter(manifest.ids).items() if count > 1]


def _read_recordings(path: Path, allow_commands: bool) -> Iterable[Recording]:
    if kaldi_table := kaldi.find_utterance_table(path):
        return kaldi.read_recordings(kaldi_table, allow_commands)
    if lhotse_files := lhotse.find_manifest_files(path):
        return lhotse.read_recordings(lhotse_files, allow_commands)
    if path.is_dir():
        return directories.read_recordings(path)
    if path.suffix.lower() == ".rttm":
        return rttm.read_recordings(path)
    if has_audio_extension(path.name) and path.exists():
        raise InvalidInputError(f"{path} is one recording. Give its directory, or a manifest.")
    return spreadsheets.read_recordings(path)


def _normalize_labels(recording: Recording) -> Recording:
    """Return `recording` with plain spaces in the labels that group, and gender `m` or `f`."""
    labels = {
        name: normalize_spaces(label) if name in GROUPING_COLUMNS else label
        for name, label in recording.labels.items()
    }
    if gender := GENDERS.get(labels.get("gender", "").lower()):
        labels["gender"] = gender
    return recording if labels == recording.labels else replace(recording, labels=labels)


def _attach_embeddings(manifest: Manifest, path: PathLike) -> Manifest:
    require_path(path, "the path of a file of vectors as embeddings")
    ids, vectors = read_vectors(path)
    rows = {name: row for row, name in enumerate(ids)}
    if unmatched := [name for name in manifest.ids if name not in rows]:
        # An encoder's script often names files with another extension, or none.
        resolver, unmatched_ids = NameResolver(manifest), set(unmatched)
        candidates = [(resolver.find_matches(name), row) for name, row in rows.items()]
        unique_matches = [(matches[0].id, row) for matches, row in candidates if len(matches) == 1]
        counts = Counter(name for name, _ in unique_matches)
        rows |= {
            name: row for name, row in unique_matches if name in unmatched_ids and counts[name] == 1
        }
        unmatched = [name for name in unmatched if name not in rows]
    if len(unmatched) == len(manifest):
        raise InvalidInputError(
            f"{path} has no vector for any recording of {manifest.name}. Its ids look like "
            f"{format_names(ids[:2])}, and the recordings' like {format_names(unmatched[:2])}; "
            "make them the same."
        )
    if unmatched:
        warn(f"{path} has no vector for {format_names(unmatched)}.")
    recordings = [
        replace(recording, embedding=vectors[rows[recording.id]] if recording.id in rows else None)
        for recording in manifest
    ]
    return Manifest(recordings, manifest.name, list_vector_files(path))


def list_manifest_files(manifest: Manifest) -> list[Path]:
    """Return every file that `manifest` was read from or names, so that no output replaces one."""
    data = Path(manifest.name)
    tables = [data, *manifest.sources, *lhotse.find_manifest_files(data)]
    if kaldi_table := kaldi.find_utterance_table(data):
        tables += (kaldi_table.with_name(name) for name in kaldi.TABLES)
    # An entry of an archive has its file as `path`.
    sources = (getattr(recording.source, "path", recording.source) for recording in manifest)
    return [*tables, *{source for source in sources if isinstance(source, Path)}]
