"""Installing networks in the store, from Hugging Face or from files."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from superfactor.embedders.encoder import Encoder
from superfactor.errors import (
    InvalidArgumentError,
    ModelMismatchError,
    OutputError,
    SuperfactorError,
)
from superfactor.io import outputs, runtime
from superfactor.io.paths import PathLike, require_path
from superfactor.networks import sources, store
from superfactor.networks.registry import (
    NEURAL,
    SEGMENTATION,
    NetworkOrigin,
    get_entry,
    read_entries,
)
from superfactor.system import ModelLike, load
from superfactor.tasks.download import preparation
from superfactor.tasks.gallery import Gallery

log = logging.getLogger(__name__)


def download(
    source: PathLike | Sequence[PathLike] | None = None,
    *,
    model: ModelLike = "neural",
    remove: bool = False,
) -> list[Path]:
    """Install the encoder and segmentation network of `neural`, which then becomes the default.

    They are fetched from Hugging Face (34 MB), checked, and prepared for this machine. A network
    that is already installed is not fetched again. If one fails, the other is still installed.

    Parameters
    ----------
    source
        An .onnx file of either network, or several files, to install without any request.
    model
        A model, or a model's or gallery's file, whose encoder is installed instead.
    remove
        Delete the networks of `neural`, so that `bundled` is the default again.

    Returns
    -------
    The files that hold the networks, or those that were deleted.

    Examples
    --------
    >>> import superfactor as sf
    >>> files = sf.download()  # doctest: +SKIP
    >>> sf.load().name  # doctest: +SKIP
    'neural'
    """
    files: Sequence[Any] = [] if source is None else [source]
    if isinstance(source, list | tuple):
        files = source
    for file in files:
        require_path(file, "the path of an .onnx file")
    if remove:
        if source is not None or model != NEURAL:
            raise InvalidArgumentError(
                "`remove=True` deletes the networks of `neural`. Give it alone."
            )
        return _remove_networks()
    origins = _list_origins(model)
    contents: dict[NetworkOrigin, bytes | None] = dict.fromkeys(origins if source is None else [])
    contents.update(_identify_file(Path(file), origins) for file in files)
    paths, errors = [], []
    for origin, content in contents.items():
        try:
            paths.append(_install_network(origin, content))
        except SuperfactorError as error:
            errors.append(error)
    if errors:
        lines = dict.fromkeys([*map(str, errors), *(f"{path} is installed." for path in paths)])
        raise type(errors[0])("\n".join(lines)) from errors[0]
    for origin in origins:
        if origin.entry_name and not store.is_installed(origin.entry_name):
            log.info(f"{origin.title} is not installed yet. {sources.format_instructions(origin)}")
    return paths


def _list_origins(model: ModelLike) -> list[NetworkOrigin]:
    """Return the origins of the encoders of `model`, and for `neural` the segmentation network."""
    origins = [neural_origin := get_entry(NEURAL).origin]
    if model not in (None, NEURAL):
        if isinstance(model, str | os.PathLike) and (path := Path(model)).is_file():
            model = Gallery(path).system if outputs.GALLERY.matches_file(path) else path
        extractors = (system := load(model)).statistics_extractor.extractors
        if not (origins := [item.origin for item in extractors if isinstance(item, Encoder)]):
            raise InvalidArgumentError(
                f"The model {system.name} runs no encoder, so it needs no download. "
                "Omit `model=` to get the model `neural`."
            )
    return [*origins, get_entry(SEGMENTATION).origin] if neural_origin in origins else origins


def _identify_file(file: Path, origins: list[NetworkOrigin]) -> tuple[NetworkOrigin, bytes]:
    """Return which of `origins` is in `file`, by checksum or else by metadata, and its content."""
    checksum = store.compute_checksum(content := store.read_file(file))
    for origin in origins:
        if origin.checksum == checksum:
            return origin, content
    metadata = runtime.Network(content, str(file), runtime.CPU_PROVIDER).metadata
    for entry in read_entries().values():
        name = entry.source.get("upstream_name")
        if name and entry.origin in origins and any(name in text for text in metadata.values()):
            return entry.origin, content
    expected = " or ".join(f"{item.name} (SHA-256 {item.checksum[:12]}...)" for item in origins)
    raise ModelMismatchError(
        f"{file} is another network. Give {expected}. To score with this one, use "
        "`superfactor verify --encoder` or `superfactor train --encoder`."
    )


def _install_network(origin: NetworkOrigin, content: bytes | None) -> Path:
    """Store `content`, or else a local copy or a download of `origin`, and return its path."""
    graphs, path = None, store.get_path(origin)
    with suppress(SuperfactorError):  # A missing or corrupt file is replaced.
        graphs = store.load_graphs(origin)
    is_stored = graphs is not None and path.exists()
    if content is None and graphs:
        content = graphs.original
    elif content is None:
        with store.translate_write_errors(origin):
            outputs.check_writable(path)
        content = sources.download_network(origin)
    if origin.entry_name and (entry := get_entry(origin.entry_name)).preparation:
        content = preparation.normalize_pooling(content)
        if not (graphs and graphs.original == content and graphs.open_if_compatible()):
            store.write_graphs(origin, preparation.prepare_graphs(content, entry))
    elif not is_stored:
        store.write_graphs(origin, store.Graphs(content))
    return path


def _remove_networks() -> list[Path]:
    paths = [path for path in map(store.get_path, _list_origins(NEURAL)) if path.is_file()]
    for path in paths:
        try:
            path.unlink()
        except OSError as error:
            raise OutputError(
                f"Cannot delete {path}: {error.strerror}. Check its directory's permissions."
            ) from error
        store.open_networks.pop(path, None)
        store.record_notice(NEURAL)  # The user has chosen `bundled`, so no command asks again.
    return paths
