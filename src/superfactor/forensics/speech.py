"""The speech of a recording, and excerpts of it. Case and population files are treated alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from superfactor.data import Audio, Bools, Floats, Integers, Recording, Segment
from superfactor.features import FRAME_RATE, detect_speech
from superfactor.features.acoustic_fingerprint import compute_acoustic_fingerprint
from superfactor.features.fbank import PAUSE_FRAMES
from superfactor.features.spectrum import resample_audio
from superfactor.features.windows import find_runs, to_frame_mask
from superfactor.io.audio import read_chunks
from superfactor.io.audio.codecs import Codec, read_codec
from superfactor.pipeline.chunks import get_duration, require_audio
from superfactor.pipeline.extraction import RecordingStatistics
from superfactor.pipeline.speaker_statistics import extract_speech_statistics
from superfactor.system import System

#: Excerpts are at this sample rate in hertz, or at a telephone's.
MAX_RATE, TELEPHONE_RATE = 16000, 8000


@dataclass(frozen=True, eq=False)
class SpeechTrack:
    """One channel of a recording, as frames of 10 ms. It holds no audio."""

    recording: Recording
    codec: Codec | None
    #: The highest speech frequency in hertz, in the chunk with the most speech.
    bandwidth: float
    #: The frames that may be used, and those among them that are speech.
    usable_mask: Bools
    speech_mask: Bools
    #: A code for each frame, which is 0 outside `speech_mask`.
    fingerprint: Integers

    @classmethod
    def from_recording(
        cls, system: System, recording: Recording, min_seconds: float = math.inf
    ) -> SpeechTrack:
        """Detect speech in the chunks of `recording`, until it has `min_seconds` of speech."""
        masks, fingerprints, bandwidths, seconds = [], [], [(0.0, 0.0)], 0.0
        for chunk in read_chunks(recording):
            speech = detect_speech(audio := require_audio(recording, chunk), system.detector)
            frame_count = max(round(get_duration(audio) * FRAME_RATE), len(speech.frames))
            masks.append(np.pad(speech.frames, (0, frame_count - len(speech.frames))))
            fingerprints.append(np.zeros(frame_count, np.uint32))
            if speech.seconds:
                codes = compute_acoustic_fingerprint(speech)
                fingerprints[-1][: len(codes)] = codes
                bandwidths.append((speech.seconds, speech.bandwidth))
            if (seconds := seconds + speech.seconds) >= min_seconds:
                break
        mask, codec = np.concatenate(masks), read_codec(recording)
        usable_mask, fingerprint = np.ones_like(mask), np.concatenate(fingerprints)
        return cls(recording, codec, max(bandwidths)[1], usable_mask, mask, fingerprint)

    @property
    def seconds(self) -> float:
        """The duration of the speech."""
        return int(np.count_nonzero(self.speech_mask)) / FRAME_RATE

    @property
    def segments(self) -> tuple[Segment, ...]:
        """The time ranges that `read_audio` returns."""
        times = self.find_bounds() / FRAME_RATE + (self.recording.start or 0)
        return tuple(Segment(start, end) for start, end in times.round(2).tolist())

    def apply_mask(self, mask: Bools) -> SpeechTrack:
        """Return the track restricted to the frames in `mask`."""
        return replace(
            self,
            usable_mask=self.usable_mask & mask,
            speech_mask=self.speech_mask & mask,
            fingerprint=self.fingerprint * mask,
        )

    def slice_speech(self, start: float, end: float) -> SpeechTrack:
        """Return the track from `start` to `end`, which count only seconds of speech."""
        counts = np.cumsum(self.speech_mask)
        mask = (counts > round(start * FRAME_RATE)) & (counts <= round(end * FRAME_RATE))
        return self.apply_mask(mask | ~self.speech_mask)

    def read_audio(self) -> Audio:
        """Return the speech and the pauses beside it, concatenated. There must be some speech."""
        return read_excerpts([self])[0]

    def find_bounds(self) -> Integers:
        """Return the frame ranges (ranges x 2) of the speech and the usable pauses beside it."""
        return find_runs(add_pauses(self.speech_mask) & self.usable_mask)


def add_pauses(speech_mask: Bools) -> Bools:
    """Return `speech_mask` extended by PAUSE_FRAMES on both sides of each run."""
    padded = find_runs(speech_mask) + np.array([-PAUSE_FRAMES, PAUSE_FRAMES])
    return to_frame_mask(padded.clip(0), len(speech_mask))


def read_excerpts(tracks: Sequence[SpeechTrack]) -> list[Audio]:
    """Return `read_audio` of each of `tracks`, which are of one recording. It is decoded once."""
    recording, bounds = tracks[0].recording, [track.find_bounds() for track in tracks]
    excerpts, offset = [list[Floats]() for _ in tracks], 0
    for chunk in read_chunks(recording):
        audio = require_audio(recording, chunk)
        frame_count = round(get_duration(audio) * FRAME_RATE)
        for ranges, parts in zip(bounds, excerpts, strict=True):
            indices = (ranges - offset).clip(0, frame_count) * audio.rate // FRAME_RATE
            parts += [audio.samples[start:end].copy() for start, end in indices if start < end]
        if (offset := offset + frame_count) >= max(ranges[-1, 1] for ranges in bounds):
            break
    rate = MAX_RATE if audio.rate > TELEPHONE_RATE else TELEPHONE_RATE
    return [resample_audio(Audio(np.concatenate(parts), audio.rate), rate) for parts in excerpts]


def extract_statistics(system: System, name: str, audio: Audio) -> RecordingStatistics:
    """Return the statistics of the excerpt `audio`, which are false if it has too little speech."""
    speech = detect_speech(audio, system.detector)
    return extract_speech_statistics(system.statistics_extractor, Recording(name), speech)
