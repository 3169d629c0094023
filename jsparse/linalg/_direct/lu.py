"""LU, for any regular matrix."""

import jax
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.convert import to_format
from jsparse.linalg._direct.pivoted import Pivoted, Unplanned, decompose
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._direct.room import room_by_analysis
from jsparse.linalg._direct.solver import Factors
from jsparse.linalg._operator import Operator
from jsparse.linalg._solve import Options, Solver


@jax.tree_util.register_dataclass
class LU(Pivoted):
    """`A = L U`, up to the orders and scales of the rows and columns."""

    kind = "lu"
    hermitian = False

    @classmethod
    def set_up(cls, op: str, A: Operator, options: Options) -> Solver:
        if options.plan is not None:
            return super().set_up(op, A, options)
        matrix = to_format(cls.as_whole(op, A, options).entries, "csr")
        # Factors are worth keeping only for derivatives, and have a size only on a concrete pattern.
        is_kept = options.is_traced and matrix._has_concrete_pattern
        room = room_by_analysis(op, matrix) if is_kept else 0
        return Unplanned.of(matrix, options.rtol, options.given, room, hermitian=False)


class StaticLU(LU):
    """Makes the factors of `LU` on the plan's own pivots alone, as bare panels."""

    @classmethod
    def factor(cls, A: SparseArray, plan: Plan, *, given: np.dtype) -> Factors:
        return decompose(A, plan, hermitian=False, given=given, room=None)
