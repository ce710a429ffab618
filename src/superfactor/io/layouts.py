"""Conversion of named columns to `Trials`, shared by trial lists, keys and score files."""

import re
from collections.abc import Container

import numpy as np

from superfactor.data import Bools, Integers, Trials
from superfactor.errors import InvalidInputError, format_names
from superfactor.io.audio.channels import parse_channel
from superfactor.io.names import add_channel_suffix
from superfactor.io.paths import PathLike
from superfactor.io.tables import Column

LABEL_VALUES = {
    **dict.fromkeys(["target", "tgt", "tar", "genuine", "same", "true", "yes", "1"], True),
    **dict.fromkeys(["nontarget", "non-target", "non", "imp", "impostor", "different"], False),
    **dict.fromkeys(["false", "no", "0", "-1"], False),
}
CHANNEL_LETTERS, TARGET_LABELS = {"a", "b"}, {"target", "nontarget"}


def contains_only(column: Column, allowed: Container[str]) -> bool:
    """Return whether every value of `column` is in `allowed`, ignoring case."""
    return all(value.lower() in allowed for value in column.values)


def build_trials(columns: dict[str, Column], path: PathLike) -> Trials:
    """Build trials from `enroll`, `test`, `side` and `label`. Other columns are conditions."""
    columns = dict(columns)
    # In Bob's files the subjects determine the label, and are the ids if there are no others.
    subjects = [columns.pop(name, None) for name in ("bio_ref_subject_id", "probe_subject_id")]
    enroll, test = columns.pop("enroll", subjects[0]), columns.pop("test", subjects[1])
    assert enroll and test
    for column in (enroll, test):
        if "" in column.values:
            row = int(np.argmax(column.codes == column.values.index("")))
            raise InvalidInputError(f"{path}: trial {row + 1:,} lacks an id. Fill it in.")
    # Keys disagree on what to call these two, but their values are unmistakable.
    if (
        "side" not in columns
        and "channel" in columns
        and contains_only(columns["channel"], CHANNEL_LETTERS)
    ):
        columns["side"] = columns.pop("channel")
    labels = [
        name for name in columns if name == "label" or contains_only(columns[name], TARGET_LABELS)
    ]
    target = None
    if labels:
        target = _parse_labels(columns.pop("label" if "label" in labels else labels[0]), path)
    elif subjects[0] and subjects[1]:
        target = _compare_columns(subjects[0], subjects[1])
    if "side" in columns:
        test = _add_channel_suffixes(test, columns.pop("side"), path)
    conditions = {
        name: (column.values, _downcast_codes(column)) for name, column in columns.items()
    }
    return Trials(enroll.values, test.values, enroll.codes, test.codes, target, conditions)


def normalize_sre08_id(name: str) -> str:
    """Convert 'fzzzz.sph:b' to 'fzzzz:B', the id that a key's segment and side give."""
    return re.sub(r"(?i)(?:\.sph)?:([ab])$", lambda match: f":{match[1].upper()}", name)


def build_label_column(target: Bools) -> Column:
    return Column(["nontarget", "target"], np.asarray(target, bool).view(np.uint8))


def _parse_labels(labels: Column, path: PathLike) -> Bools:
    if unknown := [value for value in labels.values if value.lower() not in LABEL_VALUES]:
        row = int(np.argmax(labels.codes == labels.values.index(unknown[0])))
        raise InvalidInputError(
            f"{path}: {format_names(unknown)} is not a label (see trial {row + 1:,}). Write target "
            "or nontarget. Ids with spaces need tabs between the fields."
        )
    return np.asarray(
        np.array([LABEL_VALUES[value.lower()] for value in labels.values], bool)[labels.codes]
    )


def _compare_columns(left: Column, right: Column) -> Bools:
    right_codes = {value: code for code, value in enumerate(right.values)}
    translated = np.array([right_codes.get(value, -1) for value in left.values], np.int32)
    equal: Bools = translated[left.codes] == right.codes
    return equal


def _add_channel_suffixes(segments: Column, channel_column: Column, path: PathLike) -> Column:
    channels = [parse_channel(value, f"{path}, column 'side'") for value in channel_column.values]
    codes = segments.codes * len(channels) + channel_column.codes
    used = np.zeros(len(segments.values) * len(channels), bool)
    used[codes] = True
    pairs = (divmod(int(code), len(channels)) for code in np.flatnonzero(used))
    decoded = ((segments.values[segment], channels[index]) for segment, index in pairs)
    names = [
        segment if channel is None else add_channel_suffix(segment, channel)
        for segment, channel in decoded
    ]
    return Column(names, (np.cumsum(used, dtype=np.int32) - 1)[codes]).map(str)


def _downcast_codes(column: Column) -> Integers:
    return column.codes.astype(np.int16 if len(column.values) < 1 << 15 else np.int32, copy=False)
