"""A pattern drawn with Matplotlib."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.extras import from_extra
from jsparse._display.bins import picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 256


def spy(x: SparseArray, *, ax: Any = None) -> "Axes":
    """Draw where the entries are, with Matplotlib.

    An axis longer than 256 is binned, and darker bins have more entries. A batch shows its first
    member, and an array with more sparse axes the first two.

    Args:
      x: A concrete sparse array.
      ax: The axes to draw on; by default the current ones.

    Returns:
      The axes that were drawn on.

    Raises:
      ImportError: Matplotlib, the extra `plot`, is not installed.
      TypeError: `x` is not sparse, or is traced.
      ValueError: `x` has failed. The error is that of `x.check()`, which may be an `IndexError`.

    Examples:
      >>> from matplotlib.figure import Figure
      >>> js.spy(js.eye(3), ax=Figure().subplots()).get_title()
      '3 entries'
    """
    with from_extra("plot"):
        import matplotlib.colors

    counts, (m, n), caption = picture(expect_sparse("spy", x).check(), _BINS)
    if ax is None:
        import matplotlib.pyplot

        ax = matplotlib.pyplot.gca()
    # The scale starts below 1, so that a lone entry shows beside the fullest bin.
    scale = matplotlib.colors.LogNorm(0.2, max(1, counts.max()))
    extent = (-0.5, max(n, 1) - 0.5, max(m, 1) - 0.5, -0.5)
    aspect = "equal" if max(m, n) <= 10 * min(m, n) else "auto"
    ax.imshow(
        np.ma.masked_equal(counts, 0),
        "Blues",
        scale,
        extent=extent,
        aspect=aspect,
        interpolation="nearest",
    )
    ax.locator_params(integer=True, nbins=4)
    title = f"{counts.sum():,} entries"
    ax.set_title(f"{title} ({caption})" if caption else title)
    return ax
