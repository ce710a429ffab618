"""Searching recordings for a known speaker."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from superfactor.backend.calibration import Calibration, soft_clip_llrs
from superfactor.backend.population import PopulationSummary
from superfactor.data import Segment
from superfactor.diagnostics import collect_warnings
from superfactor.errors import InvalidArgumentError, UnsupportedModelError, require_number
from superfactor.io.audio.sources import AudioLike
from superfactor.io.manifests.inputs import collect_recordings
from superfactor.parallel import use_executor
from superfactor.report.text import format_count
from superfactor.system import ModelLike, Voiceprint
from superfactor.system.inputs import SpeakerAudio
from superfactor.tasks.analysis import get_audio_pipeline
from superfactor.tasks.batch import require_any_result
from superfactor.tasks.collection import collect_speakers
from superfactor.tasks.query import SpeakerQuery
from superfactor.tasks.trial_sides import unwrap_voiceprint
from superfactor.tasks.verification import resolve_model

#: The default approximate limit on the impostors that a whole search returns.
DEFAULT_FALSE_HITS = 1.0
#: With calibrated Gaussian llrs, at worst about 1 impostor in TAIL_FACTOR * r reaches ratio r.
TAIL_FACTOR = 10
#: A search of fewer speakers uses the threshold for this many, which is a ratio of 7.5.
MIN_SPEAKER_COUNT = 75
#: A shorter turn is usually another speaker's, at a change of speaker.
MIN_HIT_SECONDS = 0.5


@dataclass(frozen=True)
class Hit:
    """One turn of a matching speaker. All that speaker's turns in a file share its `llr`."""

    file: str
    start: float
    end: float
    #: None for a search of an archive by name or by phrase.
    llr: float | None
    #: The channel index, from 0.
    channel: int | None = None


@dataclass(frozen=True)
class Search:
    """The result of `find`. It is true if there is a hit."""

    #: In order of file and time.
    hits: tuple[Hit, ...]
    #: The minimum `llr` of a hit. It rises with `voices`, the number of speakers compared.
    threshold: float | None
    voices: int
    #: The length in seconds of each recording that was searched.
    files: dict[str, float]
    #: The error message of each recording that could not be searched.
    problems: tuple[str, ...]
    model: str
    #: The same messages, by file.
    errors: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    #: The speakers that the likelihood ratios were calibrated on, if any.
    population: PopulationSummary | None = None

    def __bool__(self) -> bool:
        return bool(self.hits)

    def __repr__(self) -> str:
        return (
            f"<Search of {format_count(len(self.files), 'file')}: "
            f"{format_count(len(self.hits), 'hit')}>"
        )


def find(
    known: SpeakerAudio | Voiceprint,
    audio: AudioLike | Iterable[AudioLike],
    *,
    model: ModelLike = None,
    false_hits: float = DEFAULT_FALSE_HITS,
    speaker: int | None = None,
    force: bool = False,
    channel: str | int | None = None,
    jobs: int | None = None,
) -> Search:
    """Return every turn of the person `known` in the recordings `audio`.

    Parameters
    ----------
    known
        The person: a voiceprint, or what `System.embed` takes.
    audio
        Recordings, or directories of them. One that cannot be read is listed in `problems`.
    model
        By default the model that made the voiceprint, or else that of `load()`.
    false_hits
        The approximate limit on the impostors that the whole search returns, whatever its size.
        A larger value gives fewer misses.
    speaker, force
        How to read `known`, as in `System.embed`.
    channel
        Search only this channel: "A", "B", or a number from 0.
    jobs
        How many cores to use. By default, all.

    Examples
    --------
    >>> import superfactor as sf
    >>> search = sf.find(["ann1.wav", "ann2.wav"], "interview.wav")
    >>> {hit.file for hit in search.hits}
    {'interview.wav'}
    """
    check_false_hits(false_hits)
    known = unwrap_voiceprint(known)
    system = resolve_model([known] if isinstance(known, Voiceprint) else [], model)
    if not (calibration := system.calibration):
        raise UnsupportedModelError(
            f"Model {system.name!r} has no calibration, so it cannot decide what is a hit. Use "
            "another, or calibrate it with `superfactor adapt`."
        )
    recordings = collect_recordings(audio, channel)
    get_audio_pipeline(system)
    with use_executor(jobs) as executor, collect_warnings() as warnings:
        query = SpeakerQuery(system, known, speaker, force)
        collection = collect_speakers(system, recordings, query.analyze_candidate)
        require_any_result(list(collection.errors.values()), len(recordings))
        fusion, llrs = collection.fit_fusion(system), list[float]()
        if collection.test is not None:
            enroll = query.compute_voiceprint().enroll
            (llrs,) = fusion.score_all_pairs(
                enroll, collection.test, executor, calibration
            ).tolist()
    threshold = compute_hit_threshold(calibration, len(llrs), false_hits)
    hits = [
        Hit(candidate.recording.id, turn.start, turn.end, llr, turn.channel)
        for candidate, llr in zip(collection.speakers, llrs, strict=True)
        if llr >= threshold
        for turn in select_hit_turns(candidate.turns)
    ]
    files = {recording.id: seconds for recording, seconds in collection.durations.items()}
    file_order = {file: index for index, file in enumerate(files)}
    hits.sort(key=lambda hit: (file_order[hit.file], hit.start))
    errors = {recording.id: str(error) for recording, error in collection.errors.items()}
    return Search(
        tuple(hits),
        threshold,
        len(llrs),
        files,
        tuple(errors.values()),
        system.name,
        errors,
        tuple(warnings),
        fusion.population_summary,
    )


def select_hit_turns(turns: Sequence[Segment]) -> Sequence[Segment]:
    """Return those of a matching speaker's `turns` that are long enough, or all if none is."""
    return [turn for turn in turns if turn.seconds >= MIN_HIT_SECONDS] or turns


def check_false_hits(false_hits: float) -> None:
    require_number(false_hits, "false_hits")
    if not 0 < false_hits < math.inf:
        raise InvalidArgumentError(f"`false_hits=` is {false_hits:g}. Give a number above 0.")


def compute_hit_threshold(calibration: Calibration, speaker_count: int, false_hits: float) -> float:
    """Return the llr that about `false_hits` of `speaker_count` impostors reach.

    It is compressed to the calibration's bounds as the ratios are, so it stays reachable for any
    `speaker_count`.
    """
    ratio = max(speaker_count, MIN_SPEAKER_COUNT) / TAIL_FACTOR / false_hits
    return float(soft_clip_llrs(np.asarray(np.log(max(ratio, 1))), calibration.bounds))
