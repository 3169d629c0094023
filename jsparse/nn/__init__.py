"""Neural-network functions on sparse arrays."""

from jsparse.nn._activations import dropout, leaky_relu, relu, relu6
from jsparse.nn._aggregate import aggregate
from jsparse.nn._attention import attention, log_softmax, softmax
from jsparse.nn._embedding import active_rows, embedding, embedding_bag

__all__ = [
    "active_rows",
    "aggregate",
    "attention",
    "dropout",
    "embedding",
    "embedding_bag",
    "leaky_relu",
    "log_softmax",
    "relu",
    "relu6",
    "softmax",
]
