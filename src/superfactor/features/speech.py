"""Speech detection for a chunk of audio. It runs once, and every front end uses the result."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from superfactor.data import Audio, Bools, Floats, Integers, Segment
from superfactor.data.arrays import label_runs
from superfactor.features import detector
from superfactor.features.bandwidth import estimate_bandwidth
from superfactor.features.energy import build_voice_filter, detect_loud_frames
from superfactor.features.spectrum import FRAME_RATE, Spectra

type Detector = Literal["network", "energy"]

#: Music and noise sometimes score as speech, but seldom confidently. So a run is accepted only if
#: the excess of its log odds over CONFIDENT_LOG_ODDS sums to more than MIN_EVIDENCE.
CONFIDENT_LOG_ODDS, MIN_EVIDENCE = 2.5, 4.0
#: Pauses of fewer steps than this do not end such a run.
MIN_GAP_STEPS = 12
#: This many frames of speech, evenly spread, are enough to estimate its bandwidth.
BANDWIDTH_SAMPLE_SIZE = 150


@dataclass(frozen=True, eq=False)
class Speech:
    """A chunk of audio, and a mask of its 10 ms frames that are speech."""

    spectra: Spectra
    frames: Bools
    #: The network detector's log odds of speech for each frame, if it was used.
    log_odds: Floats | None = None
    #: Each front end's cepstra and their frame indices. Diarisation and voiceprints share them.
    cepstra_cache: dict[Hashable, tuple[list[Floats], Integers]] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def seconds(self) -> float:
        return int(np.count_nonzero(self.frames)) / FRAME_RATE

    @property
    def segments(self) -> list[Segment]:
        bounds = np.flatnonzero(np.diff(self.frames, prepend=False, append=False)) / FRAME_RATE
        return [Segment(start, end) for start, end in bounds.reshape(-1, 2).tolist()]

    @cached_property
    def bandwidth(self) -> float:
        """The highest speech frequency in hertz, up to 8,000. There must be some speech."""
        if (rate := self.spectra.audio.rate) <= 8000:
            return rate / 2
        indices = np.flatnonzero(self.frames)
        stride = len(indices) // BANDWIDTH_SAMPLE_SIZE + 1
        rows = slice(indices[0] % stride, None, stride)
        power = self.spectra.get_power_rows(rows)
        return min(estimate_bandwidth(power, self.frames[rows][: len(power)]), rate / 2)

    def apply_mask(self, mask: Bools) -> Speech:
        """Return the speech restricted to the frames in `mask`."""
        return replace(self, frames=self.frames & mask)


def detect_speech(audio: Audio, rule: Detector = "network") -> Speech:
    """Find the speech, by the trained network or by the papers' energy rule."""
    spectra = Spectra(audio)
    if rule == "energy":
        return Speech(
            spectra, detect_loud_frames(spectra.get_power(8000) @ build_voice_filter(8000))
        )
    if not len(power := spectra.get_power()):
        return Speech(spectra, np.zeros(0, bool))
    log_odds = detector.compute_log_odds(power)
    steps = np.arange(len(power)) // detector.FRAMES_PER_STEP
    return Speech(spectra, _select_confident_runs(log_odds)[steps], log_odds[steps])


def fill_gaps(mask: Bools, min_gap: int) -> Bools:
    """Return `mask` with each interior gap shorter than `min_gap` filled."""
    run_indices = label_runs(mask)
    inner = (run_indices > 0) & (run_indices < run_indices[-1:])
    filled: Bools = mask | (inner & (np.bincount(run_indices)[run_indices] < min_gap))
    return filled


def _select_confident_runs(odds: Floats) -> Bools:
    run_indices = label_runs(fill_gaps(odds > 0, MIN_GAP_STEPS))
    confident: Bools = (
        np.bincount(run_indices, np.maximum(odds - CONFIDENT_LOG_ODDS, 0)) > MIN_EVIDENCE
    )[run_indices]
    return confident & (odds > 0)
