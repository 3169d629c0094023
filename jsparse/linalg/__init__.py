"""Linear solvers that batch and differentiate, and norms."""

from jsparse.linalg._factorize import factorize
from jsparse.linalg._norm import norm
from jsparse.linalg._operator import as_operator
from jsparse.linalg._solve import solve
from jsparse.linalg._triangular import solve_triangular

__all__ = ["as_operator", "factorize", "norm", "solve", "solve_triangular"]
