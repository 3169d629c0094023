"""Whole steps, written with operators alone, so that they suit any library's arrays."""

CG_STEPS = 50


def network_loss(weights, a, x):
    """Of a graph convolutional network with two layers."""
    hidden = a @ (x @ weights[0])
    out = a @ ((hidden * (hidden > 0)) @ weights[1])
    return (out * out).sum() / 2


def network_gradients(weights, a, x):
    """Those of `network_loss`, for a library that has no derivatives."""
    hidden = a @ (x @ weights[0])
    active = hidden > 0
    hidden = hidden * active
    second = a.T @ (a @ (hidden @ weights[1]))
    first = a.T @ ((second @ weights[1].T) * active)
    return [x.T @ first, hidden.T @ second]


def convolution(reads, features, weights):
    """Every offset's product at every voxel, and then the sums of those that are read."""
    return reads @ (features @ weights).reshape(reads.shape[1], -1)


def conjugate_gradients(a, b):
    """With no test of convergence, which would wait for the device in each step."""
    x, residual, direction = 0 * b, b, b
    square = residual @ residual
    for _ in range(CG_STEPS):
        product = a @ direction
        step = square / (direction @ product)
        x = x + step * direction
        residual = residual - step * product
        last, square = square, residual @ residual
        direction = residual + square / last * direction
    return x
