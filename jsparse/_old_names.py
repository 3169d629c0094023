"""The private names that pickles of earlier releases hold, and what each is today.

Pickles now hold only the names that `_stored` gives, so moving code needs no new row. If a module
of this table still exists, it must not use one of its old names for anything else.
"""

import functools
import importlib.util
import pkgutil
import sys
import types

_UNARY = """abs arcsin arcsinh arctan arctanh ceil conj deg2rad expm1 floor imag isinf isnan log1p
    map_values negative rad2deg real round sign sin sinh sqrt square tan tanh trunc"""

# The old module within `jsparse`, its names, and today's object, where `*` stands for the name.
ROWS = [
    ("_core.array", "SparseArray issparse", "jsparse.*"),
    ("_core.batches", "batch unbatch", "jsparse.*"),
    ("_core.convert", "tobsr trim with_capacity", "jsparse.SparseArray.*"),
    ("_core.create", "asarray diags eye random zeros", "jsparse.*"),
    ("_core.values", "astype todense with_values", "jsparse.SparseArray.*"),
    ("_display.spy", "spy", "jsparse.*"),
    ("_kernels.convolution", "Geometry", "jsparse._stored.*"),
    ("_kernels.cpu", "show_config", "jsparse.*"),
    ("_kernels.supernodes", "Supernodes", "jsparse._stored.*"),
    ("_methods", "_reshape", "jsparse.SparseArray.reshape"),
    ("_methods", "_transpose", "jsparse.SparseArray.transpose"),
    ("_ops.axes", "expand_dims reshape squeeze transpose", "jsparse.*"),
    ("_ops.binary", "add divide maximum minimum multiply power subtract", "jsparse.*"),
    ("_ops.blocks", "block block_diag kron", "jsparse.*"),
    ("_ops.broadcasting", "broadcast_to", "jsparse.*"),
    ("_ops.creation.asarray", "asarray", "jsparse.*"),
    ("_ops.creation.matrices", "diags eye zeros", "jsparse.*"),
    ("_ops.creation.random", "random", "jsparse.*"),
    ("_ops.elementwise.binary", "add divide maximum minimum multiply power subtract", "jsparse.*"),
    ("_ops.elementwise.unary", _UNARY, "jsparse.*"),
    ("_ops.gathering", "take", "jsparse.*"),
    ("_ops.indexing.diagonals", "diagonal trace tril triu", "jsparse.*"),
    ("_ops.indexing.sample", "locate sample", "jsparse.*"),
    ("_ops.indexing.take", "take", "jsparse.*"),
    ("_ops.joining", "concatenate pad stack", "jsparse.*"),
    ("_ops.linear_algebra.einsum", "einsum", "jsparse.*"),
    ("_ops.linear_algebra.kron", "kron kronsum", "jsparse.*"),
    ("_ops.linear_algebra.matmul", "matmul tensordot", "jsparse.*"),
    ("_ops.linear_algebra.sampled_matmul", "sampled_matmul", "jsparse.*"),
    ("_ops.logic", "allclose array_equal", "jsparse.*"),
    ("_ops.manipulation.batch", "batch unbatch", "jsparse.*"),
    ("_ops.manipulation.block", "block block_diag", "jsparse.*"),
    ("_ops.manipulation.broadcast", "broadcast_to", "jsparse.*"),
    ("_ops.manipulation.concatenate", "concatenate hstack pad stack vstack", "jsparse.*"),
    ("_ops.manipulation.reshape", "expand_dims reshape squeeze", "jsparse.*"),
    ("_ops.manipulation.split", "array_split split", "jsparse.*"),
    ("_ops.manipulation.transpose", "transpose", "jsparse.*"),
    ("_ops.pattern", "eliminate_zeros locate retain sample", "jsparse.*"),
    ("_ops.products", "einsum matmul sampled_matmul tensordot", "jsparse.*"),
    (
        "_ops.reductions",
        "all any argmax argmin count_nonzero max mean min prod std sum var",
        "jsparse.*",
    ),
    ("_ops.searching.find", "find", "jsparse.*"),
    ("_ops.searching.find", "nonzero", "jsparse.SparseArray.*"),
    ("_ops.searching.retain", "eliminate_zeros retain", "jsparse.*"),
    ("_ops.searching.top_k", "top_k", "jsparse.*"),
    ("_ops.slicing", "array_split diagonal split trace tril triu", "jsparse.*"),
    ("_ops.unary", _UNARY, "jsparse.*"),
    ("_scipy_methods", "asformat copy dot matvec power rmatvec toarray", "jsparse.SparseArray.*"),
    ("_transforms.auto_jit", "auto_jit", "jsparse.*"),
    ("_transforms.derivatives", "grad jvp value_and_grad vjp", "jsparse.*"),
    ("_transforms.jacobian", "hessian jacobian jacobian_pattern", "jsparse.*"),
    (
        "compat._operators",
        "lookup_table_v2 sparse_concat sparse_matrix_add sparse_split",
        "jsparse.compat.*",
    ),
    (
        "graph._connectivity",
        "connected_components minimum_spanning_tree reverse_cuthill_mckee",
        "jsparse.graph.*",
    ),
    ("graph._pagerank", "pagerank", "jsparse.graph.*"),
    ("graph._paths", "breadth_first shortest_path", "jsparse.graph.*"),
    ("graph._points", "knn_graph radius_graph", "jsparse.graph.*"),
    ("graph._sampling", "sample_neighbors subgraph", "jsparse.graph.*"),
    ("graph._scaling", "laplacian normalize", "jsparse.graph.*"),
    ("io._export", "to_bcoo to_scipy", "jsparse.io.*"),
    ("io._files", "read write", "jsparse.io.*"),
    ("io._networkx", "AttributesError", "jsparse._stored.*"),
    ("linalg._cholesky", "Cholesky", "jsparse._stored.FormerCholesky"),
    ("linalg._eigsh", "eigsh", "jsparse.linalg.*"),
    ("linalg._expm", "expm_multiply", "jsparse.linalg.*"),
    ("linalg._factorize", "factorize slogdet", "jsparse.linalg.*"),
    ("linalg._factorize", "Factorization", "jsparse._stored.FormerSuperLU"),
    ("linalg._iterative", "Info", "jsparse.linalg.SolveInfo"),
    ("linalg._lineax", "SparseOperator", "jsparse._stored.*"),
    ("linalg._lstsq", "lstsq", "jsparse.linalg.*"),
    ("linalg._multigrid", "Smoother", "jsparse._stored.*"),
    ("linalg._norm", "norm", "jsparse.linalg.*"),
    ("linalg._operator", "as_operator", "jsparse.linalg.*"),
    ("linalg._plan", "Plan analyze", "jsparse.linalg.*"),
    ("linalg._planned", "Factors", "jsparse._stored.*"),
    ("linalg._planned_lu", "PlannedLU", "jsparse._stored.FormerPlannedLU"),
    ("linalg._preconditioners", "Preconditioner preconditioner", "jsparse.linalg.*"),
    ("linalg._solve", "solve", "jsparse.linalg.*"),
    ("linalg._svd", "pca svds", "jsparse.linalg.*"),
    ("linalg._svd", "PrincipalComponents", "jsparse._stored.*"),
    ("linalg._triangular", "solve_triangular", "jsparse.linalg.*"),
    ("nn._activations", "dropout leaky_relu relu relu6", "jsparse.nn.*"),
    ("nn._aggregate", "aggregate", "jsparse.nn.*"),
    ("nn._attention", "attention attention_mask log_softmax softmax", "jsparse.nn.*"),
    ("nn._convolution", "conv conv_transpose submanifold_conv", "jsparse.nn.*"),
    ("nn._embedding", "active_rows embedding embedding_bag", "jsparse.nn.*"),
    ("nn._neighbors", "neighbors", "jsparse.nn.*"),
    ("nn._neighbors", "Neighbors", "jsparse._stored.*"),
    ("nn._normalization", "batch_norm", "jsparse.nn.*"),
    ("nn._pooling", "avg_pool max_pool voxelize", "jsparse.nn.*"),
    ("nn._softmax", "log_softmax softmax", "jsparse.nn.*"),
    ("optim._lazy", "lazy_adagrad lazy_adam", "jsparse.optim.*"),
    ("optim._pruning", "prune_and_regrow", "jsparse.optim.*"),
    ("optim._updates", "apply_updates on_values", "jsparse.optim.*"),
    ("sharding._distribute", "from_local_rows shard_rows", "jsparse.sharding.*"),
    ("sharding._matrix", "ShardedCSR", "jsparse.sharding.*"),
    ("sharding._partition", "partition", "jsparse.sharding.*"),
    ("sharding._plan", "Renumbering Round", "jsparse._stored.*"),
    ("sharding._plan", "Plan", "jsparse._stored.ExchangePlan"),
]


def by_module() -> dict[str, dict[str, str]]:
    """`ROWS` with a full path for each name of each module."""
    modules: dict[str, dict[str, str]] = {}
    for module, names, path in ROWS:
        paths = modules.setdefault(f"jsparse.{module}", {})
        for name in names.split():
            paths[name] = path.replace("*", name)
    return modules


def _look_up(module: str, paths: dict[str, str], name: str) -> object:
    if name not in paths:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return pkgutil.resolve_name(paths[name])


def _exists(module: str) -> bool:
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError:  # Its package is gone too.
        return False
    # A checkout keeps a deleted package's folder for its bytecode, and that has no location.
    return spec is not None and spec.has_location


def install() -> None:
    """Have each old module look up the old names that it lacks, when a pickle asks for one."""
    for module, paths in by_module().items():
        if module not in sys.modules:
            if _exists(module):
                continue  # It needs an extra, so it is imported on use and must hold its names.
            sys.modules[module] = types.ModuleType(module)
        vars(sys.modules[module])["__getattr__"] = functools.partial(_look_up, module, paths)
