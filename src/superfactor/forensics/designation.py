"""The analyst's choice of the speech in a file: `FILE[:CHANNEL][@SELECTION]`."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from superfactor.backend.calibration import MIN_SECONDS
from superfactor.data import Recording, Segment
from superfactor.errors import (
    InvalidArgumentError,
    InvalidInputError,
    MultipleSpeakersError,
    NoSpeechError,
    NotFoundError,
    format_names,
)
from superfactor.features import FRAME_RATE
from superfactor.features.windows import to_frame_mask
from superfactor.forensics.speech import SpeechTrack, add_pauses
from superfactor.io.annotation_readers import READERS, Annotation, read_annotations
from superfactor.io.audio import to_recording
from superfactor.io.audio.channels import format_channel, split_channel_suffix
from superfactor.io.audio.chunks import MAX_OVERSHOOT_SECONDS
from superfactor.io.paths import PathLike, require_path
from superfactor.io.rttm import escape_field
from superfactor.io.text import normalize_spaces, parse_seconds
from superfactor.pipeline import Analysis
from superfactor.report.text import format_count, format_time, format_time_ranges
from superfactor.system import System

SPEAKER_PATTERN = re.compile(r"(?i)speaker[ =_-]?([0-9]{1,3})")
RANGES_PATTERN = re.compile(r"[0-9:.,\s]+[-\u2013][-\u20130-9:.,\s]*")
ANNOTATION_PATTERN = re.compile(rf"(?is)(.+?(?:{'|'.join(map(re.escape, READERS))}))(?:=(.+))?")
SYNTAX_HELP = """\
  FILE:B                   one channel
  FILE@speaker2            a speaker, by the number that `superfactor diarize` gives
  FILE@0:10-0:42,1:05-     time ranges
  FILE@turns.TextGrid=Ann  a tier or label of a .TextGrid, .eaf, .rttm, .vtt or Audacity .txt file
  FILE@all                 all the speech, which you know to be one person's"""


@dataclass(frozen=True)
class Designation:
    """A file and the choice of speech in it. At most one of the last three fields is set."""

    #: The argument as given, and the path in it.
    argument: str
    file: str
    recording: Recording
    annotation_file: str | None = None
    speaker_number: int | None = None
    #: An end of None is the end of the file.
    time_ranges: tuple[tuple[float, float | None], ...] = ()
    segments: tuple[Segment, ...] = ()

    @classmethod
    def from_argument(cls, value: PathLike) -> Designation:
        """Parse `value`, and read its annotation file. No audio is decoded."""
        require_path(value, "the path of a case file")
        name, selection = _split_selection(argument := os.fsdecode(value))
        file = name if os.path.lexists(name) else split_channel_suffix(name)[0]
        designation = cls(argument, file, to_recording(name))
        if selection is None:
            return designation
        if match := SPEAKER_PATTERN.fullmatch(selection):
            return replace(designation, speaker_number=int(match[1]))
        if selection.lower() == "all":
            return replace(designation, time_ranges=((0, None),))
        if RANGES_PATTERN.fullmatch(selection):
            ranges = (_parse_range(text, argument) for text in selection.split(","))
            return replace(designation, time_ranges=tuple(ranges))
        if match := ANNOTATION_PATTERN.fullmatch(selection):
            segments = _select_annotations(match[1], match[2], file)
            return replace(designation, annotation_file=match[1], segments=segments)
        raise InvalidArgumentError(
            f"{argument}: {selection!r} designates no speech. Write one of:\n{SYNTAX_HELP}"
        )

    def select_speech(self, system: System) -> SpeechTrack:
        """Return the designated speech. A file with no selection must have one speaker."""
        if self.time_ranges or self.segments:
            track = self._select_ranges(system)
        else:
            track = self._select_speaker(system)
        if track.seconds < MIN_SECONDS:
            raise NoSpeechError(
                f"{self.argument} has {track.seconds:.2f} seconds of speech, and at least "
                f"{MIN_SECONDS} are needed. Designate more, or use a clearer recording."
            )
        return track

    def _select_ranges(self, system: System) -> SpeechTrack:
        recording, channels = self.recording, {segment.channel for segment in self.segments}
        # RTTM gives channel 1 to the turns of a mono file and of a mix too.
        if recording.channel is None and len(channels) == 1 and channels != {0}:
            recording = replace(recording, channel=channels.pop())
        track = SpeechTrack.from_recording(system, recording)
        frame_count = len(track.speech_mask)
        duration = frame_count / FRAME_RATE
        ranges = [(start, end or max(start, duration)) for start, end in self.time_ranges]
        times = np.array(ranges or [(segment.start, segment.end) for segment in self.segments])
        if times.max() > duration + MAX_OVERSHOOT_SECONDS:
            raise InvalidArgumentError(
                f"{self.argument} designates speech up to {format_time(times.max())}, but the "
                f"audio ends at {format_time(duration)}. Check the times and the file."
            )
        bounds = (times * FRAME_RATE).round().astype(int)
        return track.apply_mask(to_frame_mask(bounds, frame_count))

    def _select_speaker(self, system: System) -> SpeechTrack:
        analysis = system.pipeline.analyze_audio(self.recording, voiceprints=False)
        speakers, number = analysis.speakers, self.speaker_number
        if number is None and len(speakers) > 1:
            raise MultipleSpeakersError(
                f"{self.argument} holds {len(speakers)} voices:\n{_format_speakers(analysis)}\n"
                "Listen, and designate the speech to compare, as in "
                f"{shlex.quote(self.argument + '@speaker1')}:\n{SYNTAX_HELP}"
            )
        if number is not None and not 1 <= number <= len(speakers):
            raise NotFoundError(
                f"{self.recording.id} has no speaker {number}: it has "
                f"{format_count(len(speakers), 'voice')}.\n{_format_speakers(analysis)}".strip()
            )
        if not speakers:
            raise NoSpeechError(f"{self.argument} has no speech. Use a clearer recording.")
        speaker = speakers[(number or 1) - 1]
        track = SpeechTrack.from_recording(system, speaker.channel.recording)
        is_other_sound = speaker.channel.speech_mask & ~speaker.speech_mask
        return track.apply_mask(add_pauses(speaker.speech_mask) & ~is_other_sound)


