"""Cohort selection, and short vectors for the back end."""

from dataclasses import replace
from functools import partial

import numpy as np

from superfactor.backend.cohort import Cohort, QuantizedArray
from superfactor.backend.options import DEFAULT_SCORING
from superfactor.data import Floats, Integers, SubsystemStatistics
from superfactor.embedders.base import Embedder, Scorer
from superfactor.system.matcher import compute_vectors
from superfactor.system.subsystem import Subsystem
from superfactor.training.recipe import CohortSettings
from superfactor.training.run import TrainingRun
from superfactor.training.shards import CorpusRows, Selection

#: With fewer original recordings than this, the cohort ignores `cohort.augmented`.
MIN_ORIGINAL_RECORDINGS = 200


def sample_cohort(
    rows: CorpusRows, speakers: Integers, settings: CohortSettings, run: TrainingRun
) -> SubsystemStatistics:
    """Return a shuffled random sample of `rows`. `speakers` has each row's speaker index."""
    rng, is_original = run.create_rng("cohort"), rows.get_column("variant_indices") == 0
    # Prefer longer recordings, which represent a speaker better.
    probabilities = (
        np.maximum(rows.get_column("seconds"), 1.0).astype(float) ** settings.duration_power
    )
    if is_original.sum() >= MIN_ORIGINAL_RECORDINGS and not is_original.all():
        fraction = np.where(is_original, 1 - settings.augmented, settings.augmented)
        probabilities *= fraction / np.where(
            is_original, probabilities[is_original].sum(), probabilities[~is_original].sum()
        )
    reason = "there are no more recordings for it"
    size = run.limit_size("the cohort", settings.size, int(np.count_nonzero(probabilities)), reason)
    indices = rng.choice(len(rows), size, replace=False, p=probabilities / probabilities.sum())
    mask = np.isin(np.arange(len(rows)), indices)
    # Renumber the speakers at random. Each unlabelled recording counts as a separate speaker.
    speaker_ids = np.where(speakers < 0, -1 - rows.recordings, speakers)[mask]
    distinct, speaker_indices = np.unique(speaker_ids, return_inverse=True)
    statistics = replace(
        rows[mask].gather_statistics(run), speakers=rng.permutation(len(distinct))[speaker_indices]
    )
    return statistics[rng.permutation(size)]


def build_cohort(statistics: SubsystemStatistics, settings: CohortSettings) -> Cohort:
    # Scale the neighbour counts, so that they stay a small fraction of a small cohort.
    scale = min(len(statistics) / settings.size, 1)
    top, neighbors = (
        max(round(scale * count), 20) for count in (settings.top, settings.neighbours)
    )
    stats = statistics.stats[: settings.statistics]
    labels = statistics.groups.astype(np.int32), statistics.speakers.astype(np.int32)
    packed = QuantizedArray.from_floats(stats.sums)
    return Cohort(*labels, stats.counts, packed, None, top, settings.centring, neighbors)


def _create_default_scorer(subsystem: Subsystem) -> Scorer:
    scoring = subsystem.resolve_scoring(DEFAULT_SCORING)
    return subsystem.embedder.create_scorer(scoring, subsystem.cohort)


def compute_cohort_vectors(
    subsystem: Subsystem, statistics: SubsystemStatistics, run: TrainingRun
) -> Floats:
    scorer, speaker_indices = _create_default_scorer(subsystem), np.arange(len(statistics))
    return compute_vectors(scorer, statistics, speaker_indices, run.executor, enrolled=True).values


def finalize_cohort(
    subsystem: Subsystem, statistics: SubsystemStatistics, run: TrainingRun
) -> Subsystem:
    """Complete the cohort of `subsystem` for its scorer: store the vectors of `statistics` for a
    cosine scorer, or else all the statistics.
    """
    if _create_default_scorer(subsystem).spherical:
        vectors = QuantizedArray.from_floats(compute_cohort_vectors(subsystem, statistics, run))
        return replace(subsystem, cohort=replace(subsystem.cohort, vectors=vectors))
    settings = run.recipe.cohort.model_copy(update={"statistics": len(statistics)})
    return replace(subsystem, cohort=build_cohort(statistics, settings))


def _compute_selection_vectors(embedder: Embedder, selection: Selection) -> Floats:
    return embedder.compute_short_vectors(selection.load_statistics().stats)


def compute_short_vectors(embedder: Embedder, rows: CorpusRows, run: TrainingRun) -> Floats:
    """Return each row's speaker factors, i-vector or embedding."""
    vectors = run.executor.map(
        partial(_compute_selection_vectors, embedder), rows.selections, "Back end"
    )
    return np.concatenate(list(vectors))
