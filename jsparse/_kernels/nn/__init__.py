"""Kernels for the layers and optimisers of neural networks."""
