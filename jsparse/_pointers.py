"""SciPy's names that jsparse lacks, each with the line to write instead.

The errors and the rows of docs/coming-from.md both come from this table. After changing it, run
`python docs/pointers.py`.
"""

import sys
from typing import NamedTuple, NoReturn


class Pointer(NamedTuple):
    names: str
    line: str  # `{name}` stands for the name that was asked for.
    note: str = ""


_IMMUTABLE = "Arrays are immutable."
_CANONICAL = "Entries are always sorted and distinct."
_FORMATS = "The formats are COO, CSR, CSC and BSR."
_HOST = "It has no counterpart, so run SciPy's on the host."

SPARSE = (
    Pointer(
        "coo_array coo_matrix",
        "js.COO(jnp.stack([i, j], 1), v, shape)",
        "`js.asarray(x)` converts an array.",
    ),
    Pointer(
        "csr_array csr_matrix",
        "js.CSR(indptr, indices, v, shape)",
        '`js.asarray(x, format="csr")` converts an array.',
    ),
    Pointer(
        "csc_array csc_matrix",
        "js.CSC(indptr, indices, v, shape)",
        '`js.asarray(x, format="csc")` converts an array.',
    ),
    Pointer(
        "bsr_array bsr_matrix",
        "js.BSR(indptr, indices, blocks, shape)",
        "`A.tobsr(blocksize)` converts an array.",
    ),
    Pointer(
        "dok_array dok_matrix lil_array lil_matrix",
        "js.zeros(shape).at[i, j].set(v)",
        "Collect the entries, then set them all at once.",
    ),
    Pointer(
        "diags_array dia_array dia_matrix spdiags",
        "js.diags(diagonals, offsets, shape=shape)",
        "Each diagonal has its own length, without the padding of the DIA format.",
    ),
    Pointer("eye_array identity", "js.eye(n)"),
    Pointer("random_array rand", "js.random(key, shape, nnz)", "It takes a count, not a density."),
    Pointer("block_array bmat", "js.block([[A, None], [None, B]])"),
    Pointer("matrix_transpose", "A.mT"),
    Pointer("permute_dims swapaxes", "js.transpose(A, axes)", "`axes` lists every axis."),
    Pointer("load_npz", "js.io.read(path)"),
    Pointer("save_npz", "js.io.write(path, A)"),
    Pointer("sparray spmatrix isspmatrix", "isinstance(A, js.SparseArray)"),
    Pointer(
        "isspmatrix_coo isspmatrix_csr isspmatrix_csc isspmatrix_bsr isspmatrix_dia "
        "isspmatrix_dok isspmatrix_lil",
        'A.format == "csr"',
        _FORMATS,
    ),
    Pointer(
        "get_index_dtype safely_cast_index_arrays",
        "A.indices.dtype",
        "Constructors choose the index dtype.",
    ),
    Pointer(
        "SparseWarning SparseEfficiencyWarning",
        "js.CapacityError",
        "There are no such warnings. A result that does not fit is an error.",
    ),
    Pointer("csgraph", "js.graph"),
    Pointer(
        "base bsr compressed construct coo csc csr data dia dok extract lil sparsetools sputils",
        "import jsparse as js",
        "There are no such modules: the formats and functions are at the top level.",
    ),
)

