"""The relevant population: its speakers, their sessions, and samples of those."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Manifest, Recording
from superfactor.diagnostics import warn
from superfactor.errors import InvalidInputError, UnreadableAudioError, format_names
from superfactor.features.acoustic_fingerprint import is_copy
from superfactor.features.spectrum import resample_audio
from superfactor.forensics.conditions import Condition, Effect, list_effects, simulate_condition
from superfactor.forensics.speech import SpeechTrack, extract_statistics, read_excerpts
from superfactor.parallel import get_executor
from superfactor.pipeline.extraction import RecordingStatistics, format_recording_error
from superfactor.report.text import format_count
from superfactor.system import System

#: These limits bound the time and the memory.
MAX_SPEAKER_COUNT, MAX_SESSION_COUNT = 100, 6


@dataclass(frozen=True, eq=False)
class Session:
    """One speaker's recordings from one occasion, whose speech is concatenated."""

    name: str
    tracks: tuple[SpeechTrack, ...]
    seconds: float
    bandwidth: float


@dataclass(frozen=True, eq=False)
class Speaker:
    name: str
    gender: str
    sessions: tuple[Session, ...]


class Sample(NamedTuple):
    """`seconds` of a session's speech from `start`, to be brought to `condition`."""

    session: Session
    start: float
    seconds: float
    condition: Condition


class ExtractedSample(NamedTuple):
    statistics: RecordingStatistics
    #: The condition as recorded, and the effects that were simulated on it.
    condition: Condition
    effects: tuple[Effect, ...]


@dataclass(frozen=True, eq=False)
class Population:
    """Speakers, and the statistics of the samples that have been extracted from them."""

    system: System
    speakers: Sequence[Speaker]
    samples: dict[Sample, ExtractedSample] = field(default_factory=dict)

    @classmethod
    def from_manifest(
        cls,
        system: System,
        manifest: Manifest,
        seconds: float,
        case_sources: Collection[object] = (),
    ) -> Population:
        """Find about `seconds` of speech in each session, starting with any of `case_sources`."""
        groups = _group_recordings(manifest, case_sources)
        speakers = get_executor().map(partial(_scan_speaker, system, seconds), groups, "Population")
        return cls(system, [speaker for speaker in speakers if speaker.sessions])

    def extract_samples(self, samples: Sequence[Sample]) -> None:
        """Add those of `samples` to `self.samples` that are not there yet."""
        groups = defaultdict[Session, list[Sample]](list)
        for sample in dict.fromkeys(samples):
            if sample not in self.samples:
                groups[sample.session].append(sample)
        for results in get_executor().map(self._extract_session, [*groups.values()], "Validation"):
            self.samples.update(results)

    def _extract_session(self, samples: Sequence[Sample]) -> dict[Sample, ExtractedSample]:
        session = samples[0].session
        excerpts = _read_session(session, {(sample.start, sample.seconds) for sample in samples})
        results, extracted = {}, dict[object, RecordingStatistics]()
        for sample in samples:
            audio = excerpts[sample.start, sample.seconds]
            bandwidth = min(session.bandwidth, audio.rate / 2)
            condition = Condition.from_audio(audio, bandwidth, session.tracks[0].codec)
            effects = list_effects(condition, sample.condition)
            # Samples of several files are often the same audio, if nothing is simulated.
            if (key := sample if effects else (sample.start, sample.seconds)) not in extracted:
                simulated = simulate_condition(audio, effects, sample.condition)
                extracted[key] = extract_statistics(self.system, session.name, simulated)
            results[sample] = ExtractedSample(extracted[key], condition, effects)
        return results


