"""The speakers of many recordings, with their voiceprints as one batch."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from superfactor.backend.fusion import Fusion
from superfactor.data import Integers, Recording, Segment, Voiceprints
from superfactor.errors import NoSpeechError, SuperfactorError
from superfactor.parallel import get_executor, split_range
from superfactor.pipeline import Analysis
from superfactor.pipeline.recurrence import exclude_recurring_audio, find_recurring_audio
from superfactor.pipeline.selection import require_speech
from superfactor.system import System
from superfactor.tasks.batch import map_recordings

#: Voiceprints are computed for this many recordings at a time. Their statistics are then dropped.
BATCH_SIZE = 256
#: A speaker's recording is checked for the audio of this many nearest speakers' recordings.
NEIGHBOR_COUNT = 3


class CollectedSpeaker(NamedTuple):
    recording: Recording
    #: The speaker's number in the recording's `Analysis`.
    number: int
    turns: tuple[Segment, ...]


@dataclass(frozen=True, eq=False)
class Collection:
    """The speakers who have a voiceprint, with a row of `enroll` and of `test` for each."""

    speakers: list[CollectedSpeaker]
    #: None without speakers. They are one object if the model's scoring is symmetric.
    enroll: Voiceprints | None
    test: Voiceprints | None
    #: The duration in seconds of each recording that was analysed, and the error of each other.
    durations: dict[Recording, float]
    errors: dict[Recording, SuperfactorError]

    def fit_fusion(self, system: System) -> Fusion:
        """Return the fusion of `system`, calibrated on these speakers if there are enough."""
        fusion = system.get_matcher().fusion
        if self.enroll is None or self.test is None:
            return fusion
        return fusion.fit_population(self.enroll, self.test, system.calibration)


def collect_speakers(
    system: System, recordings: Sequence[Recording], analyze: Callable[[Recording], Analysis]
) -> Collection:
    """Return the speakers that `analyze` finds in `recordings`."""
    matcher, speakers = system.get_matcher(), list[CollectedSpeaker]()
    durations, errors = dict[Recording, float](), dict[Recording, SuperfactorError]()
    enroll_batches, test_batches = list[Voiceprints](), list[Voiceprints]()
    outcomes = zip(recordings, map_recordings(analyze, recordings), strict=True)
    for _ in itertools.batched(recordings, BATCH_SIZE, strict=False):
        statistics = []
        for recording, outcome in itertools.islice(outcomes, BATCH_SIZE):
            if isinstance(outcome, SuperfactorError):
                errors[recording] = outcome
                continue
            durations[recording] = outcome.seconds
            for speaker in outcome.embedded_speakers:
                speakers.append(CollectedSpeaker(recording, speaker.number, speaker.turns))
                statistics.append([speaker.statistics])
        if statistics:
            enroll_batches.append(matcher.embed_speakers(statistics, enrolled=True))
            if not matcher.symmetric:
                test_batches.append(matcher.embed_speakers(statistics, enrolled=False))
    next(outcomes, None)  # Completes the progress bar.
    enroll = Voiceprints.from_batches(enroll_batches) if enroll_batches else None
    test = Voiceprints.from_batches(test_batches) if test_batches else enroll
    return Collection(speakers, enroll, test, durations, errors)


def collect_original_speakers(system: System, recordings: Sequence[Recording]) -> Collection:
    """Return the speakers of `recordings`, without the audio that recurs among them."""
    fingerprints: dict[Recording, Integers] = {}

    def analyze_audio(recording: Recording) -> Analysis:
        analysis = require_speech(system.pipeline.analyze_audio(recording))
        fingerprints[recording] = analysis.acoustic_fingerprint
        return analysis

    def analyze_original_audio(recording: Recording) -> Analysis:
        others = [fingerprints[other] for other in recurrences[recording]]
        analysis = system.pipeline.analyze_audio(recording)
        analysis = exclude_recurring_audio(system.pipeline, analysis, others)[0]
        if not analysis.embedded_speakers:
            raise NoSpeechError(
                f"{recording.id} has too little speech that is not also in other recordings."
            )
        return analysis

    system.statistics_extractor.prepare_extractors()
    collection = collect_speakers(system, recordings, analyze_audio)
    recurrences: dict[Recording, list[Recording]] = {}
    for first, second in _list_neighbors(system, collection):
        if find_recurring_audio(fingerprints[first], fingerprints[second]):
            recurrences.setdefault(first, []).append(second)
            recurrences.setdefault(second, []).append(first)
    if not recurrences:
        return collection
    updates = collect_speakers(system, list(recurrences), analyze_original_audio)
    return _replace_recordings(collection, updates)


def _list_neighbors(system: System, collection: Collection) -> list[tuple[Recording, Recording]]:
    """Return the pairs of recordings with the nearest speakers. Shared audio makes them near."""
    enroll, test, speakers = collection.enroll, collection.test, collection.speakers
    if enroll is None or test is None:
        return []
    fusion, pairs = (
        system.get_matcher().fusion,
        dict[frozenset[Recording], tuple[Recording, Recording]](),
    )
    for rows in split_range(len(speakers), 512):
        scores = fusion.score_all_pairs(enroll[rows], test, get_executor(), None)
        count = min(NEIGHBOR_COUNT + 1, len(speakers))
        nearest = np.argpartition(-scores, count - 1, axis=1)[:, :count]
        for speaker, columns in zip(speakers[rows], nearest.tolist(), strict=True):
            for pair in ((speaker.recording, speakers[column].recording) for column in columns):
                pairs.setdefault(frozenset(pair), pair)
    return [pair for members, pair in pairs.items() if len(members) == 2]


def _replace_recordings(collection: Collection, updates: Collection) -> Collection:
    """Return `collection` with the speakers of the recordings in `updates` taken from there."""
    order = {recording: index for index, recording in enumerate(collection.durations)}
    updated, speakers = (
        {*updates.durations, *updates.errors},
        collection.speakers + updates.speakers,
    )
    rows = [
        row
        for row, speaker in enumerate(speakers)
        if row >= len(collection.speakers) or speaker.recording not in updated
    ]
    rows.sort(key=lambda row: order[speakers[row].recording])

    def select_rows(*batches: Voiceprints | None) -> Voiceprints | None:
        joined = Voiceprints.from_batches([batch for batch in batches if batch is not None])
        return joined[np.array(rows)] if rows else None

    enroll = select_rows(collection.enroll, updates.enroll)
    test = (
        enroll
        if collection.test is collection.enroll
        else select_rows(collection.test, updates.test)
    )
    errors = collection.errors | updates.errors
    return Collection([speakers[row] for row in rows], enroll, test, collection.durations, errors)
