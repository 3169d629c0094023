"""The table's rows for the kernels that sum or rank by group."""

import numpy as np

from jsparse._kernels.reductions.largest import Largest, LargestInRows
from jsparse._kernels.reductions.sums import Spread, Sums, Total
from tests.kernels.operands import OK
from tests.kernels.rows import Rows

ROWS = Rows()


def largest(o):
    indptr = o.matrix()[0].leaves[0]
    return Largest(), indptr, o.integers(20, o.slots, dtype=np.uint32), np.int32(3)


def largest_in_rows(o):
    return LargestInRows(3, np.dtype(np.int32)), o.integers(90, o.m // 4, 200, dtype=np.uint32)


def sums(o, runs):
    a, values = o.matrix()
    groups = a.leaves[0] if runs else a.leaves[1]
    return Sums(o.m if runs else o.n, runs), groups, values, OK


def total(o):
    a, values = o.matrix()
    return Total(), values.real / o.slots, a.leaves[0][-1], OK


def spread(o):
    return Spread(), o.integers(o.n, o.slots, start=-1), o.numbers(o.m, 3)


ROWS.add("largest", "largest", largest)
ROWS.add("largest_in_rows", "largest_in_rows", largest_in_rows)
ROWS.add("sums/runs", "sum_runs", sums, float, runs=True)
ROWS.add("sums/groups", "sum_groups", sums, float, runs=False)
ROWS.add("total", "total", total, float)
ROWS.add("spread", None, spread, float)
