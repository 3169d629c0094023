"""A sparse matrix as a Lineax operator."""

from collections.abc import Iterable
from typing import NoReturn

import equinox
import jax
import lineax

from jsparse._core.array import SparseArray
from jsparse._ops.elementwise import unary
from jsparse._ops.indexing.diagonals import diagonal
from jsparse._ops.linear_algebra.matmul import matmul
from jsparse._ops.manipulation.transpose import transpose


class SparseOperator(lineax.AbstractLinearOperator):
    """What `as_operator` returns.

    Attributes:
      matrix: The matrix, as CSR or CSC.
      tags: What Lineax may assume about it.
    """

    __module__ = "jsparse._stored"
    matrix: SparseArray
    tags: frozenset[object] = equinox.field(static=True)
    # Lineax asks for shapes even when it has set the leaves to None.
    structure: jax.ShapeDtypeStruct = equinox.field(static=True)

    def __init__(self, matrix: SparseArray, tags: frozenset[object]) -> None:
        self.matrix, self.tags = matrix, tags
        self.structure = jax.ShapeDtypeStruct(matrix.shape, matrix.dtype)

    def __setstate__(self, fields: dict[str, Iterable[object]]) -> None:
        # Lineax compares its tags by identity, which a pickle loses.
        tags = frozenset(getattr(lineax, repr(tag), tag) for tag in fields["tags"])
        self.__dict__.update(fields, tags=tags)

    def mv(self, vector: jax.Array) -> jax.Array:
        return matmul(self.matrix, vector)

    def as_matrix(self) -> NoReturn:
        raise TypeError(
            "This solver of Lineax would make the sparse matrix dense. Pass solver=js.linalg.as_solver(), "
            "or an iterative one such as lineax.CG."
        )

    def transpose(self) -> "SparseOperator":
        return SparseOperator(transpose(self.matrix), lineax.transpose_tags(self.tags))

    def in_structure(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.structure.shape[1:], self.structure.dtype)

    def out_structure(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.structure.shape[:1], self.structure.dtype)


def _is_symmetric(operator: SparseOperator) -> bool:
    symmetric = {lineax.symmetric_tag, lineax.diagonal_tag}
    if operator.structure.dtype.kind != "c":  # A complex definite matrix is only Hermitian.
        symmetric |= {lineax.positive_semidefinite_tag, lineax.negative_semidefinite_tag}
    return bool(operator.tags & symmetric)


def _is_diagonal(operator: SparseOperator) -> bool:
    return lineax.diagonal_tag in operator.tags or operator.structure.shape == (1, 1)


# A tag implies what it does for `lineax.MatrixLinearOperator`.
_RULES = {
    lineax.linearise: lambda operator: operator,
    lineax.materialise: lambda operator: operator,
    lineax.conj: lambda operator: SparseOperator(unary.conj(operator.matrix), operator.tags),
    lineax.diagonal: lambda operator: diagonal(operator.matrix),
    lineax.tridiagonal: lambda operator: tuple(diagonal(operator.matrix, k) for k in (0, -1, 1)),
    lineax.is_symmetric: _is_symmetric,
    lineax.is_diagonal: _is_diagonal,
    lineax.is_tridiagonal: lambda x: bool(x.tags & {lineax.tridiagonal_tag, lineax.diagonal_tag}),
}
_TAGS = {
    lineax.has_unit_diagonal: lineax.unit_diagonal_tag,
    lineax.is_lower_triangular: lineax.lower_triangular_tag,
    lineax.is_upper_triangular: lineax.upper_triangular_tag,
    lineax.is_positive_semidefinite: lineax.positive_semidefinite_tag,
    lineax.is_negative_semidefinite: lineax.negative_semidefinite_tag,
}

for _question, _rule in _RULES.items():
    _question.register(SparseOperator, _rule)
for _question, _tag in _TAGS.items():
    _question.register(SparseOperator, lambda operator, tag=_tag: tag in operator.tags)
