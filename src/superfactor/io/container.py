"""The container of every stored value: safetensors, with one item of JSON metadata.

A value is a tree of dictionaries, lists, JSON's plain types and arrays. The metadata holds its
format, its version, a SHA-256 checksum, and the tree with each array replaced by its name.
"""

import hashlib
import json
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from superfactor.errors import CorruptDataError

type Arrays = dict[str, NDArray[Any]]
type Tree = Any

METADATA_KEY = "superfactor"
#: The exceptions raised by a tree that does not match its schema.
PARSE_ERRORS = (SafetensorError, KeyError, IndexError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class StoredValue:
    version: int
    checksum: str
    tree: Tree


def pack_tree(format: str, version: int, tree: Tree) -> bytes:
    """Serialise `tree` as a container of the given `format`, such as "model"."""
    arrays: Arrays = {}
    json_tree = _extract_arrays(tree, arrays, "")
    header = {"format": f"superfactor-{format}", "version": version}
    header |= {"sha256": _compute_checksum(json_tree, arrays), "content": json_tree}
    return safetensors.numpy.save(arrays, {METADATA_KEY: json.dumps(header)})


def unpack_tree(format: str, max_version: int, content: bytes, name: str) -> StoredValue:
    """Return the verified value, with read-only arrays. Corruption raises one of PARSE_ERRORS."""
    header, arrays = parse_container(content)
    if header["format"] != f"superfactor-{format}":
        raise ValueError(header["format"])
    if header["version"] > max_version:
        raise CorruptDataError(
            f"{name} is a {format} of format {header['version']}, but this Superfactor reads up "
            f"to format {max_version}. Upgrade Superfactor."
        )
    if "system" in header:  # A model of format 1, whose checksum is of its arrays at full width.
        header["content"] = header["system"]
        arrays = {key: widen_to_float32(array) for key, array in arrays.items()}
    if header["sha256"] != _compute_checksum(header["content"], arrays):
        raise ValueError("checksum")
    return StoredValue(
        header["version"], header["sha256"], restore_arrays(header["content"], arrays)
    )


def parse_container(content: bytes) -> tuple[Tree, Arrays]:
    """Return the metadata and the arrays of `content`, without verifying them."""
    arrays = safetensors.numpy.load(content)
    (length,) = struct.unpack_from("<Q", content)
    return json.loads(json.loads(content[8 : 8 + length])["__metadata__"][METADATA_KEY]), arrays


def hash_tree(tree: Tree) -> str:
    """Return the SHA-256 of `tree` and all its arrays."""
    arrays: Arrays = {}
    return _compute_checksum(_extract_arrays(tree, arrays, ""), arrays)


def narrow_to_float16(array: NDArray[Any]) -> NDArray[Any]:
    """Convert a float32 `array` to float16 if that is lossless."""
    with np.errstate(over="ignore"):
        half = array.astype(np.float16)
    return half if array.dtype == np.float32 and np.array_equal(half, array) else array


def widen_to_float32(array: NDArray[Any]) -> NDArray[Any]:
    """Invert `narrow_to_float16`. The result is read-only."""
    array = array.astype(np.float32) if array.dtype == np.float16 else array
    array.flags.writeable = False
    return array


def _extract_arrays(tree: Tree, arrays: Arrays, name: str) -> Tree:
    if isinstance(tree, np.ndarray):
        # safetensors saves a non-contiguous array wrongly, without an error.
        arrays[name] = np.ascontiguousarray(tree)
        return {"array": name}
    if isinstance(tree, dict):
        return {key: _extract_arrays(child, arrays, f"{name}.{key}") for key, child in tree.items()}
    if isinstance(tree, list | tuple):
        return [
            _extract_arrays(child, arrays, f"{name}.{index}") for index, child in enumerate(tree)
        ]
    return tree.item() if isinstance(tree, np.generic) else tree


def restore_arrays(tree: Tree, arrays: Arrays) -> Tree:
    if isinstance(tree, dict):
        if tree.keys() == {"array"}:
            return widen_to_float32(arrays[tree["array"]])
        return {key: restore_arrays(child, arrays) for key, child in tree.items()}
    return [restore_arrays(child, arrays) for child in tree] if isinstance(tree, list) else tree


def _compute_checksum(json_tree: Tree, arrays: Arrays) -> str:
    hasher = hashlib.sha256(json.dumps(json_tree, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        hasher.update(f"{name} {array.dtype.str} {array.shape}".encode())
        hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()
