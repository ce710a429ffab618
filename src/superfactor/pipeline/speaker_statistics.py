"""The statistics of each speaker, from which a voiceprint is computed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from superfactor.backend.calibration import MIN_SECONDS
from superfactor.data import Audio, Features, Floats, Integers, Recording, SubsystemStatistics
from superfactor.data.arrays import normalize_length
from superfactor.embedders.embeddings import make_weighted_stats
from superfactor.features import FRAME_RATE, Speech
from superfactor.features.spectrum import Spectra
from superfactor.pipeline.analysis import AnalyzedSpeaker
from superfactor.pipeline.extraction import (
    RecordingStatistics,
    StatisticsAccumulator,
    StatisticsExtractor,
)

#: Each speaker is sampled evenly for at most the first number of seconds. The speakers share the
#: second number, which bounds the memory, but each keeps at least the third.
MAX_SAMPLE_SECONDS, MAX_TOTAL_SECONDS, MIN_SAMPLE_SECONDS = 60, 1200, 10


def extract_speech_statistics(
    extractor: StatisticsExtractor, recording: Recording, speech: Speech, frames: bool = False
) -> RecordingStatistics:
    """Return the statistics of `speech`, as if it were all of `recording`."""
    accumulator = StatisticsAccumulator(recording, extractor, frames)
    accumulator.add_chunk(speech)
    return accumulator.get_statistics()


def sample_speech(
    speakers: Sequence[AnalyzedSpeaker], chunks: Iterable[Audio | Features]
) -> list[Speech]:
    """Return an even sample of each speaker's speech, cut from the `chunks` of their channel."""
    seconds = np.clip(MAX_TOTAL_SECONDS / len(speakers), MIN_SAMPLE_SECONDS, MAX_SAMPLE_SECONDS)
    samples = [_sample_ranges(speaker.speech_bounds, seconds * FRAME_RATE) for speaker in speakers]
    excerpts: list[list[Floats]] = [[np.zeros(0, np.float32)] for _ in speakers]
    offset = rate = 0
    for chunk in chunks:
        assert isinstance(chunk, Audio)
        rate, frame_count = chunk.rate, round(len(chunk.samples) * FRAME_RATE / chunk.rate)
        for bounds, parts in zip(samples, excerpts, strict=True):
            indices = (bounds - offset).clip(0, frame_count) * rate // FRAME_RATE
            parts += [chunk.samples[start:end].copy() for start, end in indices if start < end]
        offset += frame_count

    def join_excerpts(speaker: AnalyzedSpeaker, bounds: Integers, parts: list[Floats]) -> Speech:
        spectra, speech_mask = (
            Spectra(Audio(np.concatenate(parts), rate)),
            speaker.channel.speech_mask,
        )
        mask = np.concatenate([speech_mask[:0], *(speech_mask[start:end] for start, end in bounds)])
        # A frame is 400 samples long, and the ranges were rounded to whole samples.
        frame_count = max((len(spectra.get_resampled(16000).samples) - 400) // 160 + 1, 0)
        return Speech(spectra, np.pad(mask, (0, frame_count))[:frame_count])

    return list(map(join_excerpts, speakers, samples, excerpts, strict=True))


def _sample_ranges(bounds: Integers, max_frames: float) -> Integers:
    """Return evenly spread rows of `bounds` that hold about `max_frames` frames in total."""
    share = min(max_frames / max(int(np.diff(bounds).sum()), 1), 1)
    return bounds[np.diff(np.floor(np.arange(len(bounds) + 1) * share + 0.5)) > 0]


def compute_centroid_statistics(
    extractor: StatisticsExtractor, speaker: AnalyzedSpeaker, sample: Speech
) -> RecordingStatistics:
    """Return the statistics of `speaker` from an encoder's window embeddings, without running it.

    `sample` is some of their speech, on which the recording conditions are measured.
    """
    channel, mask = speaker.channel, speaker.speech_mask
    frame_totals = np.append(0, np.cumsum(mask))
    weights = np.diff(frame_totals[channel.windows.bounds])[:, 0].astype(np.float32)
    weights *= channel.windows.sampled
    seconds = np.count_nonzero(mask & channel.speech_mask) / FRAME_RATE
    if seconds < MIN_SECONDS or not weights.any():
        return extract_speech_statistics(extractor, channel.recording, sample)
    stats = make_weighted_stats(normalize_length(weights @ channel.window_vectors), seconds)
    return replace(
        extract_speech_statistics(replace(extractor, extractors=()), channel.recording, sample),
        seconds=np.array([seconds]),
        subsystems=(SubsystemStatistics.from_recording(stats),),
    )
