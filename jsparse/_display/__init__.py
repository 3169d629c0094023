"""Pictures of sparse arrays."""
