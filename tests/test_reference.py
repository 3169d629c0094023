"""Every public function's docstring is a whole reference entry, and its result has a type."""

import inspect
import re
import typing

import pytest

import jsparse as js

MODULES = [js, *(x for x in map(vars(js).get, js.__all__) if inspect.ismodule(x))]
FUNCTIONS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if inspect.isfunction(getattr(module, name))
}
NEVER_RAISE = {"jsparse.issparse", "jsparse.show_config"}


def sections(function):
    _, *parts = re.split(r"^(\w+):$", inspect.getdoc(function), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring(name):
    found, signature = sections(FUNCTIONS[name]), inspect.signature(FUNCTIONS[name])
    described = re.findall(r"^  \**(\w+):", found.get("Args", ""), re.MULTILINE)
    assert described == list(signature.parameters)
    assert ("Returns" in found) == (signature.return_annotation not in (None, "None"))
    assert "Raises" in found or name in NEVER_RAISE
    assert ">>>" in found["Examples"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_result_is_typed(name):
    variants = typing.get_overloads(FUNCTIONS[name]) or [FUNCTIONS[name]]
    results = {inspect.signature(variant).return_annotation for variant in variants}
    assert results - {typing.Any, "Any"}
