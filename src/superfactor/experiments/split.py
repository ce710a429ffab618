"""Splitting a corpus by speaker into a training set and a test set."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Manifest, Recording
from superfactor.errors import InsufficientDataError, SuperfactorError
from superfactor.io.audio import read_chunks
from superfactor.report.text import format_count

#: The fraction of speakers in the test set, and the limits on their count.
TEST_FRACTION, MIN_TEST_SPEAKERS, MAX_TEST_SPEAKERS = 0.3, 4, 200
MIN_TRAIN_SPEAKERS = 2
CHUNK_SECONDS = 8


@dataclass(frozen=True, eq=False)
class Split:
    train: Manifest
    test: Manifest
    #: The columns in which the two sides of a trial can be made to differ.
    differ: Sequence[str]
    warnings: Sequence[str]


def split_speakers(manifest: Manifest, differ: Sequence[str], seed: int = 0) -> Split:
    """Split `manifest` so that test speakers have target trials under the most `differ` rules."""
    manifest.require_column(
        "speaker", "splitting by speaker (or give a directory for each speaker)"
    )
    warnings, speakers = [], _group_by_speaker(manifest)
    if (
        len(speakers) >= MIN_TEST_SPEAKERS + MIN_TRAIN_SPEAKERS
        and len(_find_testable_speakers(speakers, ())) < MIN_TEST_SPEAKERS
    ):
        manifest = replace(
            manifest,
            recordings=[chunk for recording in manifest for chunk in _split_recording(recording)],
        )
        speakers = _group_by_speaker(manifest)
        warnings.append(
            f"Too few speakers have two recordings, so recordings were cut into chunks of about "
            f"{CHUNK_SECONDS} seconds. Two chunks of one recording are an easy target."
        )
    choices = [list(differ), *([column] for column in differ), []]
    rules = next(
        (
            choice
            for choice in choices
            if len(_find_testable_speakers(speakers, choice)) >= MIN_TEST_SPEAKERS
        ),
        None,
    )
    if rules is None or len(speakers) < MIN_TEST_SPEAKERS + MIN_TRAIN_SPEAKERS:
        raise InsufficientDataError(
            f"{manifest.name} has {format_count(len(speakers), 'speaker')}, "
            f"{len(_find_testable_speakers(speakers, ()))} of them with two or more recordings. "
            "Training and testing on separate speakers takes at "
            f"least {MIN_TEST_SPEAKERS + MIN_TRAIN_SPEAKERS} speakers, {MIN_TEST_SPEAKERS} of them "
            "with two recordings or one long one. Ten speakers with a minute each is a start."
        )
    warnings += [
        f"Too few speakers have recordings that differ in {column} for trials to require it."
        for column in differ
        if column not in rules
    ]
    test_speakers = _select_test_speakers(
        {name: speakers[name] for name in _find_testable_speakers(speakers, rules)}, seed
    )
    train, test = (
        replace(
            manifest,
            recordings=[
                recording
                for recording in manifest
                if (_get_speaker(recording) in test_speakers) == is_test
            ],
        )
        for is_test in (False, True)
    )
    return Split(train, test, rules, warnings)


def _get_speaker(recording: Recording) -> str:
    return recording.labels.get("speaker", "")


def _group_by_speaker(manifest: Manifest) -> dict[str, list[Recording]]:
    speakers = defaultdict(list)
    for recording in manifest:
        speakers[_get_speaker(recording)].append(recording)
    return {name: recordings for name, recordings in speakers.items() if name}


def _find_testable_speakers(
    speakers: dict[str, list[Recording]], differ: Sequence[str]
) -> list[str]:
    """Return the speakers who have two recordings that differ in every `differ` column."""

    def has_target_pair(recordings: Sequence[Recording]) -> bool:
        rows = {
            tuple(recording.labels.get(column) for column in differ) for recording in recordings
        }
        known = [row for row in rows if None not in row]
        differing = (
            all(a != b for a, b in zip(first, second, strict=True))
            for first in known
            for second in known
        )
        return len(recordings) > 1 and any(differing)

    return [name for name, recordings in speakers.items() if has_target_pair(recordings)]


def _select_test_speakers(speakers: dict[str, list[Recording]], seed: int) -> set[str]:
    """Sample speakers stratified by gender and in pairs, so each has a same-gender impostor."""
    genders = defaultdict(list)
    for name in sorted(speakers):
        genders[speakers[name][0].labels.get("gender", "")].append(name)
    rng, sort_keys = np.random.default_rng(seed), []
    for gender, names in sorted(genders.items()):
        for rank, index in enumerate(rng.permutation(len(names))):
            sort_keys.append((len(names) == 1, rank // 2 / len(names), gender, names[index]))
    test_count = min(
        max(2 * round(TEST_FRACTION * len(speakers) / 2), MIN_TEST_SPEAKERS), MAX_TEST_SPEAKERS
    )
    return {key[-1] for key in sorted(sort_keys)[:test_count]}


def _split_recording(recording: Recording) -> list[Recording]:
    """Split `recording` into equal chunks. An unreadable one stays whole and is reported later."""
    seconds = 0.0
    with suppress(SuperfactorError):
        audio = (chunk for chunk in read_chunks(recording) if isinstance(chunk, Audio))
        seconds = sum(len(chunk.samples) / chunk.rate for chunk in audio)
    check_cancelled()
    if (chunk_count := round(seconds / CHUNK_SECONDS)) < 2 or recording.embedding is not None:
        return [recording]
    bounds = ((recording.start or 0) + np.linspace(0, seconds, chunk_count + 1)).round(3).tolist()
    return [
        replace(recording, id=f"{recording.id}@{start:g}", start=start, end=end)
        for start, end in pairwise(bounds)
    ]