def _split_selection(argument: str) -> tuple[str, str | None]:
    """Split `argument` at the @ that follows an existing file, since a path may contain one."""
    candidates = [(argument, None)] + [
        (argument[: match.start()], argument[match.end() :]) for match in re.finditer("@", argument)
    ]
    for name, selection in candidates:
        if any(map(os.path.lexists, (name, split_channel_suffix(name)[0]))):
            return name, selection
    return candidates[-1]


def _parse_range(text: str, argument: str) -> tuple[float, float | None]:
    start_text, *end_texts = (part.strip() for part in re.split("[-\u2013]", text))
    if len(end_texts) == 1:
        start = parse_seconds(start_text, argument)
        end = parse_seconds(end_texts[0], argument) if end_texts[0] else None
        if end is None or start < end:
            return start, end
    raise InvalidArgumentError(
        f"{argument}: {text!r} is not a time range. Write a start and a later end, with decimal "
        "points, and commas only between ranges: 0:10-0:42.5,65-90."
    )


def _select_annotations(path: str, name: str | None, audio_file: str) -> tuple[Segment, ...]:
    """Return the ranges with tier or label `name`. Without it, `path` must have only one label."""
    annotations = _filter_by_file(read_annotations(Path(path)), path, audio_file)
    if not annotations:
        raise InvalidInputError(f"{path} has no labelled time range. Label the speech to compare.")
    tiers = [item.tier for item in annotations]
    labels = [item.segment.speaker or "" for item in annotations]
    if name is None and len(set(zip(tiers, labels, strict=True))) == 1:
        return tuple(item.segment for item in annotations)
    for names in tiers, labels:
        pairs = zip(annotations, names, strict=True)
        if selected := [item for item, key in pairs if name and key == normalize_spaces(name)]:
            return tuple(item.segment for item in selected)
    choices = list(dict.fromkeys(filter(None, [*tiers, *labels])))
    cause = "several tiers or labels" if name is None else f"no tier or label {name!r}"
    error_type = MultipleSpeakersError if name is None else NotFoundError
    raise error_type(
        f"{path} has {cause}. Choose from {format_names(choices, 10) or 'none'}, as in "
        f"{shlex.quote(f'{audio_file}@{path}={choices[0] if choices else "NAME"}')}."
    )


def _filter_by_file(
    annotations: Sequence[Annotation], path: str, audio_file: str
) -> Sequence[Annotation]:
    """Return the `annotations` of `audio_file`, if they describe several recordings."""
    if len(files := list(dict.fromkeys(item.file for item in annotations))) <= 1:
        return annotations
    names = {escape_field(name) for name in (Path(audio_file).stem, Path(audio_file).name)}
    if selected := [item for item in annotations if escape_field(item.file) in names]:
        return selected
    raise InvalidInputError(
        f"{path} describes {format_names(files)}, but not {audio_file}. Give its own annotations."
    )


def _format_speakers(analysis: Analysis) -> str:
    lines = []
    for speaker in analysis.speakers:
        channel = speaker.channel.recording.channel
        suffix = "" if channel is None else f", channel {format_channel(channel)}"
        ranges = format_time_ranges(speaker.turns, 3)
        lines.append(f"  speaker{speaker.number}: {speaker.seconds:.1f} s{suffix}, at {ranges}")
    return "\n".join(lines)
