"""Settings of the allocators."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """Make glibc reuse freed arrays, for the whole process.

    By default it hands them back to the kernel, and a network spends a tenth of its time on fresh pages.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The largest that it takes.
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def spare_address_space() -> None:
    """Under `ulimit -v`, keep allocators from reserving what they do not use. Call it before importing pyarrow.

    glibc would reserve 64 MB for each thread, and Arrow's own allocator a gigabyte.
    """
    if platform.libc_ver()[0] == "glibc":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
