"""A speaker's turns as audio files, with a CSV of their sources."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePath

import soundfile

from superfactor.cancellation import check_cancelled
from superfactor.diagnostics import warn
from superfactor.errors import UnreadableAudioError
from superfactor.io import outputs
from superfactor.progress import track_progress
from superfactor.report.records import format_records
from superfactor.tasks.archive.results import Clip, Turn
from superfactor.tasks.archive.sources import read_turn_audio

CLIPS = outputs.FileFormat("a clip or a list of clips")
LIST_NAME = "clips.csv"
COLUMNS = ("clip", "speaker", "file", "start", "end", "channel", "text", "problem")


def iter_clip_files(
    turns: Sequence[Turn], locate_audio: Callable[[int], Path], clips: list[Clip]
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of a WAV file for each of `turns`, and then of their CSV.

    `locate_audio` gives the file of a recording id. Each turn's outcome is appended to `clips`.
    """
    locate_cached = cache(locate_audio)
    for turn in track_progress(turns, "Clips", len(turns)):
        check_cancelled()
        try:
            audio = read_turn_audio(locate_cached(turn.recording_id), turn.to_segment())
        except UnreadableAudioError as error:
            warn(str(error))
            clips.append(Clip(turn, None, str(error)))
            continue
        clips.append(Clip(turn, name := _format_clip_name(turn)))
        soundfile.write(buffer := io.BytesIO(), audio.samples.clip(-1, 1), audio.rate, format="WAV")
        yield name, buffer.getvalue()
    records = (vars(clip.turn) | {"clip": clip.name, "problem": clip.problem} for clip in clips)
    yield LIST_NAME, format_records(COLUMNS, records).encode(errors="backslashreplace")


def write_clip_files(
    turns: Sequence[Turn], locate_audio: Callable[[int], Path], directory: Path, force: bool
) -> list[Clip]:
    """Write the files of `iter_clip_files` into `directory`, and return each turn's outcome."""
    names, clips = [LIST_NAME, *map(_format_clip_name, turns)], list[Clip]()
    outputs.check_outputs([(directory / name, CLIPS) for name in names], force=force)
    for name, content in iter_clip_files(turns, locate_audio, clips):
        with outputs.write_output(directory / name, CLIPS, force=force) as temporary_path:
            temporary_path.write_bytes(content)
    return clips


def _format_clip_name(turn: Turn) -> str:
    """Return a file name that is valid on any system, and sorts by recording and time."""
    stem = re.sub(r"[^\w]+", "_", PurePath(turn.file).stem)[:40]
    return f"{stem}-{turn.start:08.2f}s-turn{turn.id}.wav"
