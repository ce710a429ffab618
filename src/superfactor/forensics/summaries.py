"""What a report records of the files, the population, the validation and the software."""

import hashlib
import platform
from collections import Counter
from collections.abc import Sequence
from importlib import metadata
from io import BufferedIOBase
from pathlib import Path
from typing import cast

import numpy as np

from superfactor.data import Manifest
from superfactor.diagnostics import warn
from superfactor.embedders.encoder import Encoder
from superfactor.forensics.experiment import Outcome, uses_wccn
from superfactor.forensics.files import CaseFile
from superfactor.forensics.population import Population, Sample
from superfactor.forensics.results import (
    FileSummary,
    ModelSummary,
    PopulationSummary,
    SampleSummary,
    Validation,
)
from superfactor.io.audio import compute_content_hash
from superfactor.io.audio.files import open_bytes
from superfactor.io.audio.sources import open_source
from superfactor.networks import store
from superfactor.system import System, schema
from superfactor.system.provenance import describe_training_overlap

#: The libraries that decode, transform and score the audio.
LIBRARIES = ("superfactor", "numpy", "scipy", "soundfile", "av", "soxr", "onnxruntime")


def hash_content(content: Path | bytes) -> str:
    with open_bytes(content) as file:
        return hashlib.file_digest(cast(BufferedIOBase, file), "sha256").hexdigest()


def summarize_file(
    file: CaseFile, population: Population, samples: Sequence[Sample]
) -> FileSummary:
    designation, annotation_file = file.designation, file.designation.annotation_file
    source = open_source(designation.recording)
    assert isinstance(source, Path | bytes)
    return FileSummary(
        file=designation.file,
        designation=designation.argument,
        sha256=hash_content(source),
        channel=file.track.recording.channel,
        annotation_file=annotation_file,
        annotation_sha256=hash_content(Path(annotation_file)) if annotation_file else None,
        ranges=tuple((segment.start, segment.end) for segment in file.track.segments),
        seconds=file.track.seconds,
        designated_seconds=file.designated_seconds,
        condition=file.condition,
        samples=_summarize_samples(population, samples) if samples else None,
    )


def _summarize_samples(population: Population, samples: Sequence[Sample]) -> SampleSummary:
    extracted = [population.samples[sample] for sample in samples]
    measures = [
        (item.statistics.seconds[0], item.condition.bandwidth, item.condition.snr)
        for item in extracted
    ]
    seconds, bandwidth, snr = np.median(measures, axis=0).round(1).tolist()
    effects = Counter(effect for item in extracted for effect in item.effects)
    return SampleSummary(len(samples), seconds, bandwidth, snr, samples[0].condition, dict(effects))


def summarize_population(
    population: Population, path: str, description: str | None
) -> PopulationSummary:
    """Return the summary, and warn of any overlap with the model's training data."""
    speakers = population.speakers
    sessions = [session for speaker in speakers for session in speaker.sessions]
    recordings = [track.recording for session in sessions for track in session.tracks]
    hashes = [compute_content_hash(recording) for recording in recordings]
    for warning in describe_training_overlap(
        population.system.history, Manifest(recordings), hashes
    ):
        warn(f"In the population, {warning}")
    rows = [
        (content_hash, *map(recording.labels.get, ("speaker", "session", "gender")))
        for content_hash, recording in zip(hashes, recordings, strict=True)
    ]
    return PopulationSummary(
        path=path,
        description=description,
        sha256=hash_content(ascii(rows).encode()),
        recording_count=len(recordings),
        session_count=len(sessions),
        speakers=tuple(speaker.name for speaker in speakers),
        genders=dict(sorted(Counter(item.gender for item in speakers if item.gender).items())),
    )


def summarize_validation(outcome: Outcome) -> Validation:
    performance, counts = outcome.performance, outcome.performance.counts
    if not (cllr := performance.estimate("cllr")):
        return Validation(counts.speakers)
    return Validation(
        speaker_count=counts.speakers,
        cllr=cllr.value,
        cllr_interval=(cllr.low, cllr.high),
        min_cllr=performance.metrics["min_cllr"].value,
        eer=performance.eer,
        target_count=counts.targets,
        nontarget_count=counts.nontargets,
        misleading_rates=outcome.misleading_rates,
        llr_bounds=outcome.bounds,
    )


def summarize_model(system: System) -> ModelSummary:
    checksums = {"model": hash_content(system.path or schema.encode_model(system))}
    for encoder in system.statistics_extractor.extractors:
        if isinstance(encoder, Encoder):
            checksums[f"{encoder.name} as published"] = encoder.origin.checksum
            if (path := store.get_path(encoder.origin)).is_file():
                checksums[f"{encoder.name} as installed"] = hash_content(path)
    return ModelSummary(system.name, system.id, checksums, uses_wccn(system))


def list_versions() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in LIBRARIES}
    return versions | {"python": platform.python_version()}
