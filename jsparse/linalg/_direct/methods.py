"""The table of direct methods, and `analyze`."""

from numpy.typing import ArrayLike

from jsparse._core.array import SparseArray
from jsparse._core.convert import to_format
from jsparse._ops.linear_algebra.prepared import Prepared
from jsparse.linalg._arguments import as_choice, as_compressed
from jsparse.linalg._direct.augmented import make_lstsq_plan
from jsparse.linalg._direct.cholesky import Cholesky
from jsparse.linalg._direct.ldl import LDL
from jsparse.linalg._direct.lu import LU
from jsparse.linalg._direct.plan import Plan, make_plan
from jsparse.linalg._direct.solver import Planned

DIRECT: dict[str, type[Planned]] = {method.kind: method for method in (LU, Cholesky, LDL)}


def method_name(method: str | None, plan: Plan | None, default: str = "lu") -> str:
    """A plan implies its method."""
    return getattr(plan, "kind", default) if method is None else method


def analyze(
    A: SparseArray | Prepared, *, kind: str = "cholesky", ordering: ArrayLike = "auto"
) -> Plan:
    """Plan the factorisation of all matrices that store the entries which `A` stores.

    Args:
      A: A square matrix with a concrete pattern, or a batch that shares one. But for `"cholesky"`,
        concrete values help to choose the pivots, so give typical ones.
      kind: `"cholesky"`, `"ldl"` or `"lu"`. Or `"lstsq"`, for `lstsq` of a matrix of any shape.
      ordering: `"amd"`, `"nested_dissection"` (with the extra `metis`), `"natural"` or a permutation.
        `"auto"` is AMD, but for a costly factor the better of the first two if METIS is installed.

    Returns:
      A pytree for the argument `plan` of `factorize`, `solve`, `slogdet` and `lstsq`. It has the ordering
      as `permutation`, and the count of the factor's entries as `nnz`.

    Raises:
      TypeError: The pattern is traced.
      ValueError: `kind` is unknown, or `ordering` is neither a known name nor a permutation.
      numpy.linalg.LinAlgError: `A` is not square.
      ImportError: `"nested_dissection"` is asked for without the extra `metis`.
      MemoryError: The factor would not fit the device's memory, or has 2^31 entries or more.

    Examples:
      >>> A = js.diags([-1., 2., -1.], [-1, 0, 1], shape=(3, 3))
      >>> plan = js.linalg.analyze(A)
      >>> plan.nnz
      5
      >>> solve = jax.jit(lambda A, b: js.linalg.solve(A, b, plan=plan))
      >>> solve(A / 2, jnp.ones(3)).round(4)
      Array([3., 4., 3.], dtype=float32)
    """
    op = "analyze"
    as_choice(op, "kind", kind, dict.fromkeys([*DIRECT, "lstsq"]))
    if kind == "lstsq":
        return make_lstsq_plan(op, as_compressed(op, A, square=False), ordering)
    return make_plan(op, to_format(as_compressed(op, A), "csr"), kind, ordering)
