"""Searching: finding, keeping and dropping entries by their values."""
