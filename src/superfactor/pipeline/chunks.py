"""The stages that need audio. They run on each chunk of a channel, which is then released."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from superfactor.data import Audio, Bools, Features, Floats, Integers, Recording
from superfactor.embedders.windows import WindowEmbeddings
from superfactor.errors import ModelMismatchError
from superfactor.features import FRAME_RATE, Speech, detect_speech
from superfactor.features.acoustic_fingerprint import compute_acoustic_fingerprint
from superfactor.features.speech import Detector
from superfactor.features.windows import compute_voice_power
from superfactor.io.audio import CHUNK_SECONDS, Channel
from superfactor.io.audio.durations import read_declared_duration
from superfactor.io.audio.sources import describe_recording
from superfactor.parallel import get_executor
from superfactor.pipeline.analysis import AnalyzedChannel
from superfactor.pipeline.embedding import WindowEmbedder
from superfactor.pipeline.segmentation import Segmenter
from superfactor.pipeline.windows import Windows, cut_sections
from superfactor.progress import track_progress

#: At most this many chunks are processed at once, which bounds the memory.
MAX_PARALLEL_CHUNKS = 4


class _AnalyzedChunk(NamedTuple):
    #: The per-frame arrays of `AnalyzedChannel`, padded to the chunk's length.
    speech_mask: Bools
    power: Floats
    acoustic_fingerprint: Integers
    windows: Windows
    embeddings: dict[int, WindowEmbeddings]


@dataclass(frozen=True, eq=False)
class ChannelAnalyzer:
    """Detects, segments and embeds the speech of a channel."""

    detector: Detector
    segment_speech: Segmenter
    embedder: WindowEmbedder
    #: Windows are not embedded in a channel of one chunk with less speech than this, in seconds.
    #: With infinity they never are.
    min_embedded_seconds: float

    def analyze_channel(self, source: Channel) -> tuple[AnalyzedChannel, Speech | None]:
        """Return the analysis of `source` and, if it is a single chunk, its speech."""
        chunks, whole_speech = list[_AnalyzedChunk](), None
        for batch in _iter_chunk_batches(source):
            is_whole = not chunks and len(batch) == 1 and get_duration(batch[0]) < CHUNK_SECONDS
            for speech, chunk in get_executor().map(partial(self._analyze_chunk, is_whole), batch):
                whole_speech = None if chunks else speech
                chunks.append(chunk)
        return self._join_chunks(source.recording, chunks), whole_speech

    def _analyze_chunk(self, is_whole: bool, audio: Audio) -> tuple[Speech, _AnalyzedChunk]:
        speech = detect_speech(audio, self.detector)
        power, sections = compute_voice_power(speech), self.segment_speech(speech)
        speech_mask = np.concatenate([section.activity.any(axis=1) for section in sections])
        speech, windows = replace(speech, frames=speech_mask), cut_sections(sections, power)
        fingerprint: Integers = np.zeros(0, np.uint32)
        if len(windows):
            fingerprint = compute_acoustic_fingerprint(speech)
        embeddings = {}
        if is_whole and not windows.sampled.any():  # Even a word alone has a speaker.
            windows = replace(windows, sampled=~windows.overlapped)
        has_enough_speech = (speech.seconds if is_whole else np.inf) > self.min_embedded_seconds
        if windows.sampled.any() and has_enough_speech:
            embeddings = self.embedder.embed_windows(
                speech, windows.bounds[windows.sampled], is_whole
            )
            windows = replace(windows, narrowband=self.embedder.find_narrowband(speech, windows))
        frame_count = max(round(get_duration(audio) * FRAME_RATE), len(speech_mask))

        def pad_frames(array: np.ndarray) -> np.ndarray:
            return np.pad(array, (0, frame_count - len(array)))

        arrays = pad_frames(speech_mask), pad_frames(power), pad_frames(fingerprint)
        return speech, _AnalyzedChunk(*arrays, windows, embeddings)

    def _join_chunks(self, recording: Recording, chunks: list[_AnalyzedChunk]) -> AnalyzedChannel:
        masks, powers, fingerprints, tables, chunk_embeddings = zip(*chunks, strict=True)
        offsets = itertools.accumulate(map(len, masks), initial=0)
        windows = Windows.from_tables(
            list(map(Windows.shift_frames, tables, offsets, strict=False))
        )
        vectors: Floats = np.zeros((len(windows), 0), np.float32)
        if embeddings := list(filter(None, chunk_embeddings)):
            sampled_vectors = self.embedder.join_chunks(embeddings, windows[windows.sampled])
            vectors = np.zeros((len(windows), sampled_vectors.shape[1]), np.float32)
            vectors[windows.sampled] = sampled_vectors
        speech_mask, power, fingerprint = map(np.concatenate, (masks, powers, fingerprints))
        return AnalyzedChannel(recording, speech_mask, power, fingerprint, windows, vectors)


def _iter_chunk_batches(source: Channel) -> Iterator[list[Audio]]:
    """Yield the chunks of `source`, as many at a time as there are threads, with a progress bar."""
    chunks, batch_size = source.read_chunks(), min(get_executor().thread_count, MAX_PARALLEL_CHUNKS)
    batches = (
        [require_audio(source.recording, chunk) for chunk in batch]
        for batch in itertools.batched(chunks, batch_size, strict=False)
    )
    yield (first := next(batches))
    if get_duration(first[0]) >= CHUNK_SECONDS:
        chunk_count = round((read_declared_duration(source.recording) or 0) / CHUNK_SECONDS)
        if (batch_count := -(-chunk_count // batch_size) - 1) > 0:
            yield from track_progress(
                itertools.islice(batches, batch_count), "Analysing", batch_count
            )
    yield from batches


def require_audio(recording: Recording, chunk: Audio | Features) -> Audio:
    if isinstance(chunk, Features):
        raise ModelMismatchError(
            f"{describe_recording(recording)} holds features, but the model is for audio. "
            "Give audio."
        )
    return chunk


def get_duration(audio: Audio) -> float:
    return len(audio.samples) / audio.rate
