"""SciPy's sparse arrays as operands of ours."""

import sys
from typing import Any

from jsparse._core.create import asarray


def from_scipy(x: Any) -> Any:
    """`x` converted if it is a sparse array of SciPy's, and otherwise as it is."""
    # No such array exists until something has imported the module, which is slow to load.
    sparse = sys.modules.get("scipy.sparse")
    return asarray(x) if sparse is not None and sparse.issparse(x) else x
