"""A setting of the C library that speeds up networks on a CPU. Only a process of dermtail's own may take it."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Have glibc reuse up to 1 GiB of freed memory, for the rest of the process. It can't be undone.

    Otherwise it hands each large activation back to the system, and every batch pays for the page faults again.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2**30)
