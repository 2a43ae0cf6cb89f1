"""Whether freed memory goes back to the system, or is kept for reuse."""

import ctypes
import gc
import platform
import sys
from contextlib import suppress

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
KEPT_BYTES = 2**31 - 1


def release_memory() -> None:
    """Hands back the memory of a model that was unloaded. Allocators would keep it."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        with suppress(RuntimeError):  # After a fault, every call to the device fails.
            torch.cuda.empty_cache()
            if torch.backends.mps.is_available():
                torch.mps.empty_cache()
    if sys.platform == "linux":
        with suppress(AttributeError):  # Only glibc has it.
            ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Stops glibc unmapping each large tensor, which saves page faults in training.

    It affects the whole process for good, so only a command that owns its process may call it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_ARENA_MAX, 1)  # Other arenas are capped at 64 MB, and unmapped when empty.
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
