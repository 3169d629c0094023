"""Approximate inverses. `preconditioner.py` has the table of their kinds."""
