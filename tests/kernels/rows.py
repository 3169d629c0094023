"""What the rows of the table in `cases.py` are made of."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from tests.kernels.operands import OK, Operands

# Rows of the matrix: for derivatives, for comparing forms, and to give many threads work.
TINY, SMALL, LARGE = 20, 300, 40_000


@dataclasses.dataclass(frozen=True)
class Case:
    build: Callable
    cpp: str | None  # What it calls on a CPU, by the name that the C++ registers.
    derivatives: type | None  # The dtype to check them in, if it has any.

    def operands(self, size, seed=0, dtype=np.float32):
        """The kernel, and a list of its operands."""
        kernel, *operands = self.build(Operands(size, seed, dtype))
        return kernel, operands


@dataclasses.dataclass(frozen=True)
class Through:
    """Stands for a kernel whose operands or results differ between its forms, as packed factors do."""

    kernel: Callable
    use: Callable  # From the kernel and the row's operands to results that do not differ.

    def __call__(self, *operands):
        return self.use(self.kernel, *operands)


class Rows(dict):
    """The cases of one folder of kernels, by name."""

    def add(self, name, cpp, build, derivatives=None, **options):
        self[name] = Case(functools.partial(build, **options), cpp, derivatives)

    def add_products(self, name, build, *cpp, derivatives=float):
        """A row for each array that a product can give."""
        for wanted, called in enumerate(cpp):
            self.add(f"{name}/{wanted}", called, build, derivatives, wanted=wanted)


def trilinear(kernel, structure, arrays):
    """The operands of a product, from all three of its arrays."""
    del arrays[kernel.wanted]
    return kernel, structure, *arrays, OK
