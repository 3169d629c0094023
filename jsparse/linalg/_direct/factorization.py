"""`Factorization`, `factorize` and `slogdet`."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_ints, as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit_of_trees
from jsparse._core.convert import to_format
from jsparse._kernels.factor.diagnostics import sound_error
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, vary_together
from jsparse.linalg._arguments import Vectors, as_choice, as_compressed
from jsparse.linalg._direct.methods import DIRECT, method_name
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._direct.solver import Factors, Fault, Planned
from jsparse.linalg._direct.superlu import Triangles, by_superlu
from jsparse.linalg._operator import Whole
from jsparse.linalg._solve import Options, Solution, run, solve_columns

# The leaves of a factorisation, which are a stored format.
WITH_PLAN = ("matrix", "plan", "factors")
BY_SUPERLU = ("lower", "upper", "rows", "columns")


@batched_jit_of_trees
def _each(parts: Planned | Triangles, *arrays: jax.Array, step: str, **options: bool) -> jax.Array:
    """The method of `parts` that `step` names, for each member of a batch."""
    parts, *arrays = vary_together(parts, *arrays)
    return getattr(parts, step)(*arrays, **options)


@jax.tree_util.register_pytree_with_keys_class
class Factorization:
    """A factorised matrix, or a batch of them, from `factorize`. It is a pytree.

    Its leaves are `matrix`, `plan` and `factors`. But LU of one concrete matrix with no plan has
    `lower`, `upper`, `rows` and `columns`, for which `A[rows] = (lower @ upper)[:, columns]`.

    Examples:
      >>> F = js.linalg.factorize(js.diags([2., 4.]))
      >>> isinstance(F, js.linalg.Factorization), F.method, bool(F.ok)
      (True, 'lu', True)
    """

    matrix: SparseArray  # As CSR.
    plan: Plan
    factors: Factors
    format: str | None = None  # Of the matrix as it was given, if it is kept.
    lower: SparseArray
    upper: SparseArray
    rows: jax.Array
    columns: jax.Array

    def tree_flatten_with_keys(self) -> tuple[list[tuple[object, object]], str | None]:
        names = WITH_PLAN if self.format else BY_SUPERLU
        keys = map(jax.tree_util.GetAttrKey, names)
        return [(key, getattr(self, key.name)) for key in keys], self.format

    @classmethod
    def tree_unflatten(cls, format: str | None, parts: Iterable[object]) -> Self:
        self, names = cls(), WITH_PLAN if format else BY_SUPERLU
        vars(self).update(zip(names, parts, strict=True), format=format)
        return self

    @property
    def _parts(self) -> Planned | Triangles:
        if self.format:
            rtol = sound_error(self.factors.panels.dtype)
            return DIRECT[self.method](Whole(self.matrix), rtol, self.plan, self.factors)
        return Triangles(self.lower, self.upper, self.rows, self.columns)

    @property
    def method(self) -> str:
        """`"lu"` or `"cholesky"`."""
        return self.plan.kind if self.format else "lu"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the matrix, with its batch axes."""
        return (self.matrix if self.format else self.lower).shape

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the matrix, or the default float for integers."""
        return jnp.result_type(self.matrix.dtype, 1.0) if self.format else self.lower.dtype

    @property
    def ok(self) -> jax.Array:
        """False if the factorisation failed while it was traced. Its results are then NaN."""
        return self.factors.ok if self.format else self.lower.ok & self.upper.ok

    def _require_cholesky(self, op: str) -> None:
        if self.method != "cholesky":
            raise ValueError(f"{op}: factorize with method='cholesky', not {self.method!r}.")

    def __repr__(self) -> str:
        return f"Factorization({self.method!r}, shape={self.shape})"

    def solve(self, b: Vectors, *, transpose: bool = False) -> jax.Array:
        """Solve `A x = b` with these factors. It is differentiable in `b` and in the values of `A`.

        Args:
          b: A vector, or a matrix with a right-hand side in each column.
          transpose: Solve `A.T x = b` instead.

        Returns:
          `x`, of the shape of `b` with the batch axes of both, in their common float dtype.

        Raises:
          ValueError: `b` has the wrong number of rows.
          numpy.linalg.LinAlgError: The arguments are concrete, and the factorisation has failed, `b`
            is not finite, or `x` is inaccurate or does not fit its dtype. If they are traced, `x` is NaN.
        """
        op, transposed = "solve", bool(to_numpy(transpose))

        def solve(factorization: Factorization, b: jax.Array) -> Solution:
            parts = factorization._parts
            if isinstance(parts, Triangles):
                x = _each(parts, Batched(b, 2), step="solve", transposed=transposed)
                return Solution(x, lambda: "the solution overflows")
            return solve_columns(parts, b, transposed=transposed)

        return run(op, solve, self, b)[0]

    def slogdet(self) -> tuple[jax.Array, jax.Array]:
        """The sign of the determinant, and the logarithm of its size. LU's has one derivative."""
        sign, logabsdet = _each(self._parts, step="slogdet")
        return sign.astype(self.dtype), logabsdet.astype(jnp.finfo(self.dtype).dtype)

    def selected_inverse(self) -> SparseArray:
        """The entries of `A`'s inverse where `A` stores one, in `A`'s format and capacity.

        Raises:
          ValueError: The method is not `"cholesky"`.
        """
        self._require_cholesky("selected_inverse")
        values = _each(self._parts, step="inverse_at_slots").astype(self.dtype)
        return to_format(self.matrix.with_values(values), str(self.format))

    def sample(self, key: jax.Array, shape: Sequence[int] | int = ()) -> jax.Array:
        """Draw from the normal distribution `N(0, A^-1)`, which is circular if `A` is complex.

        Args:
          key: A JAX random key.
          shape: How many independent draws, as leading axes.

        Returns:
          An array of shape `(*shape, *batch, n)`, in `dtype`. It is NaN if `ok` is false.

        Raises:
          ValueError: The method is not `"cholesky"`, or a size in `shape` is negative.
        """
        self._require_cholesky("sample")
        shape = tuple(as_size("sample", "shape", n) for n in as_ints("sample", "shape", shape))
        draw_shape = self.shape[:-1]
        noise = jax.random.normal(key, (math.prod(shape), *draw_shape), self.factors.panels.dtype)
        columns = _each(self._parts, Batched(jnp.moveaxis(noise, 0, -1), 2), step="correlate")
        return jnp.moveaxis(columns, -1, 0).reshape(shape + draw_shape).astype(self.dtype)


