"""Kernels that sum or rank values by group."""
