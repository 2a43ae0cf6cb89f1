"""What the native back end keeps on disk. Any of it may be deleted or damaged: that costs time."""

import hashlib
import mmap
import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

MAGIC = b"midspan native 1"
CHECKSUM_BYTES = 4
KEPT_FILES = 4
"""How many of the last used files of each kind are kept."""


def cached(folder: Path, kind: str, key: object, make: Callable[[], Bytes | bytes]) -> Bytes:
    """What `make` returns, kept in a file for the next start. `key` has a stable repr.

    A file is the content, MAGIC, and the content's CRC-32.
    """
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.{kind}"
    with suppress(OSError, ValueError):
        return read(path)
    content = np.frombuffer(make(), np.uint8)
    with suppress(OSError):
        write(path, content)
    return content


def trailer(content: Bytes) -> bytes:
    return MAGIC + zlib.crc32(content.data).to_bytes(CHECKSUM_BYTES, "little")


def huge_pages(size_bytes: int) -> Bytes:
    """Zeros that start at a page, so that the weights' cache lines are aligned."""
    memory = mmap.mmap(-1, size_bytes, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Only Linux has huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


def read(path: Path) -> Bytes:
    """A copy. A mapped file would kill the process if it were cut short while in use."""
    whole = huge_pages(path.stat().st_size)
    with path.open("rb") as file:
        file.readinto(whole.data)
    content = whole[: -len(MAGIC) - CHECKSUM_BYTES]
    if whole[len(content) :].tobytes() != trailer(content):
        raise ValueError(f"{path} is damaged")
    with suppress(OSError):
        os.utime(path)
    return content


def write(path: Path, content: Bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # What a killed writer left has the same suffix, and so ages out with the rest.
    by_use = sorted(path.parent.glob(f"*{path.suffix}"), key=lambda one: -one.stat().st_mtime_ns)
    for stale in by_use[KEPT_FILES - 1 :]:
        with suppress(OSError):
            stale.unlink()
    descriptor, partial = tempfile.mkstemp(path.suffix, "partial-", path.parent)
    try:
        with open(descriptor, "wb") as file:  # noqa: PTH123
            file.write(content.data)
            file.write(trailer(content))
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
