"""The known person of a search, whose recordings may share audio with the searched ones."""

import threading
from dataclasses import replace

import numpy as np

from superfactor.data import Integers, Recording
from superfactor.errors import InvalidArgumentError
from superfactor.pipeline import Analysis
from superfactor.pipeline.recurrence import (
    exclude_audio,
    exclude_recurring_audio,
    find_recurring_audio,
    get_voiceprint_fingerprints,
)
from superfactor.pipeline.selection import (
    analyze_known_recordings,
    drop_copies,
    get_speaker,
    select_speaker,
)
from superfactor.system import System, Voiceprint
from superfactor.system.inputs import SpeakerAudio, to_recordings


class SpeakerQuery:
    """Analyse every candidate first: audio that recurs in one is then left out of the voiceprint.

    `number` and `force` select the speaker of `known`, as in `System.embed`.
    """

    def __init__(
        self, system: System, known: SpeakerAudio | Voiceprint, number: int | None, force: bool
    ) -> None:
        self._system, self._number, self._force = system, number, force
        self._analyses, self._lock = list[Analysis](), threading.Lock()
        if isinstance(known, Voiceprint):
            if number is not None:
                raise InvalidArgumentError("A voiceprint has one speaker. Leave out `speaker=`.")
            (self._voiceprint,) = system.check_voiceprints([known])
        else:
            recordings = to_recordings(known)
            analyses = analyze_known_recordings(system.pipeline, recordings, number, force)
            self._analyses = drop_copies(analyses)
            # Reject a wrong number, or recordings of different people, before the long work.
            speakers = [get_speaker(analysis, number) for analysis in self._analyses]
            self._voiceprint = system.pool_speakers(speakers, force=force)
        channels = [channel for analysis in self._analyses for channel in analysis.channels]
        self._fingerprints = [channel.acoustic_fingerprint for channel in channels]
        if isinstance(known, Voiceprint):
            self._fingerprints = get_voiceprint_fingerprints(known)
        self._masks = {channel: np.zeros(len(channel.speech_mask), bool) for channel in channels}

    def analyze_candidate(self, recording: Recording) -> Analysis:
        """Return the analysis of `recording`, without the audio that recurs from the known ones.

        If the known audio is available, a speaker who has no other speech keeps it. They then match
        only if the rest of the known speech is theirs: an excerpt does, and a greeting does not.
        """
        analysis = self._system.pipeline.analyze_audio(recording)
        reduced, masks = exclude_recurring_audio(
            self._system.pipeline, analysis, self._fingerprints
        )
        if not self._analyses:
            return reduced
        with self._lock:
            for total, mask in zip(self._masks.values(), masks, strict=True):
                total |= mask
        pairs = zip(reduced.speakers, analysis.speakers, strict=True)
        return replace(
            analysis, speakers=tuple(new if new.statistics else old for new, old in pairs)
        )

    def add_candidate_fingerprint(self, fingerprint: Integers) -> None:
        """Record the known audio that recurs in an indexed candidate's acoustic `fingerprint`."""
        for channel, mask in self._masks.items():
            if recurring := find_recurring_audio(channel.acoustic_fingerprint, fingerprint):
                mask |= recurring[0]

    def compute_voiceprint(self) -> Voiceprint:
        """Return the voiceprint of the known speech that recurred in no candidate."""
        analyses = [
            exclude_audio(
                self._system.pipeline, analysis, [self._masks[item] for item in analysis.channels]
            )
            for analysis in self._analyses
        ]
        usable = [analysis for analysis in analyses if self._has_known_speaker(analysis)]
        speakers = [select_speaker(analysis, self._number, min_dominance=1) for analysis in usable]
        if not speakers:
            return self._voiceprint
        return self._system.pool_speakers(speakers, force=self._force)

    def _has_known_speaker(self, analysis: Analysis) -> bool:
        return any(self._number in (None, item.number) for item in analysis.embedded_speakers)
