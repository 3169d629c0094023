"""The card that Jupyter shows. It draws in the text's own colour, so it suits any theme."""

import html

import jax
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray
from jsparse._core.formats import BSR
from jsparse._display.bins import picture
from jsparse._kernels.jax_compat import is_concrete

_BINS, _PIXELS, _SHADES, _MOST_ENTRIES = 48, 144, 4, 200_000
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


def _bytes(count: float) -> str:
    power = min(4, (len(str(int(count))) - 1) // 3)
    return f"{count / 1000**power:.3g} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def card(x: SparseArray) -> str:
    leaves = x._flatten()[0]
    if not (
        is_concrete(x)
        and all(
            isinstance(leaf, jax.Array | np.ndarray) and getattr(leaf, "is_fully_addressable", True)
            for leaf in leaves
        )
    ):
        return f"<code>{html.escape(repr(x))}</code>"
    facts = {
        "shape": " &times; ".join(f"{size:,}" for size in x.shape),
        "dtype": html.escape(str(x.dtype)),
    }
    if isinstance(x, BSR):
        facts["blocks"] = " &times; ".join(map(str, x.blocksize))
    elif x.ndim != x.sparse_ndim:
        facts["axes"] = (
            f"{len(x.batch_shape)} batch, {x.sparse_ndim} sparse, {len(x._dense_shape)} dense"
        )
    drawing = ""
    if error := statuses.error_of(x.status):
        facts["capacity"] = f"{x.capacity:,}"
        facts["failed"] = (
            f'<b style="color:#e5484d">{type(error).__name__}</b>: {html.escape(str(error))}'
        )
    else:
        nnz = np.asarray(x._slots_used)
        extremes = sorted({int(nnz.min()), int(nnz.max())}) if nnz.size else [0]
        facts["stored" if isinstance(x, BSR) else "nnz"] = (
            f"{' to '.join(f'{n:,}' for n in extremes)} of {x.capacity:,} slots"
        )
        counts, _, caption = picture(x, _BINS, _MOST_ENTRIES)
        note = f'<div style="opacity:.7;font-size:85%">{caption}</div>'
        drawing = f'<div style="max-width:{_PIXELS + 2}px">{_svg(counts)}{note}</div>'
    facts["memory"] = _bytes(sum(leaf.nbytes for leaf in leaves))
    lines = "".join(
        f'<span style="opacity:.7">{name}</span><span>{text}</span>' for name, text in facts.items()
    )
    return (
        f'<div style="display:inline-flex;gap:16px;padding:10px;border:{_BORDER};'
        'border-radius:6px;font:13px/1.5 sans-serif">'
        f'<div style="max-width:32em"><b>{x.format.upper()}</b>'
        f'<div style="display:grid;grid-template-columns:auto auto;column-gap:10px">{lines}</div></div>{drawing}</div>'
    )
