"""Nested dataclasses as plain trees, for the cache. The layout changes with the code version.

The caller supplies the type to deserialise, so a file can never choose a class or run code.
"""

import dataclasses
import typing
from functools import cache
from typing import Any

from pydantic import BaseModel

from superfactor.io import container
from superfactor.io.container import Tree


def to_tree(value: object) -> Tree:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {
            field.name: to_tree(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    return [to_tree(item) for item in value] if isinstance(value, tuple) else value


def from_tree(value_type: Any, tree: Tree) -> Any:
    """Invert `to_tree`, for a value of `value_type`."""
    if isinstance(value_type, typing.TypeAliasType):
        return from_tree(value_type.__value__, tree)
    origin, type_arguments = typing.get_origin(value_type), typing.get_args(value_type)
    if origin is typing.Union:
        return None if tree is None else from_tree(type_arguments[0], tree)
    if origin is tuple:
        return tuple(from_tree(type_arguments[0], item) for item in tree)
    if isinstance(value_type, type) and dataclasses.is_dataclass(value_type):
        return value_type(
            **{
                name: from_tree(_get_type_hints(value_type)[name], item)
                for name, item in tree.items()
            }
        )
    return tree


_get_type_hints = cache(typing.get_type_hints)


def hash_value(value: object) -> str:
    """Return the SHA-256 of the tree of `value`, including its arrays."""
    return container.hash_tree(to_tree(value))
