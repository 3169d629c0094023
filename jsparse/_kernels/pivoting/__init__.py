"""LU and LDL^H, whose pivots depend on the values."""
