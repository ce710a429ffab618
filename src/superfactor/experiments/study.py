"""EER by condition, before and after session compensation (Shriberg, Kajarekar and Scheffer)."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from superfactor.backend.options import Scoring
from superfactor.data import Integers, Manifest
from superfactor.data.arrays import encode_labels
from superfactor.diagnostics import collect_warnings
from superfactor.errors import InsufficientDataError, InvalidArgumentError, LimitExceededError
from superfactor.evaluation.bootstrap import Bootstrap
from superfactor.evaluation.intervals import measure_performance
from superfactor.experiments.conditions import MAX_CONDITION_COUNT, Conditions, normalize_columns
from superfactor.experiments.pages.formatting import get_data_name, shorten_paths
from superfactor.experiments.pages.study import build_study_page
from superfactor.experiments.results.study import (
    MATCHED,
    SEVERAL_MISMATCHED,
    CompensationEffect,
    StudyCell,
    StudyResult,
)
from superfactor.io.manifests import read_manifest
from superfactor.io.paths import PathLike
from superfactor.parallel import Jobs, to_executor
from superfactor.progress import track_progress
from superfactor.system import ModelLike, load
from superfactor.system.manifests import LEFT_OUT, warn_of_failures, warn_of_unreadable
from superfactor.training.protocol import get_default_differ, make_trials


class Study(StudyResult):
    """The result of `study`."""

    def write(self, path: PathLike, *, force: bool = False) -> None:
        """Write the page, and its cells as PAGE.tsv."""
        build_study_page(self).write_files(path, force=force)


def study(
    data: PathLike | Manifest,
    model: ModelLike = None,
    *,
    by: str | Sequence[str],
    differ: str | Sequence[str] | None = None,
    jobs: Jobs = None,
    seed: int = 0,
) -> Study:
    """Score every pair of the conditions that the `by` columns make, with and without compensation.

    Pairs that share a value of a `differ` column are dropped. By default those are `session` and
    `text`, where the manifest has them.

    Examples
    --------
    >>> len(study("speakers.tsv", "bundled", by="gender").cells)
    4
    """
    system, corpus, by = load(model).equalize_cohorts(), read_manifest(data), normalize_columns(by)
    if not by:
        raise InvalidArgumentError("Give `by=` the condition column to study, such as emotion.")
    differ = get_default_differ(corpus) if differ is None else normalize_columns(differ)
    if (condition_count := len(Conditions.from_manifest(corpus, by).values)) > MAX_CONDITION_COUNT:
        raise LimitExceededError(
            f"The `by=` columns ({', '.join(by)}) make {condition_count:,} conditions in "
            f"{corpus.name}, and the limit is {MAX_CONDITION_COUNT}. Use fewer or coarser columns."
        )
    protocol = make_trials(corpus, differ, both_ways=True, seed=seed)  # Fail before decoding.
    with collect_warnings() as warnings:
        warn_of_unreadable(corpus, to_executor(jobs))
        statistics = system.observe(corpus, skip_bad=True, jobs=jobs)
        warn_of_failures(statistics, LEFT_OUT)
    if not statistics.ids:
        raise InsufficientDataError(
            f"No recording of {corpus.name} can be used. {statistics.errors[0]}"
        )
    manifest = corpus.select_recordings(statistics.ids)
    if statistics.errors:
        protocol = make_trials(manifest, differ, both_ways=True, seed=seed)
    trials, target = protocol.trials, protocol.target
    before, after = (
        system.score(statistics, trials, scoring=scoring, jobs=jobs).values
        for scoring in (Scoring(compensate=compensate, raw=True) for compensate in (False, True))
    )
    speakers = encode_labels(manifest.get_column("speaker"))
    bootstrap = Bootstrap.draw_speakers(speakers[trials.enroll], speakers[trials.test], seed=seed)
    conditions = Conditions.from_manifest(manifest, by)
    # A pair of conditions with no trials still gets a cell, which is reported as too small.
    empty: Integers = np.zeros(0, np.intp)
    cell_rows = dict.fromkeys(product(range(len(conditions.values)), repeat=2), empty)
    cell_rows |= {
        (enroll, test): rows
        for enroll, test, rows in conditions.iter_cells(trials.enroll, trials.test)
    }
    cells = [
        StudyCell(
            measure_performance(before[rows], target[rows], bootstrap[rows]),
            measure_performance(after[rows], target[rows], bootstrap[rows]),
            *(enroll, test, _classify_cell(by, conditions.values[enroll], conditions.values[test])),
        )
        for (enroll, test), rows in track_progress(cell_rows.items(), "Conditions", len(cell_rows))
    ]
    return Study(
        data=get_data_name(corpus),
        model=system.name,
        compensates=any(subsystem.embedder.compensates for subsystem in system.subsystems),
        warnings=shorten_paths(warnings, corpus),
        by=by,
        conditions=conditions.names,
        protocol=protocol,
        overall=CompensationEffect(
            measure_performance(before, target, bootstrap),
            measure_performance(after, target, bootstrap),
        ),
        cells=cells,
        scoring=system.defaults,
        draw_count=bootstrap.draw_count,
        skipped=shorten_paths(statistics.errors, corpus),
        errors=statistics.read_errors,
    )


def _classify_cell(by: Sequence[str], enroll: Sequence[str], test: Sequence[str]) -> str:
    mismatched = [
        column for column, left, right in zip(by, enroll, test, strict=True) if left != right
    ]
    if len(mismatched) == 1:
        return f"{mismatched[0]} mismatched"
    return SEVERAL_MISMATCHED if mismatched else MATCHED
