"""Function transformations that know about sparse arrays."""
