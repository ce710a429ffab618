"""Array type aliases, and sums over groups of consecutive rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]


def sum_by_group(rows: Floats, group_indices: Integers) -> Floats:
    """Sum the `rows` of each group. `group_indices` is sorted and has no gaps: [0, 0, 1, 2, 2]."""
    if not len(rows) or group_indices[-1] == len(rows) - 1:
        return rows
    starts = find_group_starts(group_indices)
    # Adding every group's second row, then every third, is far quicker than np.add.reduceat.
    sizes = np.diff(starts, append=len(rows))
    pooled = rows[starts]
    for offset in range(1, sizes.max()):
        longer = np.flatnonzero(sizes > offset)
        pooled[longer] += rows[starts[longer] + offset]
    return pooled


def broadcast_group_sums(rows: Floats, group_indices: Integers) -> Floats:
    """Return, for each row, the sum of its group's rows."""
    pooled = sum_by_group(rows, group_indices)
    return rows if pooled is rows else pooled[group_indices]


def label_runs(labels: NDArray[Any]) -> Integers:
    """Number the runs of equal `labels`: [7, 7, 3, 9, 9] gives [0, 0, 1, 2, 2]."""
    group_indices = np.zeros(len(labels), np.intp)
    np.cumsum(labels[1:] != labels[:-1], out=group_indices[1:])
    return group_indices


def normalize_length(rows: Floats) -> Floats:
    """Scale each row to length one, so that products are cosines. A zero row stays zero."""
    lengths = np.sqrt(np.einsum("...i,...i->...", rows, rows))[..., None]
    scaled: Floats = rows / np.maximum(lengths, 1e-20)
    return scaled


def find_group_starts(group_indices: Integers) -> Integers:
    """Return the index of each group's first row."""
    return np.flatnonzero(np.diff(group_indices, prepend=-1))


def encode_labels(labels: Sequence[str]) -> Integers:
    """Number the labels from 0, with -1 for an unknown one."""
    codes = {label: code for code, label in enumerate(sorted(set(labels) - {""}))}
    return np.array([codes.get(label, -1) for label in labels], np.int32)
