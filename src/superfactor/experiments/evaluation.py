"""Evaluating scores from any toolkit: overall, by condition, and against other scores."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from superfactor.data import Bools, Enrollment, Floats, Integers, Manifest, Scores, Trials
from superfactor.diagnostics import collect_warnings, warn
from superfactor.errors import (
    InvalidArgumentError,
    LimitExceededError,
    SuperfactorError,
    require_type,
)
from superfactor.evaluation import costs
from superfactor.evaluation.bootstrap import Bootstrap
from superfactor.evaluation.costs import DEFAULT_POINT, OperatingPoint
from superfactor.evaluation.intervals import measure_performance
from superfactor.evaluation.metrics import compute_primary_cost, measure, to_labels
from superfactor.experiments.conditions import (
    MAX_CONDITION_COUNT,
    UNKNOWN,
    Conditions,
    group_by_code,
    normalize_columns,
)
from superfactor.experiments.key import Key
from superfactor.experiments.pages.evaluation import build_evaluation_page
from superfactor.experiments.pages.formatting import format_shareable_path
from superfactor.experiments.results.evaluation import Cell, EvaluationResult
from superfactor.experiments.sre18 import compute_sre18_cost
from superfactor.io.alignment import align_scores
from superfactor.io.manifests import list_recordings
from superfactor.io.paths import PathLike
from superfactor.io.scores import read_scores
from superfactor.io.trials import read_enrollment, read_trials
from superfactor.progress import track_progress

type ScoresLike = PathLike | Scores | Floats
MAX_CELL_COUNT = 5000


class Evaluation(EvaluationResult):
    """The result of `evaluate`."""

    def write(self, path: PathLike, *, force: bool = False) -> None:
        """Write the report: one HTML page, and its tables as TSV."""
        build_evaluation_page(self).write_files(path, force=force)


def evaluate(
    scores: ScoresLike,
    trials: PathLike | Trials | Bools | None = None,
    *,
    data: PathLike | Manifest | None = None,
    enroll: PathLike | Enrollment | None = None,
    by: str | Sequence[str] = (),
    against: ScoresLike | None = None,
    point: OperatingPoint | str = DEFAULT_POINT,
    calibrated: bool | None = None,
    speakers: tuple[ArrayLike, ArrayLike] | None = None,
    intervals: bool = True,
    seed: int = 0,
) -> Evaluation:
    """Evaluate `scores` against the labels of `trials`.

    Parameters
    ----------
    scores
        A file, `Scores`, or an array (trials,) in the order of the trials.
    trials
        A file, `Trials`, or an array (trials,) that is true for targets. It may be omitted if
        the scores carry labels, or `data` names the speakers.
    data
        A manifest with the recordings' speakers and conditions. No audio is read.
    enroll
        The recordings of `data` behind each enrolled model.
    by
        Columns of the manifest or the trial list to break the results down by.
    against
        Another system's scores for the same trials. Differences are `scores` minus these.
    point
        The prior and costs, or an evaluation's name such as "sre18".
    calibrated
        Whether the scores are natural-log likelihood ratios. By default, `Scores.calibrated`.
    speakers
        Two arrays (trials,) with the speaker on each side, for trials that have no ids.
    intervals
        Whether to resample the speakers. `by`, `against` and `write` need that.
    seed
        The random seed of the draws.

    Returns
    -------
    Evaluation
        `metrics` has the values, `overall` and `cells` their intervals, and `write` makes a page.

    Examples
    --------
    >>> enroll, test = np.divmod(np.arange(400).repeat(5), 20)
    >>> target = enroll == test
    >>> result = evaluate(np.where(target, 8.0, -8.0), target, speakers=(enroll, test))
    >>> result
    <Evaluation eer=0, min_dcf=0>
    >>> result.overall[0].estimate("eer")
    <Estimate value=0, low=0, high=0.03>
    """
    points = costs.get_named_points(point) if isinstance(point, str) else (point,)
    require_type(points[0], OperatingPoint, "point")
    inputs = [scores] if against is None else [scores, against]
    if enroll is not None and data is None:
        raise InvalidArgumentError("`enroll=` names recordings of a manifest. Give `data=` too.")
    with collect_warnings() as warnings:
        loaded = [
            read_scores(item) if isinstance(item, str | os.PathLike) else item for item in inputs
        ]
        key, target = _load_key(loaded[0] if trials is None else trials, data, enroll)
        arrays = [
            _align_scores(item, key, origin) for item, origin in zip(loaded, inputs, strict=True)
        ]
        names = _get_display_names(inputs)
        if calibrated is None and isinstance(loaded[0], Scores):
            calibrated = loaded[0].calibrated
        _repeat_warnings(loaded, names, calibrated)
    models = [getattr(item, "model", None) for item in loaded]
    del loaded  # A long list's ids use more memory than its scores.
    result = Evaluation(
        names,
        [measure(array, target, points[0]) for array in arrays],
        points[0],
        calibrated,
        models=models,
        warnings=warnings,
    )
    if key and str(point).lower() == "sre18":
        result = replace(result, primary=compute_sre18_cost(arrays[0], target, key.trials))
    elif len(points) > 1:
        result = replace(result, primary=compute_primary_cost(arrays[0], target, points))
    if not (intervals or by or against is not None):
        if speakers is not None or (data is not None and key and key.trials.target is not None):
            raise InvalidArgumentError(
                "The trials have labels, so the speakers serve only for intervals. "
                f"Give `intervals=True`, or leave out `{'speakers' if data is None else 'data'}=`."
            )
        return result

    groups = list(_iter_groups(key, normalize_columns(by)))
    with collect_warnings() as key_warnings:
        bootstrap, speakers_note = _create_bootstrap(key, speakers, len(target), seed)
    overall = [
        measure_performance(array, target, bootstrap, points[0], curves=True) for array in arrays
    ]
    cells = [
        Cell(
            *cell_names,
            [
                measure_performance(array[rows], target[rows], bootstrap[rows], points[0])
                for array in arrays
            ],
        )
        for cell_names, rows in (
            track_progress(groups, "Conditions", len(groups)) if groups else []
        )
    ]
    return replace(
        result,
        overall=overall,
        cells=cells,
        speakers_note=speakers_note,
        draw_count=bootstrap.draw_count,
        warnings=warnings + key_warnings,
    )


def _create_bootstrap(
    key: Key | None, speakers: tuple[ArrayLike, ArrayLike] | None, trial_count: int, seed: int
) -> tuple[Bootstrap, str]:
    """Return the draws of `speakers`, or else of the key's, and a sentence on their source."""
    if speakers is not None:
        return Bootstrap.draw_speakers(*speakers, seed=seed), "The speakers were given."
    if key is not None:
        return key.create_bootstrap(seed)
    trial_indices = np.arange(trial_count, dtype=np.int32)
    return Bootstrap.draw_speakers(trial_indices, trial_indices, seed=seed), (
        "Nothing says who speaks, so each trial counts as a speaker: intervals are too narrow."
    )


