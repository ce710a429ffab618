"""The segmentation network, which says who speaks in each frame of a window of audio."""

import logging
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from superfactor.data import Floats
from superfactor.io.runtime import Network
from superfactor.networks import store
from superfactor.networks.registry import SEGMENTATION, get_entry

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SegmentationNetwork:
    """An open network, which threads may share. Lengths are in samples at `rate`."""

    network: Network
    rate: int
    window_length: int
    #: Frame i of a window covers `frame_length` samples from i * `frame_step`.
    frame_length: int
    frame_step: int
    #: The local speakers that are active in each output class.
    classes: list[list[int]]

    def compute_log_probabilities(self, samples: Floats) -> Floats:
        """Return (frames x classes) for `samples`, which are zero-padded to `window_length`."""
        window = np.pad(samples, (0, self.window_length - len(samples)))
        return np.asarray(self.network.run_batch(window[None, None])[0])


def open_segmentation_network() -> SegmentationNetwork | None:
    """Return the installed network, or None. Beside an encoder, its absence is reported once."""
    entry = get_entry(SEGMENTATION)
    if store.is_installed(SEGMENTATION):
        return SegmentationNetwork(store.open_network(entry.origin), **entry.features)
    if store.is_installed():
        _report_missing_network(store.get_path(entry.origin))
    return None


@cache  # Once for each process, where a read-only store cannot record the notice.
def _report_missing_network(path: Path) -> None:
    if not store.has_shown_notice(SEGMENTATION):
        store.record_notice(SEGMENTATION)
        log.warning(
            f"The segmentation network ({path}) is not installed, so overlapping speech is not "
            "detected. Run `superfactor download` to add it."
        )
