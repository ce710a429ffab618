"""Resolution of the names in lists to recordings."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from superfactor.data import Manifest, Recording
from superfactor.errors import InvalidInputError, format_names
from superfactor.io.audio.channels import format_channel, split_channel_suffix

_EXTENSIONS = (
    "3g2 3ga 3gp aac ac3 aif aifc aiff alaw amr ape asf au avi awb caf eac3 ec3 f4v fbank fea flac "
    "flv gsm htk m2t m2ts m4a m4b m4v mfc mfcc mka mkv mov mp2 mp3 mp4 mpeg mpg mts mxf nist oga "
    "ogg ogv opus plp rf64 shn snd sph spx trp ts ulaw vob w64 wav wave weba webm wma wmv "
    "wv wv1 wv2"
)
EXTENSIONS = frozenset(_EXTENSIONS.split())


def strip_extension(name: str) -> str:
    """Remove only a known extension from `name`, because ids may contain dots."""
    stem, _, extension = name.rpartition(".")
    return stem if stem and extension.lower() in EXTENSIONS else name


def has_audio_extension(name: str) -> bool:
    return strip_extension(name) != name


def add_channel_suffix(segment: str, channel: int) -> str:
    """Return the id of `channel` of `segment`, such as 'fzzzz:B'."""
    return f"{segment}:{format_channel(channel)}"


class NameResolver:
    """Resolves names in a manifest, from the strictest interpretation to the loosest."""

    def __init__(self, manifest: Manifest) -> None:
        self.recordings_by_id = {recording.id: recording for recording in manifest}

    def find_matches(self, name: str) -> list[Recording]:
        """Return the recordings that match `name`: none if unknown, several if ambiguous."""
        if name in self.recordings_by_id:
            return [self.recordings_by_id[name]]
        file, channel = split_channel_suffix(_normalize_name(name))
        if channel is None:
            return self._search_indexes(file)
        stem = strip_extension(file)
        rows = self._search_indexes(file)
        return (
            self._search_indexes(add_channel_suffix(stem, channel))
            or [row for row in rows if row.channel == channel]
            or [_switch_channel(row, channel) for row in rows if _is_whole_call(row, stem)]
            or next(filter(None, map(self._search_indexes, _list_kaldi_ids(stem, channel))), [])
        )

    def _search_indexes(self, name: str) -> list[Recording]:
        for index in self._indexes:
            if matches := index.get(name) or index.get(strip_extension(name)):
                return matches
        return []

    @cached_property
    def _indexes(self) -> list[dict[str, list[Recording]]]:
        """Recordings by full id, by id suffix, and by file path suffix."""
        by_id, by_id_suffix, by_path_suffix = indexes = [
            defaultdict[str, list[Recording]](list) for _ in range(3)
        ]
        for recording in self.recordings_by_id.values():
            file, channel = split_channel_suffix(_normalize_name(recording.id))
            name = file if channel is None else add_channel_suffix(strip_extension(file), channel)
            for variant in {name, strip_extension(name)}:
                by_id[variant].append(recording)
            for suffix in _iter_path_suffixes(strip_extension(name)):
                by_id_suffix[suffix].append(recording)
            if isinstance(recording.source, Path):
                for suffix in _iter_path_suffixes(
                    strip_extension(_normalize_name(str(recording.source)))
                ):
                    by_path_suffix[suffix].append(recording)
        return list(indexes)


def find_recordings(manifest: Manifest, names: Sequence[str]) -> Manifest:
    """Return the recordings that `names` refer to, in that order and with `names` as their ids."""
    resolver = NameResolver(manifest)
    match_lists = [resolver.find_matches(name) for name in names]
    if unknown := [name for name, matches in zip(names, match_lists, strict=True) if not matches]:
        raise InvalidInputError(manifest.format_unknown_ids(unknown))
    for name, matches in zip(names, match_lists, strict=True):
        if len(matches) > 1:
            raise InvalidInputError(format_ambiguity_error(manifest, name, matches))
    recordings = [
        replace(recording, id=name) for name, (recording,) in zip(names, match_lists, strict=True)
    ]
    return Manifest(recordings, manifest.name)


def format_ambiguity_error(manifest: Manifest, name: str, matches: list[Recording]) -> str:
    return (
        f"In {manifest.name}, {name!r} could be any of "
        f"{format_names([match.id for match in matches])}. Write the whole id in the list."
    )


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _is_whole_call(recording: Recording, stem: str) -> bool:
    """Return whether either channel can be selected: none is yet, or the id is the file's name."""
    return recording.channel is None or stem in _iter_path_suffixes(
        strip_extension(_normalize_name(recording.id))
    )


def _switch_channel(recording: Recording, channel: int) -> Recording:
    """Return `recording` for `channel`, without the labels and embedding of another channel."""
    if recording.channel is None and channel == 0:
        return replace(recording, channel=channel)
    labels = recording.labels if recording.channel is None else {}
    return replace(recording, channel=channel, labels=labels, embedding=None)


def _list_kaldi_ids(stem: str, channel: int) -> list[str]:
    """Return the ids that Kaldi's recipes give a channel, such as 'fzzzz_B' and 'fzzzz-b'."""
    letter = format_channel(channel)
    return [
        f"{stem}{separator}{suffix}" for separator in "_-" for suffix in (letter, letter.lower())
    ]


def _iter_path_suffixes(path: str) -> Iterator[str]:
    """Yield the suffixes of `path`: 'a/b/c' gives 'a/b/c', 'b/c' and 'c'."""
    yield path
    yield from (path[slash.end() :] for slash in re.finditer("/", path))
