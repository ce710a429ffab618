"""The public voiceprint type and its serialisation."""

from dataclasses import dataclass, replace

import numpy as np

from superfactor.data import Floats, Integers, Voiceprints
from superfactor.data.arrays import normalize_length
from superfactor.errors import CorruptDataError
from superfactor.io import container
from superfactor.pipeline.encoding import (
    MAGIC,
    VoiceprintBatch,
    decode_voiceprint,
    encode_voiceprint,
    from_columns,
)


@dataclass(frozen=True, eq=False)
class Voiceprint:
    """One speaker's representation for a model, from `System.embed`.

    `bytes(voiceprint)` is a versioned and checked form for a database of your own. It holds no
    audio, but it identifies the person, so protect it as biometric data.

    Attributes
    ----------
    model, model_id
        The name and the identity of the model that made it, which alone can match it.

    Examples
    --------
    >>> import superfactor as sf
    >>> stored = bytes(sf.load("bundled").embed("ann1.wav"))
    >>> sf.Voiceprint.from_bytes(stored).model
    'bundled'
    """

    model: str
    model_id: str
    #: The enrolment and test representations, which are identical for most scorers.
    enroll: Voiceprints
    test: Voiceprints
    #: Codes of some of the audio, by which `match` detects audio that two voiceprints share.
    acoustic_fingerprint: Integers | None = None

    @property
    def seconds(self) -> float:
        """The duration of the speech that it was computed from."""
        return round(float(self.enroll.seconds[0]), 2)

    @property
    def recordings(self) -> int:
        return int(self.enroll.recordings[0])

    @property
    def bandwidth(self) -> float:
        """The upper frequency limit of the speech in hertz, at most 8,000."""
        return float(self.enroll.bandwidth[0])

    @property
    def narrowband(self) -> bool:
        return bool(self.enroll.narrowband[0])

    @property
    def vector(self) -> Floats:
        """The voiceprint as one unit-length float32 vector (dimensions,), for a vector database.

        Search by cosine for candidates, and then get their likelihood ratios from `System.match`.
        """
        parts = [normalize_length(vectors.values[0]) for vectors in self.enroll.vectors]
        return normalize_length(np.concatenate(parts, dtype=np.float32))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Voiceprint) and self._encode_values() == other._encode_values()

    def __hash__(self) -> int:
        return hash(self._encode_values())

    def _encode_values(self) -> bytes:
        """Return the stored form without the model's name, which is only a label."""
        return bytes(replace(self, model=""))

    def __repr__(self) -> str:
        return f"<Voiceprint of {self.seconds:.1f} s of speech, by model {self.model!r}>"

    def __bytes__(self) -> bytes:
        batch = VoiceprintBatch.from_sides(self.enroll, self.test)
        return encode_voiceprint(self.model, self.model_id, batch, self.acoustic_fingerprint)

    @classmethod
    def from_bytes(cls, content: bytes | bytearray | memoryview) -> Voiceprint:
        """Decode the result of `bytes(voiceprint)`. Raise `CorruptDataError` on damage."""
        if not isinstance(content, bytes | bytearray | memoryview):
            raise TypeError(f"from_bytes takes bytes, not {type(content).__name__}.")
        try:
            if not (content := bytes(content)).startswith(MAGIC):
                return cls._from_format_1(content)
            header, batch, fingerprint = decode_voiceprint(content)
            return cls(header.model, header.model_id, batch.enroll, batch.test, fingerprint)
        except container.PARSE_ERRORS as error:
            raise CorruptDataError(
                "These bytes are not a whole Superfactor voiceprint: they are truncated, damaged "
                "or other data. Store them as binary data, or embed the recordings again."
            ) from error

    @classmethod
    def _from_format_1(cls, content: bytes) -> Voiceprint:
        tree = container.unpack_tree("voiceprint", 1, content, "This").tree
        enroll = from_columns(tree["enroll"])
        test = enroll if tree["test"] is None else from_columns(tree["test"])
        return cls(tree["model"], tree["model_id"], enroll, test)
