"""Every scorer of one model on one list, and the sweep over clusters (Scheffer and Vogt)."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from superfactor.backend.options import Covariance, Norm, Scoring
from superfactor.data import Enrollment, Manifest, Trials
from superfactor.diagnostics import collect_warnings
from superfactor.errors import InvalidArgumentError, UnsupportedModelError
from superfactor.evaluation.intervals import Counts, measure_performance
from superfactor.evaluation.metrics import sort_by_class
from superfactor.experiments.key import Key
from superfactor.experiments.pages.comparison import build_comparison_page
from superfactor.experiments.pages.formatting import get_data_name, shorten_paths
from superfactor.experiments.results.comparison import ComparisonResult, ScorerResult
from superfactor.io.manifests import read_manifest
from superfactor.io.names import find_recordings
from superfactor.io.paths import PathLike
from superfactor.io.trials import read_enrollment, read_trials
from superfactor.parallel import Jobs, to_executor
from superfactor.progress import track_progress
from superfactor.system import ModelLike, System, load
from superfactor.system.manifests import NO_EVIDENCE, warn_of_failures
from superfactor.system.trials import EmbeddedTrials

COVARIANCES: tuple[Covariance, ...] = ("local", "global")


class Comparison(ComparisonResult):
    """The result of `compare`."""

    def write(self, path: PathLike, *, force: bool = False) -> None:
        """Write the page, with the scorers as PAGE.tsv and the sweep as PAGE.clusters.tsv."""
        build_comparison_page(self).write_files(path, force=force)


def compare(
    data: PathLike | Manifest,
    trials: PathLike | Trials,
    model: ModelLike = None,
    *,
    enroll: PathLike | Enrollment | None = None,
    norm: Norm | None = None,
    scorers: Sequence[str] = (),
    clusters: Sequence[int] = (),
    jobs: Jobs = None,
    seed: int = 0,
) -> Comparison:
    """Score `trials` with every scorer of `model`, from one pass over the audio.

    `norm` is compared with no normalisation, and defaults to the model's. `scorers` and `clusters`
    restrict the comparison, which otherwise covers every scorer and 1, 2, 4... C clusters.

    Examples
    --------
    >>> result = compare("speakers", "trials.txt", "bundled", scorers=["linear", "kl"])
    >>> [entry.name for entry in result.scorers]
    ['linear', 'linear, D = 0', 'kl']
    """
    system = load(model).equalize_cohorts()
    manifest = read_manifest(data)
    trial_list = read_trials(trials)
    models = None if enroll is None else read_enrollment(enroll)
    table, sweep = _plan_scorings(system, scorers, clusters)
    if norm == "none":
        raise InvalidArgumentError(
            "Every scorer is tried without normalisation too. Leave out `norm='none'`."
        )
    if norm not in (None, "t") and set(scorers) == {"frames"}:
        raise InvalidArgumentError("Scorer 'frames' takes only T-norm. Leave out `norm=`.")
    norm = norm or system.defaults.norm or "none"
    norm = (
        "zt"
        if norm == "none" and all(len(subsystem.cohort) for subsystem in system.subsystems)
        else norm
    )
    key = Key.from_trials(trial_list, manifest, models)
    target = key.get_target_mask()
    # Reject a single-class list before computing statistics.
    sort_by_class(np.zeros(len(target)), target)
    recordings = find_recordings(manifest, trial_list.list_recording_ids(models))

    start = time.perf_counter()
    statistics = system.observe_list(
        recordings, frames=any(row.scorer == "frames" for row in table), jobs=jobs
    )
    statistics_seconds = time.perf_counter() - start
    with collect_warnings() as warnings:
        warn_of_failures(statistics, NO_EVIDENCE)
        bootstrap, speakers_note = key.create_bootstrap(seed)

    def evaluate_scoring(scoring: Scoring) -> ScorerResult:
        # A model file stores no frames, so its cohort can be enrolled but not tested.
        applied_norm: Norm = "t" if scoring.scorer == "frames" else norm
        start = time.perf_counter()
        matcher = system.get_matcher(replace(scoring, norm=applied_norm))
        embedded = EmbeddedTrials(matcher, statistics, trial_list, models, to_executor(jobs))
        scores = embedded.compute_scores(norm="none"), embedded.compute_scores()
        seconds = time.perf_counter() - start
        unnormalized, normalized = (
            measure_performance(values, target, bootstrap) for values in scores
        )
        dimension = sum(scorer.dimension for scorer in matcher.scorers)
        return ScorerResult(scoring, applied_norm, unnormalized, normalized, dimension, seconds)

    distinct = list(dict.fromkeys(table + sweep))
    entries = {
        scoring: evaluate_scoring(scoring)
        for scoring in track_progress(distinct, "Scorers", len(distinct))
    }
    return Comparison(
        data=get_data_name(manifest),
        model=system.name,
        warnings=shorten_paths([*statistics.warnings, *warnings], manifest),
        errors=statistics.read_errors,
        counts=Counts.from_labels(target, bootstrap),
        scorers=[entries[scoring] for scoring in table],
        sweep=[entries[scoring] for scoring in sweep],
        norm=norm,
        statistics_seconds=statistics_seconds,
        speakers_note=speakers_note,
        draw_count=bootstrap.draw_count,
    )


def _plan_scorings(
    system: System, scorers: Sequence[str], clusters: Sequence[int]
) -> tuple[list[Scoring], list[Scoring]]:
    """Return the scorings of the scorer table, the paper's baseline first, and of the sweep."""
    if unknown := [name for name in scorers if name not in system.scorers]:
        raise UnsupportedModelError(
            f"This model has no scorer {unknown[0]!r}. Choose from {', '.join(system.scorers)}."
        )
    max_clusters = min(subsystem.embedder.gaussian_count for subsystem in system.subsystems)
    defaults = system.defaults
    if invalid := [count for count in clusters if not 1 <= count <= max_clusters]:
        raise InvalidArgumentError(
            f"{invalid[0]} clusters cannot be made of {max_clusters} Gaussians. "
            f"Give `clusters=` from 1 to {max_clusters}."
        )
    names = [name for name in system.scorers if name in scorers or not scorers]
    if clusters and "superfactors" not in names:
        raise InvalidArgumentError(
            "`clusters=` applies only to scorer 'superfactors', which is not compared. "
            "Leave it out, or include that scorer."
        )
    table, sweep = [], []
    for name in sorted(names, key=lambda name: name != "linear"):
        scoring = Scoring(scorer=name, raw=True)
        if name == "superfactors":
            powers_of_two = [
                min(2**power, max_clusters) for power in range(max_clusters.bit_length() + 1)
            ]
            sweep = [
                replace(scoring, clusters=count, covariance=covariance)
                for covariance in COVARIANCES
                for count in sorted(set(clusters or powers_of_two))
            ]
            scoring = replace(scoring, clusters=defaults.clusters, covariance=defaults.covariance)
        table.append(scoring)
        # Without eigenvoices, D is the only speaker term.
        if name == "linear" and "superfactors" in system.scorers:
            table.append(replace(scoring, residual=False))
    return table, sweep
