"""The recordings that input arguments name: files, and the audio in directories."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from superfactor.data import Recording
from superfactor.errors import CancelledError, InvalidArgumentError, SuperfactorError
from superfactor.io.audio import to_recording
from superfactor.io.audio.sources import AudioLike, is_samples
from superfactor.io.manifests import directories


def collect_recordings(
    inputs: AudioLike | Iterable[AudioLike], channel: str | int | None = None
) -> list[Recording]:
    """Return the distinct recordings of `inputs`, with the path as the user wrote it as the id.

    A file, link or directory that cannot be opened is kept, so that it is reported with the files
    that do not decode.
    """
    # Text, bytes and open files can be iterated too, but each is one recording.
    is_single = isinstance(inputs, str | bytes | bytearray | memoryview) or hasattr(inputs, "read")
    is_collection = isinstance(inputs, Iterable) and not is_single and not is_samples(inputs)
    items = list(inputs) if is_collection else [inputs]  # type: ignore[arg-type]
    recordings: dict[object, Recording] = {}
    for number, item in enumerate(items, 1):
        for recording in _expand_input(item, number):
            is_whole_file = (
                isinstance(recording.source, Path)
                and recording.start is None
                and recording.end is None
            )
            key = (recording.source, recording.channel) if is_whole_file else object()
            recordings.setdefault(key, to_recording(recording, channel))
    if not recordings:
        raise InvalidArgumentError(
            "There are no recordings. Give audio files, or directories of them."
        )
    return list(recordings.values())


def get_source_files(recordings: Iterable[Recording]) -> list[Path]:
    return [recording.source for recording in recordings if isinstance(recording.source, Path)]


def _expand_input(item: object, number: int) -> Iterator[Recording]:
    if not isinstance(item, str | os.PathLike):
        recording = to_recording(item)  # type: ignore[arg-type]
        yield (
            recording
            if isinstance(item, Recording)
            else replace(recording, id=f"recording {number}")
        )
        return
    path = Path(item)
    try:
        if not path.is_dir():
            yield to_recording(item)
            return
        for recording in directories.read_recordings(path):
            yield Recording(str(path / recording.id), recording.source)
    except CancelledError:
        raise
    except SuperfactorError:
        yield Recording(str(item), path.absolute())
