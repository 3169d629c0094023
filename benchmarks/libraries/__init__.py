"""A module per library.

`OPS` maps an op's name to a function of the `Operands`, which prepares the inputs in the library's
best format and returns the call to time. `to_host` turns a result into NumPy or SciPy.
"""
