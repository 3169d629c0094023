"""Linear solvers that batch and differentiate, and norms."""

from jsparse.linalg._factorize import factorize, slogdet
from jsparse.linalg._norm import norm
from jsparse.linalg._operator import as_operator
from jsparse.linalg._plan import analyze
from jsparse.linalg._solve import solve
from jsparse.linalg._triangular import solve_triangular

__all__ = ["analyze", "as_operator", "factorize", "norm", "slogdet", "solve", "solve_triangular"]
