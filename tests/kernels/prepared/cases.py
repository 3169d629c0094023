"""The table's rows for prepared matrices."""

import functools

import jax
import numpy as np
import scipy.sparse as sp

from jsparse._kernels.prepared.cells import FillCells
from jsparse._kernels.prepared.copy import Copy, CopyInSlices
from jsparse._kernels.prepared.groups import Groups
from jsparse._kernels.prepared.product import PreparedProduct
from jsparse._kernels.prepared.slices import Slices
from tests.kernels.operands import OK, Operands
from tests.kernels.rows import Rows, Through

ROWS = Rows()


@functools.cache
def entries(m):
    """A pattern with every kind of slice. Layouts differ in size, so all seeds share it."""
    o = Operands(m)
    band = sp.diags_array([1.0] * 4, offsets=[-1, 0, 1, 3], shape=(m // 2, o.n)).tolil()
    band[:, 5] = 1
    return sp.vstack([o.entries((m - m // 2, o.n)), band], "csr").sorted_indices()


@functools.cache
def layouts(m, kind):
    a = entries(m)
    other = sp.csr_array((np.arange(a.nnz, dtype=np.int32), a.indices, a.indptr), a.shape).tocsc()
    own = kind.of(np.int32(a.indptr), np.int32(a.indices), None, a.shape)
    rows = np.int32(other.indptr), np.int32(other.indices)
    return jax.device_get([own, kind.of(*rows, other.data, a.shape[::-1])])


def fill_cells(o, kind):
    _, sources = layouts(o.m, kind)[1]
    if sources.least is None:
        sources = type(sources)(sources.slots[: sources.slots.size // 8 * 8])
    return FillCells(), sources, o.numbers(entries(o.m).nnz)


def with_copies(kernel, pattern, layouts, values, x, ok):
    fixed = jax.lax.stop_gradient(values)
    copies = tuple(Copy(layout, FillCells()(sources, fixed)) for layout, sources in layouts)
    return kernel(pattern, copies, values, x, ok)


def prepared_product(o, kind=Slices, transposed=False, width=(9,), column_major=False):
    pattern, values = o.filled(entries(o.m), o.slots)
    n = pattern.shape[not transposed]
    x = o.numbers(*width, n) if column_major else o.numbers(n, *width)
    kernel = Through(PreparedProduct(transposed, column_major), with_copies)
    return kernel, pattern, layouts(o.m, kind), values, x, OK


def copy_in_slices(o):
    def use(kernel, pattern, values, x):
        return PreparedProduct(False)(pattern, (kernel(pattern, values), None), values, x, True)

    return Through(CopyInSlices(), use), *o.filled(entries(o.m), o.slots), o.numbers(o.n)


ROWS.add("fill_cells/offsets", "fill_cells", fill_cells, kind=Slices)
ROWS.add("fill_cells/slots", "fill_cells", fill_cells, kind=Groups)
ROWS.add("copy_in_slices", "copy_in_slices", copy_in_slices)
_row = functools.partial(ROWS.add, build=prepared_product)
_row("prepared_product", "sliced_product", derivatives=complex)
_row("prepared_product/vector", "sliced_product", transposed=True, width=())
_row("prepared_product/column_major", "sliced_product_column_major", column_major=True)
_row("prepared_product/groups", "transposed_product", kind=Groups, transposed=True)
