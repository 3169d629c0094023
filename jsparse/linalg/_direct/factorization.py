"""`Factorization`, `factorize` and `slogdet`."""

import math
from collections.abc import Iterable, Sequence
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_ints, as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit, batched_jit_of_trees
from jsparse._core.convert import to_format
from jsparse._kernels.factor.diagnostics import Fault, sound_error
from jsparse._kernels.pivoting.factors import Layout
from jsparse._kernels.pivoting.on_host import MOST_ROWS_FOR_INERTIA
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, vary_together
from jsparse._ops.linear_algebra.prepared import Prepared, unprepared
from jsparse.linalg._arguments import Vectors, as_choice, as_compressed
from jsparse.linalg._direct.lu import StaticLU
from jsparse.linalg._direct.methods import DIRECT, method_name
from jsparse.linalg._direct.pivoted import as_decomposition
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._direct.solver import Factors, Planned
from jsparse.linalg._direct.triangles import Triangles, find_triangles
from jsparse.linalg._errors import fail, if_concrete
from jsparse.linalg._operator import Whole
from jsparse.linalg._solve import Options, Solution, run, solve_columns

# The leaves of a factorisation, which are a stored format.
WITH_PLAN = ("matrix", "plan", "factors")
AS_TRIANGLES = ("lower", "upper", "rows", "columns")


def _names_of_leaves(format: str | None) -> tuple[str, ...]:
    return WITH_PLAN if format else AS_TRIANGLES


@batched_jit_of_trees
def _each(parts: Planned | Triangles, *arrays: jax.Array, step: str, **options: bool) -> jax.Array:
    """The method of `parts` that `step` names, for each member of a batch."""
    parts, *arrays = vary_together(parts, *arrays)
    return getattr(parts, step)(*arrays, **options)


@batched_jit
def _was_replanned(factors: Factors) -> jax.Array:
    return jnp.asarray(as_decomposition(factors).header.replanned) > 0


@batched_jit
def _is_kept(factors: Factors) -> jax.Array:
    layout = as_decomposition(factors).header.layout
    return factors.ok & (layout != Layout.NONE) & jnp.isfinite(jnp.asarray(factors.error))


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

    def tree_flatten(self) -> tuple[list[object], str | None]:
        return [getattr(self, name) for name in _names_of_leaves(self.format)], self.format

    def tree_flatten_with_keys(self) -> tuple[list[tuple[object, object]], str | None]:
        keys = map(jax.tree_util.GetAttrKey, _names_of_leaves(self.format))
        return [(key, getattr(self, key.name)) for key in keys], self.format

    @classmethod
    def tree_unflatten(cls, format: str | None, parts: Iterable[object]) -> Self:
        self = cls()
        vars(self).update(zip(_names_of_leaves(format), parts, strict=True), format=format)
        return self

    @property
    def _parts(self) -> Planned | Triangles:
        if self.format:
            rtol = sound_error(self._factor_dtype)
            return DIRECT[self.method](Whole(self.matrix), rtol, self.plan, self.factors)
        return Triangles(self.lower, self.upper, self.rows, self.columns)

    @property
    def _factor_dtype(self) -> np.dtype:
        """The one that the factors were made for. A solve may have widened the matrix since."""
        return (self.factors.panels if self.factors.sign is None else self.factors.sign).dtype

    @property
    def method(self) -> str:
        """`"lu"`, `"ldl"` or `"cholesky"`."""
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
        """False if it failed while it was traced, or if `"ldl"` found the matrix singular."""
        return self.factors.ok if self.format else self.lower.ok & self.upper.ok

    @property
    def replanned(self) -> jax.Array:
        """Whether the plan did not suit these values, so that they took a second factorisation.

        If that happens often, analyse a more typical matrix.
        """
        if not self.format or self.method == "cholesky":
            return jnp.zeros(self.shape[:-2], bool)
        return _was_replanned(self.factors)

    @property
    def kept(self) -> jax.Array:
        """False if there are no factors to reuse: they failed, or pivoting made them too large for the plan.

        In the second case all results are right, but each solve factorises again.
        """
        if not self.format or self.method == "cholesky":
            return self.ok
        return _is_kept(self.factors)

    def _require(self, op: str, *methods: str) -> None:
        if self.method not in methods:
            wanted = " or ".join(map(repr, methods))
            raise ValueError(f"{op}: factorize with method={wanted}, not {self.method!r}.")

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
        """The sign of the determinant, and the logarithm of its size."""
        sign, logabsdet = _each(self._parts, step="slogdet")
        return sign.astype(self.dtype), logabsdet.astype(jnp.finfo(self.dtype).dtype)

    def condition(self) -> jax.Array:
        """An estimate of the condition number in the 1-norm, from a few solves. It has no derivative.

        Returns:
          A real number for each member of a batch. It is never too large but for rounding, and seldom
          below a third of the truth. It is infinite for a singular matrix, and NaN for other failures.

        Examples:
          >>> js.linalg.factorize(js.diags([2., 8.])).condition()
          Array(4., dtype=float32)
        """
        return _each(jax.lax.stop_gradient(self._parts), step="condition")

    def inertia(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """How many eigenvalues are positive, negative and zero.

        Returns:
          Three int32 counts for each member of a batch. Only a singular matrix has zeros: the eigenvalues
          whose sign its entries' rounding could change. After any other failure each count is -1.

        Raises:
          ValueError: The method is not `"ldl"`.
          numpy.linalg.LinAlgError: The factorisation is concrete, and the counts are not known.

        Examples:
          >>> F = js.linalg.factorize(js.asarray([[0., 2., 0.], [2., 0., 0.], [0., 0., 5.]]), method="ldl")
          >>> [int(count) for count in F.inertia()]
          [2, 1, 0]
        """
        op = "inertia"
        self._require(op, "ldl")
        parts = self._parts
        counts = _each(parts, step="inertia")
        if (known := if_concrete(counts)) is not None and (to_numpy(known) < 0).any():
            cast(Planned, parts).raise_if_failed(op, Fault.SINGULAR)
            fail(
                op,
                "the plan's pivots do not suit A, and other pivots fill in too much or, without the "
                f"C++, serve only up to {MOST_ROWS_FOR_INERTIA} rows. Analyse a more typical matrix",
            )
        return counts[..., 0], counts[..., 1], counts[..., 2]

    def selected_inverse(self) -> SparseArray:
        """The entries of `A`'s inverse where `A` stores one, in `A`'s format and capacity.

        Raises:
          ValueError: The method is not `"cholesky"` or `"ldl"`.
          numpy.linalg.LinAlgError: The factorisation is concrete, and `"ldl"` found the matrix singular.
        """
        op = "selected_inverse"
        self._require(op, "cholesky", "ldl")
        if self.method == "ldl":
            cast(Planned, self._parts).raise_if_failed(op)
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
        self._require("sample", "cholesky")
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
    op: str, A: SparseArray, kind: type[Planned], plan: Plan | None, *tolerated: Fault
) -> Factorization:
    matrix = to_format(as_compressed(op, A), "csr")
    solver = kind.factorize(op, matrix, Options(matrix.dtype, plan))
    solver.raise_if_failed(op, *tolerated)
    return Factorization.tree_unflatten(A.format, [solver.A.entries, solver.plan, solver.factors])


