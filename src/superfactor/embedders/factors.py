"""The papers' embedder: factor analysis of a UBM's statistics."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from superfactor.backend.cohort import Cohort
from superfactor.backend.options import Scoring
from superfactor.backend.plda import Plda
from superfactor.data import Floats, Integers, Stats
from superfactor.data.arrays import normalize_length, sum_by_group
from superfactor.embedders.base import AcousticProfile, EmbedderKind, Scorer
from superfactor.embedders.cepstral import CepstralExtractor
from superfactor.embedders.scorers import SCORERS
from superfactor.embedders.short_vectors import CosineScorer, PldaScorer
from superfactor.jfa import Subspace
from superfactor.jfa.joint import Jfa


@dataclass(frozen=True, eq=False)
class FactorAnalysis:
    """Every kind is JFA with some matrices omitted.

    | Kind | V | U | D |
    | jfa | eigenvoices | eigenchannels | trained |
    | isv | | eigenchannels | from the relevance factor |
    | map | | | from the relevance factor |
    | ivector | total variability | | |
    """

    extractor: CepstralExtractor
    kind: EmbedderKind
    jfa: Jfa
    plda: Plda | None = None
    #: Whether each cluster's part of a superfactor is scaled to unit length.
    balance: bool = False

    @property
    def gaussian_count(self) -> int:
        return len(self.extractor.aligner.ubm)

    @property
    def compensates(self) -> bool:
        return self.kind == "ivector" or self.jfa.eigenchannels.rank > 0

    def compute_short_vectors(self, stats: Stats) -> Floats:
        return self.jfa.estimate_factors(stats, np.arange(len(stats)), residual=False).speaker

    def create_scorer(self, scoring: Scoring, cohort: Cohort) -> Scorer:
        assert scoring.scorer is not None
        if scoring.scorer == "plda" or self.kind == "ivector":
            scorer_class = PldaScorer if scoring.scorer == "plda" else CosineScorer
            return scorer_class(self, scoring, self.jfa.eigenvoices.rank)
        jfa = self.jfa
        if not scoring.compensate:
            jfa = replace(jfa, eigenchannels=Subspace.create_empty(jfa.diagonal.shape))
        return SCORERS[scoring.scorer](jfa, self.extractor, scoring, cohort, self.balance)

    def compute_acoustic_profile(self, stats: Stats, speaker_indices: Integers) -> AcousticProfile:
        """Return the profile. Its usage is the deviation of the counts from the UBM weights."""
        occupancy = sum_by_group(stats.counts, speaker_indices) / sum_by_group(
            stats.frames, speaker_indices
        )
        weights = self.extractor.weights
        divergence = (occupancy * np.log(np.maximum(occupancy, 1e-9) / weights)).sum(axis=1)
        usage = normalize_length(np.sqrt(occupancy) - np.sqrt(weights))
        return AcousticProfile(np.maximum(divergence, 1e-3), usage)

    def get_info(self) -> dict[str, Any]:
        return {
            "gaussians": self.gaussian_count,
            "dimensions": self.jfa.diagonal.shape[1],
            "eigenvoices": self.jfa.eigenvoices.rank,
            "eigenchannels": self.jfa.eigenchannels.rank,
            **self.extractor.get_info(),
        }
