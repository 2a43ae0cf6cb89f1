"""Where indexes are kept between starts: one private folder for each project."""

import hashlib
import os
import shutil
import socket
import tempfile
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import platformdirs
from filelock import FileLock

from midspan.core.project.store import FAMILIES, Store

FORMAT_VERSION = 8
"""Raise it when the tables change, or what goes into them, as with a new rule for credentials."""
DATABASE = "index.sqlite"
MARKER = "root"
"""It holds the project's path, and was written at the last use. A folder without it is rubbish."""
MAX_TOTAL_BYTES = 2 * 2**30
EXPIRY_S = 14 * 24 * 3600
IN_USE_S = 3600


def cache_folder() -> Path:
    return platformdirs.user_cache_path("midspan", appauthor=False) / "index"


def folder_for(root: Path) -> Path:
    """The project's, with a new database if it had none.

    A new folder never has an old one's name, since other windows may still have those files open.
    """
    # Machines that share a home folder cannot share SQLite's locks.
    identity = str(root), socket.gethostname(), FAMILIES, version("kingfisher-secret-scanner")
    prefix = f"v{FORMAT_VERSION}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]}-"
    (parent := cache_folder()).mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(parent / "lock"):
        if marker := next(parent.glob(f"{prefix}*/{MARKER}"), None):
            return marker.parent
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        (folder / MARKER).write_bytes(os.fsencode(root))
        Store(folder / DATABASE).close()
        return folder


def discard(folder: Path) -> None:
    # Windows deletes no database that is open. Without the marker, a later `prune` will.
    with suppress(OSError):
        (folder / MARKER).unlink()
    shutil.rmtree(folder, ignore_errors=True)


def prune() -> None:
    """Delete the indexes that have expired or lost their project, and the oldest past the limit."""
    kept: list[tuple[float, int, Path]] = []
    with FileLock(cache_folder() / "lock"):
        for folder in filter(Path.is_dir, cache_folder().iterdir()):
            try:
                os.stat((folder / MARKER).read_bytes())  # noqa: PTH116 (the path is in bytes)
                idle_s = time.time() - (folder / MARKER).stat().st_mtime
                kept.append((idle_s, (folder / DATABASE).stat().st_size, folder))
            except (OSError, ValueError):
                discard(folder)
    total_bytes = 0
    for idle_s, size_bytes, folder in sorted(kept):
        total_bytes += size_bytes
        if idle_s > EXPIRY_S or (total_bytes > MAX_TOTAL_BYTES and idle_s > IN_USE_S):
            discard(folder)