def factorize(
    A: SparseArray | Prepared,
    *,
    method: str | None = None,
    plan: Plan | None = None,
    static_pivots: bool = False,
) -> Factorization:
    """Factorise a square matrix once, for many solves and for its determinant.

    Args:
      A: A matrix, or a batch on one pattern. Its values may be traced, and with a plan its pattern too.
      method: `"lu"`; `"ldl"` for a Hermitian matrix; or `"cholesky"` for one that is positive definite too.
        These two take the whole matrix, and their derivatives are those of a function of `(A + A^H) / 2`.
        By default, the plan's kind or `"lu"`.
      plan: From `analyze`. By default one is made, but LU of one concrete matrix needs none.
      static_pivots: For `"lu"`, keep only factors on the plan's own pivots, in `A`'s precision. They are
        smaller and serve on any device, but if they do not suit `A`, each solve factorises again.

    Returns:
      A `Factorization`, with `solve(b, *, transpose=False)`, `slogdet()` and `condition()`. `"ldl"` and
      `"cholesky"` add `selected_inverse()`, the inverse's entries on `A`'s pattern. `"ldl"` adds `inertia()`,
      and `"cholesky"` adds `sample(key, shape=())`, which draws from `N(0, A^-1)`.

    Raises:
      numpy.linalg.LinAlgError: `A` is not square. Or it is concrete, and not finite, singular, not on the
        plan's pattern, or not of the kind that `method` needs. If it is traced, `ok` is false and all
        results are NaN. `"ldl"` takes a singular matrix for its inertia, but `ok` is then false.
      TypeError: The pattern is traced, and there is no plan.
      ValueError: `method` is unknown or is not the plan's kind, or has no `static_pivots`.
      MemoryError: A plan is made, and its factor would not fit the device's memory.

    Examples:
      >>> lu = js.linalg.factorize(js.diags([2., 4.]))
      >>> jax.jit(lambda lu, b: lu.solve(b))(lu, jnp.array([6., 8.]))
      Array([3., 2.], dtype=float32)
      >>> js.linalg.factorize(js.diags([1., 4.]), method="cholesky").selected_inverse().values
      Array([1.  , 0.25], dtype=float32)
    """
    op, A = "factorize", unprepared(A)
    kind = as_choice(op, "method", method_name(method, plan), DIRECT)
    if static_pivots:
        if kind.kind != "lu":
            raise ValueError(f"{op}: static_pivots is for method='lu', not {kind.kind!r}.")
        return _with_plan(op, A, StaticLU, plan)
    if kind.kind == "lu" and plan is None and is_concrete(A):
        matrix = to_format(as_compressed(op, A), "csr")
        if not matrix.batch_shape and (parts := find_triangles(op, matrix)):
            return Factorization.tree_unflatten(None, parts)
    return _with_plan(op, A, kind, plan, *([Fault.SINGULAR] if kind.kind == "ldl" else []))


def slogdet(
    A: SparseArray | Prepared, *, method: str | None = None, plan: Plan | None = None
) -> tuple[jax.Array, jax.Array]:
    """The sign of the determinant, and the logarithm of its size.

    It has derivatives of any order. The gradient takes about twice the time of the factorisation.

    Args:
      A: A square matrix, or a batch on one pattern. With a plan, its pattern may be traced.
      method: As for `factorize`.
      plan: From `analyze`. By default one is made.

    Returns:
      `(sign, logabsdet)`, as from `jax.numpy.linalg.slogdet`. For `"lu"` and `"ldl"` they are 0 and
      `-inf` if a pivot is exactly zero.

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
    op = "slogdet"
    kind = as_choice(op, "method", method_name(method, plan), DIRECT)
    return _with_plan(op, unprepared(A), kind, plan, Fault.SINGULAR).slogdet()
