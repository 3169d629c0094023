"""svmlight and LIBSVM files, through scikit-learn: on each line a label, then index:value pairs."""

import io
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.extras import from_extra
from jsparse.io._entries import build, matrix_shape
from jsparse.io._text import decoded, is_integer, quote


class _Lines(io.RawIOBase):
    """A file for scikit-learn, whose errors lack the line, and which knows only bare LF and ASCII."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self.last = (0, "")
        self.infinities = 0  # Those that are spelled out.

    def __iter__(self) -> Iterator[bytes]:
        for number, line in enumerate(self._text, 1):
            self.last = (number, line)
            content = line.partition("#")[0]
            self.infinities += content.lower().count("inf")
            yield content.encode()


def _load(file: IO[bytes], wants_labels: bool) -> tuple[Any, Any]:
    with from_extra("svmlight"):
        from sklearn.datasets import load_svmlight_file

    with decoded(file) as text:
        lines = _Lines(text)
        try:
            # Its default guesses the first index, and can shift a test set against a training set.
            features, labels = load_svmlight_file(
                lines, zero_based=True, multilabel=not wants_labels
            )
        except (ValueError, OverflowError) as error:
            label = "one label" if wants_labels else "a label"
            raise ValueError(
                f"{quote(*lines.last)} should be {label}, then pairs "
                f"like 3:0.5 with rising indices, in ASCII or UTF-8: {str(error)[:120]}"
            ) from None
    if not features.shape[0]:
        raise ValueError("it has no samples.")
    values = labels if wants_labels else features.data
    if np.isinf(values).sum() > lines.infinities:
        raise ValueError("it has a value that does not fit float64.")
    return features, labels


def read(
    file: IO[bytes],
    format: str | None,
    dtype: Any,
    capacity: int | None,
    name: str = "features",
    shape: Any = None,
    first_index: int = 1,
) -> SparseArray:
    if name not in ("features", "labels"):
        raise ValueError(f'name must be "features" or "labels" for svmlight, got {name!r}.')
    wants_labels = name == "labels"
    if wants_labels and shape is not None:
        raise ValueError('shape= is that of the features. Leave it out with name="labels".')
    features, labels = _load(file, wants_labels)
    samples = features.shape[0]
    values = labels if wants_labels else features.data
    if is_integer(dtype) and (abs(values) >= 2**53).any():
        raise ValueError("it has a value of 2^53 or more, which is not read exactly as an integer.")
    if wants_labels:
        return build(np.arange(samples)[:, None], values, (samples,), format, dtype, capacity)
    rows = np.repeat(np.arange(samples), np.diff(features.indptr))
    columns = features.indices - first_index
    if columns.min(initial=0) < 0:
        raise ValueError("it has a feature 0, but svmlight counts from 1. Pass first_index=0.")
    needed = (samples, int(columns.max(initial=-1)) + 1)
    shape = needed if shape is None else matrix_shape(shape, rows=samples)
    if shape[0] != samples or shape[1] < needed[1]:
        raise ValueError(f"it has {samples} samples of {needed[1]} features, but shape={shape}.")
    return build(np.stack([rows, columns], 1), values, shape, format, dtype, capacity)