def _read_session(
    session: Session, spans: Collection[tuple[float, float]]
) -> dict[tuple[float, float], Audio]:
    """Return the audio of each of `spans`: a start and a duration, in seconds of speech."""
    parts, offset = {span: list[Audio]() for span in spans}, 0.0
    for track in session.tracks:
        slices = {
            (start, seconds): excerpt
            for start, seconds in spans
            if (excerpt := track.slice_speech(start - offset, start + seconds - offset)).seconds
        }
        excerpts = read_excerpts([*slices.values()]) if slices else []
        for span, audio in zip(slices, excerpts, strict=True):
            parts[span].append(audio)
        offset += track.seconds
    return {span: _concatenate_audio(items) for span, items in parts.items()}


def _concatenate_audio(parts: Sequence[Audio]) -> Audio:
    rate = min(part.rate for part in parts)
    return Audio(np.concatenate([resample_audio(part, rate).samples for part in parts]), rate)


def _group_recordings(
    manifest: Manifest, case_sources: Collection[object]
) -> list[dict[str, list[Recording]]]:
    """Return each speaker's recordings by session, in an order that does not depend on the rows."""
    speakers = defaultdict[str, dict[str, list[Recording]]](lambda: defaultdict(list))
    for recording in sorted(manifest, key=lambda item: (item.source not in case_sources, item.id)):
        if speaker := recording.labels.get("speaker"):
            file = recording.source if isinstance(recording.source, Path) else recording.id
            session = recording.labels.get("session") or str(file)
            speakers[speaker][session].append(recording)
    if not speakers:
        raise InvalidInputError(
            f"{manifest.name} has no speaker labels. Give a directory of SPEAKER/SESSION/FILE, or "
            "a manifest with the columns path, speaker and session."
        )
    if unlabeled := [item.id for item in manifest if not item.labels.get("speaker")]:
        warn(f"Population recordings without a speaker are left out: {format_names(unlabeled)}.")
    if count := manifest.get_column("session").count(""):
        warn(
            f"The population has {format_count(count, 'recording')} without a session label, so "
            "each such file counts as a session. If a speaker's files are from one occasion, the "
            "validation is too optimistic: add a session column, or a directory for each session."
        )
    names = sorted(speakers, key=lambda name: (len(speakers[name]) < 2, name))
    if excess := names[MAX_SPEAKER_COUNT:]:
        warn(
            f"At most {MAX_SPEAKER_COUNT} population speakers are used, so these are not: "
            f"{format_names(excess)}."
        )
    return [speakers[name] for name in sorted(names[:MAX_SPEAKER_COUNT])]


def _scan_speaker(system: System, seconds: float, groups: dict[str, list[Recording]]) -> Speaker:
    sessions = list[Session]()
    for name, recordings in groups.items():
        earlier_tracks = [track for session in sessions for track in session.tracks]
        if tracks := _scan_recordings(system, seconds, recordings, earlier_tracks):
            total = math.fsum(track.seconds for track in tracks)
            bandwidth = float(np.median([track.bandwidth for track in tracks]))
            sessions.append(Session(name, tracks, total, bandwidth))
        if len(sessions) == MAX_SESSION_COUNT:
            break
    labels = recordings[0].labels
    return Speaker(labels["speaker"], labels.get("gender", ""), tuple(sessions))


def _scan_recordings(
    system: System, seconds: float, recordings: list[Recording], others: list[SpeechTrack]
) -> tuple[SpeechTrack, ...]:
    """Return the first tracks of `recordings` with `seconds` of speech that is not in `others`."""
    tracks = list[SpeechTrack]()
    for recording in recordings:
        try:
            track = SpeechTrack.from_recording(system, recording, seconds)
        except UnreadableAudioError as error:
            check_cancelled()
            warn(f"{format_recording_error(recording, error)} It is left out of the population.")
            continue
        if not track.seconds:
            warn(f"{recording.id} has no speech, and is left out of the population.")
        elif any(is_copy(track.fingerprint, other.fingerprint) for other in [*others, *tracks]):
            warn(f"{recording.id} repeats another recording, and is left out of the population.")
        else:
            tracks.append(track)
            if (seconds := seconds - track.seconds) <= 0:
                break
    return tuple(tracks)
