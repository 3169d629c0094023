"""Solvers that factorise. `methods.py` has their table."""
