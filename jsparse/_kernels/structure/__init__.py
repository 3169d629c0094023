"""Kernels that read a pattern, make a new one, or move values between two."""
