"""The encoding of a voiceprint, for `bytes(voiceprint)`, galleries and archives.

    "SFVP" | header length (uint32) | JSON header | one packed record | fingerprint | CRC-32

The header names the model and the record's fields. It is the same for all the voiceprints of a
model, so a table of them decodes as one array. The acoustic fingerprint is any number of uint32.
"""

import json
import struct
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from superfactor.data import Integers, Vectors, Voiceprints
from superfactor.data.batch import Batch
from superfactor.errors import CorruptDataError

type Columns = Mapping[str, NDArray[Any]]

MAGIC, VERSION = b"SFVP", 2
#: The CRC-32 of any bytes that end with their own CRC-32.
CRC_RESIDUE = 0x2144DF1C
TEST_PREFIX = "test."


@dataclass(frozen=True, eq=False, repr=False)
class VoiceprintBatch(Batch):
    """Some speakers' voiceprints, as enrolments and as tests."""

    enroll: Voiceprints
    #: None if the tests are the same as the enrolments, as they are for most scorers.
    asymmetric_test: Voiceprints | None = None

    @property
    def test(self) -> Voiceprints:
        return self.enroll if self.asymmetric_test is None else self.asymmetric_test

    @classmethod
    def from_sides(cls, enroll: Voiceprints, test: Voiceprints) -> VoiceprintBatch:
        return cls(enroll, None if test is enroll else test)

    @classmethod
    def from_columns(cls, columns: Columns) -> VoiceprintBatch:
        test = {
            name.removeprefix(TEST_PREFIX): array
            for name, array in columns.items()
            if name.startswith(TEST_PREFIX)
        }
        return cls(from_columns(columns), from_columns(test) if test else None)

    def to_columns(self) -> dict[str, NDArray[Any]]:
        test = {} if self.asymmetric_test is None else to_columns(self.asymmetric_test)
        return to_columns(self.enroll) | {TEST_PREFIX + name: array for name, array in test.items()}


class Header(NamedTuple):
    model: str
    model_id: str
    dtype: np.dtype[np.void]


def encode_voiceprint(
    model: str, model_id: str, batch: VoiceprintBatch, acoustic_fingerprint: Integers | None
) -> bytes:
    """Return the only row of `batch` as bytes. `model` and `model_id` identify its model."""
    arrays = {
        name: array[0:1].astype(array.dtype.newbyteorder("<"))
        for name, array in batch.to_columns().items()
    }
    fields = [(name, array.dtype.str, array.shape[1:]) for name, array in arrays.items()]
    tree = {"version": VERSION, "model": model, "model_id": model_id, "fields": fields}
    header = json.dumps(tree, separators=(",", ":")).encode()
    record = b"".join(array.tobytes() for array in arrays.values())
    if acoustic_fingerprint is not None:
        record += acoustic_fingerprint.astype("<u4").tobytes()
    content = MAGIC + struct.pack("<I", len(header)) + header + record
    return content + struct.pack("<I", zlib.crc32(content))


def decode_voiceprint(content: bytes) -> tuple[Header, VoiceprintBatch, Integers | None]:
    """Return the header, voiceprint and acoustic fingerprint. Damage raises `ValueError`."""
    if (batch := decode_voiceprints([content])[1]) is None:
        raise ValueError("The voiceprint's checksum or length is wrong.")
    prefix = _get_prefix(content)
    header = _parse_header(prefix)
    codes = np.frombuffer(content[:-4], "<u4", offset=len(prefix) + header.dtype.itemsize)
    return header, batch, codes if len(codes) else None


def decode_voiceprints(contents: Sequence[Any]) -> tuple[Integers, VoiceprintBatch | None]:
    """Return the indices of the undamaged `contents`, and their voiceprints in that order."""
    groups, prefix = defaultdict[tuple[bytes, int], list[int]](list), b""
    for index, content in enumerate(contents):
        if type(content) is bytes and zlib.crc32(content) == CRC_RESIDUE:
            if prefix[:4] != MAGIC or not content.startswith(prefix):
                prefix = _get_prefix(content)
            groups[prefix, len(content)].append(index)
    indices, batches = list[int](), []
    for (prefix, size), rows in groups.items():
        if (
            prefix[:4] == MAGIC
            and len(prefix) + (dtype := _parse_header(prefix).dtype).itemsize < size
        ):
            joined = b"".join([contents[row] for row in rows])
            records = np.ndarray(len(rows), dtype, joined, len(prefix), (size,))
            columns = {name: records[name].copy() for name in dtype.names or ()}
            batches.append(VoiceprintBatch.from_columns(columns))
            indices += rows
    if len(batches) > 1:
        batches = [VoiceprintBatch.from_batches(batches)]
    return np.array(indices, int), batches[0] if batches else None


def _get_prefix(content: bytes) -> bytes:
    """Return `content` up to the end of its header."""
    return content[: 8 + int.from_bytes(content[4:8], "little")]


@lru_cache(maxsize=16)
def _parse_header(prefix: bytes) -> Header:
    tree = json.loads(prefix[8:])
    if tree["version"] > VERSION:
        raise CorruptDataError(
            f"This is a voiceprint of format {tree['version']}, but this Superfactor reads up to "
            f"format {VERSION}. Upgrade Superfactor."
        )
    dtype = np.dtype([(name, code, tuple(shape)) for name, code, shape in tree["fields"]])
    if dtype.hasobject:  # Its bytes would be taken for pointers.
        raise ValueError("A voiceprint's fields must be numbers.")
    return Header(tree["model"], tree["model_id"], dtype)


def to_columns(voiceprints: Voiceprints) -> dict[str, NDArray[Any]]:
    """Return the stored form of `voiceprints`: named arrays with one row per speaker."""
    arrays: dict[str, NDArray[Any]] = {
        "seconds": voiceprints.seconds,
        "recordings": voiceprints.recordings,
        "bandwidth": voiceprints.bandwidth,
        "spread": voiceprints.spread,
        "divergence": voiceprints.divergence,
        "session": voiceprints.session,
        "usage": voiceprints.usage,
        "neighbours": voiceprints.neighbors,
    }
    for index, vectors in enumerate(voiceprints.vectors):
        arrays |= {f"vector{index}": vectors.values, f"moments{index}": vectors.moments}
        arrays[f"class{index}"] = vectors.groups
    return arrays


def from_columns(arrays: Columns) -> Voiceprints:
    unknown_speakers = np.full(len(arrays["seconds"]), -1)
    vectors = tuple(
        Vectors(
            arrays[f"vector{index}"],
            arrays[f"moments{index}"],
            arrays[f"class{index}"],
            unknown_speakers,
        )
        for index in range(sum(name.startswith("vector") for name in arrays))
    )
    speech = arrays["seconds"], arrays["recordings"], arrays["bandwidth"]
    measures = (arrays[name] for name in ("spread", "divergence", "session", "usage", "neighbours"))
    return Voiceprints(*speech, vectors, *measures)
