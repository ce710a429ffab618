"""The statistics of a manifest. Bad recordings are found before the work, or reported by name."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Floats, Manifest, Recording
from superfactor.diagnostics import collect_warnings, warn
from superfactor.errors import NoSpeechError, SuperfactorError, UnreadableAudioError, format_names
from superfactor.io import cache as caching
from superfactor.io.audio import probe_recording, require_files
from superfactor.io.audio.sources import CommandSource
from superfactor.parallel import Executor, split_range
from superfactor.pipeline.extraction import (
    RecordingStatistics,
    StatisticsExtractor,
    format_recording_error,
    raise_recording_errors,
)
from superfactor.report.text import format_count
from superfactor.system.provenance import Provenance, describe_training_overlap
from superfactor.system.trials import has_unused_embeddings

#: The errors that do not stop a list once its files have opened.
LIST_ERRORS = (NoSpeechError, UnreadableAudioError)
PROBE_BATCH_SIZE = 256
#: What becomes of a failed recording of a user's trial list, and of one that trials are made from.
LEFT_OUT = "Such a recording is left out of the trials."
NO_EVIDENCE = "Trials with such a recording are scored as no evidence."


def extract_manifest(
    extractor: StatisticsExtractor,
    history: Sequence[Provenance],
    manifest: Manifest,
    executor: Executor,
    skipped_errors: tuple[type[SuperfactorError], ...] = LIST_ERRORS,
    *,
    frames: bool = False,
    cache: bool | None = None,
) -> RecordingStatistics:
    """Return the statistics of `manifest`, with warnings about its overlap with `history`.

    A recording that raises one of `skipped_errors` is listed in `errors`. One that cannot be opened
    is an error before the work starts, unless every kind of error is skipped.
    """
    if extractor.reads_files and SuperfactorError not in skipped_errors:
        require_files(manifest)
        raise_recording_errors(find_unreadable(manifest, executor))
    disk_cache = caching.Cache() if (caching.is_enabled() if cache is None else cache) else None
    with collect_warnings() as warnings:
        if has_unused_embeddings(manifest, [extractor]):
            warn(f"The model does not take embeddings, so those of {manifest.name} are not used.")
        statistics = extractor.extract_statistics(
            manifest, executor, frames=frames, content_hashes=bool(history), cache=disk_cache
        )
        if disk_cache:
            executor.run_on_workers(disk_cache.close)
        raise_recording_errors(statistics.list_errors(*skipped_errors))
        extracted = manifest.select_recordings(statistics.ids)
        for warning in describe_training_overlap(history, extracted, statistics.content_hashes):
            warn(warning)
    extracted_ids = set(statistics.ids)
    failed_ids = tuple(name for name in manifest.ids if name not in extracted_ids)
    return replace(statistics, warnings=tuple(warnings), failed_ids=failed_ids)


def find_unreadable(manifest: Manifest, executor: Executor) -> list[SuperfactorError]:
    """Return the error of each recording in `manifest` whose first samples cannot be decoded."""
    # A shell command would run in full, and then run again.
    recordings = [item for item in manifest if not isinstance(item.source, CommandSource)]
    batches = [recordings[rows] for rows in split_range(len(recordings), PROBE_BATCH_SIZE)]
    results = executor.map(_probe_batch, batches, "Opening" if len(batches) > 1 else None)
    return [error for errors in results for error in errors]


def warn_of_unreadable(manifest: Manifest, executor: Executor) -> list[str]:
    """Warn of each audio file in `manifest` that cannot be opened, and return those messages."""
    recordings = [recording for recording in manifest if recording.embedding is None]
    errors = list(map(str, find_unreadable(replace(manifest, recordings=recordings), executor)))
    for error in errors:
        warn(error)
    return errors


def _probe_batch(recordings: Sequence[Recording]) -> list[SuperfactorError]:
    errors = []
    for recording in recordings:
        try:
            probe_recording(recording)
        except SuperfactorError as error:
            errors.append(type(error)(format_recording_error(recording, error)))
        check_cancelled()
    return errors


def insert_zero_vectors(
    statistics: RecordingStatistics, vectors: Floats, ids: Sequence[str]
) -> Floats:
    """Return a row for each of `ids`: its row of `vectors`, or zeros if it has no `statistics`."""
    if not statistics.failed_ids:
        return vectors
    warn_of_failures(statistics, "The vector of such a recording is all zeros.")
    padded = np.zeros((len(ids), vectors.shape[1]), vectors.dtype)
    padded[~np.isin(ids, statistics.failed_ids)] = vectors
    return padded


def warn_of_failures(
    statistics: RecordingStatistics, consequence: str, ids: Collection[str] | None = None
) -> None:
    """Warn, by name, of each recording among `ids` (by default all) that has no statistics."""
    no_speech_ids, unreadable_ids = list[str](), list[str]()
    requested_ids = set(statistics.failed_ids if ids is None else ids)
    for name, error, error_type in zip(
        statistics.failed_ids, statistics.errors, statistics.error_types, strict=True
    ):
        if name in requested_ids and error_type is NoSpeechError:
            no_speech_ids.append(name)
        elif name in requested_ids:
            unreadable_ids.append(name)
            warn(error)
    for names, cause in (no_speech_ids, "had too little speech"), (unreadable_ids, "failed"):
        if names:
            subject = format_count(len(names), "recording")
            warn(f"{subject} {cause} ({format_names(names, len(names))}). {consequence}")
