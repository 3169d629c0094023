"""Optional dependencies."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def from_extra(extra: str) -> Iterator[None]:
    """A context for imports, whose failure then names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This needs the package {error.name}. Install jsparse with its extra: jsparse[{extra}]."
        ) from error