LINALG = (
    Pointer("spsolve", "js.linalg.solve(A, b)"),
    Pointer("spsolve_triangular", "js.linalg.solve_triangular(A, b, lower=True)"),
    Pointer(
        "cg minres bicgstab gmres",
        'js.linalg.solve(A, b, method="{name}")',
        "The result is the solution alone, unless you pass `full_output=True`.",
    ),
    Pointer(
        "bicg cgs qmr tfqmr lgmres gcrotmk",
        'js.linalg.solve(A, b, method="gmres")',
        "GMRES and BiCGSTAB are the methods for nonsymmetric systems. Either can fail to converge.",
    ),
    Pointer("splu factorized SuperLU", "js.linalg.factorize(A).solve(b)"),
    Pointer("spilu", 'js.linalg.preconditioner(A, "ilu")', "It has no fill."),
    Pointer("use_solver", 'js.linalg.solve(A, b, method="lu")', "Each call chooses its method."),
    Pointer("inv", "js.linalg.solve(A, jnp.eye(n))", "An inverse is dense, so prefer to solve."),
    Pointer("lsqr lsmr", "js.linalg.lstsq(A, b)"),
    Pointer(
        "lobpcg",
        'js.linalg.eigsh(A, k, which="LA")',
        'The eigenvalues ascend. For `largest=False`, pass `which="SA"`. The arguments `B` and `M` '
        'are `M` and, with `"SA"`, `preconditioner`.',
    ),
    Pointer("expm", "js.linalg.expm_multiply(A, jnp.eye(n))", "The result is dense."),
    Pointer("matrix_power", "A @ A @ A", "`A**3` is elementwise."),
    Pointer("onenormest", "js.linalg.norm(A, 1)", "It is exact."),
    Pointer(
        "LinearOperator aslinearoperator",
        'js.linalg.solve(lambda x: A @ x, b, method="gmres")',
        "Iterative solvers take a function. SciPy's `aslinearoperator` accepts a jsparse matrix.",
    ),
    Pointer(
        "is_sptriangular",
        "(~js.any(js.triu(A, 1)), ~js.any(js.tril(A, -1)))",
        "The pair is (lower, upper).",
    ),
    Pointer("spbandwidth", "scipy.sparse.linalg.spbandwidth(js.io.to_scipy(A))", _HOST),
    Pointer("funm_multiply_krylov", "scipy.sparse.linalg.{name}(f, js.io.to_scipy(A), b)", _HOST),
    Pointer("LaplacianNd", "js.asarray(scipy.sparse.linalg.LaplacianNd(shape).tosparse())"),
    Pointer(
        "ArpackError ArpackNoConvergence MatrixRankWarning",
        "np.linalg.LinAlgError",
        "Solvers raise NumPy's error, or give NaN when traced.",
    ),
    Pointer(
        "dsolve eigen interface isolve matfuncs",
        "js.linalg",
        "There are no such modules: the functions are all in one.",
    ),
)

ARRAY = (
    Pointer("data", "A.trim().values", "`A.values` has padding after the first `A.nnz` slots."),
    Pointer("indptr", "A.tocsr().indptr", "A COO has none."),
    Pointer("setdiag", "A = A.at[jnp.arange(n), jnp.arange(n)].set(v)", _IMMUTABLE),
    Pointer("eliminate_zeros", "A = js.eliminate_zeros(A).trim()", _IMMUTABLE),
    Pointer("prune", "A = A.trim()", _IMMUTABLE),
    Pointer("resize", "A = js.pad(A[:m, :n], [(0, more_rows), (0, more_columns)])", _IMMUTABLE),
    Pointer("sum_duplicates sort_indices sorted_indices", "A", f"{_CANONICAL} The call can go."),
    Pointer("has_canonical_format has_sorted_indices", "True", _CANONICAL),
    Pointer("check_format", "A.check()"),
    Pointer(
        "sqrt sign ceil floor trunc expm1 log1p sin tan sinh tanh arcsin arctan arcsinh arctanh "
        "deg2rad rad2deg",
        "js.{name}(A)",
    ),
    Pointer("rint", "js.round(A)"),
    Pointer("conjugate", "A.conj()"),
    Pointer("tensordot", "js.tensordot(A, B, axes)"),
    Pointer("nanmax", "js.map_values(lambda v: jnp.where(jnp.isnan(v), -jnp.inf, v), A).max()"),
    Pointer("nanmin", "js.map_values(lambda v: jnp.where(jnp.isnan(v), jnp.inf, v), A).min()"),
    Pointer("todia todok tolil", "js.io.to_scipy(A).{name}()", _FORMATS),
    Pointer("maxprint", "print(js.io.to_scipy(A))", "`repr` lists no entries."),
    Pointer("A", "A.toarray()"),
    Pointer("H getH", "A.conj().T"),
    Pointer(
        "getnnz", "A.nnz", "`A.count_nonzero(axis)` counts along an axis, but skips stored zeros."
    ),
    Pointer("getrow", "A[k : k + 1]"),
    Pointer("getcol", "A[:, k : k + 1]"),
)

ASSIGNMENT = Pointer("A[i, j] = v", "A = A.at[i, j].set(v)", _IMMUTABLE)


def by_name(table: tuple[Pointer, ...]) -> dict[str, Pointer]:
    return {name: pointer for pointer in table for name in pointer.names.split()}


def advice(pointer: Pointer, name: str = "") -> str:
    return f"{pointer.note} Write `{pointer.line.format(name=name)}` instead.".lstrip()


def attach(module: str, table: tuple[Pointer, ...]) -> None:
    """Give a module its `__getattr__`. Were it defined there, type checkers would accept any name."""
    pointers = by_name(table)

    def missing(name: str) -> NoReturn:
        message = f"module {module!r} has no attribute {name!r}"
        if name in pointers:
            message += f". {advice(pointers[name], name)}"
        raise AttributeError(message)

    vars(sys.modules[module])["__getattr__"] = missing
