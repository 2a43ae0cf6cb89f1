"""Handing an unloaded model's memory back to the system. Allocators would keep it."""

import ctypes
import gc
import sys
from contextlib import suppress


def release_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        with suppress(RuntimeError):  # After a fault, every call to the device fails.
            torch.cuda.empty_cache()
            if torch.backends.mps.is_available():
                torch.mps.empty_cache()
    if sys.platform == "linux":
        with suppress(AttributeError):  # Only glibc has it.
            ctypes.CDLL(None).malloc_trim(0)
