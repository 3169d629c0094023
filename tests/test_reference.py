"""Every public function's docstring is a whole reference entry, and its result has a type."""

import inspect
import re
import typing

from tests.helpers import PUBLIC

FUNCTIONS = {name: x for name, x in PUBLIC.items() if inspect.isfunction(x)}
NEVER_RAISE = ["issparse", "show_config"]


def sections(function):
    _, *parts = re.split(r"^(\w+):$", inspect.getdoc(function), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def those_without(has, names=FUNCTIONS):
    return [name for name in names if not has(PUBLIC[name])]


def test_every_argument_is_described():
    def describes_all(f):
        described = re.findall(r"^  \**(\w+):", sections(f).get("Args", ""), re.MULTILINE)
        return described == list(inspect.signature(f).parameters)

    assert those_without(describes_all) == []


def test_every_result_is_described():
    def describes_result(f):
        has_result = inspect.signature(f).return_annotation not in (None, "None")
        return ("Returns" in sections(f)) == has_result

    assert those_without(describes_result) == []


def test_errors_are_described():
    assert those_without(lambda f: "Raises" in sections(f)) == NEVER_RAISE


def test_every_function_and_class_has_an_example():
    assert those_without(lambda x: ">>>" in sections(x).get("Examples", ""), PUBLIC) == []


def test_every_result_is_typed():
    def is_typed(f):
        variants = typing.get_overloads(f) or [f]
        return {inspect.signature(x).return_annotation for x in variants} - {typing.Any, "Any"}

    assert those_without(is_typed) == []
