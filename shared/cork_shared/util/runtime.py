"""The running process: its installed version and its memory allocator."""

import ctypes
import sys
from collections.abc import Mapping
from enum import IntEnum
from functools import cache


@cache
def get_installed_version() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("corkgrade")
    except PackageNotFoundError:
        return "(not installed)"


class MallocOption(IntEnum):
    """The `M_` parameters of `mallopt`, from glibc's malloc.h."""

    TRIM_THRESHOLD = -1
    MMAP_THRESHOLD = -3
    MMAP_MAX = -4
    ARENA_MAX = -8


def set_malloc_options(options: Mapping[MallocOption, int]) -> None:
    """Call `mallopt` for each of `options`. Does nothing where the C library lacks it."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in options.items():
            mallopt(option, value)