jax.export.register_pytree_node_serialization(
    Factorization,
    serialized_name="jsparse.Factorization",
    serialize_auxdata=lambda format: (format or "").encode(),
    deserialize_auxdata=lambda data: data.decode() or None,
)


def _with_plan(
    op: str, A: SparseArray, method: str | None, plan: Plan | None, *tolerated: Fault
) -> Factorization:
    kind = as_choice(op, "method", method_name(method, plan), DIRECT)
    matrix = as_compressed(op, A)
    solver = kind.factorize(op, matrix, Options(matrix.dtype, plan))
    solver.raise_if_failed(op, *tolerated)
    return Factorization.tree_unflatten(A.format, [solver.A.entries, solver.plan, solver.factors])


def factorize(
    A: SparseArray, *, method: str | None = None, plan: Plan | None = None
) -> Factorization:
    """Factorise a square matrix once, for many solves and for its determinant.

    Args:
      A: A matrix, or a batch on one pattern. Its values may be traced, and with a plan its pattern too.
      method: `"lu"`, or `"cholesky"` for a Hermitian positive definite matrix, given whole. Its
        derivatives are those of a function of `(A + A^H) / 2`. By default, the plan's kind or `"lu"`.
      plan: From `analyze`. By default one is made, but one concrete matrix goes to SuperLU for `"lu"`.

    Returns:
      A `Factorization`, with `solve(b, *, transpose=False)` and `slogdet()`. For `"cholesky"` it also has
      `selected_inverse()`, the inverse's entries on `A`'s pattern, and `sample(key, shape=())`, which
      draws from `N(0, A^-1)`.

    Raises:
      numpy.linalg.LinAlgError: `A` is not square. Or it is concrete, and not finite, singular, not on
        the plan's pattern or, for `"cholesky"`, not Hermitian or not positive definite. If it is traced,
        `ok` is false and all results are NaN.
      TypeError: The pattern is traced, and there is no plan.
      ValueError: `method` is unknown, or is not the plan's kind.
      MemoryError: A plan is made, and its factor would not fit the device's memory.

    Examples:
      >>> lu = js.linalg.factorize(js.diags([2., 4.]))
      >>> jax.jit(lambda lu, b: lu.solve(b))(lu, jnp.array([6., 8.]))
      Array([3., 2.], dtype=float32)
      >>> js.linalg.factorize(js.diags([1., 4.]), method="cholesky").selected_inverse().values
      Array([1.  , 0.25], dtype=float32)
    """
    op = "factorize"
    if method in (None, "lu") and plan is None and is_concrete(A):
        matrix = as_compressed(op, A)
        if not matrix.batch_shape and (parts := by_superlu(op, matrix)):
            return Factorization.tree_unflatten(None, parts)
    return _with_plan(op, A, method, plan)


def slogdet(
    A: SparseArray, *, method: str | None = None, plan: Plan | None = None
) -> tuple[jax.Array, jax.Array]:
    """The sign of the determinant, and the logarithm of its size.

    The gradient takes about twice the time of the factorisation. `"lu"` has no second derivative.

    Args:
      A: A square matrix, or a batch on one pattern. With a plan, its pattern may be traced.
      method: `"lu"`, or `"cholesky"` for a Hermitian positive definite matrix, given whole. By default,
        the plan's kind or `"lu"`.
      plan: From `analyze`. By default one is made.

    Returns:
      `(sign, logabsdet)`, as from `jax.numpy.linalg.slogdet`. For `"lu"` they are 0 and `-inf` if a
      pivot is exactly zero.

    Raises:
      numpy.linalg.LinAlgError: As for `factorize`, but that `"lu"` takes a singular matrix.
      TypeError: The pattern is traced, and there is no plan.
      ValueError: `method` is unknown, or is not the plan's kind.
      MemoryError: A plan is made, and its factor would not fit the device's memory.

    Examples:
      >>> sign, logabsdet = js.linalg.slogdet(js.asarray([[0., 2.], [3., 1.]]))
      >>> (sign * jnp.exp(logabsdet)).round(4)
      Array(-6., dtype=float32)
    """
    return _with_plan("slogdet", A, method, plan, Fault.SINGULAR).slogdet()
