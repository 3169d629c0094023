"""Sums, extremes and statistics along axes."""
