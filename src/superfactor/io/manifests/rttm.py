"""RTTM files as manifests: speaker turns of audio files in nearby directories."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from superfactor.data import Manifest, Recording
from superfactor.errors import InvalidInputError, LimitExceededError, UnreadableAudioError
from superfactor.io.audio.readers import open_tracks
from superfactor.io.audio.selection import select_signals
from superfactor.io.audio.time_ranges import TimeRange
from superfactor.io.manifests import directories
from superfactor.io.names import NameResolver
from superfactor.io.rttm import NA, escape_field, read_turns

#: Corpora store their audio in one of these, beside the directory of RTTM files.
AUDIO_DIRECTORIES = ("audio", "wav", "wavs", "flac")


def read_recordings(path: Path) -> Iterator[Recording]:
    parent = path.absolute().parent
    search_paths = dict.fromkeys([parent, *(parent.parent / name for name in AUDIO_DIRECTORIES)])
    listings = [
        list(directories.read_recordings(directory))
        for directory in search_paths
        if directory.is_dir()
    ]
    # Writers replace the spaces in a file's name.
    listings += [
        [Recording(escape_field(recording.id), recording.source) for recording in listing]
        for listing in listings
    ]
    resolvers = [NameResolver(Manifest(listing)) for listing in listings]
    turns = list(read_turns(path))
    multichannel_files = {file for _, file, turn in turns if turn.channel}
    find_channel = cache(_find_speech_channel)
    for location, file, turn in turns:
        matches = next(filter(None, (resolver.find_matches(file) for resolver in resolvers)), [])
        if len(matches) != 1:
            raise InvalidInputError(
                f"{location}: {len(matches)} audio files are named {file!r} in or below "
                "its directory. Put exactly one there, or a link to it."
            )
        source, speaker, channel = matches[0].source, turn.speaker or NA, turn.channel
        if channel == 0 and file not in multichannel_files:
            assert isinstance(source, Path)
            channel = find_channel(source)
        yield Recording(
            f"{file}-{speaker}-{round(turn.start * 1000):07}-{round(turn.end * 1000):07}",
            source,
            channel,
            turn.start,
            turn.end,
            # Speaker names are local to a file: "spk1" in two files need not be one speaker.
            {"speaker": f"{file}/{speaker}", "session": file},
        )


def _find_speech_channel(path: Path) -> int:
    """Return the one channel of `path` that has speech of its own, or else 0.

    RTTM has no value for "no channel", so writers put 1 for a 5.1 file or a second track too.
    """
    recording = Recording(path.name, path)
    # A file that cannot be read is reported when its turns are.
    with suppress(UnreadableAudioError, LimitExceededError):
        tracks = open_tracks(recording, TimeRange(recording.id, is_quiet=True))
        if isinstance(tracks, list):
            signal, *others = select_signals(
                recording, tracks, split=True, is_reread=False
            ).values()
            return 0 if others else signal.channel
    return 0
