"""The files of a case: their designated speech, its condition, and the checks on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from superfactor.backend.calibration import MIN_SECONDS
from superfactor.data import Audio, Recording
from superfactor.diagnostics import warn
from superfactor.errors import NoSpeechError
from superfactor.features import FRAME_RATE
from superfactor.features.acoustic_fingerprint import is_copy
from superfactor.features.spectrum import resample_audio
from superfactor.features.windows import find_runs
from superfactor.forensics.conditions import Condition, round_bandwidth
from superfactor.forensics.design import MAX_SECONDS, Requirement
from superfactor.forensics.designation import Designation
from superfactor.forensics.population import Population
from superfactor.forensics.speech import TELEPHONE_RATE, SpeechTrack, extract_statistics
from superfactor.pipeline.extraction import RecordingStatistics
from superfactor.pipeline.recurrence import find_shared_audio, is_fully_shared
from superfactor.pipeline.selection import has_distinct_speakers
from superfactor.report.text import format_time
from superfactor.system import System
from superfactor.system.consistency import MIN_LLR, score_against_references

#: A population recording is a case file if this share of either's speech is the same audio.
MIN_SHARED_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class CaseFile:
    designation: Designation
    #: The speech that is used, and the seconds that were designated.
    track: SpeechTrack
    designated_seconds: float
    condition: Condition
    #: Whether it is resampled to TELEPHONE_RATE, to match the population.
    band_limited: bool = False

    @classmethod
    def from_designation(cls, system: System, designation: Designation) -> CaseFile:
        track = designation.select_speech(system)
        audio = track.slice_speech(0, MAX_SECONDS).read_audio()
        if designation.time_ranges or designation.segments:
            _warn_of_other_speakers(system, designation.argument, audio)
        condition = Condition.from_audio(audio, track.bandwidth, track.codec)
        return cls(designation, track, track.seconds, condition)

    @property
    def name(self) -> str:
        return self.designation.argument

    @property
    def requirement(self) -> Requirement:
        return Requirement(self.track.seconds, self.condition)

    def limit_speech(self, requirement: Requirement) -> CaseFile:
        """Return the file with no more speech, and no wider band, than `requirement`."""
        if requirement.seconds < self.track.seconds:
            cause = "the population's sessions allow no more"
            warn(
                f"Only the first {requirement.seconds:g} s of the {self.track.seconds:.1f} s of "
                f"speech in {self.name} are used: "
                f"{'that is the limit' if requirement.seconds == MAX_SECONDS else cause}."
            )
        band_limited = requirement.condition.bandwidth < round_bandwidth(self.condition.bandwidth)
        if band_limited:
            warn(
                f"{self.name} is reduced to the telephone band, because too few of the "
                "population's speakers have as wide a band."
            )
        track = self.track.slice_speech(0, requirement.seconds)
        return replace(self, track=track, band_limited=band_limited)

    def extract_statistics(self, system: System) -> RecordingStatistics:
        audio = self.track.read_audio()
        if self.band_limited:
            audio = resample_audio(audio, TELEPHONE_RATE)
        return extract_statistics(system, self.name, audio).require_complete()


def _warn_of_other_speakers(system: System, name: str, audio: Audio) -> None:
    analysis = system.pipeline.analyze_audio(
        Recording(name, audio), split_channels=False, voiceprints=False
    )
    if has_distinct_speakers(system.pipeline, analysis):
        warn(f"The speech designated as {name} seems to hold several voices. All of it is used.")


def drop_repeated_files(files: Sequence[CaseFile]) -> list[CaseFile]:
    """Return the `files` that are not a copy of a longer one."""
    originals = list[CaseFile]()
    for file in sorted(files, key=lambda file: -file.track.seconds):
        if any(is_copy(file.track.fingerprint, other.track.fingerprint) for other in originals):
            warn(f"{file.name} repeats another known recording, and is left out.")
        else:
            originals.append(file)
    return [file for file in files if file in originals]


def exclude_shared_audio(questioned: CaseFile, known: Sequence[CaseFile]) -> list[CaseFile] | None:
    """Return all the files without the audio that is on both sides, or None if one is a copy."""
    files = [questioned, *known]
    fingerprints = [file.track.fingerprint for file in files]
    masks = [find_shared_audio(fingerprints[0], fingerprints[1:])]
    masks += [find_shared_audio(fingerprint, fingerprints[:1]) for fingerprint in fingerprints[1:]]
    if any(is_fully_shared([item], [mask]) for item, mask in zip(fingerprints, masks, strict=True)):
        return None
    results = []
    for file, mask in zip(files, masks, strict=True):
        if mask.any():
            warn(
                f"{file.name} has the same audio as the other side from "
                f"{format_time(find_runs(mask)[0, 0] / FRAME_RATE)}, which is left out."
            )
        results.append(replace(file, track=file.track.apply_mask(~mask)))
        if results[-1].track.seconds < MIN_SECONDS:
            raise NoSpeechError(f"{file.name} has too little other speech. Use another recording.")
    return results


def find_population_copy(population: Population, files: Sequence[CaseFile]) -> str | None:
    """Return a sentence on the first of `files` that is also in `population`, if any."""
    for speaker in population.speakers:
        for track in (track for session in speaker.sessions for track in session.tracks):
            for file in files:
                mask = find_shared_audio(file.track.fingerprint, [track.fingerprint])
                shared_seconds = np.count_nonzero(file.track.fingerprint[mask]) / FRAME_RATE
                if shared_seconds >= MIN_SHARED_FRACTION * min(file.track.seconds, track.seconds):
                    return (
                        f"{file.name} is the same audio as {track.recording.id}, of the "
                        f"population's speaker {speaker.name!r}."
                    )
    return None


def warn_of_contradictions(system: System, known: Sequence[RecordingStatistics]) -> None:
    """Warn of each of the `known` recordings that sounds unlike the earlier ones."""
    if len(known) < 2 or not system.calibration:
        return
    references = [known[:index] for index in range(1, len(known))]
    llrs = score_against_references(system.get_matcher(), system.calibration, references, known[1:])
    for statistics, llr in zip(known[1:], llrs, strict=True):
        if llr < MIN_LLR:
            warn(
                f"{statistics.ids[0]} does not sound like the known recordings before it: the "
                f"evidence is {math.exp(-llr):,.0f} times more likely with another speaker. "
                "It is used as given. Check the file."
            )
