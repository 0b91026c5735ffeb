"""Allocator settings that make glibc reuse the memory of one photo for the next."""

from cork_shared.util.runtime import MallocOption, set_malloc_options


def reuse_large_blocks() -> None:
    """Serve large blocks from the heap.

    Mapping each frame of a tray anew takes a tenth of the run.
    """
    set_malloc_options(
        {
            MallocOption.ARENA_MAX: 1,
            MallocOption.MMAP_MAX: 0,
            MallocOption.TRIM_THRESHOLD: 300 << 20,
        }
    )
