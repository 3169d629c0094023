"""The table's rows for steps on dense vectors."""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jsparse._kernels.vectors.basis import MixRows, Orthogonalise
from jsparse._kernels.vectors.descent import StepResidual, StepSearch
from jsparse._kernels.vectors.lanczos import RunLanczos
from jsparse._kernels.vectors.lengths import Lengths
from jsparse._kernels.vectors.schur import OrderedSchur
from tests.kernels.rows import Rows, Through

ROWS = Rows()


def orthogonalise(o, weighted):
    basis, (w, z) = o.numbers(9, o.slots) / o.slots, o.numbers(2, o.slots)
    return Orthogonalise(), basis, np.int32(1), np.int32(7), w, z if weighted else None


def lengths(o, columns):
    return Lengths(), o.numbers(o.slots + 3, *columns)


def lanczos(o, which):
    def use(kernel, diagonal, start):
        gain, tol, blur = (jnp.asarray(x, start.real.dtype) for x in (2, 1e-6, 0))
        V, found, values = kernel(
            Partial(jnp.multiply, diagonal), gain, start, tol, blur, np.int32(30)
        )
        return abs(V), found, values[: kernel.k]

    diagonal = o.numbers(o.m + 30).real / 4
    diagonal[:4] = [9, -7, 5, -4]
    start = o.numbers(o.m + 30)
    return (
        Through(RunLanczos(3, which), use),
        diagonal.astype(o.dtype),
        start / np.linalg.norm(start),
    )


def ordered_schur(o, which):
    def use(kernel, H):
        T, Q, values, ends = kernel(H)
        places = jnp.arange(len(H), dtype=ends.dtype)
        leading = [Q * (places < end).astype(Q.dtype)[None] for end in ends]
        return Q @ T @ Q.conj().T, abs(values).sort(), ends, [x @ x.conj().T for x in leading]

    return Through(OrderedSchur(which, 3, 6), use), o.numbers(9 + o.m % 16, 9 + o.m % 16)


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
ROWS.add("lanczos", "lanczos", lanczos, which="LM")
ROWS.add("lanczos/both_ends", "lanczos", lanczos, which="BE")
ROWS.add("ordered_schur", "ordered_schur", ordered_schur, which="LR")
