"""`preconditioner`, and the table of its kinds."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from jsparse._core.arguments import as_dense
from jsparse._core.batching import Batchable, Batched, batched_jit, batched_jit_of_trees
from jsparse._core.formats import BSR
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._kernels.runtime.pytrees import exportable, static
from jsparse._kernels.vectors.dense import Linear
from jsparse._ops.linear_algebra.prepared import unprepared
from jsparse.linalg._arguments import MatrixLike, as_choice, as_matrix, rows_of, widened
from jsparse.linalg._errors import raise_unless
from jsparse.linalg._operator import Function, Matrix, Operator, Whole
from jsparse.linalg._precondition import chebyshev, incomplete, jacobi, multigrid

_SetUp = Callable[..., tuple[object, jax.Array]]  # From a `Matrix` to its parts, and `ok`.


class _Kind(NamedTuple):
    set_up: _SetUp
    apply: Callable[..., jax.Array]  # From those parts and a residual, for one member of a batch.
    needs_whole: bool = False
    cause: str = "the entries of A overflow"


_KINDS = {
    "jacobi": _Kind(jacobi.set_up, jacobi.apply),
    "block_jacobi": _Kind(
        incomplete.set_up_blocks,
        incomplete.apply_blocks,
        cause="a pivot of a diagonal block of A is zero. Reorder its rows, or use 'jacobi'",
    ),
    "chebyshev": _Kind(chebyshev.set_up, chebyshev.apply),
    "ichol": _Kind(
        functools.partial(incomplete.set_up, definite=True),
        incomplete.apply,
        needs_whole=True,
        cause="A is not Hermitian positive definite. Use 'ilu'",
    ),
    "ilu": _Kind(
        functools.partial(incomplete.set_up, definite=False),
        incomplete.apply,
        needs_whole=True,
        cause="a pivot of A is zero. Reorder its rows, or use js.linalg.factorize",
    ),
    "amg": _Kind(multigrid.set_up, multigrid.cycle, needs_whole=True),
}


@exportable
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Preconditioner(Batchable):
    """A linear map from a residual to a correction, from `preconditioner`. It is a pytree.

    Attributes:
      ok: False if making it failed while it was traced. Its corrections are then NaN.
      kind: As given to `preconditioner`, but `"ilu"` for the `"block_jacobi"` of a plain matrix.
      size: The rows of the matrix.

    Examples:
      >>> P = js.linalg.preconditioner(js.diags([2., 4.]), "jacobi")
      >>> isinstance(P, js.linalg.Preconditioner), P(jnp.ones(2)).tolist()
      (True, [0.5, 0.25])
    """

    parts: Any  # A pytree, which the kind chooses.
    ok: jax.Array
    kind: str = static()
    size: int = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The batch axes of the matrix."""
        return self.ok.shape

    def __repr__(self) -> str:
        return f"Preconditioner({self.kind!r}, size={self.size})"

    def __call__(self, residual: jax.Array | ArrayLike) -> jax.Array:
        """Apply the approximate inverse.

        Args:
          residual: A vector, or a matrix with one in each column.

        Returns:
          The correction, of the shape of `residual` with the batch axes of both.

        Raises:
          ValueError: `residual` does not have `size` rows.
        """
        r = as_dense("preconditioner", "the residual", residual)
        if r.ndim == 0 or rows_of(r.shape) != self.size:
            raise ValueError(f"The preconditioner is for {self.size} rows, not shape {r.shape}.")
        return _apply(self, Batched(r, 2))

    def with_matrix(self, A: MatrixLike) -> "Preconditioner":
        """A preconditioner of this kind for new values. Unlike making `"amg"` anew, it works under `jit`.

        `"amg"` keeps its aggregates, its interpolation and all its patterns, and computes each level's
        matrix and smoother from `A`. So the result has the same structure, and can be a loop's carry.

        Args:
          A: A matrix of the same size, or a batch. `"amg"` reads it at the entries of the first one.

        Returns:
          A `Preconditioner`, with no derivative in `A`.

        Raises:
          ValueError: `A` has another size.
          numpy.linalg.LinAlgError: As for `preconditioner`.

        Examples:
          >>> P = js.linalg.preconditioner(js.eye(2), "jacobi")
          >>> P.with_matrix(js.diags([2., 4.]))(jnp.ones(2)).tolist()
          [0.5, 0.25]
        """
        op = "with_matrix"
        matrix = as_matrix(op, A, square=True)
        if matrix.shape[-1] != self.size:
            raise ValueError(
                f"{op}: the preconditioner is for {self.size} rows, got shape {matrix.shape}."
            )
        return _make(
            op,
            matrix,
            self.kind,
            functools.partial(_with_hierarchy, self) if self.kind == "amg" else None,
        )


@batched_jit_of_trees
def _with_hierarchy(P: Preconditioner, A: Whole) -> tuple[object, jax.Array]:
    return multigrid.with_matrix(P.parts, A.entries)


