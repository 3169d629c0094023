"""Indexing: reading and writing at indices, diagonals and patterns."""
