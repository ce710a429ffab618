"""Selection of a back end for a neural encoder, on held-out speakers."""

import logging
from dataclasses import replace

from superfactor.backend.options import DEFAULT_SCORING, Scoring
from superfactor.backend.plda import Plda
from superfactor.embedders.embeddings import NeuralEmbedder
from superfactor.evaluation.intervals import compare_eer
from superfactor.system.matcher import Matcher
from superfactor.system.subsystem import Subsystem
from superfactor.training.calibration import HeldOutSet, LabeledTrials
from superfactor.training.cohort import compute_short_vectors
from superfactor.training.run import TrainingRun
from superfactor.training.shards import CorpusRows

log = logging.getLogger(__package__)

SHRINKAGES = (10.0, 1.0, 0.1, 0.01)
#: The minimum relative EER reduction for a back end. A smaller gain in the training domain often
#: becomes a loss in other domains.
MIN_EER_REDUCTION = 0.25


def select_backend(
    subsystem: Subsystem, rows: CorpusRows, held_out: HeldOutSet | None, run: TrainingRun
) -> Subsystem:
    """Keep the centred cosine, unless compensation or PLDA is clearly and significantly better."""
    embedder = subsystem.embedder
    assert isinstance(embedder, NeuralEmbedder)
    vectors = compute_short_vectors(embedder, rows, run)

    def build_candidate(shrinkage: float, scoring: Scoring) -> Subsystem:
        fitted = replace(embedder, plda=Plda.fit(vectors, rows.speaker_indices, shrinkage))
        return replace(
            subsystem, embedder=fitted, defaults=scoring.fill_defaults(subsystem.defaults)
        )

    if subsystem.defaults.scorer:
        return build_candidate(run.recipe.model.shrinkage, DEFAULT_SCORING)
    centered_cosine = build_candidate(
        run.recipe.model.shrinkage, Scoring("cosine", compensate=False)
    )
    if not held_out:
        run.add_note("With no held-out speakers to choose a back end on, it is the centred cosine.")
        return centered_cosine

    def score_candidate(candidate_subsystem: Subsystem) -> LabeledTrials:
        matcher = Matcher([candidate_subsystem], DEFAULT_SCORING, calibrating=False)
        voiceprints = held_out.compute_voiceprints(matcher, held_out.clean_statistics, run)
        return held_out.score_trials(matcher, voiceprints, voiceprints)

    baseline, best, best_eer = score_candidate(centered_cosine), centered_cosine, 1.0
    labels = baseline.target, *held_out.get_trial_speakers(baseline.trial_indices)
    for scoring in Scoring("cosine"), Scoring("plda"):
        for shrinkage in SHRINKAGES:
            candidate = build_candidate(shrinkage, scoring)
            scores = score_candidate(candidate).evidence.scores
            comparison = compare_eer(baseline.evidence.scores, scores, *labels, draws=200)
            log.debug("%s with shrinkage %g: %s", scoring.scorer, shrinkage, comparison)
            max_eer = min(best_eer, (1 - MIN_EER_REDUCTION) * comparison.first.value)
            if comparison.difference.significant and comparison.second.value < max_eer:
                best, best_eer = candidate, comparison.second.value
    return best
