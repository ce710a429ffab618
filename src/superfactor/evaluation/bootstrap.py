"""A speaker-level bootstrap. Trials share speakers, so resampling trials understates variance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from superfactor.data import Bools, Floats, Integers, Trials
from superfactor.errors import InvalidArgumentError
from superfactor.evaluation.metrics import compute_log_loss

DEFAULT_DRAW_COUNT = 500
#: Longer lists get fewer draws, since their intervals are narrow and each draw is expensive.
LARGE_TRIAL_COUNT = 2_000_000
#: Above this count, speakers are drawn in groups. That bounds memory and preserves the variance.
MAX_GROUP_COUNT = 4096


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Each trial's two speaker indices, and each speaker's multiplicity in each draw.

    A non-target trial's weight is the product of its speakers' multiplicities, and a target trial's
    is its speaker's multiplicity. Indexing selects trials and preserves the draws.
    """

    enroll: Integers
    test: Integers
    #: groups x draws. Speaker s is in group s modulo the number of groups.
    multiplicities: Floats

    @classmethod
    def draw_speakers(
        cls, enroll: ArrayLike, test: ArrayLike, *, draws: int | None = None, seed: int = 0
    ) -> Bootstrap:
        """Draw with replacement from `enroll` and `test`: per-trial speaker names or indices."""
        enroll_speakers, test_speakers = np.asarray(enroll), np.asarray(test)
        if (
            enroll_speakers.ndim != 1
            or enroll_speakers.shape != test_speakers.shape
            or not len(enroll_speakers)
        ):
            raise InvalidArgumentError("Give one enrolment speaker and one test speaker per trial.")
        enroll_speakers, test_speakers, speaker_count = _encode_speakers(
            enroll_speakers, test_speakers
        )
        draws = draws or (
            DEFAULT_DRAW_COUNT
            if len(enroll_speakers) <= LARGE_TRIAL_COUNT
            else DEFAULT_DRAW_COUNT // 4
        )
        group_count = min(speaker_count, MAX_GROUP_COUNT)
        multiplicities = np.random.default_rng(seed).multinomial(
            group_count, np.full(group_count, 1 / group_count), draws
        )
        return cls(
            enroll_speakers, test_speakers, np.ascontiguousarray(multiplicities.T, np.float32)
        )

    def __getitem__(self, rows: Bools | Integers) -> Bootstrap:
        return Bootstrap(self.enroll[rows], self.test[rows], self.multiplicities)

    @property
    def draw_count(self) -> int:
        return int(self.multiplicities.shape[1])

    def count_speakers(self, target: Bools) -> int:
        """Return the number of speakers that have a target trial."""
        if len(target) != len(self.enroll):
            raise InvalidArgumentError(
                f"There are {len(target):,} labels, but speakers for {len(self.enroll):,} trials. "
                "Give one enrolment speaker and one test speaker per trial."
            )
        return int(np.count_nonzero(np.bincount(self.enroll[target])))

    def accumulate_draws(
        self, scores: Floats, target: Bools, thresholds: Floats
    ) -> tuple[Floats, Floats]:
        """Return histograms (2 x draws x bins) and log losses (2 x draws), targets first.

        All trials between two speakers have one weight. So trials are counted once, by bin and
        pair of speakers, and one sparse product with the pairs' weights gives every draw.
        """
        group_count, draw_count = self.multiplicities.shape
        bin_count = len(thresholds) + 1
        # A row of ones is the second factor in the weight of a same-speaker trial.
        multiplicities = np.vstack([self.multiplicities, np.ones((1, draw_count), np.float32)])
        counts, losses = np.zeros((2 * bin_count, draw_count)), np.zeros((2, draw_count))
        # With many speakers nearly every trial is a distinct pair, so the weights dominate memory.
        block_size = 1 << 20 if group_count <= 128 else 1 << 13
        for start in range(0, len(scores), block_size):
            rows = slice(start, start + block_size)
            enroll, test = self.enroll[rows] % group_count, self.test[rows] % group_count
            second = np.where(enroll == test, group_count, np.maximum(enroll, test))
            pairs, pair_indices = np.unique(
                np.minimum(enroll, test) * (group_count + 1) + second, return_inverse=True
            )
            weights = multiplicities[pairs // (group_count + 1)]
            weights *= multiplicities[pairs % (group_count + 1)]
            values, impostor = scores[rows].astype(float), ~target[rows]
            bin_indices = np.searchsorted(thresholds, values, side="right") + bin_count * impostor
            ones = np.ones(len(pair_indices), np.float32)
            counts += (
                coo_array((ones, (bin_indices, pair_indices)), (2 * bin_count, len(pairs))).tocsr()
                @ weights
            )
            loss = compute_log_loss(np.where(impostor, -values, values))
            pair_losses = np.bincount(pair_indices + len(pairs) * impostor, loss, 2 * len(pairs))
            scale = max(pair_losses.max(), 1.0)  # Prevents float32 overflow on extreme scores.
            scaled_losses = (pair_losses / scale).reshape(2, -1).astype(np.float32)
            losses += scale * (scaled_losses @ weights).astype(float)
        return np.ascontiguousarray(
            counts.reshape(2, bin_count, draw_count).transpose(0, 2, 1)
        ), losses


def infer_speakers(trials: Trials, target: Bools) -> tuple[Integers, Integers]:
    """Return each trial's two speaker indices, treating ids linked by target trials as one speaker.

    An id that is in no target trial becomes a separate speaker.
    """
    id_indices = {name: row for row, name in enumerate(trials.enroll_ids)}
    test_nodes = np.array(
        [id_indices.setdefault(name, len(id_indices)) for name in trials.test_ids], np.int32
    )
    endpoints = trials.enroll[target], test_nodes[trials.test[target]]
    graph = coo_array((np.ones(len(endpoints[0])), endpoints), (len(id_indices), len(id_indices)))
    _, components = connected_components(graph, directed=False)
    return components[trials.enroll], components[test_nodes][trials.test]


def _encode_speakers(enroll: Any, test: Any) -> tuple[Integers, Integers, int]:
    """Return dense speaker indices and the speaker count. Small integer labels need no sort."""
    if enroll.dtype.kind == test.dtype.kind == "i" and min(enroll.min(), test.min()) >= 0:
        size = int(max(enroll.max(), test.max())) + 1
        if size <= max(2 * len(enroll), 1 << 20):
            present = np.zeros(size, bool)
            present[enroll] = present[test] = True
            indices = np.cumsum(present, dtype=np.int32) - 1
            return indices[enroll], indices[test], int(present.sum())
    names = np.union1d(np.unique(enroll), np.unique(test))
    return np.searchsorted(names, enroll), np.searchsorted(names, test), len(names)
