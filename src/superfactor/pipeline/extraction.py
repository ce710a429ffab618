"""Statistics extraction. All subsystems share one decoding and speech detection per recording."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from superfactor.backend.calibration import MIN_SECONDS
from superfactor.cancellation import check_cancelled
from superfactor.data import (
    NARROWBAND_HZ,
    Audio,
    Bools,
    Features,
    Floats,
    Integers,
    Manifest,
    Recording,
    SubsystemStatistics,
)
from superfactor.embedders.base import Chunk, Extractor
from superfactor.embedders.cepstral import CepstralExtractor
from superfactor.errors import InvalidInputError, NoSpeechError, SuperfactorError
from superfactor.features import FRAME_RATE, Speech, detect_speech
from superfactor.features.speech import Detector
from superfactor.io import trees
from superfactor.io.audio import compute_content_hash, read_chunks
from superfactor.io.audio.sources import describe_recording
from superfactor.io.cache import Cache, make_key
from superfactor.parallel import Executor, split_range

#: A transformation applied to audio before its statistics are extracted.
type AudioTransform = Callable[[Audio], Audio]

#: The bandwidth in hertz assumed for features and embeddings, where it is unknown.
DEFAULT_BANDWIDTH = 8000.0


@dataclass(frozen=True, eq=False)
class RecordingStatistics:
    """The per-recording statistics that a model needs, for any scorer."""

    ids: tuple[str, ...]
    #: Seconds of speech; 0 for embeddings from a file, where it is unknown.
    seconds: Floats
    bandwidth: Floats
    subsystems: tuple[SubsystemStatistics, ...]
    #: One error message per skipped recording.
    errors: tuple[str, ...] = ()
    #: Each recording's content hash, if requested.
    content_hashes: tuple[str, ...] = ()
    #: Warnings from decoding, and about recordings and speakers that were in the training data.
    warnings: tuple[str, ...] = ()
    #: The exception class of each message in `errors`.
    error_types: tuple[type[SuperfactorError], ...] = ()
    #: The recording of each message in `errors`. `System.observe` sets it.
    failed_ids: tuple[str, ...] = ()

    @classmethod
    def from_errors(cls, *errors: SuperfactorError) -> RecordingStatistics:
        messages, error_types = tuple(map(str, errors)), tuple(map(type, errors))
        return cls((), np.zeros(0), np.zeros(0), (), messages, error_types=error_types)

    @classmethod
    def from_batches(cls, batches: Sequence[RecordingStatistics]) -> RecordingStatistics:
        errors = tuple(error for batch in batches for error in batch.errors)
        error_types = tuple(error_type for batch in batches for error_type in batch.error_types)
        if not (batches := [batch for batch in batches if batch.ids]):
            return cls((), np.zeros(0), np.zeros(0), (), errors, error_types=error_types)
        return cls(
            tuple(recording_id for batch in batches for recording_id in batch.ids),
            np.concatenate([batch.seconds for batch in batches]),
            np.concatenate([batch.bandwidth for batch in batches]),
            tuple(
                map(
                    SubsystemStatistics.from_batches,
                    zip(*(batch.subsystems for batch in batches), strict=True),
                )
            ),
            errors,
            tuple(content_hash for batch in batches for content_hash in batch.content_hashes),
            error_types=error_types,
        )

    @property
    def narrowband(self) -> Bools:
        return self.bandwidth < NARROWBAND_HZ

    def list_errors(self, *excluded_types: type[SuperfactorError]) -> list[SuperfactorError]:
        """Return `errors` as exceptions, without those of `excluded_types`."""
        pairs = zip(self.error_types, self.errors, strict=True)
        return [kind(message) for kind, message in pairs if not issubclass(kind, excluded_types)]

    @property
    def read_errors(self) -> tuple[str, ...]:
        """The messages in `errors` that have another cause than a lack of speech."""
        return tuple(map(str, self.list_errors(NoSpeechError)))

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Statistics of {len(self):,} recordings>"

    def __getitem__(self, rows: Integers) -> RecordingStatistics:
        if len(rows) == len(self) and (rows == np.arange(len(self))).all():
            return self
        ids = tuple(self.ids[row] for row in rows)
        subsystems = tuple(subsystem[rows] for subsystem in self.subsystems)
        return RecordingStatistics(ids, self.seconds[rows], self.bandwidth[rows], subsystems)

    def require_complete(self) -> RecordingStatistics:
        """Return `self`, or raise if a recording was skipped."""
        raise_recording_errors(self.list_errors())
        return self


def raise_recording_errors(errors: Sequence[SuperfactorError]) -> None:
    """Raise one error that lists `errors`, if there are any. It has their common type."""
    if len(errors) == 1:
        raise errors[0]
    if errors:
        error_type = type(errors[0]) if len(set(map(type, errors))) == 1 else InvalidInputError
        overflow = [f"and {len(errors) - 5:,} more"] * (len(errors) > 5)
        raise error_type(
            f"{len(errors):,} recordings cannot be used. Fix or remove them; "
            "`superfactor check` lists them all.\n  "
            + "\n  ".join([*map(str, errors[:5]), *overflow])
        )


@dataclass(frozen=True, eq=False)
class StatisticsExtractor:
    """A speech detector, and an extractor for each subsystem."""

    detector: Detector
    extractors: tuple[Extractor, ...]
    #: The indices of extractors with zero weight in narrowband trials, which skip such speech.
    wideband_indices: tuple[int, ...] = ()

    @property
    def reads_files(self) -> bool:
        """Whether any extractor needs the recordings, rather than their embeddings alone."""
        return any(extractor.input != "embeddings" for extractor in self.extractors)

    @property
    def takes_audio(self) -> bool:
        return any(extractor.input == "audio" for extractor in self.extractors)

    @cached_property
    def digest(self) -> str:
        return trees.hash_value(self)

    def get_cache_key(self, recording: Recording) -> tuple[object, ...]:
        """Return everything in `recording`, besides its samples, that affects its statistics."""
        classes = [
            name
            for extractor in self.extractors
            for name in extractor.get_info().get("classes") or ()
        ]
        return recording.embedding, *map(recording.labels.get, classes)

    def prepare_extractors(self) -> None:
        for extractor in self.extractors:
            extractor.load_resources()

    def detect_chunk_speech(self, chunk: Audio | Features) -> Chunk:
        return detect_speech(chunk, self.detector) if isinstance(chunk, Audio) else chunk

    def read_speech_chunks(self, recording: Recording) -> Iterator[Chunk]:
        """Yield the speech of `recording` in chunks of a few minutes."""
        return map(self.detect_chunk_speech, read_chunks(recording))

    def extract_variants(
        self,
        recording: Recording,
        transforms: Sequence[AudioTransform | None] = (None,),
        frames: bool = False,
    ) -> list[RecordingStatistics]:
        """Return statistics of `recording` per transform. A failed one has only its error."""
        self.prepare_extractors()
        try:
            accumulators = [StatisticsAccumulator(recording, self, frames) for _ in transforms]
            for chunk in read_chunks(recording) if self.reads_files else ():
                for accumulator, transform in zip(accumulators, transforms, strict=True):
                    transformed = (
                        transform(chunk) if transform and isinstance(chunk, Audio) else chunk
                    )
                    accumulator.add_chunk(self.detect_chunk_speech(transformed))
        except SuperfactorError as error:
            check_cancelled()
            return [
                RecordingStatistics.from_errors(
                    type(error)(format_recording_error(recording, error))
                )
            ] * len(transforms)
        return [accumulator.get_statistics() for accumulator in accumulators]

    def extract_statistics(
        self,
        manifest: Manifest,
        executor: Executor,
        *,
        frames: bool = False,
        content_hashes: bool = False,
        cache: Cache | None = None,
    ) -> RecordingStatistics:
        """Return the statistics of `manifest`. Failed recordings are listed in `errors`."""
        extract_batch = partial(
            self._extract_batch, frames, content_hashes, None if frames else cache
        )
        batch_slices = split_range(len(manifest), 1 + min(len(manifest) // 16, 31))
        batches = [manifest.recordings[batch_slice] for batch_slice in batch_slices]
        label = "Statistics" if len(manifest) > 8 else None
        return RecordingStatistics.from_batches(list(executor.map(extract_batch, batches, label)))

    def _extract_batch(
        self, frames: bool, content_hashes: bool, cache: Cache | None, batch: Sequence[Recording]
    ) -> RecordingStatistics:
        def extract_recording(recording: Recording) -> RecordingStatistics:
            check_cancelled()
            if not ((content_hashes or cache) and self.reads_files):
                return self.extract_variants(recording, frames=frames)[0]
            try:
                recording_hash = compute_content_hash(recording)
            except SuperfactorError as error:
                check_cancelled()
                return RecordingStatistics.from_errors(
                    type(error)(format_recording_error(recording, error))
                )
            key = (
                make_key(self.digest, recording_hash, self.get_cache_key(recording))
                if cache
                else ""
            )
            if not (statistics := cache.get_entry(RecordingStatistics, key) if cache else None):
                if not (statistics := self.extract_variants(recording, frames=frames)[0]):
                    return statistics
                if cache:
                    cache.put_entry(key, replace(statistics, ids=("",)))
            return replace(statistics, ids=(recording.id,), content_hashes=(recording_hash,))

        return RecordingStatistics.from_batches(
            [extract_recording(recording) for recording in batch]
        )


def format_recording_error(recording: Recording, error: object) -> str:
    name = describe_recording(recording)
    return str(error) if name in str(error) else f"{name}: {error}"


class StatisticsAccumulator:
    """Accumulates one recording's statistics, chunk by chunk."""

    def __init__(
        self, recording: Recording, parent: StatisticsExtractor, frames: bool = False
    ) -> None:
        self.recording, self.statistics_extractor, self.frames = recording, parent, frames
        self.statistics = [
            extractor.initialize_statistics(recording) for extractor in parent.extractors
        ]
        self.seconds = 0.0
        #: The seconds of speech at each bandwidth.
        self.seconds_by_bandwidth = {DEFAULT_BANDWIDTH: 0.0}
        #: Empty statistics for each wideband extractor, used if all the speech is narrowband.
        self.fallbacks = {
            index: extractor.create_empty_statistics()
            for index, extractor in enumerate(parent.extractors)
            if index in parent.wideband_indices
            and isinstance(extractor, CepstralExtractor)
            and not frames
        }

    def add_chunk(self, chunk: Chunk) -> None:
        is_narrowband = False
        if not isinstance(chunk, Speech):
            self.seconds += len(chunk.frames) / FRAME_RATE
        elif seconds := chunk.seconds:
            self.seconds += seconds
            self.seconds_by_bandwidth[chunk.bandwidth] = (
                self.seconds_by_bandwidth.get(chunk.bandwidth, 0) + seconds
            )
            is_narrowband = chunk.bandwidth < NARROWBAND_HZ
        for index, extractor in enumerate(self.statistics_extractor.extractors):
            check_cancelled()
            if not (is_narrowband and index in self.fallbacks):
                previous = self.statistics[index]
                self.statistics[index] = extractor.accumulate_chunk(
                    self.recording, chunk, previous, self.frames
                )

    def get_statistics(self) -> RecordingStatistics:
        results = (
            statistics or self.fallbacks.get(index)
            for index, statistics in enumerate(self.statistics)
        )
        subsystems, seconds = tuple(filter(None, results)), round(self.seconds, 2)
        if self.statistics_extractor.reads_files and (
            seconds < MIN_SECONDS or len(subsystems) < len(self.statistics)
        ):
            cause = f"Too little speech: found {seconds:.2f} seconds" if seconds else "No speech"
            error = (
                f"{cause}, and at least {MIN_SECONDS} seconds are needed. Music, tones and noise "
                "do not count. Use a longer or clearer recording."
            )
            return RecordingStatistics.from_errors(
                NoSpeechError(format_recording_error(self.recording, error))
            )
        bandwidth = max(self.seconds_by_bandwidth, key=self.seconds_by_bandwidth.__getitem__)
        return RecordingStatistics(
            (self.recording.id,), np.array([seconds]), np.array([bandwidth]), subsystems
        )
