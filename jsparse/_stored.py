"""The names under which pickles hold our functions and classes, wherever those are defined.

A public one goes by its public name, such as `jsparse.linalg.solve`. A private class that can be
part of a stored object goes by its name in this module. So the names here are a stored format: a
class may move, but to rename or drop one takes a row in `_old_names`.
"""

import importlib
import inspect
import json
import sys
import types
import typing
from collections.abc import Callable

import jax

from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.nn.neighbors import Geometry
from jsparse.io._networkx import AttributesError
from jsparse.linalg._direct.factorization import AS_TRIANGLES, WITH_PLAN, Factorization
from jsparse.linalg._direct.solver import Factors
from jsparse.linalg._eigen.svd import PrincipalComponents
from jsparse.linalg._precondition.chebyshev import Smoother
from jsparse.nn._neighbors import Neighbors
from jsparse.sharding._plan import ExchangePlan, Renumbering, Round

__all__ = [
    "AttributesError",
    "ExchangePlan",
    "Factors",
    "Geometry",
    "Neighbors",
    "PrincipalComponents",
    "Renumbering",
    "Round",
    "Smoother",
    "Supernodes",
]


def _former_factorization(leaves: tuple[str, ...], serialized_name: str | None = None) -> type:
    """Takes the place of a dataclass that `Factorization` replaced, and makes one of those.

    A pickled treedef calls it with the fields. A pickled object calls it with none, and then sets them.
    """

    class Former:
        def __new__(cls, **fields: object) -> Factorization:  # type: ignore[misc]
            factorization = Factorization()
            vars(factorization).update(fields)
            return factorization

    jax.tree_util.register_dataclass(Former, leaves, ["format"] if leaves == WITH_PLAN else [])
    if serialized_name:
        jax.export.register_pytree_node_serialization(
            Former,
            serialized_name=serialized_name,
            serialize_auxdata=lambda fields: json.dumps(fields).encode(),
            deserialize_auxdata=json.loads,
            from_children=lambda fields, parts: Factorization.tree_unflatten(fields[0], parts),
        )
    return Former


FormerSuperLU = _former_factorization(AS_TRIANGLES)
FormerPlannedLU = _former_factorization(WITH_PLAN, "jsparse.PlannedLU")
FormerCholesky = _former_factorization(WITH_PLAN, "jsparse.Cholesky")


_WITH_EXTRAS = {"SparseOperator": "operator", "SparseSolver": "solver", "Held": "solver"}


def __getattr__(name: str) -> type:
    """A class that needs an extra is imported on use, so its own body must set `__module__`."""
    if name not in _WITH_EXTRAS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"jsparse.linalg._lineax.{_WITH_EXTRAS[name]}"), name)


def _rename(x: Callable[..., object], module: str, name: str) -> None:
    variants = typing.get_overloads(x)
    for each in (x, *variants):
        each.__module__ = module
        each.__qualname__ = name
    for variant in variants:
        typing.overload(variant)  # `get_overloads` finds them by these names.


def _name_methods(cls: type) -> None:
    for name, method in vars(cls).items():
        # This leaves out Python's own, and those that have a public name already, such as `sum`.
        if inspect.isfunction(method) and str(method.__module__).startswith("jsparse."):
            _rename(method, cls.__module__, f"{cls.__name__}.{name}")


def _name_exports(module: types.ModuleType) -> None:
    exports = [getattr(module, name) for name in module.__all__]
    for export in exports:
        if inspect.ismodule(export):
            _name_exports(export)
        else:
            _rename(export, module.__name__, export.__name__)
    for cls in filter(inspect.isclass, exports):
        _name_methods(cls)


def give_names() -> None:
    """Set the `__module__` that `pickle` reads, on all that this module and the package export."""
    _name_exports(sys.modules[__name__])
    _name_exports(sys.modules["jsparse"])
