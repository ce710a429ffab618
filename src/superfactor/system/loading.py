"""Loading a model by name, by path, or by the model id in a voiceprint."""

import os
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from superfactor.backend.calibration import Calibration
from superfactor.backend.cohort import Cohort
from superfactor.backend.options import Scoring
from superfactor.backend.population import PopulationTerm
from superfactor.data import Manifest
from superfactor.embedders.embeddings import (
    EmbeddingExtractor,
    NeuralEmbedder,
    PrecomputedExtractor,
)
from superfactor.embedders.encoder import Encoder
from superfactor.errors import CorruptDataError, InvalidInputError, ModelNotFoundError
from superfactor.io import outputs
from superfactor.io.paths import PathLike, require_path, translate_read_errors
from superfactor.networks import store
from superfactor.networks.registry import NEURAL, RegistryEntry, find_entry, get_entry
from superfactor.system import schema
from superfactor.system.model import Model
from superfactor.system.subsystem import Subsystem
from superfactor.system.system import System, loaded_systems

type ModelLike = PathLike | System | None

MODEL_VARIABLE = "SUPERFACTOR_MODEL"
BUNDLED_PATH = Path(__file__).parents[1] / "bundled.sf"
#: Chosen on the development lists, like those of `neural`: see docs/calibration.md.
BUNDLED_POPULATION_TERM = PopulationTerm(level=-0.75, slope=1.5)


def load(model: ModelLike = None) -> System:
    """Load a model. Nothing is downloaded.

    Parameters
    ----------
    model
        "bundled", "neural", a model file, or an .onnx encoder, which is scored by plain cosine.
        By default it is what SUPERFACTOR_MODEL names, or else "neural" once `superfactor download`
        has installed it, and "bundled" until then.

    Examples
    --------
    >>> load("bundled")
    <System 'bundled': jfa, calibrated>
    """
    if isinstance(model, System):
        return model
    model = _get_default_model() if model is None else model
    require_path(model, "'bundled', 'neural', a model's path or a System")
    if model == "neural":
        store.require_installed(NEURAL)
    if model in ("bundled", "neural"):
        return _load_named_model(model)
    if not (path := Path(model)).suffix and not path.exists():
        raise ModelNotFoundError(
            f"There is no model {str(model)!r}. Give 'bundled', 'neural' or a model file."
        )
    return load_encoder(path) if path.suffix.lower() == ".onnx" else _read_model(path, path.name)


def load_encoder(path: PathLike) -> System:
    """Return a model that scores by the plain cosine of the ONNX encoder in the file `path`.

    Its scores are raw, unless the registry has the file's checksum. Nothing is written.
    """
    encoder = Encoder.from_file(path := Path(path))
    checksum = encoder.origin.checksum
    model = _build_cosine_model(encoder, find_entry(checksum), checksum)
    return System.from_model(model, path.name, path.absolute())


def create_cosine_model(manifest: Manifest) -> System:
    """Return a model that gives the plain cosine of the embeddings in `manifest`, as raw scores.

    Examples
    --------
    >>> import numpy as np, superfactor as sf
    >>> create_cosine_model(Manifest([sf.Recording("a", embedding=np.ones(4))]))
    <System 'cosine': embeddings, raw>
    """
    sizes = Counter(item.embedding.size for item in manifest if item.embedding is not None)
    if not sizes:
        raise InvalidInputError(
            "No recording has an embedding. Give `embeddings=` a file with a vector for each id."
        )
    extractor = PrecomputedExtractor(sizes.most_common(1)[0][0])
    return System.from_model(_build_cosine_model(extractor, None), "cosine")


def _build_cosine_model(
    extractor: EmbeddingExtractor, entry: RegistryEntry | None, default_id: str = ""
) -> Model:
    """Return an untrained model on `extractor`, with the calibration and id of `entry`, if any."""
    scoring = Scoring(scorer="cosine", norm="none")
    subsystem = Subsystem(NeuralEmbedder(extractor), Cohort.create_empty(), scoring, (1.0, 1.0))
    calibration = Calibration.model_validate(entry.calibration) if entry else None
    return Model("network", (subsystem,), calibration, (), entry.model_id if entry else default_id)


def _get_default_model() -> str:
    return os.environ.get(MODEL_VARIABLE) or ("neural" if store.is_installed() else "bundled")


def get_model_path(model: PathLike | None) -> Path:
    """Return the file that `load(model)` would read."""
    model = _get_default_model() if model is None else model
    if model == "neural":
        return get_entry(NEURAL).path
    return BUNDLED_PATH if model == "bundled" else Path(model)


def find_loaded_model(model_id: str, name: str) -> System | None:
    """Return the model with `model_id` if it is loaded or `load` can locate it, else None."""
    # A named model comes first: a stored copy with the same id may have an older calibration.
    if name in ("bundled", "neural") and (named := _load_named_model(name)).id == model_id:
        return named
    # Iterate over a copy, since another thread may load a model concurrently.
    for reference in reversed(loaded_systems.valuerefs()):
        if (system := reference()) and system.id == model_id:
            return system
    return system if os.environ.get(MODEL_VARIABLE) and (system := load()).id == model_id else None


@cache
def _load_named_model(name: str) -> System:
    if name == "bundled":
        system = _read_model(BUNDLED_PATH, name)
        assert system.calibration is not None
        calibration = system.calibration.model_copy(update={"population": BUNDLED_POPULATION_TERM})
        return System.from_model(replace(system, calibration=calibration), name, system.path)
    entry = get_entry(name)
    return System.from_model(_build_cosine_model(Encoder.from_entry(entry), entry), name)


def _read_model(path: Path, name: str) -> System:
    # Check the header first, so that a large file of another format is not read.
    if not outputs.MODEL.matches_file(path):
        raise CorruptDataError(
            f"{path} is not a Superfactor model. Give a file made by `superfactor train`."
        )
    with translate_read_errors(path):
        return System.from_model(
            schema.decode_model(path.read_bytes(), str(path)), name, path.absolute()
        )
