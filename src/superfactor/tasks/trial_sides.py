"""One side of a trial, whose recordings may hold several speakers, or audio of the other side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from superfactor.backend.options import DEFAULT_SCORING, Scoring
from superfactor.data import Bools, Integers, Recording, Segment, Voiceprints
from superfactor.errors import InvalidArgumentError, NoSpeechError
from superfactor.features.windows import find_runs
from superfactor.parallel import get_executor
from superfactor.pipeline import Analysis
from superfactor.pipeline.recurrence import (
    find_shared_audio,
    get_voiceprint_fingerprints,
    is_fully_shared,
)
from superfactor.pipeline.selection import drop_copies, require_speech
from superfactor.report.text import format_time_ranges
from superfactor.system import RecordingStatistics, System, Voiceprint
from superfactor.system.inputs import SpeakerAudio, to_recordings

#: A voiceprint, or the analysis of each recording. Each of those has one channel.
type AnalyzedSide = Voiceprint | list[Analysis]


@dataclass(frozen=True)
class Part:
    """The time ranges that a result used of a recording that it did not use in full."""

    file: str
    voices: int
    #: The turns of the speaker who was used.
    turns: tuple[Segment, ...]
    #: What was excluded, because the same audio is in the other side.
    shared: tuple[Segment, ...]

    def __str__(self) -> str:
        sentences = []
        if self.shared:
            sentences.append(
                f"{self.file} has the same audio as the other side at "
                f"{format_time_ranges(self.shared)}, which is left out."
            )
        if self.voices > 1:
            sentences.append(
                f"{self.file} holds {self.voices} voices. The answer is for the one that matches "
                f"best, at {format_time_ranges(self.turns)}."
            )
        return " ".join(sentences)


class SpeakerChoice(NamedTuple):
    """One speaker from each of some recordings, taken to be one person."""

    statistics: tuple[RecordingStatistics, ...]
    parts: tuple[Part, ...] = ()


class TrialSide(NamedTuple):
    """The people that a side could mean, with a row of `voiceprints` for each of `choices`."""

    voiceprints: Voiceprints
    choices: list[SpeakerChoice]

    @property
    def speaker_count(self) -> int:
        """The largest number of speakers in one recording."""
        return max([1, *(part.voices for part in self.choices[0].parts)])


def unwrap_voiceprint(audio: SpeakerAudio | Voiceprint) -> SpeakerAudio | Voiceprint:
    """Return the voiceprint in a list of one, and any other `audio` unchanged."""
    match audio:
        case [Voiceprint() as voiceprint]:
            return voiceprint
    return audio


def analyze_side(
    system: System,
    audio: SpeakerAudio | Voiceprint,
    scoring: Scoring = DEFAULT_SCORING,
    channel: str | int | None = None,
    start: float | None = None,
    end: float | None = None,
) -> AnalyzedSide:
    """Return the analyses of the recordings in `audio` that are not copies, or its voiceprint."""
    frames = system.get_matcher(scoring).needs_frames

    def analyze_audio(recording: Recording) -> Analysis:
        analysis = system.pipeline.analyze_audio(recording, split_channels=False, frames=frames)
        return require_speech(analysis)

    if not isinstance(audio := unwrap_voiceprint(audio), Voiceprint):
        recordings = to_recordings(audio, channel, start, end)
        return drop_copies(list(get_executor().map(analyze_audio, recordings)))
    system.check_voiceprints([audio])
    if system.get_raw_reason(scoring) != system.get_raw_reason(Scoring(raw=scoring.raw)):
        raise InvalidArgumentError(
            "A voiceprint serves only the model's own scoring. Give the audio."
        )
    if start is not None or end is not None:
        raise InvalidArgumentError("A voiceprint has no times. Give a start and an end to `embed`.")
    return audio


def get_fingerprints(trial_side: AnalyzedSide) -> list[Integers]:
    """Return the acoustic fingerprint of each recording of `trial_side`."""
    if isinstance(trial_side, Voiceprint):
        return get_voiceprint_fingerprints(trial_side)
    return [analysis.acoustic_fingerprint for analysis in trial_side]


def find_shared_masks(
    trial_side: AnalyzedSide, others: Sequence[Integers]
) -> tuple[list[Bools], bool]:
    """Return each recording's frames that are in the acoustic fingerprints `others`, and whether
    those are all the speech of `trial_side`."""
    fingerprints = get_fingerprints(trial_side)
    masks = [find_shared_audio(fingerprint, others) for fingerprint in fingerprints]
    return masks, is_fully_shared(fingerprints, masks)


def embed_side(
    system: System,
    trial_side: AnalyzedSide,
    scoring: Scoring = DEFAULT_SCORING,
    shared_masks: Sequence[Bools] = (),
    *,
    enrolled: bool,
) -> TrialSide:
    """Return `trial_side` as an enrolment or a test, without the frames in `shared_masks`.

    The recordings with one speaker determine who is meant, and from each other recording the
    nearest speaker is added. If there are none, each speaker of the first recording is a choice.
    """
    if isinstance(trial_side, Voiceprint):
        return TrialSide(trial_side.enroll if enrolled else trial_side.test, [SpeakerChoice(())])
    matcher = system.get_matcher(scoring)

    def embed_choices(choices: Sequence[SpeakerChoice], enrolled: bool) -> Voiceprints:
        return matcher.embed_speakers([choice.statistics for choice in choices], enrolled=enrolled)

    masks: Sequence[Bools | None] = shared_masks or [None] * len(trial_side)
    options = [
        _list_choices(system, analysis, mask, matcher.needs_frames)
        for analysis, mask in zip(trial_side, masks, strict=True)
    ]
    ambiguous = [choices for choices in options if len(choices) > 1]
    certain = _merge_choices([choices[0] for choices in options if len(choices) == 1])
    if certain.statistics:
        candidates = [certain]
    elif ambiguous:
        candidates = [_merge_choices([choice, certain]) for choice in ambiguous.pop(0)]
    else:
        raise NoSpeechError(
            f"{trial_side[0].file} has too little speech that is not also in the other side. "
            "Use another recording."
        )
    for choices in ambiguous:
        scores = matcher.fusion.score_all_pairs(
            embed_choices(candidates, True), embed_choices(choices, False), get_executor(), None
        )
        nearest = zip(candidates, scores.argmax(axis=1), strict=True)
        candidates = [_merge_choices([candidate, choices[row]]) for candidate, row in nearest]
    return TrialSide(embed_choices(candidates, enrolled), candidates)


def _merge_choices(choices: Sequence[SpeakerChoice]) -> SpeakerChoice:
    return SpeakerChoice(
        tuple(statistics for choice in choices for statistics in choice.statistics),
        tuple(part for choice in choices for part in choice.parts),
    )


def _list_choices(
    system: System, analysis: Analysis, shared_mask: Bools | None, frames: bool
) -> list[SpeakerChoice]:
    """Return each speaker of `analysis` who has enough speech outside `shared_mask`.

    If there is none, the one choice has no statistics, so that the recording is still reported.
    """
    shared: tuple[Segment, ...] = ()
    if shared_mask is not None and shared_mask.any():
        shared = analysis.channels[0].to_segments(find_runs(shared_mask))
        analysis = system.pipeline.exclude_frames(analysis, [shared_mask], frames=frames)
    speakers = analysis.embedded_speakers
    if len(speakers) == 1 and not shared:
        return [SpeakerChoice((speakers[0].statistics,))]
    return [
        SpeakerChoice(
            (speaker.statistics,), (Part(analysis.file, len(speakers), speaker.turns, shared),)
        )
        for speaker in speakers
    ] or [SpeakerChoice((), (Part(analysis.file, 0, (), shared),))]
