"""Paths that may come from another system, and noticing that a file has changed."""

import os
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath

Stamp = tuple[int, ...] | None
"""Changes whenever a file does. None stands for no file."""


def on_this_system(path: PurePath) -> Path | None:
    """`path` if it is absolute and of this system's kind, so that it can be opened here."""
    is_native = isinstance(path, PureWindowsPath) == (os.name == "nt")
    return Path(path) if is_native and path.is_absolute() and "\0" not in str(path) else None


@lru_cache(maxsize=4096)
def folders_of(path: str) -> frozenset[str]:
    return frozenset(map(str, PurePath(path).parents))


def stamp_of(path: Path | str) -> Stamp:
    """A link to nowhere, or a file that may not be looked at, is not the same as no file."""
    try:
        status = os.lstat(path)
    except PermissionError:
        return (0,)
    except (OSError, ValueError):
        return None
    if stat.S_ISLNK(status.st_mode):
        with suppress(OSError):
            status = Path(path).stat()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