@batched_jit
def _apply(P: Preconditioner, r: jax.Array) -> jax.Array:
    dtype = jnp.result_type(r, *(x for x in jax.tree.leaves(P.parts) if x.dtype.kind in "fc"))
    return _KINDS[P.kind].apply(widened(P.parts, dtype), r.astype(dtype))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _Preconditioning(Function):
    f: Preconditioner

    def for_loop(self, transposed: bool = False) -> Self:
        def is_smoother(part: object) -> bool:
            return isinstance(part, chebyshev.Smoother)

        laid_out = jax.tree.map(
            lambda part: part.for_loop(transposed) if is_smoother(part) else part,
            self.f,
            is_leaf=is_smoother,
        )
        return dataclasses.replace(self, f=laid_out)


def _make(op: str, A: Matrix, name: str, set_up: _SetUp | None = None) -> Preconditioner:
    """`set_up` takes the place of the kind's own."""
    if name == "block_jacobi" and isinstance(A, Whole):
        name = "ilu"
    kind = as_choice(op, "a preconditioner's kind", name, _KINDS)
    if kind.needs_whole and not isinstance(A, Whole):
        others = ", ".join(repr(other) for other in _KINDS if not _KINDS[other].needs_whole)
        raise TypeError(f"{op}: {name!r} needs the whole matrix. Use one of {others}.")
    A = widened(jax.tree.map(without_tangent, A), A.dtype)
    parts, ok = (set_up or kind.set_up)(A)
    raise_unless(op, ok, A, lambda: kind.cause)
    return Preconditioner(parts, ok, name, A.shape[-1])


def as_preconditioner(
    op: str, A: Operator, given: str | Linear | None, definite: bool = False
) -> Operator | None:
    """A user's `preconditioner`, made `definite` if it can be."""
    if isinstance(given, str):
        if not isinstance(A, Matrix):
            raise TypeError(f"{op}: preconditioner={given!r} needs a matrix, but A is a function.")
        given = _make(op, A, given)
    if isinstance(given, Preconditioner):
        if definite and given.kind == "jacobi":
            given = dataclasses.replace(given, parts=abs(given.parts).astype(given.parts.dtype))
        return _Preconditioning.like(A, given)
    if given is not None and not callable(given):
        raise ValueError(
            f"{op}: preconditioner must be a kind such as 'jacobi', or a function, got {given!r}."
        )
    return None if given is None else Function.like(A, jax.tree_util.Partial(given))


def preconditioner(
    A: MatrixLike, kind: str, *, near_null_space: jax.typing.ArrayLike | None = None
) -> Preconditioner:
    """An approximate inverse of `A`, for `solve` and `eigsh`. It still serves as the values drift.

    Args:
      A: A square matrix, or a batch of them. The first three kinds also take a `ShardedCSR`.
      kind: `"jacobi"` divides by the diagonal. `"block_jacobi"` is `"ilu"` of each device's diagonal
        block, of which a plain matrix has one. `"chebyshev"` is a polynomial for a positive definite
        matrix. `"ichol"` and `"ilu"` are Cholesky and LU with no fill. `"amg"` is a cycle of
        smoothed-aggregation multigrid. It needs the extra `amg`, and one concrete matrix. It
        keeps the unknowns of a `BSR`'s square block together.
      near_null_space: For `"amg"`, columns that `A` nearly annihilates, such as a body's rigid motions.

    Returns:
      A pytree that maps a residual to a correction when called. It has no derivative in `A`.

    Raises:
      numpy.linalg.LinAlgError: `A` is not square. Or it is concrete, and not finite, or found not to be
        positive definite by `"ichol"`, or gives `"ilu"` a pivot of zero. If it is traced, `ok` is false
        and corrections are NaN.
      ValueError: `kind` is unknown, or `near_null_space` does not suit it or `A`.
      TypeError: The kind does not take a `ShardedCSR`, or `"amg"` is given a batch or a traced matrix.
      ImportError: `"amg"` is asked for without the extra `amg`.

    Examples:
      >>> A = js.diags([-1., 2., -1.], [-1, 0, 1], shape=(3, 3))
      >>> P = js.linalg.preconditioner(A, "ichol")
      >>> js.linalg.solve(A, jnp.ones(3), method="cg", preconditioner=P).round(4)
      Array([1.5, 2. , 1.5], dtype=float32)
    """
    op = "preconditioner"
    matrix = as_matrix(op, A, square=True)
    if kind != "amg":
        if near_null_space is not None:
            raise ValueError(f"{op}: near_null_space is for 'amg', not {kind!r}.")
        return _make(op, matrix, kind)
    source = unprepared(A)
    height, width = source.blocksize if isinstance(source, BSR) else (1, 1)
    blocksize = height if height == width else 1
    set_up = functools.partial(
        multigrid.set_up, near_null_space=near_null_space, blocksize=blocksize
    )
    return _make(op, matrix, kind, set_up)
