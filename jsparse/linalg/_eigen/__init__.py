"""Eigenvalues and singular values: the methods, the checks of their results, and derivatives."""
