"""The windows of a channel: short ranges of one local speaker's activity."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from superfactor.data import Bools, Floats, Integers
from superfactor.features import FRAME_RATE
from superfactor.features.speech import fill_gaps
from superfactor.features.windows import MIN_PAUSE_FRAMES, cut_windows, find_runs
from superfactor.pipeline.segmentation import Section

#: A local speaker's window of fewer frames than this is too short to embed.
MIN_EMBEDDED_FRAMES = 25
#: In a chunk of at least this many seconds, only a local speaker's longest windows are embedded.
MIN_SAMPLED_SECONDS, MAX_EMBEDDED_WINDOWS = 99, 3


@dataclass(frozen=True, eq=False)
class Windows:
    """A table with a row for each window, in order of start."""

    #: The first frame and the end frame (windows x 2).
    bounds: Integers = field(default_factory=lambda: np.zeros((0, 2), np.intp))
    #: The first frame of the window's section, and its local speaker there (windows x 2).
    local_speakers: Integers = field(default_factory=lambda: np.zeros((0, 2), np.intp))
    #: The mean of `Section.log_odds`.
    log_odds: Floats = field(default_factory=lambda: np.zeros(0))
    #: `Section.separates_speakers`.
    separated: Bools = field(default_factory=lambda: np.zeros(0, bool))
    #: Whether another local speaker is active too.
    overlapped: Bools = field(default_factory=lambda: np.zeros(0, bool))
    #: Whether the window is clustered. The others follow their local speaker.
    sampled: Bools = field(default_factory=lambda: np.zeros(0, bool))
    #: Measured for sampled windows only.
    narrowband: Bools = field(default_factory=lambda: np.zeros(0, bool))

    @classmethod
    def from_tables(cls, tables: Sequence[Windows]) -> Windows:
        columns = zip(*(vars(table).values() for table in (cls(), *tables)), strict=True)
        joined = cls(*map(np.concatenate, columns))
        return joined[joined.bounds[:, 0].argsort(kind="stable")]

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, rows: Integers | Bools) -> Windows:
        return Windows(*(column[rows] for column in vars(self).values()))

    @property
    def seconds(self) -> Floats:
        return np.diff(self.bounds)[:, 0] / FRAME_RATE

    def shift_frames(self, offset: int) -> Windows:
        """Return the windows `offset` frames later."""
        local_speakers = self.local_speakers + np.array([offset, 0])
        return replace(self, bounds=self.bounds + offset, local_speakers=local_speakers)


def cut_sections(sections: Sequence[Section], power: Floats) -> Windows:
    """Return the windows of the `sections` of a chunk, whose frames have the voice `power`."""
    is_long = len(power) >= MIN_SAMPLED_SECONDS * FRAME_RATE
    tables, start = [], 0
    for section in sections:
        section_power = power[start : start + len(section.activity)]
        tables += [
            _cut_local_speaker(section, int(index), section_power, is_long).shift_frames(start)
            for index in np.flatnonzero(section.activity.any(axis=0))
        ]
        start += len(section.activity)
    return Windows.from_tables(tables)


def _cut_local_speaker(section: Section, index: int, power: Floats, is_long: bool) -> Windows:
    is_active = section.activity[:, index]
    has_others = section.activity.sum(axis=1) > is_active
    solo = cut_windows(fill_gaps(is_active, MIN_PAUSE_FRAMES) & ~has_others, power)
    bounds = np.concatenate([solo, find_runs(is_active & has_others)])
    lengths, overlapped = np.diff(bounds)[:, 0], np.arange(len(bounds)) >= len(solo)
    sampled = ~overlapped
    if section.separates_speakers:
        sampled &= lengths >= MIN_EMBEDDED_FRAMES
        if is_long:
            sampled[np.argsort(-lengths * sampled, kind="stable")[MAX_EMBEDDED_WINDOWS:]] = False
    log_odds = np.array([section.log_odds[start:end].mean() for start, end in bounds.tolist()])
    local_speakers = np.full(bounds.shape, (0, index))
    separated, narrowband = (
        np.full_like(sampled, section.separates_speakers),
        np.zeros_like(sampled),
    )
    return Windows(bounds, local_speakers, log_odds, separated, overlapped, sampled, narrowband)
