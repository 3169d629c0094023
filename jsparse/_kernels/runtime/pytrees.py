"""Dataclasses as pytrees that `jax.export` can store."""

import dataclasses
import json
from typing import Any, TypeVar

import jax

T = TypeVar("T", bound=type)


def static() -> Any:
    """A field of an `exportable` dataclass that is part of the tree's structure."""
    return dataclasses.field(metadata={"static": True})


def _lists_to_tuples(x: Any) -> Any:
    return tuple(map(_lists_to_tuples, x)) if isinstance(x, list) else x


def exportable(cls: T) -> T:
    """Make a dataclass a pytree that `jax.export` can store. Its static fields must suit JSON."""
    jax.tree_util.register_dataclass(cls)
    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"jsparse.{cls.__name__}",
        serialize_auxdata=lambda fields: json.dumps(fields).encode(),
        deserialize_auxdata=lambda data: _lists_to_tuples(json.loads(data or b"[]")),
    )
    return cls
