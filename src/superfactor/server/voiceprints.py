"""Uploaded voiceprints. Their checksum detects damage, but any client can compute one."""

from functools import lru_cache

import numpy as np

from superfactor.errors import (
    CorruptDataError,
    ModelMismatchError,
    ModelNotFoundError,
    UnsupportedModelError,
)
from superfactor.pipeline.encoding import MAGIC, VoiceprintBatch
from superfactor.server.responses import RequestError
from superfactor.system import System, Voiceprint
from superfactor.system.loading import find_loaded_model

#: No value of a real voiceprint is near this, and a product of two such does not overflow.
MAX_MAGNITUDE = 1e9


def is_voiceprint(content: bytes) -> bool:
    """Return whether `content` starts as a voiceprint does. Format 1 is a safetensors file."""
    return content.startswith(MAGIC) or content.startswith(b'{"__metadata__"', 8)


def decode_voiceprint(name: str, content: bytes) -> Voiceprint:
    """Return the voiceprint in the upload `name`, unless its own model could not have made it."""
    try:
        voiceprint = Voiceprint.from_bytes(content)
        if not (isinstance(voiceprint.model, str) and isinstance(voiceprint.model_id, str)):
            raise CorruptDataError("It names no model. Embed the recordings again.")
        # The library refuses a voiceprint of any other model than the archive's.
        system = find_loaded_model(voiceprint.model_id, voiceprint.model)
        if system and not _is_plausible(voiceprint, system):
            raise CorruptDataError("Its values do not fit its model. Embed the recordings again.")
    except CorruptDataError as error:
        raise RequestError(422, error.code, f"{name}: {error}") from error
    return voiceprint


def _is_plausible(voiceprint: Voiceprint, system: System) -> bool:
    """Return whether `voiceprint` has the arrays of one that `system` makes, with usable values."""
    try:
        expected = _get_columns(_embed_example(system))
    except ModelNotFoundError, ModelMismatchError, UnsupportedModelError:
        # The model takes no audio, or its network is missing.
        expected = _get_columns(voiceprint)
    actual = _get_columns(voiceprint)
    return (
        actual.keys() == expected.keys()
        and all(
            (array.shape, array.dtype.kind) == (expected[key].shape, expected[key].dtype.kind)
            and (np.abs(array) < MAX_MAGNITUDE).all()
            for key, array in actual.items()
        )
        and min(voiceprint.seconds, voiceprint.recordings) > 0
    )


def _get_columns(voiceprint: Voiceprint) -> dict[str, np.ndarray]:
    return VoiceprintBatch.from_sides(voiceprint.enroll, voiceprint.test).to_columns()


@lru_cache(maxsize=2)
def _embed_example(system: System) -> Voiceprint:
    from superfactor.experiments.demo import synthesize_corpus

    return system.embed(synthesize_corpus(1, 1, 1).recordings[0], force=True)
