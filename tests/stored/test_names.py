"""Pickles name nothing that can move, and the names in old ones lead to today's objects."""

import inspect
import io
import pickle
import pkgutil
import sys

import jax
import pytest

import jsparse as js
from jsparse import _old_names, _stored
from tests.fixtures.f3c0375.write import MAKERS, without_devices
from tests.helpers import PUBLIC, python, slow
from tests.stored.test_f3c0375 import load

HOMES = {"jsparse", "jsparse._stored", *(f"jsparse.{name}" for name in js.__all__)}
EXTRAS = {
    "amg": "pyamg",
    "amg-one-level": "pyamg",
    "lazy_adagrad": "optax",
    "lazy_adam": "optax",
    "on_values": "optax",
    "operator": "lineax",
}


def names_in_pickle(x):
    """Our own, as pairs of a module and a name."""
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("jsparse"):
                names.add((module, name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(x))).load()
    return names


def movable_names(x):
    return {(module, name) for module, name in names_in_pickle(x) if module not in HOMES}


def test_public_objects_are_pickled_by_their_public_names():
    for path, x in PUBLIC.items():
        module, _, name = f"jsparse.{path}".rpartition(".")
        assert names_in_pickle(x) == {(module, name)}


def test_methods_are_pickled_by_public_names():
    methods = [
        method
        for cls in filter(inspect.isclass, PUBLIC.values())
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if not name.startswith("_")
    ]
    assert js.CSR.todense in methods
    assert movable_names(methods) == set()


@pytest.mark.parametrize("origin", ["loaded", *slow("made")])
@pytest.mark.parametrize("name", MAKERS)
def test_pickles_name_no_module_that_can_move(name, origin):
    """To mend a failure, list the class in `jsparse/_stored.py`."""
    if name in EXTRAS:
        pytest.importorskip(EXTRAS[name])
    x = load("pickle", name) if origin == "loaded" else without_devices(MAKERS[name](1))
    assert movable_names([x, jax.tree.structure(x)]) == set()


def test_names_of_private_classes_are_kept():
    """Once released, a name can leave this list only for a row in `_old_names`."""
    names = """AttributesError ExchangePlan Factors Geometry Neighbors PrincipalComponents
        Renumbering Round Smoother Supernodes"""
    assert sorted(_stored.__all__) == sorted(names.split())


@pytest.mark.parametrize("module", _old_names.by_module())
def test_old_names_lead_to_the_objects_in_their_rows(module):
    """This fails too if a module that still exists uses an old name for something else."""
    for name, path in _old_names.by_module()[module].items():
        if name == "SparseOperator":
            pytest.importorskip("lineax")
        assert pickle.loads(f"c{module}\n{name}\n.".encode()) is pkgutil.resolve_name(path)
    assert not hasattr(sys.modules[module], "never_defined")


@pytest.mark.parametrize("module", ["_gone._too", "_empty_folder"])
def test_a_package_that_is_gone(module, monkeypatch, tmp_path):
    (tmp_path / "_empty_folder").mkdir()
    monkeypatch.setattr(js, "__path__", [*js.__path__, str(tmp_path)])
    monkeypatch.setattr(_old_names, "ROWS", [(module, "old_tanh", "jsparse.tanh")])
    _old_names.install()
    assert pickle.loads(f"cjsparse.{module}\nold_tanh\n.".encode()) is js.tanh
    del sys.modules[f"jsparse.{module}"]


@pytest.mark.slow
def test_a_fresh_process_loads_old_names_and_imports_extras_only_on_use():
    pytest.importorskip("lineax")
    python(r"""
import pickle, sys
assert pickle.loads(b"cjsparse._ops.unary\ntanh\n.") is sys.modules["jsparse"].tanh
assert not {"lineax", "equinox", "optax"} & sys.modules.keys()
operator = pickle.loads(b"cjsparse.linalg._lineax\nSparseOperator\n.")
assert issubclass(operator, sys.modules["lineax"].AbstractLinearOperator)
""")


def test_the_source_of_public_functions_is_found():
    assert inspect.getsource(js.linalg.norm).startswith("def norm(")
    assert inspect.getsource(js.CSR.check).lstrip().startswith("def check(")
