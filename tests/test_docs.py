"""The examples in the README and the manual run, and every public name has one."""

import inspect
import pathlib
import re

import jax
import jax.numpy as jnp
import pytest

import jsparse as js

ROOT = pathlib.Path(__file__).parents[1]
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [page for page, examples in EXAMPLES.items() if examples])
def test_examples(page, tmp_path):
    code = "\n".join(EXAMPLES[page])
    assert "assert " in code
    exec(compile(code, page, "exec"), {"jax": jax, "jnp": jnp, "js": js, "folder": tmp_path})


def test_every_public_name_has_an_example():
    public = [getattr(js, name) for name in js.__all__]
    public += [getattr(m, name) for m in public if inspect.ismodule(m) for name in m.__all__]
    assert [x for x in public if not inspect.ismodule(x) and ">>>" not in x.__doc__] == []
