"""`as_operator` against Lineax's own operator for a matrix."""

import jax.numpy as jnp
import pytest

import jsparse as js

lineax = pytest.importorskip("lineax")

TAGS = [getattr(lineax, name) for name in dir(lineax) if name.endswith("_tag")]
QUESTIONS = [getattr(lineax, name) for name in dir(lineax) if name.startswith(("is_", "has_"))]


@pytest.mark.parametrize(("size", "dtype"), [(1, "float32"), (3, "float32"), (3, "complex64")])
def test_tags_imply_what_they_do_in_lineax(size, dtype):
    A = js.eye(size, dtype=dtype, format="csr")
    assert lineax.diagonal_tag in TAGS and lineax.is_tridiagonal in QUESTIONS
    for tags in [(), *TAGS]:
        ours = js.linalg.as_operator(A, tags=tags)
        theirs = lineax.MatrixLinearOperator(jnp.eye(size, dtype=dtype), tags)
        for question in QUESTIONS:
            assert question(ours) == question(theirs), (question.__name__, tags)
