"""Named vectors: NumPy's .npz with `ids` and `vectors`, or Kaldi's archives."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from superfactor.data import Floats
from superfactor.errors import InvalidArgumentError, InvalidInputError, OutputError, format_names
from superfactor.io import archives
from superfactor.io.outputs import VECTORS, check_output, write_output
from superfactor.io.paths import PathLike, translate_read_errors


def read_vectors(path: PathLike) -> tuple[list[str], Floats]:
    """Return the unique ids in `path`, and a finite float32 row for each."""
    path = Path(path)
    ids, vectors = _read_npz(path) if path.suffix.lower() == ".npz" else _read_kaldi(path)
    if vectors.ndim != 2 or len(vectors) != len(ids) or not vectors.size:
        raise InvalidInputError(
            f"{path} has {len(ids):,} ids and vectors of shape {vectors.shape}. "
            "Save one row of numbers for each id."
        )
    if duplicate_ids := [name for name, count in Counter(ids).items() if count > 1]:
        raise InvalidInputError(
            f"{path} repeats the ids {format_names(duplicate_ids)}. Keep one of each."
        )
    if non_finite_ids := [ids[row] for row in np.flatnonzero(~np.isfinite(vectors).all(axis=1))]:
        raise InvalidInputError(
            f"{path} has NaN or infinite values for {format_names(non_finite_ids)}. "
            "Extract those vectors again, or leave them out."
        )
    return ids, vectors


def list_vector_files(path: PathLike) -> tuple[Path, ...]:
    """Return `path` and, if it is a script file, the archives that it references."""
    path = Path(path).absolute()
    entries = archives.read_script(path) if path.suffix.lower() == ".scp" else ()
    return path, *{entry.path for _, entry in entries}


def check_vector_output(
    path: PathLike, ids: Sequence[str], inputs: Iterable[PathLike | None], force: bool
) -> None:
    """Raise an error, before extraction, if the vectors of `ids` cannot be written to `path`."""
    check_output(path, VECTORS, inputs, force=force)
    _check_format(path, ids)


def _check_format(path: PathLike, ids: Sequence[str]) -> None:
    if (extension := Path(path).suffix.lower()) not in (".npz", ".ark"):
        raise InvalidArgumentError(f"Cannot infer the format of {path}. Use .npz or .ark.")
    if extension == ".ark" and (invalid_ids := [name for name in ids if name.split() != [name]]):
        raise OutputError(
            f"Cannot write {path}: Kaldi allows no spaces in ids: {format_names(invalid_ids)}. "
            "Write a .npz file instead."
        )


def write_vectors(ids: Sequence[str], vectors: Floats, path: PathLike, force: bool = False) -> None:
    """Write a `.npz` file or a binary Kaldi `.ark`, according to the extension of `path`."""
    _check_format(path, ids)
    path, vectors = Path(path), np.asarray(vectors, np.float32)
    if vectors.ndim != 2 or len(vectors) != len(ids):
        raise InvalidArgumentError(f"Cannot write {path}: give one row of numbers for each id.")
    with write_output(path, VECTORS, force=force) as temporary_path:
        if path.suffix.lower() == ".ark":
            archives.write_vector_archive(ids, vectors, temporary_path)
        else:
            with temporary_path.open("wb") as file:
                np.savez(file, ids=np.array(ids, str), vectors=vectors)


def _read_npz(path: Path) -> tuple[list[str], Floats]:
    try:
        with (
            translate_read_errors(path),
            path.open("rb") as file,
            np.lib.npyio.NpzFile(file) as arrays,
        ):
            return arrays["ids"].astype(str).ravel().tolist(), arrays["vectors"].astype(np.float32)
    except (KeyError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidInputError(
            f"{path} does not hold plain arrays named 'ids' and 'vectors' ({error}). Save it with "
            "numpy.savez(path, ids=numpy.array(ids, str), vectors=vectors)."
        ) from error


def _read_kaldi(path: Path) -> tuple[list[str], Floats]:
    if path.suffix.lower() == ".scp":
        rows = [(key, entry.read_array()) for key, entry in archives.read_script(path)]
    elif path.suffix.lower() in (".ark", ".txt"):
        rows = list(archives.read_archive(path))
    else:
        raise InvalidInputError(f"{path} is not a file of vectors. Give a .npz, .ark or .scp file.")
    # Some extractors save each vector as a matrix of one row.
    vectors = [array[0] if array.ndim == 2 and len(array) == 1 else array for _, array in rows]
    if len({vector.shape for vector in vectors}) > 1:
        raise InvalidInputError(
            f"{path} has entries of several shapes. Give one vector of one length for each id."
        )
    return [key for key, _ in rows], np.array(vectors, np.float32)
