"""The table's rows for the factorisations and substitutions."""

import numpy as np

from jsparse._kernels.factor import multifrontal
from jsparse._kernels.factor.incomplete import IncompleteLU
from jsparse._kernels.factor.sweep import Sweep
from jsparse._kernels.factor.triangular import Substitute
from tests.kernels.rows import Rows

ROWS = Rows()


def substitute(o, lower, unit, transposed):
    a, values = o.dominant()
    return (
        Substitute(lower, unit, transposed),
        a,
        values / 20 if unit else values,
        o.numbers(o.m, 3),
    )


def incomplete_lu(o):
    return IncompleteLU(), *o.dominant(), o.numbers() / 2


def factor(o, triangles):
    return multifrontal.Factor(), o.tree(), o.tree_entries(triangles)


def panel_map(o, kernel):
    return kernel, o.tree(), o.panels(), o.panels()


def lu_inverse(o):
    tree, factors = o.tree(), o.panels(2)
    seeds = np.zeros_like(factors)
    seeds[:, tree.diagonal] = 1 / factors[::-1, tree.diagonal]
    return multifrontal.Takahashi(), tree, seeds, factors


def sweep(o, triangle, transposed):
    tree = o.tree()
    return Sweep(triangle, transposed), tree, o.panels(1 + triangle), o.numbers(tree.n, 3)


ROWS.add("substitute", "substitute", substitute, lower=True, unit=False, transposed=False)
ROWS.add("substitute/transposed", "substitute", substitute, lower=False, unit=True, transposed=True)
ROWS.add("incomplete_lu", "incomplete_lu", incomplete_lu)
ROWS.add("factor/cholesky", "factor", factor, complex, triangles=1)
ROWS.add("factor/lu", "factor", factor, triangles=2)
for _name, _kernel in {
    "symmetric_product": multifrontal.SymmetricProduct(),
    "hermitian_product": multifrontal.HermitianProduct(),
    "factor_tangent": multifrontal.FactorTangent(),
    "takahashi": multifrontal.Takahashi(),
}.items():
    ROWS.add(_name, _name, panel_map, complex, kernel=_kernel)
ROWS.add("takahashi/lu", "takahashi", lu_inverse)
ROWS.add("sweep", "sweep", sweep, triangle=0, transposed=False)
ROWS.add("sweep/transposed", "sweep", sweep, triangle=1, transposed=True)
