"""Solvers, factorisations, eigenvalues and norms, which batch and differentiate."""

from jsparse import _pointers
from jsparse._ops.reductions.norm import norm
from jsparse.linalg._direct.factorization import Factorization, factorize, slogdet
from jsparse.linalg._direct.methods import analyze
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._direct.triangular import solve_triangular
from jsparse.linalg._eigen.eigs import eigs
from jsparse.linalg._eigen.eigsh import eigsh
from jsparse.linalg._eigen.svd import pca, svds
from jsparse.linalg._expm import expm_multiply
from jsparse.linalg._lineax import as_operator, as_solver
from jsparse.linalg._lstsq import lstsq
from jsparse.linalg._methods import solve
from jsparse.linalg._precondition.preconditioner import Preconditioner, preconditioner
from jsparse.linalg._solve import SolveInfo

__all__ = [
    "Factorization",
    "Plan",
    "Preconditioner",
    "SolveInfo",
    "analyze",
    "as_operator",
    "as_solver",
    "eigs",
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
