"""Steps of the iterative methods on dense vectors, which XLA would do in several passes."""
