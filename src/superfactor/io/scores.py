"""Score files."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from superfactor.data import Floats, Scores, Trials
from superfactor.errors import InvalidArgumentError, InvalidInputError, require_type
from superfactor.evaluation.costs import NAMED_POINTS
from superfactor.io.audio.channels import format_channel, split_channel_suffix
from superfactor.io.checksums import Metadata, find_record
from superfactor.io.hdf5 import is_hdf5, read_hdf5
from superfactor.io.layouts import build_trials, normalize_sre08_id
from superfactor.io.outputs import SCORES, check_output, write_output
from superfactor.io.paths import PathLike, filter_paths, require_path
from superfactor.io.tables import Column, parse_numbers, read_table, write_table

type Columns = dict[str, Column | Floats]

FORMATS = ("kaldi", "nist", "sre08", "voxsrc")
#: Its three types of test and its decisions are not read.
SRE08_SUBMISSION = ["", "", "", "gender", "enroll", "test", "side", "", "score"]
SRE08_THRESHOLD = NAMED_POINTS["sre08"][0].threshold
#: A warning of the form "3 recordings were ... (NAMES). Consequence."
COUNT_WARNING = re.compile(r"(\d[\d,]* [a-z ]+?)(?: \(.*\))?(\. [\w ,.]+)", re.DOTALL)


def read_scores(scores: PathLike | Scores) -> Scores:
    """Read scores, with their labels where the file has them.

    Args:
        scores: The path of a score file in any form of docs/formats.md. `Scores` pass through.

    Returns:
        The trials in the file's order, and values of shape (trials,). An unmodified output of
        `write_scores` also has its model's name, `calibrated`, and its warnings without names.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as root:
    ...     _ = pathlib.Path(root, "scores").write_text("ann a.wav 4.5\\nann b.wav -2")
    ...     read_scores(f"{root}/scores").values.tolist()
    [4.5, -2.0]
    """
    if isinstance(scores, Scores):
        return scores
    require_path(scores, "the path of a score file, or Scores")
    if is_hdf5(scores):
        trials, values = read_hdf5(scores)
        if values is not None:
            return Scores(trials, values, sources=filter_paths(scores))
    else:
        columns, values = read_table(scores, lambda sample: _infer_column_names(sample, scores))
        if values is not None:
            metadata = find_record(Path(scores), SCORES.name) or {}
            return Scores(
                build_trials(columns, scores),
                values,
                metadata.get("calibrated"),
                metadata.get("model"),
                filter_paths(scores),
                tuple(metadata.get("warnings", ())),
            )
    raise _make_no_scores_error(scores)


def _infer_column_names(sample: pl.DataFrame, path: PathLike) -> list[str]:
    """Name the columns of a file with no header. Ids may be integers, but scores rarely all are."""

    def rank_column(cells: pl.Series) -> tuple[bool, bool]:
        numbers = cells.filter(parse_numbers(cells).is_not_null())
        is_numeric = 2 * len(numbers) >= len(cells)
        return is_numeric, is_numeric and numbers.str.contains("[.,]").any()

    match [rank_column(cells) for cells in sample]:
        case [first, _, last] if first > last:
            return ["score", "enroll", "test"]
        case [_, _, (True, _)]:
            return ["enroll", "test", "score"]
        case [_, _, third, last] if third > last:
            return ["enroll", "test", "score", "label"]
        case [_, _, _, (True, _)]:
            is_channel = sample.to_series(2).is_in(list("abAB")).all()
            return ["enroll", "test", "side" if is_channel else "label", "score"]
        case fields if len(fields) == len(SRE08_SUBMISSION):
            return SRE08_SUBMISSION
    raise _make_no_scores_error(path)


def _make_no_scores_error(path: PathLike) -> InvalidInputError:
    return InvalidInputError(
        f"{path} has no column of scores. Write 'enroll test score' lines, with tabs between ids "
        "that have spaces. If it is the trial list, give the scores first."
    )


def check_scores_output(path: PathLike, inputs: Iterable[PathLike | None], force: bool) -> None:
    check_output(path, SCORES, inputs, force=force)
    _check_extension(path)


def _check_extension(path: PathLike) -> None:
    if Path(path).suffix.lower() == ".gz":
        raise InvalidArgumentError(f"Scores are not compressed. Leave the .gz out of {path}.")


def check_score_format(trials: Trials, format: str) -> None:
    """Raise an error, before scoring, if `format` is unknown or needs more than `trials` has."""
    if format not in FORMATS:
        raise InvalidArgumentError(f"{format!r} is not a score format. Use {', '.join(FORMATS)}.")
    if format == "sre08" and not (
        {"gender", "sex"} & set(trials.conditions)
        and _has_channels(map(normalize_sre08_id, trials.test_ids))
    ):
        raise InvalidInputError(
            "An SRE08 submission needs each trial's sex and side. "
            "Use the .ndx file as the trial list, or choose another `format=`."
        )


def _has_channels(ids: Iterable[str]) -> bool:
    return any(split_channel_suffix(name)[1] is not None for name in ids)


def write_scores(
    scores: Scores,
    path: PathLike,
    format: str = "kaldi",
    threshold: float | None = None,
    *,
    force: bool = False,
) -> None:
    """Write scores in trial order.

    Parameters
    ----------
    path
        A new file, or an unmodified earlier output that is not a source of `scores`.
    format
        "kaldi", "nist", "sre08" or "voxsrc".
    threshold
        The threshold for the decisions of an SRE08 submission.
    force
        Replace any other file too, though never audio or a gallery.

    Examples
    --------
    >>> from superfactor import Trials
    >>> write_scores(Scores(Trials.from_pairs([("a", "b")]), np.array([1.5])), "written.txt")
    >>> read_scores("written.txt").values
    array([1.5])
    """
    require_type(scores, Scores, "write_scores")
    require_path(path, "the path of a file to write")
    _check_extension(path)
    check_score_format(trials := scores.trials, format)
    enroll, test = Column(trials.enroll_ids, trials.enroll), Column(trials.test_ids, trials.test)
    values = np.asarray(scores.values, float)
    columns: Columns = {"enroll": enroll, "test": test, "score": values}
    if format == "voxsrc":
        columns = {"score": values, "enroll": enroll, "test": test}
    elif format == "nist":
        columns = {"modelid": enroll, **_split_channel_column(test), "LLR": values}
    elif format == "sre08":
        columns = _build_sre08_columns(scores, enroll, test, threshold)
    inputs, metadata = [*scores.sources, *trials.sources], _build_metadata(scores)
    with write_output(path, SCORES, inputs, force=force, metadata=metadata) as temporary_path:
        write_table(temporary_path, columns, header=format == "nist")


def _build_metadata(scores: Scores) -> Metadata:
    """Return what a score file cannot hold. Its record outlives it, so it names nobody."""
    matches = filter(None, map(COUNT_WARNING.fullmatch, scores.warnings))
    warnings = [match.expand(r"\1\2") for match in matches]
    return {"model": scores.model, "calibrated": scores.calibrated, "warnings": warnings}


def _split_channel_column(test: Column) -> dict[str, Column]:
    """Split `test` into NIST's segment and side columns. There has been no side since SRE21."""
    segments = test.map(lambda name: split_channel_suffix(name)[0])
    if not _has_channels(test.values):
        return {"segmentid": segments}
    channels = test.map(lambda name: format_channel(split_channel_suffix(name)[1] or 0).lower())
    return {"segmentid": segments, "side": channels}


def _build_sre08_columns(
    scores: Scores, enroll: Column, test: Column, threshold: float | None
) -> Columns:
    """Return the columns of a submission for the core test, short2-short3, without adaptation."""
    test_columns = _split_channel_column(test.map(normalize_sre08_id))
    sexes = scores.trials.conditions.get("gender") or scores.trials.conditions["sex"]
    values = np.asarray(scores.values)
    accepted = values >= (SRE08_THRESHOLD if threshold is None else threshold)
    constant_codes = np.zeros(len(values), np.uint8)
    return {
        "training": Column(["short2"], constant_codes),
        "adaptation": Column(["n"], constant_codes),
        "testing": Column(["short3"], constant_codes),
        "gender": Column(*sexes),
        "enroll": enroll,
        **test_columns,
        "decision": Column(["f", "t"], accepted.view(np.uint8)),
        "score": values,
    }
