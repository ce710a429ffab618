"""The training history in a model file. It contains no paths and no names."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from superfactor.data import Bools, Integers, Manifest
from superfactor.errors import format_names


@dataclass(frozen=True, eq=False)
class SaltedHashes:
    """Salted 48-bit hashes. They support membership tests, but cannot be reversed."""

    salt: str
    values: Integers

    @classmethod
    def from_strings(cls, texts: Iterable[str], salt: str) -> SaltedHashes:
        return cls(salt, np.unique(_hash_strings(texts, salt)))

    def contains_strings(self, texts: Iterable[str]) -> Bools:
        return np.isin(_hash_strings(texts, self.salt), self.values)


def _hash_strings(texts: Iterable[str], salt: str) -> Integers:
    digests = (hashlib.sha256((salt + text).encode(errors="replace")).digest() for text in texts)
    return np.array([int.from_bytes(digest[:6]) for digest in digests], np.int64)


@dataclass(frozen=True, eq=False)
class Provenance:
    """One step that made a system: training, adapting or fusing."""

    step: str
    #: The recipe as JSON, without its row filters and its directory, which could name people.
    recipe: str
    recordings: int
    hours: float
    #: The speakers that the matrices and the cohort were fitted on.
    speakers: SaltedHashes
    #: The speakers that were used only for calibration.
    held_out: SaltedHashes
    audio: SaltedHashes
    #: Deviations from the recipe.
    notes: tuple[str, ...] = ()


def describe_training_overlap(
    history: Sequence[Provenance], data: Manifest, content_hashes: Sequence[str]
) -> list[str]:
    """Return warnings about speaker names and `content_hashes` that occur in `history`."""
    speakers = sorted(set(data.get_column("speaker")) - {""})
    speaker_mask = np.zeros(len(speakers), bool)
    recording_mask = np.zeros(len(content_hashes), bool)
    for step in history:
        speaker_mask |= step.speakers.contains_strings(speakers) | step.held_out.contains_strings(
            speakers
        )
        recording_mask |= step.audio.contains_strings(content_hashes)
    findings = [
        ("speakers have the name of a training speaker", speakers, speaker_mask),
        ("recordings were in the training data", data.ids, recording_mask),
    ]
    return [
        f"{len(matches):,} {description} ({format_names(matches, 3)}). "
        "Scoring voices that a model was trained on flatters it."
        for description, names, mask in findings
        if (matches := [names[row] for row in np.flatnonzero(mask)])
    ]
