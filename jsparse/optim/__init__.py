"""Optax transformations for sparse parameters and sparse gradients."""

from jsparse.optim._lazy import lazy_adagrad, lazy_adam
from jsparse.optim._pruning import prune_and_regrow
from jsparse.optim._updates import apply_updates, on_values

__all__ = ["apply_updates", "lazy_adagrad", "lazy_adam", "on_values", "prune_and_regrow"]
