"""Trials, and their scores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from superfactor.data.arrays import Bools, Floats, Integers

#: Each enrolled model's name, and the ids of its recordings.
type Enrollment = Mapping[str, Sequence[str]]


@dataclass(frozen=True, eq=False)
class Trials:
    """Trial i compares `enroll_ids[enroll[i]]` with `test_ids[test[i]]`.

    Each id is stored once, so a trial costs nine bytes however long its names are.
    """

    enroll_ids: Sequence[str]
    test_ids: Sequence[str]
    enroll: Integers
    test: Integers
    #: Whether each trial is of one speaker, or None where the list does not say.
    target: Bools | None = None
    #: Columns that the list carried: each one's distinct values, and an index into them per trial.
    conditions: Mapping[str, tuple[Sequence[str], Integers]] = field(default_factory=dict)
    #: The file that they were read from, if any.
    sources: tuple[Path, ...] = ()

    @classmethod
    def from_pairs(
        cls, pairs: Iterable[tuple[str, str]], target: Sequence[bool] | Bools | None = None
    ) -> Trials:
        enroll_ids: dict[str, int] = {}
        test_ids: dict[str, int] = {}
        index_pairs = [
            (
                enroll_ids.setdefault(left, len(enroll_ids)),
                test_ids.setdefault(right, len(test_ids)),
            )
            for left, right in map(_validate_pair, pairs)
        ]
        enroll, test = np.array(index_pairs, np.int32).reshape(-1, 2).T
        labels = None if target is None else np.asarray(target, bool)
        return cls(list(enroll_ids), list(test_ids), enroll, test, labels)

    def __len__(self) -> int:
        return len(self.enroll)

    def __repr__(self) -> str:
        return f"<Trials: {len(self):,}>"

    def list_recording_ids(self, enrollment: Enrollment | None = None) -> list[str]:
        """Return the distinct ids of the recordings that the trials need."""
        models = enrollment or {}
        enrolled = (
            recording_id for name in self.enroll_ids for recording_id in models.get(name, [name])
        )
        return list(dict.fromkeys([*self.test_ids, *enrolled]))

    def __getitem__(self, rows: Bools | Integers) -> Trials:
        return replace(
            self,
            enroll=self.enroll[rows],
            test=self.test[rows],
            target=None if self.target is None else self.target[rows],
            conditions={
                name: (values, codes[rows]) for name, (values, codes) in self.conditions.items()
            },
        )


def _validate_pair(pair: Iterable[str]) -> tuple[str, str]:
    # Text of two letters would unpack as a pair.
    match tuple(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else pair:
        case (enroll_id, test_id):
            return enroll_id, test_id
    raise TypeError(f"from_pairs takes pairs of ids, such as [('a.wav', 'b.wav')], not {pair!r}.")


@dataclass(frozen=True, eq=False)
class Scores:
    """One value for each trial. A higher value favours "same speaker"."""

    trials: Trials
    values: Floats
    #: True for natural-log likelihood ratios, False for raw scores, None where a file cannot say.
    calibrated: bool | None = None
    #: The name of the model that gave them, where that is known.
    model: str | None = None
    #: The files that they were made of, which `write_scores` never replaces.
    sources: tuple[Path, ...] = ()
    #: Caveats, such as speakers that were in the training data, or recordings with no speech.
    warnings: tuple[str, ...] = ()
    #: The message of each recording that could not be decoded. Its trials carry no evidence.
    errors: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Scores of {len(self.values):,} trials, calibrated={self.calibrated}>"
