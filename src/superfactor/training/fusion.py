"""Fusion of several models into one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from superfactor.backend.logistic import fit_fusion_weights
from superfactor.backend.options import DEFAULT_SCORING
from superfactor.data import Manifest
from superfactor.errors import InsufficientDataError, InvalidArgumentError
from superfactor.io.manifests import read_manifest
from superfactor.io.paths import PathLike
from superfactor.parallel import Jobs
from superfactor.pipeline.extraction import StatisticsExtractor
from superfactor.system import ModelLike, System, load
from superfactor.system.matcher import Matcher
from superfactor.system.model import Model
from superfactor.system.subsystem import Subsystem
from superfactor.training.calibration import (
    CLEAN,
    CONDITIONS,
    TELEPHONE,
    HeldOutSet,
    fit_calibration,
)
from superfactor.training.corpus import MIN_HELD_OUT, Corpus
from superfactor.training.recipe import Recipe
from superfactor.training.run import TrainingRun

#: The correlation of the models' errors varies by corpus, so the weights are heavily regularised.
RIDGE = 3.0


def fuse(models: Sequence[ModelLike], data: PathLike | Manifest, *, jobs: Jobs = None) -> System:
    """Fuse `models` into one calibrated model.

    Parameters
    ----------
    models
        Two or more models, or their names or files.
    data
        Recordings of at least 15 speakers that none of them was trained on; any others are
        ignored. Models trained on one corpus hold out the same speakers, so it can be reused.

    Examples
    --------
    >>> fused = fuse(["bundled", "neural"], "corpus")  # doctest: +SKIP
    """
    if not isinstance(models, list | tuple):
        raise TypeError(f"fuse takes a list of models, not {type(models).__name__}.")
    if len(models) < 2:
        raise InvalidArgumentError("Fusion needs at least two models. Give another.")
    systems, manifest = [load(model) for model in models], read_manifest(data)
    history = tuple(step for system in systems for step in system.history)
    names = manifest.require_column("speaker", "fusion")
    in_training = np.any(
        [np.equal(names, ""), *(step.speakers.contains_strings(names) for step in history)], axis=0
    )
    unseen = Manifest(
        [manifest.recordings[row] for row in np.flatnonzero(~in_training).tolist()], manifest.name
    )
    if (speaker_count := len(set(unseen.get_column("speaker")))) < MIN_HELD_OUT:
        raise InsufficientDataError(
            f"{manifest.name} has {speaker_count} speakers that none of the models was trained "
            f"on, and fusion needs {MIN_HELD_OUT}. Give other speakers, or train every model "
            "with the same seed and a calibration.share above 0."
        )
    # The subsystems share one detector. Prefer the network, which alone rejects music.
    detector = max(system.detector for system in systems)
    statistics_extractor = StatisticsExtractor(
        detector,
        tuple(
            extractor for system in systems for extractor in system.statistics_extractor.extractors
        ),
    )
    with TrainingRun.open_run(Recipe(), unseen, jobs) as run:
        corpus = Corpus.from_manifest(unseen, run)
        if not (held_out := HeldOutSet.from_corpus(corpus, statistics_extractor, run)):
            raise InsufficientDataError(
                f"The unseen speakers of {manifest.name} give too few trials to fuse on. "
                "Give several recordings of each."
            )
        subsystems = _weight_subsystems(systems, held_out, run)
        calibration = fit_calibration(
            list(held_out.score_conditions(subsystems, CONDITIONS, run)), [held_out]
        )
    step = corpus[:0].build_provenance(
        "fuse", corpus, float(held_out.clean_statistics.seconds.sum()), run
    )
    fused = Model(detector, subsystems, calibration, (*history, step))
    return System.from_model(fused, sources=filter(None, (system.path for system in systems)))


def _weight_subsystems(
    systems: Sequence[System], held_out: HeldOutSet, run: TrainingRun
) -> tuple[Subsystem, ...]:
    """Return the subsystems of all `systems`, scaled by the fitted fusion weights."""
    weights = []
    for condition in CLEAN, TELEPHONE:
        statistics, scored, start = held_out.extract_statistics(condition, 0, run), [], 0
        for system in systems:
            system_statistics = statistics.subsystems[start : start + len(system.subsystems)]
            start += len(system.subsystems)
            matcher = Matcher(system.subsystems, DEFAULT_SCORING, calibrating=False)
            voiceprints = held_out.compute_voiceprints(
                matcher, replace(statistics, subsystems=system_statistics), run
            )
            scored.append(held_out.score_trials(matcher, voiceprints, voiceprints))
        scores = np.column_stack([trials.evidence.scores for trials in scored])
        # A negative weight would exploit one model's errors, which do not generalise.
        weights.append(
            np.maximum(fit_fusion_weights(scores, scored[0].target, RIDGE)[:-1], 1e-6).tolist()
        )
    return tuple(
        replace(
            subsystem,
            weights=(
                subsystem.weights[0] * wideband_weight,
                subsystem.weights[1] * narrowband_weight,
            ),
        )
        for system, wideband_weight, narrowband_weight in zip(systems, *weights, strict=True)
        for subsystem in system.subsystems
    )
