"""`analyze`, which does the part of a factorisation that depends on the pattern alone."""

import dataclasses
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import INT32_MAX
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batchable
from jsparse._core.convert import to_format
from jsparse._kernels.factor import analysis
from jsparse._kernels.factor.superlu import parity
from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, run_now, without_tangent
from jsparse._kernels.runtime.pytrees import exportable, static
from jsparse._kernels.runtime.segments import scatter, take
from jsparse.linalg._ordering import analyze_in_order, match_rows
from jsparse.linalg._system import as_square, working_dtype

# How many triangular factors each kind stores.
_TRIANGLES = {"cholesky": 1, "lu": 2}


@exportable
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Plan(Batchable):
    """How to factorise the matrices of one pattern. Jitted code can take it or close over it.

    Attributes:
      kind: `"cholesky"` or `"lu"`.
      permutation: The ordering `p` of the unknowns. Cholesky factorises `A[p][:, p]`.
      nnz: The entries of the factor, or of both factors with the diagonal once.
    """

    permutation: jax.Array
    # The factors are of `A[row_order][:, column_order]`, which fills in as `permutation` does.
    row_order: jax.Array
    column_order: jax.Array
    sign: jax.Array  # What those orders multiply the determinant by.
    indptr: jax.Array
    indices: jax.Array
    slots: jax.Array  # Of the tree's entries and, in a second row, of their transposes, or -1.
    tree: Supernodes
    kind: str = static()
    nnz: int = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of plans that have been stacked, or `()`."""
        return self.sign.shape

    def __repr__(self) -> str:
        return f"Plan({self.kind!r}, nnz={self.nnz})"

    def _fits(self, A: SparseArray) -> jax.Array:
        """Under `batched_jit`, whether a CSR matrix has this pattern."""
        indptr, indices = A._index_leaves
        if len(indices) < len(self.indices):
            return jnp.bool_(False)
        pairs = [(indptr, self.indptr), (indices[: len(self.indices)], self.indices)]
        return jnp.stack([(x == y.astype(x.dtype)).all() for x, y in pairs]).all()

    def _entries(self, A: SparseArray) -> jax.Array:
        """The values of `A` at `slots`, in a dtype to factorise in."""
        return take(A.values, self.slots).astype(working_dtype(A.dtype))

    def _at_slots(self, entries: jax.Array, capacity: int) -> jax.Array:
        """The inverse of `_entries`."""
        off_diagonal = jnp.where(self.slots[1] == self.slots[0], -1, self.slots[1])
        values = scatter(jnp.zeros(capacity, entries.dtype), self.slots[0], entries[0], "add")
        return scatter(values, off_diagonal, entries[1], "add")


def as_rows(op: str, A: Any) -> SparseArray:
    """A square matrix, or a batch of them, as CSR."""
    return to_format(as_square(op, A), "csr")


def _sizes_on_host(op: str, A: SparseArray) -> Any:
    """The first member's magnitudes as a SciPy matrix, or ones if they are not known."""
    import scipy.sparse

    A = jax.tree.map(without_tangent, A)
    if not is_concrete(A._pattern()):
        raise TypeError(
            f"{op}: the pattern of A must be concrete. Make a plan with js.linalg.analyze outside jit, "
            "and pass it as plan=."
        )
    first = (0,) * len(A.batch_shape)
    indptr, indices = (to_numpy(leaf)[first] for leaf in A.check()._index_leaves)
    if max(len(indptr), 2 * int(indptr[-1])) + len(indptr) > INT32_MAX:
        raise ValueError(f"{op}: A must have fewer than 2^30 rows and entries together.")
    sizes = np.ones(len(indices))
    if is_concrete(A.values):
        sizes = np.nan_to_num(abs(to_numpy(A.values)[first].astype(working_dtype(A.dtype))))
    leaves = sizes.astype(float), indices.astype(np.int32), indptr.astype(np.int32)
    matrix = scipy.sparse.csr_array(leaves, A.shape[-2:])
    matrix.check_format(full_check=True)
    if not matrix.has_canonical_format:
        raise ValueError(f"{op}: the indices of A are damaged: a row is out of order.")
    return matrix


