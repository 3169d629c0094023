"""Mathematical functions, applied element by element."""
