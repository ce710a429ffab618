"""Speaker diarisation: who spoke when."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from superfactor.backend.population import PopulationSummary
from superfactor.data import Floats, Segment
from superfactor.diagnostics import collect_warnings, warn
from superfactor.errors import ModelMismatchError, SuperfactorError, UnsupportedModelError
from superfactor.io.audio.sources import AudioLike
from superfactor.io.manifests.inputs import collect_recordings
from superfactor.io.paths import PathLike
from superfactor.io.rttm import escape_field
from superfactor.parallel import use_executor
from superfactor.pipeline import Analysis
from superfactor.pipeline.analysis import ExcludedSpeech
from superfactor.pipeline.recurrence import exclude_recurring_audio
from superfactor.report.text import format_count
from superfactor.system import ModelLike, System, load
from superfactor.tasks.analysis import analyze_recording, get_audio_pipeline, to_speaker_counts
from superfactor.tasks.batch import run_batch
from superfactor.tasks.gallery import Gallery
from superfactor.tasks.gallery.results import rank_candidates

#: A second cluster also gets an enrolled name if its llr is within this margin of the best.
NAME_LLR_MARGIN = math.log(3)


@dataclass(frozen=True)
class Speaker:
    #: The enrolled name, or else "speaker 1", "speaker 2"... in order of appearance.
    name: str
    seconds: float
    #: The speaker's fraction of all speakers' seconds.
    share: float
    #: The log-likelihood ratio against the enrolled speaker, if one is identified.
    llr: float | None


@dataclass(frozen=True)
class Diarization:
    """The result of `diarize`. Turns are in order of start, speakers in order of appearance."""

    file: str
    #: The duration of the processed audio.
    seconds: float
    speakers: tuple[Speaker, ...]
    turns: tuple[Segment, ...]
    model: str
    warnings: tuple[str, ...] = ()
    #: What was detected as speech and left out on purpose.
    excluded: tuple[ExcludedSpeech, ...] = ()
    #: The reference population that calibrated the gallery's ratios, if any.
    population: PopulationSummary | None = None

    def __repr__(self) -> str:
        summary = (
            f"{format_count(len(self.speakers), 'speaker')}, "
            f"{format_count(len(self.turns), 'turn')}"
        )
        return f"<Diarization of {self.file!r}: {summary}>"


def diarize(
    audio: AudioLike,
    *,
    speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    exclusive: bool = False,
    gallery: Gallery | PathLike | None = None,
    model: ModelLike = None,
    channel: str | int | None = None,
    start: float | None = None,
    end: float | None = None,
    jobs: int | None = None,
) -> Diarization:
    """Return who speaks when in `audio`.

    Parameters
    ----------
    audio
        A path, the bytes of an audio file, an open binary file, or `(samples, rate)` with samples
        shaped (time,) or (time, channels). The channels of a call are separated.
    speakers
        How many there are. By default it finds out.
    min_speakers, max_speakers
        Bounds on the number that it finds.
    exclusive
        Give each moment to one speaker only. By default, turns may overlap.
    gallery
        Name the speakers who are enrolled in it. Its model is then used.
    model
        By default that of `load()`.
    channel
        Use only this channel: "A", "B", a number from 0, or "mix" for all as one.
    start, end
        The time range to process, in seconds. Turns are still timed from the start of the file.
    jobs
        How many cores to use. By default, all.

    Examples
    --------
    >>> import superfactor as sf
    >>> result = sf.diarize("interview.wav")
    >>> [speaker.name for speaker in result.speakers]
    ['speaker 1', 'speaker 2']
    >>> result.turns[0].speaker
    'speaker 1'
    """
    system, opened_gallery = _load_model_and_gallery(gallery, model)
    with use_executor(jobs), collect_warnings() as warnings:
        analysis = analyze_recording(
            audio,
            model=system,
            speakers=speakers,
            min_speakers=min_speakers,
            max_speakers=max_speakers,
            exclusive=exclusive,
            voiceprints=bool(opened_gallery),
            channel=channel,
            start=start,
            end=end,
        )
        counts = to_speaker_counts(speakers, min_speakers, max_speakers)
        if (count := len(analysis.speakers)) not in counts and (count or speakers or min_speakers):
            actual, bound = format_count(count, "speaker"), counts[0 if count < counts[0] else -1]
            warn(f"{analysis.file} could only be divided among {actual}, not {bound:,}.")
        names = {speaker.name: speaker.name for speaker in analysis.speakers}
        llrs: dict[str, float] = {}
        population = None
        if opened_gallery:
            population = opened_gallery.load_voiceprints().fusion.population_summary
            enrolled_names = {
                escape_field(name) for name in opened_gallery.load_voiceprints().names
            }
            names = {label: _name_unknown_speaker(label, enrolled_names) for label in names}
            for label, name, llr in _identify_speakers(opened_gallery, analysis, bool(speakers)):
                names[label], llrs[name] = name, max(llr, llrs.get(name, llr))
    turns = tuple(replace(turn, speaker=names[str(turn.speaker)]) for turn in analysis.turns)
    summaries = summarize_speakers(turns, llrs)
    return Diarization(
        analysis.file,
        analysis.seconds,
        summaries,
        turns,
        system.name,
        tuple(warnings),
        analysis.excluded,
        population,
    )


def diarize_recordings(
    recordings: AudioLike | Iterable[AudioLike],
    *,
    gallery: Gallery | PathLike | None = None,
    model: ModelLike = None,
    channel: str | int | None = None,
    jobs: int | None = None,
    **options: Any,
) -> dict[str, Diarization | SuperfactorError]:
    """Return the result of `diarize`, or else the error, for each of `recordings` by its path.

    `recordings` may include directories. The other parameters are those of `diarize`.

    Examples
    --------
    >>> import superfactor as sf
    >>> results = sf.diarize_recordings(["interview.wav", "absent.wav"])
    >>> len(results["interview.wav"].speakers), results["absent.wav"].code
    (2, 'unreadable_audio')
    """
    to_speaker_counts(*map(options.get, ("speakers", "min_speakers", "max_speakers")))
    system, opened_gallery = _load_model_and_gallery(gallery, model)
    diarize_file = partial(diarize, gallery=opened_gallery, model=system, **options)
    outcomes = run_batch(diarize_file, collect_recordings(recordings, channel), jobs)
    return {recording.id: outcome for recording, outcome in outcomes.items()}


def _load_model_and_gallery(
    gallery: Gallery | PathLike | None, model: ModelLike
) -> tuple[System, Gallery | None]:
    """Return the model and the gallery, after validating them before any audio is read."""
    if gallery is None:
        get_audio_pipeline(system := load(model))
        return system, None
    opened_gallery = gallery if isinstance(gallery, Gallery) else Gallery(gallery, model)
    opened_gallery.load_voiceprints()
    if model is not None and load(model).id != opened_gallery.system.id:
        raise ModelMismatchError(
            f"{opened_gallery.path} was made with another model. Leave out `model=`."
        )
    if not opened_gallery.system.calibration:
        raise UnsupportedModelError(
            f"The model of {opened_gallery.path} has no calibration, so it cannot tell who "
            "is enrolled. Leave out `gallery=`, or enrol with a calibrated model."
        )
    get_audio_pipeline(opened_gallery.system)
    return opened_gallery.system, opened_gallery


def _name_unknown_speaker(name: str, enrolled_names: set[str]) -> str:
    """Return `name`, with a prefix if its RTTM form is in `enrolled_names`."""
    while escape_field(name) in enrolled_names:
        name = f"unknown {name}"
    return name


def _identify_speakers(
    gallery: Gallery, analysis: Analysis, unique: bool
) -> list[tuple[str, str, float]]:
    """Return the label, name and llr of each speaker whom `identify` names and none outscores.

    Audio that recurs from an enrolled recording is excluded. With `unique`, no name is given twice.
    """
    system, enrolled = gallery.system, gallery.load_voiceprints()
    matcher, names = system.get_matcher(), enrolled.names

    def score_speakers(analysis: Analysis) -> Floats:
        statistics = [[speaker.statistics] for speaker in analysis.embedded_speakers]
        if not statistics:
            return np.zeros((len(names), 0))
        return enrolled.score_speakers(system, matcher.embed_speakers(statistics, enrolled=False))

    scores = score_speakers(analysis)
    nearest = [names[row] for row in np.unique(scores.argmax(axis=0))]
    fingerprints = gallery.read_fingerprints(nearest).values()
    references = [fingerprint for recordings in fingerprints for fingerprint in recordings]
    if (
        reduced := exclude_recurring_audio(system.pipeline, analysis, references)[0]
    ) is not analysis:
        analysis, scores = reduced, score_speakers(reduced)
    identified = []
    for column, speaker in enumerate(analysis.embedded_speakers):
        if name := rank_candidates(names, scores[:, column], 0.5, 1, enrolled.min_llr)[0]:
            name_scores = scores[scores[:, column].argmax()]
            is_close = not unique and name_scores[column] > name_scores.max() - NAME_LLR_MARGIN
            if name_scores.argmax() == column or is_close:
                identified.append((speaker.name, name, float(name_scores[column])))
    return identified


def summarize_speakers(turns: Sequence[Segment], llrs: dict[str, float]) -> tuple[Speaker, ...]:
    seconds: dict[str, float] = {}
    for turn in turns:
        seconds[str(turn.speaker)] = seconds.get(str(turn.speaker), 0) + turn.seconds
    total = sum(seconds.values())
    return tuple(
        Speaker(name, round(duration, 2), round(duration / total, 4), llrs.get(name))
        for name, duration in seconds.items()
    )
