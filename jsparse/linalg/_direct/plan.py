"""The part of a factorisation that depends on the pattern alone."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jsparse._core.arguments import INT32_MAX
from jsparse._core.array import SparseArray, checked_if_known
from jsparse._core.batching import Batchable
from jsparse._kernels.factor import analysis
from jsparse._kernels.factor.matching import match_rows, parity
from jsparse._kernels.factor.pivots import Pivots
from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.runtime.host import device_memory, to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, run_now, without_tangent
from jsparse._kernels.runtime.pytrees import exportable, static
from jsparse.linalg._arguments import working_dtype
from jsparse.linalg._direct.orderings import analyze_in_order
from jsparse.linalg._direct.pairs import analyze_in_pairs

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@exportable
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Plan(Batchable):
    """How to factorise the matrices of one pattern, from `analyze`. It is a pytree.

    Attributes:
      kind: `"cholesky"`, `"ldl"`, `"lu"` or `"lstsq"`.
      permutation: The ordering `p` of the unknowns. Cholesky factorises `A[p][:, p]`.
      nnz: The entries of the factor, or of both factors with the diagonal once, if no pivot changes.

    Examples:
      >>> plan = js.linalg.analyze(js.eye(3), kind="lu")
      >>> isinstance(plan, js.linalg.Plan), plan
      (True, Plan('lu', nnz=3))
    """

    permutation: jax.Array
    # These three, `slots` and `tree` are the fields of `Pivots`.
    row_order: jax.Array
    column_order: jax.Array
    sign: jax.Array
    indptr: jax.Array
    indices: jax.Array
    slots: jax.Array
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

    @property
    def _pivots(self) -> Pivots:
        return Pivots(self.tree, self.row_order, self.column_order, self.sign, self.slots)


def sizes_on_host(op: str, A: SparseArray, *, of_values: bool = True) -> csr_array:
    """The first member's magnitudes as a SciPy matrix, or ones if they are not known or not wanted."""
    import scipy.sparse

    A = jax.tree.map(without_tangent, A)
    if not A._has_concrete_pattern:
        raise TypeError(
            f"{op}: the pattern of A must be concrete. Make a plan with js.linalg.analyze outside jit, "
            "and pass it as plan=."
        )
    first = (0,) * len(A.batch_shape)
    indptr, indices = (to_numpy(leaf)[first] for leaf in checked_if_known(A)._index_leaves)
    if max(len(indptr), 2 * int(indptr[-1])) + len(indptr) > INT32_MAX:
        raise ValueError(f"{op}: A must have fewer than 2^30 rows and entries together.")
    sizes = np.ones(len(indices))
    if of_values and is_concrete(A.values):
        sizes = np.nan_to_num(abs(to_numpy(A.values)[first].astype(working_dtype(A.dtype))))
    leaves = sizes.astype(float), indices.astype(np.int32), indptr.astype(np.int32)
    matrix = scipy.sparse.csr_array(leaves, A.shape[-2:])
    matrix.check_format(full_check=True)
    if not matrix.has_canonical_format:
        raise ValueError(f"{op}: the indices of A are damaged: a row is out of order.")
    return matrix


def _refuse_if_too_large(op: str, found: analysis.Analysis, bytes_each: int) -> None:
    stored = in_front = int(found["counts"].sum(dtype=np.int64))
    if "rows" in found:
        widths, heights = analysis.sizes_of(found)
        stored, in_front = int(widths @ heights), int(heights.max(initial=0)) ** 2
    needed = (stored + in_front) * bytes_each
    if stored > INT32_MAX or needed > device_memory():
        raise MemoryError(
            f"{op}: the factor has {stored:,} entries and needs {needed / 2**30:,.1f} GiB, but the "
            f"limits are 2^31 entries and {device_memory() / 2**30:,.1f} GiB. Try "
            "ordering='nested_dissection', or an iterative method."
        )


def _analyze_matched(
    op: str, sizes: csr_array, rows: np.ndarray, ordering: ArrayLike, max_entries: int
) -> analysis.Analysis:
    """The analysis of `sizes[rows]`, with the slots of `sizes`."""
    numbered = sizes.copy()
    numbered.data = np.arange(sizes.nnz)
    moved = numbered[rows]
    return analysis.with_slots(analyze_in_order(op, moved, ordering, max_entries), moved.data)


def make_plan(op: str, A: SparseArray, kind: str, ordering: ArrayLike) -> Plan:
    """For a CSR matrix."""
    return plan_for_sizes(op, sizes_on_host(op, A), A.dtype, kind, ordering)


def plan_for_sizes(
    op: str, sizes: csr_array, dtype: np.dtype, kind: str, ordering: ArrayLike
) -> Plan:
    """For a matrix of this dtype, whose entries have these magnitudes."""
    triangles = 2 if kind == "lu" else 1
    bytes_each = triangles * working_dtype(dtype).itemsize
    max_entries = min(INT32_MAX, device_memory() // bytes_each)
    matched = None if kind == "cholesky" else match_rows(sizes)
    if matched is None:
        found = analyze_in_order(op, sizes, ordering, max_entries)
        rows, sign = np.arange(sizes.shape[0]), 1
    elif kind == "lu":
        found = _analyze_matched(op, sizes, matched, ordering, max_entries)
        rows, sign = matched, parity(matched)
    else:
        found, rows = analyze_in_pairs(op, sizes, matched, ordering, max_entries)
        sign = parity(rows)
    _refuse_if_too_large(op, found, bytes_each)

    below_diagonal = int(found["counts"].sum()) - len(rows)
    leaves = {
        "permutation": found["permutation"],
        "row_order": rows[found["order"]],
        "column_order": found["order"],
        "sign": sign,
        "indptr": sizes.indptr,
        "indices": sizes.indices,
        "slots": [found["slots"], found["mirrors"]],
    }
    tree, nnz = analysis.supernodes_of(found), triangles * below_diagonal + len(rows)
    with run_now():
        arrays = jax.device_put({name: np.array(leaf, np.int32) for name, leaf in leaves.items()})
        return Plan(**arrays, tree=jax.device_put(tree), kind=kind, nnz=nnz)
