"""A module per library.

`OPS` maps an op's name to a function of the `Operands`, which prepares the inputs in the library's
best format and returns the call to time. `to_host` turns a result into NumPy or SciPy.

`TRANSFORMS` has more of the same, which run on one input only: the ops of `FUNCTIONS` in COO, with
a gradient and under `vmap`. `PROGRAMS` has the whole steps that the GPU check times.
"""

import functools

import numpy as np

COMPARED = [
    "add",
    "multiply",
    "concatenate, axis 0",
    "concatenate, axis 1",
    "split, axis 0",
    "split, axis 1",
    "transpose",
    "tril",
    "A @ x",
]


def by_member(batch):
    """Each member's nonzero values, from a list of members or of parts that hold a row for each."""
    if isinstance(batch, list) and getattr(batch[0], "ndim", 0) == 2:
        batch = np.hstack(batch)
    members = (np.hstack(member) if isinstance(member, list) else member for member in batch)
    return [values[values != 0] for values in members]  # JAX pads with zeros.


def transformed(in_coo, gradient, vmap, without=()):
    """A library's `TRANSFORMS`, from three functions of an op's name and the `Operands`."""
    return {
        name: functools.partial(make, op)
        for form, make in [("COO {}", in_coo), ("{}, gradient", gradient), ("{}, vmap", vmap)]
        for op in COMPARED
        # A loop of COO products is among the `OPS`.
        if op not in without and (name := form.format(op)) not in ("COO A @ x", *without)
    }
