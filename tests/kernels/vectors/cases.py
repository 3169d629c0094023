"""The table's rows for steps on dense vectors."""

import numpy as np

from jsparse._kernels.vectors.basis import MixRows, Orthogonalise
from jsparse._kernels.vectors.descent import StepResidual, StepSearch
from jsparse._kernels.vectors.lengths import Lengths
from tests.kernels.rows import Rows

ROWS = Rows()


def orthogonalise(o, weighted):
    basis, (w, z) = o.numbers(9, o.slots) / o.slots, o.numbers(2, o.slots)
    return Orthogonalise(), basis, np.int32(1), np.int32(7), w, z if weighted else None


def lengths(o, columns):
    return Lengths(), o.numbers(o.slots + 3, *columns)


def mix_rows(o):
    return MixRows(), o.numbers(6, 9).real, o.numbers(9, o.slots + 3)


def step_residual(o):
    return StepResidual(), *o.numbers(3, o.slots + 3), o.numbers(), o.numbers() * (o.slots // 9)


def step_search(o):
    return StepSearch(), *o.numbers(3, o.slots + 3), o.numbers(), o.numbers()


ROWS.add("orthogonalise", "orthogonalise", orthogonalise, weighted=False)
ROWS.add("orthogonalise/weighted", "orthogonalise", orthogonalise, weighted=True)
ROWS.add("mix_rows", "mix_rows", mix_rows)
ROWS.add("step_residual", "step_residual", step_residual)
ROWS.add("step_search", "step_search", step_search)
ROWS.add("lengths", "lengths", lengths, float, columns=())
ROWS.add("lengths/columns", "lengths", lengths, complex, columns=(5,))
