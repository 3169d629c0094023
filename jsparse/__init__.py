"""Sparse tensors for JAX."""

from jsparse import _methods as _methods
from jsparse import _old_names, _pointers, _stored, compat, graph, io, linalg, nn, optim, sharding
from jsparse._core.array import SparseArray, issparse
from jsparse._core.formats import BSR, COO, CSC, CSR
from jsparse._core.status import CapacityError
from jsparse._display.spy import spy
from jsparse._kernels.runtime import cpu as _cpu
from jsparse._kernels.runtime.cpu import show_config
from jsparse._ops.creation.asarray import asarray
from jsparse._ops.creation.matrices import diags, eye, zeros
from jsparse._ops.creation.random import random
from jsparse._ops.elementwise.binary import add, divide, maximum, minimum, multiply, power, subtract
from jsparse._ops.elementwise.map_values import map_values
from jsparse._ops.elementwise.unary import (
    abs,
    arcsin,
    arcsinh,
    arctan,
    arctanh,
    ceil,
    conj,
    deg2rad,
    expm1,
    floor,
    imag,
    isinf,
    isnan,
    log1p,
    negative,
    rad2deg,
    real,
    round,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
    trunc,
)
from jsparse._ops.indexing.diagonals import diagonal, trace, tril, triu
from jsparse._ops.indexing.sample import locate, sample
from jsparse._ops.indexing.take import take
from jsparse._ops.linear_algebra.einsum import einsum
from jsparse._ops.linear_algebra.kron import kron, kronsum
from jsparse._ops.linear_algebra.matmul import matmul, tensordot
from jsparse._ops.linear_algebra.prepared import prepare
from jsparse._ops.linear_algebra.sampled_matmul import sampled_matmul
from jsparse._ops.logic import allclose, array_equal
from jsparse._ops.manipulation.batch import batch, unbatch
from jsparse._ops.manipulation.block import block, block_diag
from jsparse._ops.manipulation.broadcast import broadcast_to
from jsparse._ops.manipulation.concatenate import concatenate, hstack, pad, stack, vstack
from jsparse._ops.manipulation.reshape import expand_dims, reshape, squeeze
from jsparse._ops.manipulation.split import array_split, split
from jsparse._ops.manipulation.transpose import transpose
from jsparse._ops.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from jsparse._ops.searching.find import find
from jsparse._ops.searching.retain import eliminate_zeros, retain
from jsparse._ops.searching.top_k import top_k
from jsparse._transforms.auto_jit import auto_jit
from jsparse._transforms.derivatives import grad, jvp, value_and_grad, vjp
from jsparse._transforms.jacobian import hessian, jacobian, jacobian_pattern

__all__ = [
    "BSR",
    "COO",
    "CSC",
    "CSR",
    "CapacityError",
    "SparseArray",
    "abs",
    "add",
    "all",
    "allclose",
    "any",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctanh",
    "argmax",
    "argmin",
    "array_equal",
    "array_split",
    "asarray",
    "auto_jit",
    "batch",
    "block",
    "block_diag",
    "broadcast_to",
    "ceil",
    "compat",
    "concatenate",
    "conj",
    "count_nonzero",
    "deg2rad",
    "diagonal",
    "diags",
    "divide",
    "einsum",
    "eliminate_zeros",
    "expand_dims",
    "expm1",
    "eye",
    "find",
    "floor",
    "grad",
    "graph",
    "hessian",
    "hstack",
    "imag",
    "io",
    "isinf",
    "isnan",
    "issparse",
    "jacobian",
    "jacobian_pattern",
    "jvp",
    "kron",
    "kronsum",
    "linalg",
    "locate",
    "log1p",
    "map_values",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "negative",
    "nn",
    "optim",
    "pad",
    "power",
    "prepare",
    "prod",
    "rad2deg",
    "random",
    "real",
    "reshape",
    "retain",
    "round",
    "sample",
    "sampled_matmul",
    "sharding",
    "show_config",
    "sign",
    "sin",
    "sinh",
    "split",
    "spy",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "subtract",
    "sum",
    "take",
    "tan",
    "tanh",
    "tensordot",
    "top_k",
    "trace",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "unbatch",
    "value_and_grad",
    "var",
    "vjp",
    "vstack",
    "zeros",
]

_stored.give_names()
_old_names.install()
_pointers.attach(__name__, _pointers.SPARSE)
_cpu.register()  # A stored executable calls the C++ without being lowered in this process.
