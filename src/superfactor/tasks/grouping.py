"""Clustering recordings by speaker, without enrolment."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from superfactor.backend.calibration import Calibration
from superfactor.backend.fusion import Fusion
from superfactor.backend.linkage import link_recordings
from superfactor.backend.population import PopulationSummary
from superfactor.data import Floats, Segment, Voiceprints
from superfactor.diagnostics import collect_warnings
from superfactor.errors import LimitExceededError
from superfactor.io.audio.sources import AudioLike
from superfactor.io.manifests.inputs import collect_recordings
from superfactor.parallel import get_executor, split_range, use_executor
from superfactor.progress import track_progress
from superfactor.report.text import format_count
from superfactor.system import ModelLike, load
from superfactor.tasks.batch import require_any_result
from superfactor.tasks.calibration import require_calibration
from superfactor.tasks.collection import collect_original_speakers

#: Every pair of speakers is compared, which for this many takes 4 GB.
MAX_SPEAKER_COUNT = 20_000


@dataclass(frozen=True)
class Appearance:
    """One group's speech in one recording."""

    file: str
    speaker: str
    seconds: float
    turns: tuple[Segment, ...]


@dataclass(frozen=True)
class Grouping:
    """The result of `group`."""

    #: The main speaker of each recording that could be used: "S1", "S2", and so on.
    speakers: Mapping[str, str]
    #: The error message of each skipped recording.
    problems: Mapping[str, str]
    model: str
    #: Every speaker of every recording.
    appearances: tuple[Appearance, ...] = ()
    warnings: tuple[str, ...] = ()
    #: The speakers that the likelihood ratios were calibrated on, if any.
    population: PopulationSummary | None = None

    @property
    def groups(self) -> list[list[str]]:
        """The recordings of each speaker in turn."""
        members: dict[str, list[str]] = {}
        for appearance in self.appearances:
            members.setdefault(appearance.speaker, []).append(appearance.file)
        return list(members.values())

    def __repr__(self) -> str:
        summary = f"{len(self.speakers):,} recordings in {len(self.groups):,} groups"
        return f"<Grouping by model {self.model!r}: {summary}, {len(self.problems):,} left out>"


def group(
    recordings: AudioLike | Iterable[AudioLike],
    *,
    model: ModelLike = None,
    channel: str | int | None = None,
    jobs: int | None = None,
) -> Grouping:
    """Return which of `recordings` share a speaker. One with several is in several groups.

    Parameters
    ----------
    recordings
        A directory, or a list of directories and of what `System.embed` takes.
    model
        By default that of `load()`. It must be calibrated.
    channel
        Use only this channel: "A", "B", or a number from 0.
    jobs
        How many cores to use. By default, all.

    Examples
    --------
    >>> import superfactor as sf
    >>> sf.group(["ann1.wav", "bob.wav", "ann2.wav"]).groups
    [['ann1.wav', 'ann2.wav'], ['bob.wav']]
    """
    system, inputs = load(model), collect_recordings(recordings, channel)
    calibration = require_calibration(system)
    _check_size(len(inputs), "recording")
    with use_executor(jobs), collect_warnings() as warnings:
        collection = collect_original_speakers(system, inputs)
        require_any_result(list(collection.errors.values()), len(inputs))
        _check_size(len(collection.speakers), "voice")
        labels: Iterable[int] = ()
        fusion = collection.fit_fusion(system)
        if collection.enroll is not None and collection.test is not None:
            llrs = _score_all_pairs(fusion, collection.enroll, collection.test, calibration)
            labels = link_recordings(llrs, calibration.bounds[1]).tolist()
    turns: dict[tuple[str, str], list[Segment]] = {}
    for speaker, label in zip(collection.speakers, labels, strict=True):
        turns.setdefault((speaker.recording.id, f"S{label + 1}"), []).extend(speaker.turns)
    appearances = tuple(_create_appearance(*key, segments) for key, segments in turns.items())
    main_speakers = dict.fromkeys((appearance.file for appearance in appearances), "")
    for appearance in sorted(appearances, key=lambda appearance: appearance.seconds):
        main_speakers[appearance.file] = appearance.speaker
    problems = {recording.id: str(error) for recording, error in collection.errors.items()}
    return Grouping(
        main_speakers,
        problems,
        system.name,
        appearances,
        tuple(warnings),
        fusion.population_summary,
    )


def _check_size(count: int, noun: str) -> None:
    if count > MAX_SPEAKER_COUNT:
        raise LimitExceededError(
            f"There are {format_count(count, noun)}, and the limit is {MAX_SPEAKER_COUNT:,}. Group "
            "them in smaller batches, or use `superfactor index`."
        )


def _create_appearance(file: str, speaker: str, turns: list[Segment]) -> Appearance:
    named = sorted((replace(turn, speaker=speaker) for turn in turns), key=lambda turn: turn.start)
    return Appearance(file, speaker, round(sum(turn.seconds for turn in named), 2), tuple(named))


def _score_all_pairs(
    fusion: Fusion, enroll: Voiceprints, test: Voiceprints, calibration: Calibration
) -> Floats:
    """Return the log-likelihood ratios above the diagonal, in row-major order."""
    recording_count, offset = len(enroll), 0
    llrs = np.empty(recording_count * (recording_count - 1) // 2)
    row_slices = split_range(recording_count, 512)
    for rows in track_progress(iter(row_slices), "Pairs", len(row_slices)):
        block = fusion.score_all_pairs(
            enroll[rows], test[rows.start :], get_executor(), calibration
        )
        upper = block[np.triu(np.ones(block.shape, bool), 1)]
        llrs[offset : offset + len(upper)] = upper
        offset += len(upper)
    return llrs
