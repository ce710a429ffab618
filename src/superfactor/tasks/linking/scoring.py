"""Scores against stored voiceprints. Only the nearest by raw score need a likelihood ratio."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from superfactor.backend.calibration import Calibration, soft_clip_llrs
from superfactor.backend.fusion import Fusion
from superfactor.data import Floats, Integers, Voiceprints
from superfactor.parallel import get_executor, single_threaded_blas, split_range
from superfactor.storage.voiceprints import StoredVoiceprints
from superfactor.system import System
from superfactor.tasks.calibration import require_calibration

#: Raw scores are computed for about this many pairs at a time.
BLOCK_SIZE = 1 << 20
#: Two voiceprints are linked above a ratio of the number of speakers, but at least this.
MIN_LINK_RATIO = 200


def compute_link_threshold(calibration: Calibration, speaker_count: int) -> float:
    """Return the llr that links one pair. More speakers make any one of them less likely."""
    llr = np.asarray(np.log(max(speaker_count, MIN_LINK_RATIO)))
    return float(soft_clip_llrs(llr, calibration.bounds))


def find_nearest_rows(
    system: System, queries: Voiceprints, stored: StoredVoiceprints, count: int
) -> Integers:
    """Return the rows of `stored` with the `count` best raw scores (queries x at most `count`)."""
    if (size := len(stored.owner_ids)) <= count:
        return np.tile(np.arange(size), (len(queries), 1))
    assert stored.batch is not None
    fusion, nearest = system.get_matcher().fusion, []
    for block in split_range(len(queries), BLOCK_SIZE // size):
        rows, columns = np.indices((block.stop - block.start, size)).reshape(2, -1)
        with single_threaded_blas:
            scores = fusion.compute_raw_scores(queries[block], stored.batch.test, rows, columns)
        nearest.append(np.argpartition(-scores.reshape(-1, size), count, axis=1)[:, :count])
    return np.concatenate(nearest)


@dataclass(frozen=True)
class CollectionScorer:
    """Likelihood ratios that are calibrated on the speakers of `collection`, if it has enough."""

    system: System
    collection: StoredVoiceprints

    @cached_property
    def fusion(self) -> Fusion:
        fusion, batch = self.system.get_matcher().fusion, self.collection.batch
        if batch is None:
            return fusion
        with single_threaded_blas:
            return fusion.fit_population(batch.enroll, batch.test, self.system.calibration)

    def compute_llrs(self, enroll: Voiceprints, test: Voiceprints) -> Floats:
        """Return the llr of every pair (enrolments x tests)."""
        calibration = require_calibration(self.system)
        return self.fusion.score_all_pairs(enroll, test, get_executor(), calibration)
