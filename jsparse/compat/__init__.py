"""Operators as MindSpore and Paddle define them."""

from jsparse.compat._operators import (
    lookup_table_v2,
    sparse_concat,
    sparse_matrix_add,
    sparse_split,
)

__all__ = ["lookup_table_v2", "sparse_concat", "sparse_matrix_add", "sparse_split"]
