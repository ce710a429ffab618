"""Statistics and checkpoints on disk. They can identify a speaker, so persistence is opt-in."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import platformdirs

from superfactor.diagnostics import warn
from superfactor.errors import InvalidArgumentError, SuperfactorError
from superfactor.io import container, trees

CACHE_VARIABLE, LIMIT_VARIABLE = "SUPERFACTOR_CACHE", "SUPERFACTOR_CACHE_GB"
DEFAULT_LIMIT_GB = 20
#: Libraries whose versions can change a decoded sample or a computed number.
LIBRARIES = ("av", "desphere", "numpy", "scipy", "soundfile", "soxr")


#: Whether a command was given --cache.
cache_requested: ContextVar[bool] = ContextVar("cache_requested", default=False)


def is_enabled() -> bool:
    value = os.environ.get(CACHE_VARIABLE, "").lower()
    return cache_requested.get() or value in ("1", "true", "yes", "on")


def get_directory() -> Path:
    # platformdirs reads XDG_CACHE_HOME only where it is the platform's convention.
    cache_home = os.environ.get("XDG_CACHE_HOME")
    return (
        Path(cache_home, "superfactor")
        if cache_home
        else platformdirs.user_cache_path("superfactor")
    )


def get_size_limit() -> float:
    """Return the maximum size of the cache between runs, in bytes."""
    gigabytes = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    try:
        return float(gigabytes) * 1e9
    except ValueError:
        raise InvalidArgumentError(
            f"{LIMIT_VARIABLE} is {gigabytes!r}. Set it to a number."
        ) from None


@cache
def compute_code_version() -> str:
    """Return a digest of this package's source and its libraries' versions."""
    from importlib.metadata import version

    digest = hashlib.sha256(" ".join(map(version, LIBRARIES)).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def make_key(*inputs: object) -> str:
    """Return the cache key for a value that this code version computes from `inputs`."""
    return trees.hash_value((compute_code_version(), *inputs))


def list_entries() -> list[tuple[Path, os.stat_result]]:
    """Return the path and status of each cache file, least recently used first."""
    files = []
    for path in get_directory().rglob("*.entry"):
        with suppress(FileNotFoundError):  # Another run may be evicting too.
            files.append((path, path.stat()))
    return sorted(files, key=lambda entry: entry[1].st_mtime)


def evict_entries(max_bytes: float) -> None:
    """Delete the least recently used entries until at most `max_bytes` remain."""
    files = list_entries()
    size = sum(status.st_size for _, status in files)
    for path, status in files:
        if size <= max_bytes:
            break
        with suppress(OSError):  # A read-only cache must not stop the run.
            path.unlink()
            size -= status.st_size


def remove_stale_runs(prefix: str, cutoff_time: float) -> None:
    """Remove the run directories with `prefix` that were last modified before `cutoff_time`."""
    for directory in get_directory().glob(f"{prefix}*"):
        with suppress(OSError):
            if directory.stat().st_mtime < cutoff_time:
                shutil.rmtree(directory)


@dataclass(eq=False)
class Cache:
    """The persistent cache or, with a `name`, one run's subdirectory of it.

    An entry may be deleted or corrupted at any time: it is then recomputed.
    """

    name: str = ""
    #: Entries that could not be written to disk.
    memory_entries: dict[str, object] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Callable[[str], Cache], tuple[str]]:
        return _get_local_cache, (self.name,)

    @property
    def directory(self) -> Path:
        return get_directory() / self.name

    def close(self) -> None:
        """Remove the run's directory, or reduce the persistent cache to its size limit."""
        _get_local_cache.cache_clear()
        if self.name:
            shutil.rmtree(self.directory, ignore_errors=True)
        else:
            evict_entries(get_size_limit())

    def get_entry[T](self, value_type: type[T], key: str) -> T | None:
        if isinstance(value := self.memory_entries.get(key), value_type):
            return value
        path = self.directory / f"{key}.entry"
        try:
            os.utime(path)
            stored_value: T = trees.from_tree(
                value_type, container.unpack_tree("cache", 1, path.read_bytes(), key).tree
            )
        except (OSError, SuperfactorError, *container.PARSE_ERRORS):
            return None
        return stored_value

    def put_entry(self, key: str, value: object) -> None:
        temporary_path = self.directory / f"{secrets.token_hex(8)}.entry"
        try:
            for directory in get_directory(), self.directory:
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                directory.chmod(0o700)
            temporary_path.touch(0o600)
            temporary_path.write_bytes(container.pack_tree("cache", 1, trees.to_tree(value)))
            temporary_path.replace(self.directory / f"{key}.entry")
        except OSError as error:
            if not self.memory_entries:
                warn(f"The cache in {self.directory} is unusable ({error}); using memory.")
            self.memory_entries[key] = value
            with suppress(OSError):
                temporary_path.unlink()

    def get_or_compute[T](self, value_type: type[T], key: str, compute: Callable[[], T]) -> T:
        if (value := self.get_entry(value_type, key)) is None:
            self.put_entry(key, value := compute())
        return value

    def delete_entry(self, key: str) -> None:
        self.memory_entries.pop(key, None)
        with suppress(OSError):
            (self.directory / f"{key}.entry").unlink()


@cache
def _get_local_cache(name: str) -> Cache:
    """Return the cache that a worker's tasks share, including its in-memory entries."""
    return Cache(name)
