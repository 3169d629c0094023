"""The kernels' table of tests. A kernel joins it with a row in its folder's `cases.py`.

A test fails until it does. A row is a function from `Operands` to a kernel and its operands. Its name
starts with the kernel's.
"""

import jax

from tests.kernels.factor import cases as factor
from tests.kernels.graph import cases as graph
from tests.kernels.nn import cases as nn
from tests.kernels.pivoting import cases as pivoting
from tests.kernels.prepared import cases as prepared
from tests.kernels.products import cases as products
from tests.kernels.reductions import cases as reductions
from tests.kernels.structure import cases as structure
from tests.kernels.vectors import cases as vectors

CASES = structure.ROWS | reductions.ROWS | products.ROWS | graph.ROWS | nn.ROWS
CASES |= factor.ROWS | pivoting.ROWS | prepared.ROWS | vectors.ROWS


def compiled(kernel):
    """A function of a list of operands, to the flat list of results."""
    return jax.jit(lambda operands: jax.tree.leaves(kernel(*operands)))
