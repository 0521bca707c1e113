"""How the C library hands out memory during training."""

import ctypes
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_REUSED = 32 << 20  # the most that glibc allows
_KEPT_WHEN_FREE = 128 << 20
_KERNELS_KEPT = 128
"""oneDNN, which runs bfloat16, keeps a kernel for each shape, by default 1,024. Every batch has new shapes."""


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep what a step frees. By default it returns large tensors, and the next step faults them in anew."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(_KERNELS_KEPT))
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        library.mallopt(_M_TRIM_THRESHOLD, _KEPT_WHEN_FREE)
