"""BOSARIS and SIDEKIT files: matrices of models by segments, with a mask."""

from pathlib import Path
from typing import Any

import numpy as np

from superfactor.data import Floats, Trials
from superfactor.errors import InvalidInputError, import_extra
from superfactor.io.paths import PathLike, translate_read_errors

MAX_CELL_COUNT = 1 << 30


def is_hdf5(path: PathLike) -> bool:
    with translate_read_errors(path):
        if not Path(path).is_file():  # Reading from a pipe would consume its first bytes.
            return False
        with Path(path).open("rb") as file:
            return file.read(8) == b"\x89HDF\r\n\x1a\n"


def read_hdf5(path: PathLike) -> tuple[Trials, Floats | None]:
    """Return the trials of a key, index or score file, and its scores if it has any."""
    h5py = import_extra("h5py", "hdf5", f"Reading {path}")
    try:
        with translate_read_errors(path), h5py.File(path, "r") as file:
            id_datasets = (
                ("modelset", "segset") if "modelset" in file else ("ID/row_ids", "ID/column_ids")
            )
            models, segments = (_read_ids(file[name]) for name in id_datasets)
            matrices = {
                name: _read_matrix(file[name], (len(models), len(segments)))
                for name in ("trial_mask", "score_mask", "scores")
                if name in file
            }
        enroll, test = np.nonzero(matrices["score_mask" if "scores" in matrices else "trial_mask"])
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise InvalidInputError(
            f"{path} is not a BOSARIS or SIDEKIT key or score file ({error}). It needs both lists "
            "of ids, and 'trial_mask' or else 'scores' with 'score_mask'."
        ) from error
    target = None
    if "trial_mask" in matrices:
        mask = matrices["trial_mask"][enroll, test]
        # An index file has 1 for every trial. Only a key has -1, for its non-targets.
        target = mask > 0 if (mask < 0).any() and mask.all() else None
    used_models, enroll = np.unique(enroll, return_inverse=True)
    used_segments, test = np.unique(test, return_inverse=True)
    trials = Trials(
        [models[row] for row in used_models],
        [segments[column] for column in used_segments],
        enroll.astype(np.int32),
        test.astype(np.int32),
        target,
    )
    if "scores" not in matrices:
        return trials, None
    return trials, matrices["scores"][used_models[enroll], used_segments[test]].astype(float)


def _load_dataset(dataset: Any) -> Any:
    if dataset.size > MAX_CELL_COUNT:
        raise ValueError(f"{dataset.name} claims more than {MAX_CELL_COUNT:,} cells")
    return dataset[()]


def _read_ids(dataset: Any) -> list[str]:
    names = _load_dataset(dataset).ravel().tolist()
    return [name.decode() if isinstance(name, bytes) else str(name) for name in names]


def _read_matrix(dataset: Any, shape: tuple[int, int]) -> Any:
    if dataset.shape not in (shape, shape[::-1]):
        raise ValueError(f"{dataset.name} has shape {dataset.shape}, and the ids make {shape}")
    # MATLAB stores matrices by column.
    return _load_dataset(dataset) if dataset.shape == shape else _load_dataset(dataset).T
