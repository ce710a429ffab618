"""Path resolution, and error handling for file reads."""

import errno
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from superfactor.errors import InvalidInputError, SuperfactorError
from superfactor.io.escaping import escape_unprintable

type PathLike = str | os.PathLike[str]


@contextmanager
def translate_read_errors(
    path: PathLike, error_type: type[SuperfactorError] = InvalidInputError
) -> Iterator[None]:
    """Convert operating system errors from reading `path` into `error_type`, with a remedy."""
    try:
        yield
    except FileNotFoundError as error:
        is_link = os.path.lexists(error.filename or "")
        cause = "is a link to a file that does not exist" if is_link else "does not exist"
        raise error_type(f"{path} {cause}. Check the path.") from error
    except IsADirectoryError as error:
        raise error_type(f"{path} is a directory. Give the name of a file.") from error
    except (OSError, EOFError) as error:
        if getattr(error, "errno", None) == errno.ELOOP:
            raise error_type(f"{path} is a link in a loop. Correct or remove it.") from error
        raise error_type(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. "
            "Check that the file is complete and that you have read permission."
        ) from error


def format_path(path: Path) -> str:
    """Return `path` for a message, undoing the `absolute()` that a relative path was given."""
    with suppress(ValueError, OSError):
        path = path.relative_to(Path.cwd())
    return escape_unprintable(str(path))


def require_path(value: object, description: str) -> None:
    """Raise `TypeError` if `value` is not a path. `description` names the accepted types."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"Give {description}, not {type(value).__name__}.")


def filter_paths(*values: object) -> tuple[Path, ...]:
    """Return the paths among `values`, made absolute in case the working directory changes."""
    return tuple(Path(value).absolute() for value in values if isinstance(value, str | os.PathLike))


def get_data_directory() -> Path:
    """Return the directory in which the networks of models are installed."""
    data_home = os.environ.get("XDG_DATA_HOME")
    return (
        Path(data_home, "superfactor") if data_home else platformdirs.user_data_path("superfactor")
    )


def get_file_version(path: Path) -> tuple[int, ...]:
    """Return a cache key that changes whenever the file at `path` does."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def locate_file(name: str, *directories: Path) -> Path:
    """Return the path of `name` in the first of the absolute `directories` that contains it.

    Lists move between systems, which differ in path separators and Unicode normalisation.
    """
    if os.path.lexists(literal_path := directories[0] / name):
        return literal_path
    posix_name = os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 (pathlib's can raise)
    normalized = (unicodedata.normalize(form, posix_name) for form in ("NFC", "NFD"))
    variants = dict.fromkeys((name, posix_name, *normalized))
    candidates = (directory / variant for directory in directories for variant in variants)
    return next((candidate for candidate in candidates if os.path.lexists(candidate)), literal_path)
