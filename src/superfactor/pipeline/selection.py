"""The choice of one speaker in recordings that are meant to be of one person."""

from collections.abc import Sequence

import numpy as np

from superfactor.backend.calibration import MIN_SECONDS
from superfactor.data import Recording
from superfactor.diagnostics import warn
from superfactor.errors import MultipleSpeakersError, NoSpeechError, NotFoundError, require_type
from superfactor.features.acoustic_fingerprint import is_copy
from superfactor.io.audio.sources import describe_recording
from superfactor.parallel import get_executor
from superfactor.pipeline.analysis import Analysis, AnalyzedSpeaker
from superfactor.pipeline.clustering import measure_distinct_speakers
from superfactor.pipeline.pipeline import Pipeline
from superfactor.report.text import format_count, format_time_ranges

#: A recording is rejected if strict clustering finds two speakers of this many seconds each.
MIN_SPEAKER_SECONDS = 4.0
#: Otherwise its main speaker is used, if they speak this many times as long as any other.
MIN_DOMINANCE = 2


def analyze_known_recordings(
    pipeline: Pipeline, recordings: Sequence[Recording], number: int | None, force: bool
) -> list[Analysis]:
    """Return the analysis of each of one person's `recordings`, for `select_speaker`.

    `number` is the speaker who will be selected. Without it, `force` takes all the speech as one
    speaker's, and otherwise a recording that clearly has several speakers is an error.
    """
    if number is not None:
        require_type(number, int, "speaker")

    def analyze_known(recording: Recording) -> Analysis:
        speaker_count = 1 if force and number is None else None
        analysis = pipeline.analyze_audio(
            recording, speaker_count=speaker_count, split_channels=number is not None
        )
        if number is None and has_distinct_speakers(pipeline, require_speech(analysis)):
            raise _create_speakers_error(analysis)
        return analysis

    return list(get_executor().map(analyze_known, recordings))


def require_speech(analysis: Analysis) -> Analysis:
    """Return `analysis`, or raise if none of its speakers has enough speech for a voiceprint."""
    if analysis.embedded_speakers:
        return analysis
    for speaker in analysis.speakers:
        speaker.statistics.require_complete()
    raise NoSpeechError(
        f"{describe_recording(analysis.recording)}: No speech, and at least {MIN_SECONDS} seconds "
        "are needed. Music, tones and noise do not count. Use a longer or clearer recording."
    )


def has_distinct_speakers(pipeline: Pipeline, analysis: Analysis) -> bool:
    """Return whether the one channel of `analysis` clearly has several speakers."""
    if len(analysis.speakers) < 2 or pipeline.embedder is None:
        return False
    (channel,) = analysis.channels
    seconds = measure_distinct_speakers(channel, pipeline.embedder.parameters)
    return bool(np.count_nonzero(seconds >= MIN_SPEAKER_SECONDS) > 1)


def _create_speakers_error(analysis: Analysis) -> MultipleSpeakersError:
    turns = "".join(
        f"\n  {speaker.name}: {format_time_ranges(speaker.turns, 3)}"
        for speaker in analysis.speakers[:5]
    )
    return MultipleSpeakersError(
        f"{describe_recording(analysis.recording)} holds several voices. Pick one with "
        "`speaker=N`, or a time range with `start=` and `end=`; or use all of it with "
        f"`force=True`.{turns}"
    )


def select_speaker(
    analysis: Analysis, number: int | None, min_dominance: float = MIN_DOMINANCE
) -> AnalyzedSpeaker:
    """Return speaker `number` of `analysis`, or else with a warning the main one of several.

    They must speak `min_dominance` times as long as any other.
    """
    speaker = get_speaker(analysis, number)
    others = [other for other in analysis.embedded_speakers if other is not speaker]
    if number is None and others:
        if speaker.seconds < min_dominance * max(other.seconds for other in others):
            raise _create_speakers_error(analysis)
        warn(
            f"{analysis.file} seems to hold {len(others) + 1} voices. The one that speaks most is "
            f"used, at {format_time_ranges(speaker.turns)}. Pick another with `speaker=N`."
        )
    return speaker


def get_speaker(analysis: Analysis, number: int | None) -> AnalyzedSpeaker:
    """Return speaker `number` of `analysis`; by default the one with the most speech."""
    name = describe_recording(analysis.recording)
    if number is None:
        return max(require_speech(analysis).embedded_speakers, key=lambda speaker: speaker.seconds)
    if not 1 <= number <= len(analysis.speakers):
        raise NotFoundError(
            f"{name} has no speaker {number}: it has "
            f"{format_count(len(analysis.speakers), 'voice')}. `superfactor diarize` numbers them."
        )
    speaker = analysis.speakers[number - 1]
    speaker.statistics.require_complete()
    return speaker


def drop_copies(analyses: Sequence[Analysis]) -> list[Analysis]:
    """Return the `analyses` that are not a copy of a longer one, and so add evidence."""
    fingerprints = {analysis: analysis.acoustic_fingerprint for analysis in analyses}
    originals: list[Analysis] = []
    for analysis in sorted(analyses, key=lambda item: -np.count_nonzero(fingerprints[item])):
        if any(is_copy(fingerprints[analysis], fingerprints[other]) for other in originals):
            warn(f"{analysis.file} repeats another recording, and counts once.")
        else:
            originals.append(analysis)
    return [analysis for analysis in analyses if analysis in originals]
