"""Products of sparse matrices with dense or sparse ones, in any semiring."""
