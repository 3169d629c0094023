"""A hook for MkDocs, which lists the public names in the reference, group by group."""

import inspect

import jsparse as js

# The start of the modules in which each group of `jsparse`'s own names is defined.
GROUPS = {
    "Arrays": ("jsparse._core",),
    "Creation": ("jsparse._ops.creation",),
    "Manipulation": ("jsparse._ops.manipulation",),
    "Indexing": ("jsparse._ops.indexing",),
    "Elementwise": ("jsparse._ops.elementwise",),
    "Reductions": ("jsparse._ops.reductions",),
    "Products": ("jsparse._ops.linear_algebra",),
    "Searching and logic": ("jsparse._ops.searching", "jsparse._ops.logic"),
    "Transforms": ("jsparse._transforms",),
    "Display": ("jsparse._display", "jsparse._kernels"),
}
# What functions return, and users do not import.
RESULTS = [
    "jsparse._ops.indexing.at.At",
    "jsparse.linalg._eigen.svd.PrincipalComponents",
    "jsparse.nn._neighbors.Neighbors",
]
_BY_NAME_ALONE = "    options: {show_root_full_path: false, merge_init_into_class: false, inherited_members: true}"


def _group_of(member):
    if inspect.isclass(member):
        return "Arrays"
    source = inspect.unwrap(member).__globals__["__name__"]  # Its `__module__` is the public one.
    return next(title for title, starts in GROUPS.items() if source.startswith(starts))


def _section(title, module, names):
    names = sorted(names, key=lambda name: (name != "SparseArray", name))
    paths = {name: f"{module.__name__}.{name}" for name in names}
    links = ", ".join(f"[`{name}`][{path}]" for name, path in paths.items())
    return "\n\n".join([f"## {title}", links, *(f"::: {path}" for path in paths.values())])


def on_page_markdown(markdown, **_):
    public = {name: getattr(js, name) for name in js.__all__}
    modules = [public.pop(name) for name in js.__all__ if inspect.ismodule(public[name])]
    sections = [
        _section(title, js, [name for name, x in public.items() if _group_of(x) == title])
        for title in GROUPS
    ]
    sections += [_section(module.__name__, module, module.__all__) for module in modules]
    sections += ["## Returned objects", *(f"::: {path}\n{_BY_NAME_ALONE}" for path in RESULTS)]
    return markdown.replace("<!-- every public name -->", "\n\n".join(sections))
