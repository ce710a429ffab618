"""The result of analysing a recording: its channels and its speakers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from superfactor.data import Bools, Floats, Integers, Recording, Segment
from superfactor.features import FRAME_RATE
from superfactor.features.windows import find_runs, merge_ranges, to_frame_mask
from superfactor.pipeline.extraction import RecordingStatistics
from superfactor.pipeline.voiceprint import Voiceprint
from superfactor.pipeline.windows import Windows
from superfactor.report.text import format_count

type ExclusionReason = Literal["not a speaker", "crosstalk"]

#: Excluded ranges are joined across gaps of fewer frames than this.
MAX_EXCLUSION_GAP_FRAMES = FRAME_RATE


@dataclass(frozen=True)
class ExcludedSpeech:
    """A time range that was detected as speech, and that was given to no speaker on purpose."""

    start: float
    end: float
    #: "not a speaker", as for babble, a baby or a dog; or "crosstalk" from another channel.
    reason: ExclusionReason
    channel: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class AnalyzedChannel:
    """One channel, as frames of 10 ms and as windows of one speaker's speech. It holds no audio."""

    recording: Recording
    #: For each frame: whether it is speech, its power, and its acoustic fingerprint code.
    speech_mask: Bools = field(default_factory=lambda: np.zeros(0, bool))
    power: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    acoustic_fingerprint: Integers = field(default_factory=lambda: np.zeros(0, np.uint32))
    windows: Windows = field(default_factory=Windows)
    #: Each window's embedding, which is zero unless it is sampled. There are no columns if there
    #: was no need to distinguish speakers.
    window_vectors: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    #: The bounds of the windows that were removed.
    excluded_bounds: Mapping[ExclusionReason, Integers] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return len(self.speech_mask) / FRAME_RATE

    @property
    def speech_segments(self) -> tuple[Segment, ...]:
        return self.to_segments(find_runs(self.speech_mask))

    @property
    def excluded(self) -> list[ExcludedSpeech]:
        return [
            ExcludedSpeech(segment.start, segment.end, reason, segment.channel)
            for reason, bounds in self.excluded_bounds.items()
            for segment in self.to_segments(merge_ranges(bounds, MAX_EXCLUSION_GAP_FRAMES))
        ]

    def exclude_windows(self, mask: Bools, reason: ExclusionReason) -> AnalyzedChannel:
        """Return the channel without the windows in `mask`, which are recorded under `reason`."""
        return replace(
            self,
            windows=self.windows[~mask],
            window_vectors=self.window_vectors[~mask],
            excluded_bounds={**self.excluded_bounds, reason: self.windows.bounds[mask]},
        )

    def to_segments(self, bounds: Integers, speaker: str | None = None) -> tuple[Segment, ...]:
        """Return the frame ranges `bounds` (ranges x 2) in seconds from the start of the file."""
        times = (bounds / FRAME_RATE + (self.recording.start or 0)).round(3).tolist()
        channel = self.recording.channel
        index = None if channel is None or channel < 0 else channel
        return tuple(Segment(start, end, speaker, index) for start, end in times)


@dataclass(frozen=True, eq=False, repr=False)
class AnalyzedSpeaker:
    """One speaker of a recording."""

    #: From 1, in order of first appearance in any channel.
    number: int
    channel: AnalyzedChannel
    #: The frame ranges (ranges x 2) of the turns, and of the speech that is the speaker's alone.
    turn_bounds: Integers
    speech_bounds: Integers
    #: False in a condition if there is too little speech, or if they were not requested.
    statistics: RecordingStatistics = field(default_factory=RecordingStatistics.from_errors)
    _compute_voiceprint: Callable[[Sequence[AnalyzedSpeaker]], Voiceprint] | None = None

    @property
    def name(self) -> str:
        return f"speaker {self.number}"

    @property
    def turns(self) -> tuple[Segment, ...]:
        return self.channel.to_segments(self.turn_bounds, self.name)

    @property
    def seconds(self) -> float:
        """The total duration of the turns."""
        return int(np.diff(self.turn_bounds).sum()) / FRAME_RATE

    @property
    def speech_mask(self) -> Bools:
        return to_frame_mask(self.speech_bounds, len(self.channel.speech_mask))

    @property
    def acoustic_fingerprint(self) -> Integers:
        """The channel's acoustic fingerprint, with 0 outside this speaker's speech."""
        return np.where(self.speech_mask, self.channel.acoustic_fingerprint, 0)

    @cached_property
    def voiceprint(self) -> Voiceprint | None:
        """The voiceprint of `statistics`, or None without them."""
        if not (self.statistics and self._compute_voiceprint):
            return None
        return self._compute_voiceprint([self])

    def __repr__(self) -> str:
        return f"<{self.name}: {format_count(len(self.turn_bounds), 'turn')}, {self.seconds:.1f} s>"


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The result of `analyze_recording`.

    Attributes
    ----------
    channels
        Each channel that has its own speech, with its `speech_segments`.
    speakers
        In order of appearance, each with its `number`, `turns`, `seconds` and `voiceprint`. The
        voiceprint is None for a speaker with under half a second of speech.
    """

    recording: Recording
    channels: tuple[AnalyzedChannel, ...]
    speakers: tuple[AnalyzedSpeaker, ...]
    warnings: tuple[str, ...] = ()

    @property
    def file(self) -> str:
        return self.recording.id

    @property
    def seconds(self) -> float:
        """The duration of the analysed audio."""
        return max(channel.seconds for channel in self.channels)

    @property
    def turns(self) -> tuple[Segment, ...]:
        """All the speakers' turns, in order of start. They may overlap."""
        turns = (turn for speaker in self.speakers for turn in speaker.turns)
        return tuple(sorted(turns, key=lambda turn: turn.start))

    @property
    def excluded(self) -> tuple[ExcludedSpeech, ...]:
        """What was detected as speech and left out on purpose, in order of time."""
        ranges = (item for channel in self.channels for item in channel.excluded)
        return tuple(sorted(ranges, key=lambda item: item.start))

    @property
    def acoustic_fingerprint(self) -> Integers:
        """The acoustic fingerprints of all the channels, end to end."""
        return np.concatenate([channel.acoustic_fingerprint for channel in self.channels])

    @property
    def embedded_speakers(self) -> list[AnalyzedSpeaker]:
        """The speakers who have enough speech for a voiceprint."""
        return [speaker for speaker in self.speakers if speaker.statistics]

    def __repr__(self) -> str:
        return f"<Analysis of {self.file!r}: {format_count(len(self.speakers), 'speaker')}>"
