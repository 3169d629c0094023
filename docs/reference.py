"""Gives the reference what the source does not show: generated functions and late-bound methods."""

import inspect

import griffe

import jsparse as js


def _describe(member, runtime):
    if text := inspect.getdoc(runtime):
        # A method shares its function's text, where `self` has another name.
        options = {
            "warn_missing_types": False,
            "warn_unknown_params": False,
            "returns_multiple_items": False,
            "returns_named_value": False,
        }
        member.docstring = griffe.Docstring(
            text, parent=member, parser="google", parser_options=options
        )
    return member


def _function(name, runtime):
    """`runtime` with its real parameters. Its annotations would name private types."""
    parameters = [
        griffe.Parameter(
            p.name,
            kind=griffe.ParameterKind[p.kind.name.lower()],
            default=None if p.default is p.empty else repr(p.default),
        )
        for p in inspect.signature(runtime).parameters.values()
    ]
    return griffe.Function(name, parameters=griffe.Parameters(*parameters))


class RuntimeNames(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        # These say nothing that the docstring does not say better.
        vague = ("Any", "S", "T")
        for parameter in func.parameters:
            if str(parameter.annotation) in vague:
                parameter.annotation = None
        if str(func.returns) in vague:
            func.returns = None

    def on_attribute_instance(self, *, attr, **_):
        if attr.parent.path == "jsparse._ops.elementwise.unary" and attr.name in js.__all__:
            runtime = getattr(js, attr.name)
            attr.parent.set_member(attr.name, _describe(_function(attr.name, runtime), runtime))

    def on_class_members(self, *, cls, **_):
        if cls.path != "jsparse._core.array.SparseArray":
            return
        for name in vars(js._methods.Methods):
            if name.startswith("_"):
                continue
            runtime = getattr(js.SparseArray, name)
            if isinstance(runtime, property):
                member = griffe.Attribute(name)
                member.labels.add("property")
            else:
                member = _function(name, runtime)
                next(iter(member.parameters)).name = "self"
            cls.set_member(name, _describe(member, runtime))
