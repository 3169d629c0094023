"""Kernels that factorise a matrix, and substitute with its factors."""
