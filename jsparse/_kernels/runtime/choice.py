"""The user's choice of which forms of the kernels to run."""

import os

import jax

CHOICES = ("native", "portable", "accelerator", "cusparse")

# Overrides JSPARSE_KERNELS, and is part of jit's cache key, so that tests can run every kind.
override = jax.make_user_context(None)


def requested() -> str:
    choice = override.value or os.environ.get("JSPARSE_KERNELS") or "auto"
    if choice not in ("auto", *CHOICES):
        raise ValueError(
            f"JSPARSE_KERNELS is {choice!r}. Set it to one of {', '.join(CHOICES)}, or unset it."
        )
    return choice
