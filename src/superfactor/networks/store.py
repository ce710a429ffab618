"""The store of installed networks, in the user's data directory. It sends no request.

A network and its prepared graph share one zip file, so that they are replaced atomically, and so
that each has a CRC. The file is named after the registry entry, or else the network's checksum.
"""

import hashlib
import logging
import os
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from superfactor.errors import CorruptDataError, ModelNotFoundError, OutputError, SuperfactorError
from superfactor.io import hub, outputs, runtime
from superfactor.io.paths import get_data_directory, translate_read_errors
from superfactor.io.runtime import Network
from superfactor.networks.registry import NEURAL, NetworkOrigin, get_entry

log = logging.getLogger(__name__)

ENCODER_VARIABLE = "SUPERFACTOR_ENCODER"
ZIP_MEMBERS = ("original.onnx", "prepared.onnx", "onnxruntime.txt", "probe.bin")

#: The networks that this process has opened, by path in the store. Its threads share them.
open_networks: dict[Path, Network] = {}
_lock = threading.Lock()


@dataclass(frozen=True, repr=False)
class Graphs:
    original: bytes
    #: Empty if no prepared graph outperformed the original.
    prepared: bytes = b""
    #: The onnxruntime version that validated `prepared`, and the output for the probe input.
    version: bytes = b""
    probe_output: bytes = b""

    @classmethod
    def from_prepared(cls, original: bytes, prepared: bytes) -> Graphs:
        return cls(original, prepared, _get_runtime_version(), _run_probe(open_prepared(prepared)))

    def open_if_compatible(self) -> Network | None:
        """Open the prepared graph, or return None if `version` or `probe_output` differs here."""
        if self.version != _get_runtime_version():
            return None
        network = open_prepared(self.prepared)
        return network if _run_probe(network) == self.probe_output else None


def open_prepared(content: bytes) -> Network:
    return Network(content, "The prepared network", runtime.CPU_PROVIDER, prepared=True)


def _get_runtime_version() -> bytes:
    return str(runtime.import_onnxruntime().__version__).encode()


def _run_probe(network: Network) -> bytes:
    """Run a fixed input. CPUs differ in 8-bit arithmetic, and no portable API reports how."""
    shape = [size or 50 for size in network.shape]
    return network((np.arange(np.prod(shape)) ** 2 % 17 - 8.0).reshape(shape)).tobytes()


def get_path(origin: NetworkOrigin) -> Path:
    """Return the path of `origin` in the store. It is outside the cache, since models need it."""
    return get_data_directory() / f"{origin.entry_name or origin.checksum}.zip"


def is_installed(entry_name: str = NEURAL) -> bool:
    return get_path(get_entry(entry_name).origin).is_file()


def require_installed(entry_name: str) -> None:
    if not is_installed(entry_name):
        raise ModelNotFoundError(
            f"The network of the model `{entry_name}` is not installed. Run `superfactor download`."
        )


def open_network(origin: NetworkOrigin) -> Network:
    """Return the network of `origin`. It is located, verified and loaded once for all threads."""
    with _lock:
        if (path := get_path(origin)) not in open_networks:
            open_networks[path] = _open_graphs(origin)
        return open_networks[path]


def _open_graphs(origin: NetworkOrigin) -> Network:
    graphs = load_graphs(origin, needs_original=False)
    if graphs.prepared and runtime.select_provider() == runtime.CPU_PROVIDER:
        if network := graphs.open_if_compatible():
            return network
        log.warning(
            f"{origin.title} was prepared for another CPU or onnxruntime, so its slower form is "
            "used. Run `superfactor download` to prepare it again."
        )
    return Network(graphs.original or load_graphs(origin).original, origin.title)


