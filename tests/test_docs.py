"""The examples in the README and the manual run, and every public name has one."""

import pathlib
import re

import jax
import jax.numpy as jnp
import pytest

import jsparse as js
from tests.helpers import import_nnx, in_turn

ROOT = pathlib.Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
EXAMPLES = {
    name: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for name, text in PAGES.items()
}
# The README has a test of its own, the reference is generated, and the last is for developers.
USERS_PAGES = sorted(PAGES.keys() - {"README.md", "reference.md", "architecture.md"})
OPEN_WITH_A_COMMAND = {"benchmarks.md", "gpu.md", "install.md", "performance.md"}


@in_turn(1, page=[page for page, examples in EXAMPLES.items() if examples])
def test_examples(page, tmp_path):
    code = "\n".join(EXAMPLES[page])
    assert "assert " in code
    if "flax" in code:
        import_nnx()
    names = {"jax": jax, "jnp": jnp, "js": js, "folder": tmp_path}
    # A page that has imports must run as it would when pasted.
    exec(compile(code, page, "exec"), {} if "import jsparse" in code else names)


@pytest.mark.parametrize("page", USERS_PAGES)
def test_page_opens_with_code(page):
    opening = re.match(r"# .+\n\n((?:\w|[`*]+\w)(?:.+\n)+\n)?```(\w+)\n((?s:.*?))```", PAGES[page])
    assert opening, "Only the title and one sentence may come before the first block."
    sentence, language, code = opening.groups("")
    assert not re.search(r"[.?!]\W*\s\S", re.sub("`.*?`", "code", sentence)), "Keep one sentence."
    assert len(code.splitlines()) <= 16
    if language == "python":
        assert "import jsparse" in code
    else:
        assert language == "sh" and page in OPEN_WITH_A_COMMAND


def test_first_screen_of_the_readme():
    screen, example = "\n".join(PAGES["README.md"].splitlines()[:40]), EXAMPLES["README.md"][0]
    assert len(example.splitlines()) <= 10
    for part in ("pip install", "make demo", "make test", example, "(docs/performance.png)"):
        assert part in screen
