"""Getting a network's bytes from a file or from Hugging Face."""

import posixpath
from pathlib import Path

from superfactor.errors import DownloadError, InvalidArgumentError, ModelNotFoundError, format_names
from superfactor.io import hub
from superfactor.io.paths import PathLike
from superfactor.networks import store
from superfactor.networks.registry import REPOSITORY_PATTERN, NetworkOrigin, find_entry


def read_network(path: Path) -> tuple[NetworkOrigin, bytes]:
    """Return the origin and the content of the file `path`."""
    content = store.read_file(path)
    return NetworkOrigin(path.name, store.compute_checksum(content)), content


def fetch_network(source: PathLike) -> tuple[NetworkOrigin, bytes]:
    """Return the origin and content of a file, `owner/repository` or `owner/repository:file`.

    If the download fails, an earlier one serves: from the store, or the hub client's cache.
    """
    match = isinstance(source, str) and REPOSITORY_PATTERN.fullmatch(source)
    # A mistyped path must not be sent to the hub as a name.
    if not match or Path(source).exists() or match[1].endswith(".onnx"):
        return read_network(Path(source))
    repository, file = match[1], match[2] and posixpath.normpath(match[2])
    try:
        file = file or _select_network(repository, hub.list_files(repository))
        revision, content = hub.download_file(repository, file, None)
    except DownloadError:
        for origin in store.list_encoders():
            if origin.name == f"{repository}:{file or origin.name.partition(':')[2]}":
                return origin, store.load_graphs(origin).original
        cached = {name: (commit, path) for name, commit, path in hub.list_cached(repository, None)}
        if not cached or (file := file or _select_network(repository, [*cached])) not in cached:
            raise
        revision, content = cached[file][0], store.read_file(cached[file][1])
    return NetworkOrigin(f"{repository}:{file}", store.compute_checksum(content), revision), content


def _select_network(repository: str, files: list[str]) -> str:
    networks = sorted(file for file in files if file.endswith(".onnx"))
    if not networks:
        raise InvalidArgumentError(
            f"{repository} holds no .onnx file. Choose a repository that does."
        )
    if len(networks) > 1:
        raise InvalidArgumentError(
            f"{repository} holds several networks: {format_names(networks)}. "
            f"Name one, as in {repository}:{networks[0]}"
        )
    return networks[0]


def download_network(origin: NetworkOrigin) -> bytes:
    """Return the content of `origin` from its repository, after verifying its checksum."""
    if not (location := origin.hub_location):
        raise ModelNotFoundError(
            f"{origin.name} did not come from Hugging Face. {format_instructions(origin)}"
        )
    try:
        # The registry's files are public, and a stale token would make the hub refuse them.
        _, content = hub.download_file(*location, anonymous=bool(find_entry(origin.checksum)))
    except DownloadError as error:
        raise DownloadError(f"{error} {format_instructions(origin)}") from error
    if store.compute_checksum(content) != origin.checksum:
        raise DownloadError(
            f"The download of {origin.name} has the wrong checksum: it is truncated or modified. "
            + format_instructions(origin)
        )
    return content


def format_instructions(origin: NetworkOrigin) -> str:
    """Return a sentence on how to install `origin` from a file."""
    address = hub.get_url(*origin.hub_location) if origin.hub_location else origin.name
    model_flag = "" if origin.entry_name else " --model MODEL"
    return (
        f"To install it manually, save {address} as FILE and run "
        f"`superfactor download{model_flag} --from FILE`."
    )