def load_graphs(origin: NetworkOrigin, *, needs_original: bool = True) -> Graphs:
    """Return the graphs of a registry entry, or of the first local file with `origin.checksum`.

    Without `needs_original`, an entry's `original` is empty, which saves most of the reading.
    """
    if origin.entry_name:
        require_installed(origin.entry_name)
        return read_graphs(get_path(origin), needs_original)
    errors = []
    for path in _iter_candidate_paths(origin):
        try:
            graphs = read_graphs(path) if path == get_path(origin) else Graphs(read_file(path))
        except SuperfactorError as error:
            errors.append(str(error))
            continue
        if compute_checksum(graphs.original) == origin.checksum:
            if not path.is_relative_to(get_data_directory()):
                with suppress(OutputError):  # If the store is read-only, the search is repeated.
                    write_graphs(origin, graphs)
            return graphs
        errors.append(f"{path} is a different network, or has been changed.")
    source_flag = "" if origin.hub_location else " --from ENCODER.onnx"
    raise ModelNotFoundError(
        f"The model needs the encoder {origin.name} (SHA-256 {origin.checksum[:12]}...). "
        f"{' '.join(errors) or 'It is not on this machine.'} "
        f"Run `superfactor download --model FILE{source_flag}`, where FILE is the model or its "
        f"gallery, or set {ENCODER_VARIABLE} to the file that the model was made with."
    )


def _iter_candidate_paths(origin: NetworkOrigin) -> Iterator[Path]:
    version_0_2_path = get_data_directory() / "encoders" / f"{origin.checksum}.onnx"
    yield from filter(os.path.lexists, (get_path(origin), version_0_2_path))
    yield from map(Path, filter(None, os.environ.get(ENCODER_VARIABLE, "").split(os.pathsep)))
    if origin.hub_location:
        repository, file, revision = origin.hub_location
        yield from (path for name, _, path in hub.list_cached(repository, revision) if name == file)


def read_graphs(path: Path, needs_original: bool = True) -> Graphs:
    with translate_read_errors(path), path.open("rb") as file:
        try:
            read_member = zipfile.ZipFile(file).read
            original = read_member(ZIP_MEMBERS[0]) if needs_original else b""
            return Graphs(original, *map(read_member, ZIP_MEMBERS[1:]))
        except MemoryError:
            raise
        except Exception as error:  # Corrupt zip headers raise many exception types.
            raise CorruptDataError(
                f"{path} is damaged. Run `superfactor download` again."
            ) from error


def write_graphs(origin: NetworkOrigin, graphs: Graphs) -> None:
    with (
        translate_write_errors(origin),
        outputs.write_atomically(get_path(origin)) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        archive.comment = os.fsencode(f"{origin.name}\0{origin.checksum}\0{origin.revision}")
        for member, content in zip(ZIP_MEMBERS, vars(graphs).values(), strict=True):
            archive.writestr(member, content)
    open_networks.pop(get_path(origin), None)


def list_encoders() -> Iterator[NetworkOrigin]:
    """Yield the origin of each network that is stored under its checksum, newest first."""
    paths = get_data_directory().glob("?" * 64 + ".zip")
    for path in sorted(paths, key=os.path.getmtime, reverse=True):
        with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            name, checksum, revision = os.fsdecode(archive.comment).split("\0")
            yield NetworkOrigin(name, checksum, revision)


@contextmanager
def translate_write_errors(origin: NetworkOrigin) -> Iterator[None]:
    """Re-raise a failure to write the network `origin`, with a specific remedy."""
    try:
        yield
    except OutputError as error:
        cause = getattr(error.__cause__, "strerror", None) or "it is not a writable directory"
        raise OutputError(
            f"Cannot store {origin.title} in {get_data_directory()}: {cause}. "
            "Free some space, or set XDG_DATA_HOME to a writable directory."
        ) from error


def has_shown_notice(name: str) -> bool:
    return os.path.lexists(get_data_directory() / "notices" / name)


def record_notice(name: str) -> None:
    """Remember that the user has seen the notice `name`, unless the store is read-only."""
    with suppress(OutputError), outputs.write_atomically(get_data_directory() / "notices" / name):
        pass


def read_file(path: Path) -> bytes:
    with translate_read_errors(path):
        return path.read_bytes()


def compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
