"""Solvers that iterate. `methods.py` has their table."""
