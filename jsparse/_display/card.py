"""The card that Jupyter shows. It draws in the text's own colour, so it suits any theme."""

import html
from typing import Any

import jax
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray
from jsparse._core.formats import BSR
from jsparse._display.bins import picture
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete

_BINS = 48
_PIXELS = 144
_SHADES = 4
_MOST_ENTRIES = 200_000
_BORDER = "1px solid rgba(128,128,128,.5)"


def _svg(counts: np.ndarray) -> str:
    shades = np.ceil(_SHADES * np.sqrt(counts / max(1, counts.max())))
    paths = ""
    for shade in range(1, _SHADES + 1):
        squares = "".join(f"M{j} {i}h1v1h-1z" for i, j in np.argwhere(shades == shade))
        paths += f'<path opacity="{shade / _SHADES}" d="{squares}"/>'
    m, n = counts.shape
    height, width = (max(12, _PIXELS * size // max(m, n)) for size in (m, n))
    return (
        f'<svg role="img" aria-label="pattern" viewBox="0 0 {n} {m}" width="{width}" height="{height}" '
        f'preserveAspectRatio="none" fill="currentColor" shape-rendering="crispEdges" '
        f'style="border:{_BORDER}">{paths}</svg>'
    )


def _format_bytes(count: float) -> str:
    power = min(4, (len(str(int(count))) - 1) // 3)
    return f"{count / 1000**power:.3g} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def _is_readable(leaf: Any) -> bool:
    """Whether this process holds all of `leaf`, as an array."""
    if not isinstance(leaf, jax.Array | np.ndarray):
        return False
    return getattr(leaf, "is_fully_addressable", True)


def _static_facts(x: SparseArray) -> dict[str, str]:
    facts = {
        "shape": " &times; ".join(f"{size:,}" for size in x.shape),
        "dtype": html.escape(str(x.dtype)),
    }
    if isinstance(x, BSR):
        facts["blocks"] = " &times; ".join(map(str, x.blocksize))
    elif x.ndim != x.sparse_ndim:
        batch, dense = len(x.batch_shape), len(x._dense_shape)
        facts["axes"] = f"{batch} batch, {x.sparse_ndim} sparse, {dense} dense"
    return facts


def _slots_in_use(x: SparseArray) -> str:
    """For a batch, the range over its members."""
    used = to_numpy(x._slots_used)
    extremes = sorted({int(used.min()), int(used.max())}) if used.size else [0]
    span = " to ".join(f"{count:,}" for count in extremes)
    return f"{span} of {x.capacity:,} slots"


def _drawing(x: SparseArray) -> str:
    counts, _, caption = picture(x, _BINS, _MOST_ENTRIES)
    note = f'<div style="opacity:.7;font-size:85%">{caption}</div>'
    return f'<div style="max-width:{_PIXELS + 2}px">{_svg(counts)}{note}</div>'


def card(x: SparseArray) -> str:
    """HTML that gives the sizes of `x`, and its pattern or why it failed."""
    leaves = x._flatten()[0]
    if not (is_concrete(x) and all(map(_is_readable, leaves))):
        return f"<code>{html.escape(repr(x))}</code>"
    facts = _static_facts(x)
    if error := statuses.error_of(x.status):
        kind = f'<b style="color:#e5484d">{type(error).__name__}</b>'
        facts["capacity"] = f"{x.capacity:,}"
        facts["failed"] = f"{kind}: {html.escape(str(error))}"
        drawing = ""
    else:
        facts["stored" if isinstance(x, BSR) else "nnz"] = _slots_in_use(x)
        drawing = _drawing(x)
    facts["memory"] = _format_bytes(sum(leaf.nbytes for leaf in leaves))
    lines = "".join(
        f'<span style="opacity:.7">{name}</span><span>{text}</span>' for name, text in facts.items()
    )
    return (
        f'<div style="display:inline-flex;gap:16px;padding:10px;border:{_BORDER};'
        'border-radius:6px;font:13px/1.5 sans-serif">'
        f'<div style="max-width:32em"><b>{x.format.upper()}</b>'
        f'<div style="display:grid;grid-template-columns:auto auto;column-gap:10px">{lines}</div></div>{drawing}</div>'
    )
