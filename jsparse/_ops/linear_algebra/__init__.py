"""Matrix and vector products. Solvers are in `jsparse.linalg`."""
