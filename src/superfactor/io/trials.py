"""Trial lists, keys and enrolment maps."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from superfactor.data import Enrollment, Trials
from superfactor.errors import InvalidInputError, format_names
from superfactor.io import text
from superfactor.io.audio.channels import parse_channel
from superfactor.io.hdf5 import is_hdf5, read_hdf5
from superfactor.io.headers import MAX_HEADER_LINE, parse_rows
from superfactor.io.layouts import (
    CHANNEL_LETTERS,
    LABEL_VALUES,
    TARGET_LABELS,
    build_label_column,
    build_trials,
    contains_only,
    normalize_sre08_id,
)
from superfactor.io.names import add_channel_suffix, find_recordings
from superfactor.io.paths import PathLike, filter_paths, require_path
from superfactor.io.tables import BLANK_PATTERN, Column, find_trial_header, read_table, write_table

__all__ = ["find_recordings", "read_enrollment", "read_trials", "write_trials"]


def read_trials(trials: PathLike | Trials) -> Trials:
    """Read a trial list or a key, and infer its layout from its content.

    Args:
        trials: The path of a list in any form of docs/formats.md. `Trials` pass through.

    Returns:
        Each side's distinct ids, and indexes and labels of shape (trials,).

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as root:
    ...     _ = pathlib.Path(root, "key").write_text("ann a.wav target\\nann b.wav nontarget")
    ...     trials = read_trials(f"{root}/key")
    >>> trials.test_ids, trials.target.tolist()
    (['a.wav', 'b.wav'], [True, False])
    """
    if isinstance(trials, Trials):
        return trials
    require_path(trials, "the path of a trial list, or Trials")
    if is_hdf5(trials):
        return replace(read_hdf5(trials)[0], sources=filter_paths(trials))
    columns, _ = read_table(trials)
    if not columns.keys() & {"enroll", "bio_ref_subject_id"}:
        columns = _name_columns(list(columns.values()), trials)
    return replace(build_trials(columns, trials), sources=filter_paths(trials))


def _name_columns(columns: list[Column], path: PathLike) -> dict[str, Column]:
    """Return `columns` by name, inferring the layout of a list with no header."""
    match columns:
        case [_, last] if contains_only(last, TARGET_LABELS):
            raise InvalidInputError(f"{path} has one id a line. Write: enroll test target")
        case [model, sex, file] if contains_only(sex, {"m", "f"}) and file.values[0][-2:-1] == ":":
            return {
                "enroll": model,
                "test": file.map(normalize_sre08_id),
                "gender": sex.map(str.lower),
            }
        case [first, _, last] if contains_only(first, {"0", "1"}) and contains_only(
            last, {"0", "1"}
        ):
            raise InvalidInputError(
                f"{path}: both the first and the last field could be the label. Add the header "
                "'enroll test label' or 'label enroll test'."
            )
        case [first, _, last] if first.values[0].lower() in LABEL_VALUES and not contains_only(
            last, LABEL_VALUES
        ):
            names = ["label", "enroll", "test"]
        case [_, _] | [_, _, _]:
            names = ["enroll", "test", "label"]
        case [_, _, channel, _, *_] if contains_only(channel, CHANNEL_LETTERS):
            names = ["enroll", "test", "side", "label"]
        case [_, _, _, *flags] if all(contains_only(flag, {"y", "n"}) for flag in flags):
            names = ["enroll", "test", "label"]
        case _:
            raise InvalidInputError(
                f"{path} has {len(columns)} fields a line. Write 'enroll test' or 'enroll test "
                "target', with tabs between ids that have spaces. More columns need a header."
            )
    # The flags of NIST's keys say which of the evaluation's conditions a trial is in.
    names += [f"condition{number}" for number in range(1, len(columns))]
    return dict(zip(names, columns, strict=False))


def write_trials(trials: Trials, path: PathLike) -> None:
    """Write `enroll test [target|nontarget]` lines, under a header if there are conditions."""
    columns = {
        "enroll": Column(trials.enroll_ids, trials.enroll),
        "test": Column(trials.test_ids, trials.test),
    }
    if trials.target is not None:
        columns["label"] = build_label_column(trials.target)
    columns |= {name: Column(*column) for name, column in trials.conditions.items()}
    write_table(path, columns, header=bool(trials.conditions))


def read_enrollment(enroll: PathLike | Enrollment) -> Enrollment:
    """Read each model's recordings from `model id id ...` lines, a `.trn` file or NIST's table."""
    models: dict[str, list[str]] = {}
    if isinstance(enroll, Mapping):
        location = "The enrolment map"
        models = {key: [ids] if isinstance(ids, str) else list(ids) for key, ids in enroll.items()}
    else:
        require_path(enroll, "the path of an enrolment map, or a mapping from models to ids")
        location = str(enroll)
        for model, ids in _parse_enrollment_file(enroll):
            models.setdefault(model, []).extend(ids)
    if not models:
        raise InvalidInputError(f"{location} is empty. It needs lines such as: model id id")
    if empty_models := [model for model, ids in models.items() if not ids]:
        raise InvalidInputError(
            f"{location} gives no recordings for {format_names(empty_models)}. Write: model id id "
            "..."
        )
    if with_duplicates := [model for model, ids in models.items() if len(set(ids)) < len(ids)]:
        raise InvalidInputError(
            f"{location} lists a recording twice for {format_names(with_duplicates)}, "
            "which would count its speech twice. Remove the repeat."
        )
    return models


def _parse_enrollment_file(path: PathLike) -> Iterator[tuple[str, list[str]]]:
    lines = [
        "" if re.match(BLANK_PATTERN, line) else line.rstrip()
        for line in text.read_text(path).split("\n")
    ]
    nonblank = [line.strip() for line in lines if line]
    for index, line in enumerate(nonblank[:MAX_HEADER_LINE]):
        if re.fullmatch(r"(?i)model(_?id)?([\s,;]+(id|recording|utterance)s?\d*)+", line):
            return map(_parse_model_line, nonblank[index + 1 :])
    if header := find_trial_header(path, lines):
        return (
            _parse_model_row(location, row) for location, row in parse_rows(path, lines, header)
        )
    return map(_parse_model_line, nonblank)


def _parse_model_row(location: str, row: dict[str, str]) -> tuple[str, list[str]]:
    if not {"enroll", "test"} <= row.keys():
        raise InvalidInputError(
            f"{location} does not fit the header. Give a model and one segment."
        )
    channel = parse_channel(row.get("side"), location)
    return row["enroll"], [
        row["test"] if channel is None else add_channel_suffix(row["test"], channel)
    ]


def _parse_model_line(line: str) -> tuple[str, list[str]]:
    if match := re.fullmatch(r"(?i)([^\s,]+)\s+(?:[mf]\s+)?((?:[^\s,]+:[ab](?:,\s*|$))+)", line):
        return match[1], re.findall(r"[^\s,]+", match[2])
    fields = text.split_fields(line, text.detect_delimiter(line, "\t; ,")) or [line]
    return fields[0], [field for field in fields[1:] if field]
