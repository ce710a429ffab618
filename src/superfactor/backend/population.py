"""Calibration against a population of unlabelled speakers from the user's own recordings.

A shared channel, room or script raises every score, and two recordings alone cannot show that.
Their llrs against other speakers can. A voiceprint's *impostor level* is the mean of its highest
llrs against the population, and a trial's level is the mean of its two sides'. Then

    llr' = min(slope (llr - LEVEL_WEIGHT (level - expected level)), llr + gain)

The gain is at most MAX_GAIN, and falls to 0 as the sides' levels become unlike the members' own.
So a population that does not describe a trial can only lower its llr.

Wideband and narrowband speakers are separate populations, and each side of a trial is measured
against the band of the other side. An axis of size 2 below is wideband, then narrowband.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from superfactor.data import Bools, Floats, Integers, Voiceprints
from superfactor.data.batch import Batch
from superfactor.settings import Settings

type PopulationSource = Literal["collection", "gallery", "adaptation"]

#: Members are selected from at most this many voiceprints, which bounds time and memory.
MAX_SAMPLE_SIZE = 256
#: The limits on the speakers of one band. With too few, its trials keep the model's own llrs.
MIN_SPEAKER_COUNT, MAX_SPEAKER_COUNT = 12, 128
#: Voiceprints whose mean llr exceeds this count as one speaker.
SAME_SPEAKER_LLR = 1.5
#: A level is the mean over this fraction of the members, so mostly over the voiceprint's gender.
TOP_FRACTION = 1 / 3
#: This many nearest members reveal a condition that only a minority of the population shares.
NEAREST_COUNT = 5
#: Target scores rise with the impostor level too, so only this share of it is subtracted.
LEVEL_WEIGHT = 0.8
#: The gain falls from MAX_GAIN to 0 as a level moves between these numbers of standard deviations
#: from the members' median.
MAX_GAIN, DEVIATION_RANGE = 2.5, (0.75, 1.75)
#: The standard deviation of a Gaussian, in median absolute deviations.
MAD_SCALE = 1.48


class PopulationTerm(Settings):
    """How a calibration uses a population."""

    #: The impostor level at which its own llrs are right.
    level: float
    #: Above 1 if its llrs were flattened to allow for unknown conditions.
    slope: float = 1


@dataclass(frozen=True)
class PopulationSummary:
    """The population that a result's likelihood ratios were calibrated on."""

    #: The recordings of the request, the enrolled speakers, or those stored by `adapt`.
    source: PopulationSource
    #: Estimated without labels.
    speakers: int

    def __str__(self) -> str:
        origins = {
            "collection": "these recordings",
            "gallery": "the gallery",
            "adaptation": "the recordings that the model was adapted to",
        }
        return f"about {self.speakers} speakers from {origins[self.source]}"


@dataclass(frozen=True, eq=False, repr=False)
class ImpostorLevels(Batch):
    """How some voiceprints relate to a population."""

    #: Against the members of each band (batch x 2).
    levels: Floats
    #: Of the level in the voiceprint's own band from the members' median, in standard deviations.
    deviations: Floats
    #: The voiceprint's band index, and whether the population has members in that band.
    bands: Integers
    has_members: Bools


