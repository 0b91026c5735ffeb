"""Compiles Python loops to machine code with Numba.

Compiled code releases the GIL, checks no index, and gives 0 for a division by zero. Each new
argument type compiles again, and so does a read-only or sliced array, so pass writable,
C-contiguous arrays (`frames.validate_frame` returns one).
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from cork_shared.vision.jit.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# The last two only shorten compiling: kernels have no C callers and no whole-array expressions.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True}


def jit_kernel(function: Function) -> Function:
    """Return `function` as a kernel, compiled at its first call and cached on disk.

    Python code and other kernels may call it.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def jit_inline(function: Function) -> Function:
    """Return `function`, registered for compilation into the kernels that call it.

    It compiles faster than a kernel. A call from Python runs it in the interpreter.
    """
    return cast(Function, numba.extending.register_jitable(**_OPTIONS)(function))
