"""The choice of a parser for a transcript file."""

import os
from pathlib import Path

from superfactor.data.transcripts import Transcript
from superfactor.errors import InvalidInputError
from superfactor.io.paths import PathLike, require_path
from superfactor.io.transcripts.subtitles import read_subtitles
from superfactor.io.transcripts.whisper import read_whisper_json

#: In order of preference, since JSON usually has word times.
READERS = {
    ".json": read_whisper_json,
    ".jsonl": read_whisper_json,
    ".vtt": read_subtitles,
    ".srt": read_subtitles,
}


def read_transcript(path: PathLike) -> Transcript:
    r"""Return the transcript in an SRT or WebVTT file, or in the JSON of a Whisper program.

    The JSON of Whisper, faster-whisper and whisper.cpp is read, with word times if it has them.
    Text is plain: the formatting tags of subtitles are removed.

    Examples
    --------
    >>> import superfactor as sf
    >>> _ = Path("talk.srt").write_text("1\n00:00:01,000 --> 00:00:02,500\n<i>Hello.</i>\n")
    >>> segment = sf.read_transcript("talk.srt").segments[0]
    >>> segment.start, segment.end, segment.text
    (1.0, 2.5, 'Hello.')
    """
    require_path(path, "the path of a transcript")
    if not (reader := READERS.get(Path(path).suffix.lower())):
        raise InvalidInputError(
            f"{path} is not named as a transcript with times. Give a .srt or .vtt file, or the "
            ".json of Whisper, faster-whisper or whisper.cpp."
        )
    return reader(Path(path))


def list_transcripts(recording: Path) -> list[Path]:
    """Return the files beside `recording` with its stem and a transcript's extension, best first.

    whisper.cpp appends the extension to the whole name, as in talk.wav.json, which is found too.
    """
    # Strings are several times faster than pathlib, and an archive asks for every recording.
    bases = dict.fromkeys((str(recording).removesuffix(recording.suffix), str(recording)))
    names = (base + extension for extension in READERS for base in bases)
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113
