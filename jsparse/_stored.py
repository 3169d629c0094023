"""The names under which pickles hold our functions and classes, wherever those are defined.

A public one goes by its public name, such as `jsparse.linalg.solve`. A private class that can be
part of a stored object goes by its name in this module. So the names here are a stored format: a
class may move, but to rename or drop one takes a row in `_old_names`.
"""

import inspect
import sys
import types
import typing
from collections.abc import Callable

from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.nn.neighbors import Geometry
from jsparse.io._networkx import AttributesError
from jsparse.linalg._cholesky import Cholesky
from jsparse.linalg._iterative import Info
from jsparse.linalg._multigrid import Smoother
from jsparse.linalg._plan import Plan
from jsparse.linalg._planned import Factors
from jsparse.linalg._planned_lu import PlannedLU
from jsparse.linalg._preconditioners import Preconditioner
from jsparse.linalg._superlu import Factorization
from jsparse.linalg._svd import PrincipalComponents
from jsparse.nn._neighbors import Neighbors
from jsparse.sharding._plan import ExchangePlan, Renumbering, Round

__all__ = [
    "AttributesError",
    "Cholesky",
    "ExchangePlan",
    "Factorization",
    "Factors",
    "Geometry",
    "Info",
    "Neighbors",
    "Plan",
    "PlannedLU",
    "Preconditioner",
    "PrincipalComponents",
    "Renumbering",
    "Round",
    "Smoother",
    "Supernodes",
]


def __getattr__(name: str) -> type:
    """A class that needs an extra is imported on use, so its own body must set `__module__`."""
    if name != "SparseOperator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jsparse.linalg._lineax import SparseOperator

    return SparseOperator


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