@dataclass(frozen=True, eq=False)
class Population:
    """One voiceprint for each of some speakers, and the statistics of their own levels."""

    #: One object if the model's scoring is symmetric.
    enroll: Voiceprints
    test: Voiceprints
    source: PopulationSource
    #: For each band: how far the mean over the nearest members typically exceeds the level,
    nearest_gaps: Floats
    #: and the median and the standard deviation of the members' levels.
    medians: Floats
    spreads: Floats

    @classmethod
    def fit(
        cls, enroll: Voiceprints, test: Voiceprints, llrs: Floats, source: PopulationSource
    ) -> Population | None:
        """Return the population of a sample, or None if it has too few speakers.

        `llrs` are the unbounded llrs of every pair (`enroll` x `test`).
        """
        llrs = (llrs + llrs.T) / 2
        bands = [np.flatnonzero(enroll.narrowband == band) for band in (False, True)]
        speakers = [rows[select_speakers(llrs[np.ix_(rows, rows)])] for rows in bands]
        bands = [rows[:MAX_SPEAKER_COUNT] for rows in speakers if len(rows) >= MIN_SPEAKER_COUNT]
        if not bands:
            return None
        gaps, medians, spreads = np.zeros(2), np.zeros(2), np.ones(2)
        for rows in bands:
            band, member_llrs = int(enroll.narrowband[rows[0]]), llrs[np.ix_(rows, rows)]
            broad, nearest = _average_top_llrs(member_llrs)
            gaps[band] = np.median(nearest - broad)
            medians[band] = np.median(levels := compute_levels(member_llrs, gaps[band]))
            spreads[band] = max(MAD_SCALE * float(np.median(np.abs(levels - medians[band]))), 1e-6)
        members = enroll[rows := np.concatenate(bands)]
        return cls(
            members, members if test is enroll else test[rows], source, gaps, medians, spreads
        )

    @property
    def summary(self) -> PopulationSummary:
        return PopulationSummary(self.source, len(self.enroll))

    def measure_levels(self, llrs: Floats, narrowband: Bools) -> ImpostorLevels:
        """Return the levels of some voiceprints from their unbounded `llrs` (batch x members)."""
        member_bands, bands = self.enroll.narrowband.astype(int), narrowband.astype(int)
        has_members, levels = np.bincount(member_bands, minlength=2) > 0, np.zeros((len(llrs), 2))
        for band in np.flatnonzero(has_members):
            levels[:, band] = compute_levels(llrs[:, member_bands == band], self.nearest_gaps[band])
        own_levels = levels[np.arange(len(llrs)), bands]
        deviations = (own_levels - self.medians[bands]) / self.spreads[bands]
        return ImpostorLevels(levels, deviations, bands, has_members[bands])


def sample_rows(count: int) -> Integers:
    """Return at most MAX_SAMPLE_SIZE of `count` rows, in a fixed random order."""
    return np.random.default_rng(0).permutation(count)[:MAX_SAMPLE_SIZE]


def select_speakers(llrs: Floats) -> Integers:
    """Return the sorted rows of one medoid for each speaker in the symmetric matrix `llrs`.

    Copies, and a person who fills most recordings, thus count once.
    """
    if len(llrs) < MIN_SPEAKER_COUNT:
        return np.zeros(0, int)
    from scipy.cluster.hierarchy import fcluster, linkage

    pairs = llrs[np.triu_indices(len(llrs), 1)]
    max_llr = max(float(pairs.max()), SAME_SPEAKER_LLR)
    labels = fcluster(linkage(max_llr - pairs, "average"), max_llr - SAME_SPEAKER_LLR, "distance")
    is_same_speaker = (labels[:, None] == labels) & ~np.eye(len(llrs), dtype=bool)
    order = np.argsort(-(llrs * is_same_speaker).sum(axis=1), kind="stable")
    return np.sort(order[np.unique(labels[order], return_index=True)[1]])


def compute_levels(llrs: Floats, nearest_gap: float) -> Floats:
    """Return the impostor level of each row of `llrs` (voiceprints x members of one band)."""
    broad, nearest = _average_top_llrs(llrs)
    return np.maximum(broad, nearest - nearest_gap)


def _average_top_llrs(llrs: Floats) -> tuple[Floats, Floats]:
    # The highest is dropped, since it may be the voiceprint's own speaker.
    descending = np.sort(llrs, axis=1)[:, -2::-1]
    top_llrs = descending[:, : math.ceil(TOP_FRACTION * descending.shape[1])]
    return top_llrs.mean(axis=1), top_llrs[:, :NEAREST_COUNT].mean(axis=1)


def adjust_llrs(
    llrs: Floats, term: PopulationTerm, enroll: ImpostorLevels, test: ImpostorLevels
) -> Floats:
    """Return the unbounded `llrs` of some trials, calibrated on a population.

    `enroll` and `test` have a row for each trial. If the population has the band of one side, it
    stands for the impostors of the other, as far as that one side is typical of it.
    """
    trials, totals = np.arange(len(llrs)), np.zeros((3, len(llrs)))
    for side, other in (enroll, test), (test, enroll):
        values = other.levels[trials, side.bands], side.deviations, np.ones(len(llrs))
        totals += np.array(values) * side.has_members
    level, deviation, side_weight = totals / totals[2].clip(1)
    gain = np.interp(np.abs(deviation), DEVIATION_RANGE, (MAX_GAIN, 0))
    adjusted = term.slope * (llrs - LEVEL_WEIGHT * (level - term.level))
    return np.where(side_weight > 0, np.minimum(adjusted, llrs + gain), llrs)
