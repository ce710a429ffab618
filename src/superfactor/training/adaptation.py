"""Adaptation of a trained model to a small set of in-domain recordings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from superfactor.backend.calibration import Calibration
from superfactor.backend.cohort import QuantizedArray
from superfactor.backend.plda import Plda
from superfactor.data import Bools, Integers, Manifest, Stats
from superfactor.embedders.embeddings import NeuralEmbedder
from superfactor.embedders.factors import FactorAnalysis
from superfactor.errors import InsufficientDataError
from superfactor.io.manifests import read_manifest
from superfactor.io.paths import PathLike
from superfactor.parallel import Jobs
from superfactor.system import ModelLike, System, load
from superfactor.system.model import Model
from superfactor.system.subsystem import Subsystem
from superfactor.training.calibration import (
    BASIC_CONDITIONS,
    HeldOutSet,
    LabeledTrials,
    fit_calibration,
)
from superfactor.training.cohort import compute_cohort_vectors, compute_short_vectors, sample_cohort
from superfactor.training.corpus import Corpus
from superfactor.training.matrices import Residuals, select_repeated_speakers, train_subspace
from superfactor.training.recipe import CohortSettings, ModelSettings, Recipe
from superfactor.training.run import TrainingRun
from superfactor.training.shards import CorpusRows, Variant
from superfactor.training.unlabeled import (
    add_band_projections,
    fit_population,
    remove_speaker_labels,
    sample_unlabeled_corpus,
)

MIN_RECORDINGS, MIN_SPEAKERS = 30, 10
#: The maximum number of recordings added to the cohort, and of eigenchannels added to U.
MAX_IMPOSTORS, MAX_EIGENCHANNELS = 150, 10
#: A few speakers determine only the largest directions of session variability: see `Plda.fit`.
SHRINKAGE = 3.0
#: Their mean reflects the speakers as well as the domain. Subtracting all of it can add errors.
CENTERING = 0.5


def adapt(
    data: PathLike | Manifest, model: ModelLike = None, *, labels: bool = True, jobs: Jobs = None
) -> System:
    """Return `model` adapted to the in-domain recordings in `data`.

    With speaker labels, the model learns their session variability, and its calibration is
    refitted. Without, it stores a voiceprint of each speaker to calibrate on, and an encoder learns
    how a telephone changes them. In both cases the recordings are added to the cohort.

    Parameters
    ----------
    data
        At least 30 recordings, each of one speaker. If they are labelled, the speakers should be
        other than those you will test.
    model
        The model to start from, by default that of `load()`.
    labels
        Use the speaker labels of `data`, such as its subdirectories' names, if it has any.

    Examples
    --------
    >>> adapted = adapt("corpus", "bundled")
    >>> [step.step for step in adapted.history]
    ['train', 'adapt']
    """
    system, manifest = load(model), read_manifest(data)
    if not labels:
        manifest = remove_speaker_labels(manifest)
    with TrainingRun.open_run(Recipe(model=ModelSettings(iterations=3)), manifest, jobs) as run:
        corpus = sample_unlabeled_corpus(Corpus.from_manifest(manifest, run), run)
        rows = CorpusRows.extract_statistics(
            corpus, replace(system.statistics_extractor, wideband_indices=()), [Variant()], run
        )
        run.skip_recordings(rows[0].errors)
        if len(rows[0]) < MIN_RECORDINGS:
            raise InsufficientDataError(
                f"{manifest.name} has {len(rows[0])} usable recordings, and adapting needs "
                f"{MIN_RECORDINGS}, from as many speakers as possible. Add recordings."
            )
        folds = _split_folds(corpus[np.unique(rows[0].recordings)], system, run)
        subsystems = _adapt_subsystems(
            system, rows, corpus, np.full(len(corpus), True), bool(folds), run
        )
        calibration, population = _refit_calibration(system, folds, rows, corpus, run), None
        if not folds:
            subsystems = add_band_projections(subsystems, rows, corpus, run)
            population = fit_population(subsystems, calibration, rows, run)
        if calibration and population:
            # The measured thresholds are those of the llrs without a population.
            calibration = calibration.model_copy(update={"thresholds": ()})
    step = corpus.build_provenance(
        "adapt", corpus[:0], float(rows[0].get_column("seconds").sum()), run
    )
    adapted = Model(
        system.detector, subsystems, calibration, (*system.history, step), population=population
    )
    return System.from_model(adapted, sources=filter(None, [system.path]))


def _adapt_subsystems(
    system: System,
    rows: Sequence[CorpusRows],
    corpus: Corpus,
    mask: Bools,
    refit: bool,
    run: TrainingRun,
) -> tuple[Subsystem, ...]:
    """Adapt each subsystem to the recordings in `mask`. Unless `refit`, keep the score scale."""
    adapted = []
    for subsystem, subsystem_rows in zip(system.subsystems, rows, strict=True):
        selected, embedder = subsystem_rows[mask[subsystem_rows.recordings]], subsystem.embedder
        sessions = select_repeated_speakers(selected[corpus.speakers[selected.recordings] >= 0])
        assert isinstance(embedder, FactorAnalysis | NeuralEmbedder)
        if isinstance(embedder, FactorAnalysis) and embedder.kind != "ivector":
            embedder = _add_eigenchannels(embedder, sessions, run)
        elif plda := embedder.plda:
            center = plda.mean + plda.center_vectors(
                compute_short_vectors(embedder, selected, run)
            ).mean(axis=0)
            embedder = replace(embedder, plda=replace(plda, mean=center))
        elif refit:
            plda = Plda.fit(
                compute_short_vectors(embedder, sessions, run), sessions.speaker_indices, SHRINKAGE
            )
            embedder = replace(embedder, plda=replace(plda, mean=CENTERING * plda.mean))
            subsystem = replace(subsystem, band_projection=None)
        # The cohort size shifts every score, so use a size that half the speakers can fill.
        size = max(min(len(subsystem_rows) // 2, MAX_IMPOSTORS, len(selected)), 3)
        speakers = corpus.speakers[selected.recordings]
        subsystem = replace(subsystem, embedder=embedder)
        adapted.append(_extend_cohort(subsystem, selected, speakers, size, run))
    return tuple(adapted)


def _add_eigenchannels(
    embedder: FactorAnalysis, rows: CorpusRows, run: TrainingRun
) -> FactorAnalysis:
    """Add eigenchannels for the within-speaker variability of `rows`."""
    jfa, rank = embedder.jfa, min((len(rows) - rows.speaker_count) // 16, MAX_EIGENCHANNELS)
    if embedder.kind == "map" or not rank:
        return embedder
    residuals, shape = Residuals.from_jfa(jfa), (*jfa.diagonal.shape, rank)
    added = train_subspace(
        "U", rows, residuals.load_session_residuals, shape, run, residuals.digest
    )
    return replace(
        embedder, jfa=replace(jfa, eigenchannels=jfa.eigenchannels.stack_loadings(added))
    )


def _extend_cohort(
    subsystem: Subsystem, rows: CorpusRows, speakers: Integers, size: int, run: TrainingRun
) -> Subsystem:
    """Prepend `size` of the `rows` to the cohort of `subsystem`."""
    impostors = sample_cohort(rows, speakers, CohortSettings(size=size), run)
    original, vectors = subsystem.cohort, None
    impostors = replace(
        impostors, speakers=impostors.speakers + original.speakers.max(initial=-1) + 1
    )
    if original.vectors is not None:
        vectors = QuantizedArray.from_floats(
            np.vstack(
                [compute_cohort_vectors(subsystem, impostors, run), original.vectors.to_floats()]
            )
        )
    stats = (
        Stats.from_batches([impostors.stats, original.statistics.stats])
        if len(original)
        else impostors.stats
    )
    cohort = replace(
        original,
        groups=np.append(impostors.groups, original.groups),
        speakers=np.append(impostors.speakers, original.speakers),
        counts=stats.counts,
        sums=QuantizedArray.from_floats(stats.sums),
        vectors=vectors,
    )
    return replace(subsystem, cohort=cohort)


def _split_folds(corpus: Corpus, system: System, run: TrainingRun) -> list[HeldOutSet]:
    """Split the labelled speakers into two gender-balanced folds; none if either is too small."""
    genders = dict(zip(corpus.speakers.tolist(), corpus.manifest.get_column("gender"), strict=True))
    ordered = sorted(genders.keys() - {-1}, key=lambda speaker: (genders[speaker], speaker))
    if len(ordered) < MIN_SPEAKERS:
        return []
    halves = (corpus[np.isin(corpus.speakers, ordered[half::2])] for half in (0, 1))
    folds = [
        fold
        for half in halves
        if (fold := HeldOutSet.from_corpus(half, system.statistics_extractor, run))
    ]
    return folds if len(folds) == 2 else []


def _refit_calibration(
    system: System,
    folds: Sequence[HeldOutSet],
    rows: Sequence[CorpusRows],
    corpus: Corpus,
    run: TrainingRun,
) -> Calibration | None:
    """Refit the calibration. Each fold is scored by a model adapted only to the other."""
    if not folds:
        run.add_note(
            f"The calibration was not fitted again: that needs {MIN_SPEAKERS} labelled speakers "
            "with several recordings each."
        )
        return system.calibration
    # These trials already include the domain's shared offset, so none is simulated.
    conditions = [condition._replace(offset_weight=0) for condition in BASIC_CONDITIONS]
    trials: list[LabeledTrials] = []
    for fold in folds:
        usable = ~np.isin(corpus.speakers, fold.corpus.speakers)
        trials += fold.score_conditions(
            _adapt_subsystems(system, rows, corpus, usable, True, run), conditions, run
        )
    # An encoder's original trials still count towards its bounds. Bounds from a few speakers alone
    # would keep nearly every ratio below the default threshold.
    is_neural = all(
        isinstance(subsystem.embedder, NeuralEmbedder) for subsystem in system.subsystems
    )
    return fit_calibration(trials, folds, system.calibration if is_neural else None)
