"""The ops, a module per family: check arguments, choose a capacity, call kernels."""
