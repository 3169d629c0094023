"""Solvers, factorisations, eigenvalues and norms, which batch and differentiate."""

from jsparse import _pointers
from jsparse.linalg._eigsh import eigsh
from jsparse.linalg._expm import expm_multiply
from jsparse.linalg._factorize import factorize, slogdet
from jsparse.linalg._lstsq import lstsq
from jsparse.linalg._norm import norm
from jsparse.linalg._operator import as_operator
from jsparse.linalg._plan import analyze
from jsparse.linalg._preconditioners import preconditioner
from jsparse.linalg._solve import solve
from jsparse.linalg._svd import pca, svds
from jsparse.linalg._triangular import solve_triangular

__all__ = [
    "analyze",
    "as_operator",
    "eigsh",
    "expm_multiply",
    "factorize",
    "lstsq",
    "norm",
    "pca",
    "preconditioner",
    "slogdet",
    "solve",
    "solve_triangular",
    "svds",
]

_pointers.attach(__name__, _pointers.LINALG)