def _load_key(
    trials: PathLike | Trials | Scores | Bools | Floats,
    data: PathLike | Manifest | None,
    enroll: PathLike | Enrollment | None,
) -> tuple[Key | None, Bools]:
    if isinstance(trials, Scores):
        trials = trials.trials
    if not isinstance(trials, str | os.PathLike | Trials):
        if data is not None:
            raise InvalidArgumentError("A manifest needs trials with ids, and an array has none.")
        return None, to_labels(trials)
    manifest = None if data is None else list_recordings(data)
    key = Key.from_trials(
        read_trials(trials), manifest, None if enroll is None else read_enrollment(enroll)
    )
    return key, key.get_target_mask()


def _align_scores(scores: Scores | Floats, key: Key | None, source: ScoresLike) -> Floats:
    if not isinstance(scores, Scores):
        return np.asarray(scores)
    if key is None:
        return scores.values
    try:
        return align_scores(scores, key.trials)
    except SuperfactorError as error:
        prefix = f"{source}: " if isinstance(source, str | os.PathLike) else ""
        raise type(error)(f"{prefix}{error}") from error


def _repeat_warnings(
    systems: Sequence[Scores | Floats], names: Sequence[str], calibrated: bool | None
) -> None:
    """Issue the warnings of each of `systems`. Those of the second start with its name."""
    for index, (scores, name) in enumerate(zip(systems, names, strict=True)):
        if isinstance(scores, Scores):
            for warning in scores.warnings:
                warn(f"{name}: {warning}" if index else warning)
            if scores.calibrated is False and calibrated is not False:
                warn(f"{name} holds raw scores, so its actual DCF and Cllr mean nothing.")


def _get_display_names(inputs: Sequence[ScoresLike]) -> list[str]:
    """Return a distinct name for each of `inputs`: its path, or else its model's name."""
    names = [
        format_shareable_path(source)
        if isinstance(source, str | os.PathLike)
        else getattr(source, "model", None) or fallback
        for source, fallback in zip(inputs, ("scores", "other scores"), strict=False)
    ]
    return names if len(set(names)) == len(names) else [names[0], f"{names[1]} (other)"]


def _iter_groups(
    key: Key | None, by: Sequence[str]
) -> Iterator[tuple[tuple[str, str | None, str], Integers]]:
    """Yield the cells of each column in `by`, and of the manifest's columns combined."""
    if not by:
        return
    trial_columns = list(key.trials.conditions) if key else []
    manifest_columns = key.trial_sides.columns if key and key.trial_sides else []
    unknown = [column for column in by if column not in trial_columns + manifest_columns]
    if key is None or unknown:
        raise InvalidArgumentError(
            f"There is no column {unknown[0]!r} to break the trials down by. Give a manifest that "
            f"has it with `data=`. The columns here are: "
            f"{', '.join(trial_columns + manifest_columns) or 'none'}."
        )
    for column in (column for column in by if column in trial_columns):
        values, codes = key.trials.conditions[column]
        _check_cell_count(column, len(values))
        yield from (
            ((column, None, values[code] or UNKNOWN), rows) for code, rows in group_by_code(codes)
        )
    if key.trial_sides is None:
        return
    requested = [column for column in by if column not in trial_columns]
    for columns in [[column] for column in requested] + [requested] * (len(requested) > 1):
        conditions = Conditions.from_manifest(key.trial_sides, columns)
        heading = " / ".join(columns)
        names = conditions.names
        _check_cell_count(heading, len(names))
        if len(names) <= MAX_CONDITION_COUNT:
            for enroll, test, rows in conditions.iter_cells(*key.rows):
                yield (heading, names[enroll], names[test]), rows
        else:
            for code, rows in group_by_code(conditions.codes[key.rows[1]]):
                yield (f"{heading} of the test", None, names[code]), rows


def _check_cell_count(column: str, value_count: int) -> None:
    if value_count > MAX_CELL_COUNT:
        raise LimitExceededError(
            f"The `by=` column {column!r} has {value_count:,} values, and the limit is "
            f"{MAX_CELL_COUNT:,}. Group them into a coarser column."
        )
