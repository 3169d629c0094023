"""Matrices that are laid out anew for many products."""