def _device_memory() -> int:
    """The bytes that the default device has in all."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _refuse_if_too_large(op: str, found: analysis.Analysis, bytes_each: int) -> None:
    stored = in_front = int(found["counts"].sum(dtype=np.int64))
    if "rows" in found:
        widths, heights = analysis.sizes_of(found)
        stored, in_front = int(widths @ heights), int(heights.max(initial=0)) ** 2
    needed = (stored + in_front) * bytes_each
    if stored > INT32_MAX or needed > _device_memory():
        raise MemoryError(
            f"{op}: the factor has {stored:,} entries and needs {needed / 2**30:,.1f} GiB, but the "
            f"limits are 2^31 entries and {_device_memory() / 2**30:,.1f} GiB. Try "
            "ordering='nested_dissection', or an iterative method."
        )


def _analyze_matched(op: str, sizes: Any, rows: np.ndarray, *options: Any) -> analysis.Analysis:
    """The analysis of `sizes[rows]`, with the slots of `sizes`."""
    numbered = sizes.copy()
    numbered.data = np.arange(sizes.nnz)
    moved = numbered[rows]
    found = analyze_in_order(op, moved, *options)
    sources = np.append(moved.data, -1)
    return found | {name: sources[found[name]] for name in {"slots", "mirrors"} & set(found)}


def make_plan(op: str, A: SparseArray, kind: str, ordering: Any = "auto") -> Plan:
    sizes = _sizes_on_host(op, A)
    bytes_each = _TRIANGLES[kind] * working_dtype(A.dtype).itemsize
    most = min(INT32_MAX, _device_memory() // bytes_each)
    rows = match_rows(sizes) if kind == "lu" else None
    if rows is None:
        found = analyze_in_order(op, sizes, ordering, most)
        rows, sign = np.arange(A.shape[-1]), 1
    else:
        found = _analyze_matched(op, sizes, rows, ordering, most)
        sign = parity(rows)
    _refuse_if_too_large(op, found, bytes_each)

    nnz = int(found["counts"].sum())
    if kind == "lu":  # The two factors share the diagonal.
        nnz = 2 * nnz - len(rows)
    leaves = {
        "permutation": found["permutation"],
        "row_order": rows[found["order"]],
        "column_order": found["order"],
        "sign": sign,
        "indptr": sizes.indptr,
        "indices": sizes.indices,
        "slots": [found["slots"], found["mirrors"]],
    }
    arrays: dict[str, Any] = {name: np.array(leaf, np.int32) for name, leaf in leaves.items()}
    with run_now():
        plan = Plan(**arrays, tree=analysis.supernodes_of(found), kind=kind, nnz=nnz)
        return jax.device_put(plan)


def plan_for(op: str, A: SparseArray, method: str, plan: Plan | None) -> Plan:
    """The `plan` that a user gave for a CSR matrix, or a new one."""
    if method not in _TRIANGLES:
        raise ValueError(f"{op}: method must be 'lu' or 'cholesky', got {method!r}.")
    if plan is None:
        return make_plan(op, A, method)
    if not isinstance(plan, Plan):
        raise TypeError(f"{op}: plan must come from js.linalg.analyze, got {type(plan).__name__}.")
    if plan.kind != method:
        raise ValueError(
            f"{op}: the plan is for {plan.kind!r}, but method is {method!r}. "
            f"Pass method={plan.kind!r}, or analyze with kind={method!r}."
        )
    if plan.tree.n != A.shape[-1]:
        raise np.linalg.LinAlgError(
            f"{op}: A is not on the plan's pattern: it has {A.shape[-1]} rows, not {plan.tree.n}."
        )
    return plan


def analyze(A: SparseArray, *, kind: str = "cholesky", ordering: Any = "auto") -> Plan:
    """Plan the factorisation of all matrices that store the entries which `A` stores.

    Args:
      A: A square matrix with a concrete pattern, or a batch that shares one. For `"lu"`, concrete
        values help to choose the pivots, so give typical ones.
      kind: `"cholesky"` or `"lu"`.
      ordering: `"amd"`, `"nested_dissection"` (with the extra `metis`), `"natural"` or a permutation.
        `"auto"` is AMD, but for a costly factor the better of the first two if METIS is installed.

    Returns:
      A pytree for the argument `plan` of `factorize`, `solve` and `slogdet`. It has the ordering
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
      >>> solve = jax.jit(lambda A, b: js.linalg.solve(A, b, method="cholesky", plan=plan))
      >>> solve(A / 2, jnp.ones(3)).round(4)
      Array([3., 4., 3.], dtype=float32)
    """
    if kind not in _TRIANGLES:
        raise ValueError(f"analyze: kind must be 'cholesky' or 'lu', got {kind!r}.")
    return make_plan("analyze", as_rows("analyze", A), kind, ordering)
