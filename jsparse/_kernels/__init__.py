"""Kernels on raw arrays: a portable form of each, and its C++ form for CPU."""
