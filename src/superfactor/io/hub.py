"""Downloading a network from Hugging Face, through the hub's own client."""

import os
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from superfactor.errors import DownloadError
from superfactor.progress import progress_callback

#: The client's HTTP library overflows on a connection timeout of 2^31 milliseconds or more.
MAX_TIMEOUT_SECONDS = 2_000_000
#: The cause and remedy of each client error, by class name, since the client is imported lazily.
ERROR_MESSAGES = {
    "GatedRepoError": "the repository is gated. Accept its terms on its page, and set HF_TOKEN",
    "RepositoryNotFoundError": "there is no such repository. Check the name, or set HF_TOKEN if "
    "it is private",
    "RevisionNotFoundError": "the repository no longer has that revision",
    "EntryNotFoundError": "the repository has no such file. Check the name",
    "OfflineModeIsEnabled": "HF_HUB_OFFLINE is set. Unset it",
}


def download_file(
    repository: str, file: str, revision: str | None, *, anonymous: bool = False
) -> tuple[str, bytes]:
    """Return the commit and content of `file`. The client retries and resumes; no copy remains.

    Unless `anonymous`, the client sends the user's token, if there is one.
    """
    with _open_client(f"{repository}:{file}") as hub, tempfile.TemporaryDirectory() as directory:
        path = hub.hf_hub_download(
            repository,
            file,
            revision=revision,
            cache_dir=directory,
            token=False if anonymous else None,
            tqdm_class=_create_progress_class(hub),
        )
        # The client stores a file under snapshots/COMMIT/.
        return Path(path).parents[file.count("/")].name, Path(path).read_bytes()


def _create_progress_class(hub: ModuleType) -> type:
    """Return a silent subclass of the client's progress bar that calls `progress_callback`."""
    report = progress_callback.get() or (lambda *_: None)
    completed = 0  # A Xet transfer has two bars, of bytes received and of bytes written.

    class ProgressAdapter(hub.utils.tqdm):  # type: ignore[misc,name-defined]
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})
            self.update(0)

        def update(self, byte_count: int = 1) -> None:
            nonlocal completed
            self.n += byte_count
            completed = max(completed, self.n)
            if self.total:
                report("Downloading", min(completed, self.total), self.total)

    return ProgressAdapter


def get_url(repository: str, file: str, revision: str | None) -> str:
    with _open_client(f"{repository}:{file}") as hub:
        return str(hub.hf_hub_url(repository, file, revision=revision))


def list_files(repository: str) -> list[str]:
    with _open_client(repository) as hub:
        return list(hub.list_repo_files(repository))


def list_cached(repository: str, revision: str | None) -> list[tuple[str, str, Path]]:
    """Return the name, commit and path of each network in the client's cache, with no request."""
    try:
        with _open_client(repository) as hub:
            # Ignoring every file makes the client accept a partial snapshot.
            options = {"revision": revision, "local_files_only": True, "ignore_patterns": "*"}
            directory = Path(hub.snapshot_download(repository, **options))
    except DownloadError:
        return []
    paths = directory.rglob("*.onnx")
    return [(path.relative_to(directory).as_posix(), directory.name, path) for path in paths]


@contextmanager
def _open_client(name: str) -> Iterator[ModuleType]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # It is read on import.
    import huggingface_hub as hub
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        yield hub
    except Exception as error:  # Its errors share no base, and change with its HTTP library.
        raise DownloadError(
            f"Cannot get {name} from Hugging Face: {_describe_error(error)}."
        ) from error


def _describe_error(error: BaseException) -> str:
    # The client wraps a connection failure in a cache-miss error.
    if isinstance(error, FileNotFoundError):
        error = error.__cause__ or error
    for error_type in type(error).__mro__:
        if error_type.__name__ in ERROR_MESSAGES:
            return ERROR_MESSAGES[error_type.__name__]
    cause = textwrap.shorten(str(error), 200, placeholder="").rstrip(".")
    if (response := getattr(error, "response", None)) is not None:
        cause = f"the server answered {response.status_code} {response.reason_phrase}"
    return f"{cause}. Check the connection"
