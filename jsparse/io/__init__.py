"""Files, and conversion to other libraries."""

from jsparse.io._export import to_bcoo, to_scipy
from jsparse.io._files import read, write

__all__ = ["read", "to_bcoo", "to_scipy", "write"]
