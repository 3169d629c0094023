"""Neural-network functions on sparse arrays."""

from jsparse.nn._activations import dropout, leaky_relu, relu, relu6
from jsparse.nn._aggregate import aggregate
from jsparse.nn._attention import attention, attention_mask
from jsparse.nn._convolution import conv, conv_transpose, submanifold_conv
from jsparse.nn._embedding import active_rows, embedding, embedding_bag
from jsparse.nn._neighbors import neighbors
from jsparse.nn._normalization import batch_norm
from jsparse.nn._pooling import avg_pool, max_pool, voxelize
from jsparse.nn._softmax import log_softmax, softmax

__all__ = [
    "active_rows",
    "aggregate",
    "attention",
    "attention_mask",
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "dropout",
    "embedding",
    "embedding_bag",
    "leaky_relu",
    "log_softmax",
    "max_pool",
    "neighbors",
    "relu",
    "relu6",
    "softmax",
    "submanifold_conv",
    "voxelize",
]
