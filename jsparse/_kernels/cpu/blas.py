"""Hands the C++ the BLAS that SciPy ships."""

import ctypes
import functools

from jsparse._kernels import cpu

_ROUTINES = [letter + routine for routine in ("gemm", "trsm") for letter in "sdcz"]
# How each BLAS that SciPy is built with reads and sets its number of threads.
_THREADS = [
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
]


def _address(capsule: object) -> int:
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)


@functools.cache
def connect() -> None:
    """Call this before a kernel that uses the BLAS, which is too slow to load for all."""
    from scipy.linalg import cython_blas

    routines = [_address(cython_blas.__pyx_capi__[name]) for name in _ROUTINES]
    linked = ctypes.CDLL(cython_blas.__file__)
    names = next((pair for pair in _THREADS if hasattr(linked, pair[0])), ())
    routines += [ctypes.cast(linked[name], ctypes.c_void_p).value or 0 for name in names]
    cpu.shared_library().jsparse_use_blas((ctypes.c_void_p * (len(_ROUTINES) + 2))(*routines))
