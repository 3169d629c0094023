"""Neural-network functions on sparse arrays."""

from jsparse.nn._activations import leaky_relu, relu, relu6
from jsparse.nn._embedding import embedding

__all__ = ["embedding", "leaky_relu", "relu", "relu6"]
