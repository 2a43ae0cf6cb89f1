"""From editors' URIs to paths, whichever system the editor runs on."""

import os
import re
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from urllib.parse import unquote

URI = re.compile(r"(?:(?P<scheme>[^:/?#]+):)?(?://(?P<host>[^/?#]*))?(?P<path>[^?#]*)")
DRIVE = re.compile(r"/?([a-zA-Z]:([/\\].*)?)\Z", re.DOTALL)
FILE_DRIVE = re.compile(r"\Afile:///[A-Z]:")

Stamp = tuple[int, int, int, int] | None
"""Changes whenever a file does. None stands for no file."""


def document_key(uri: str) -> str:
    """One spelling for URIs that differ only in escapes or in the drive letter's case."""
    return FILE_DRIVE.sub(lambda match: match[0].lower(), unquote(uri, errors="surrogateescape"))


def path_of(uri: str) -> PurePath:
    """The path in a URI of any scheme, since a diff view of `.env` is as secret as the file."""
    parts = URI.match(uri)
    assert parts is not None  # Every part of the pattern is optional.
    path = unquote(parts["path"], errors="surrogateescape")
    if drive := DRIVE.match(path):
        return PureWindowsPath(drive[1])
    if parts["scheme"] == "file" and parts["host"] not in (None, "", "localhost"):
        return PureWindowsPath(f"//{unquote(parts['host'])}{path}")
    return PurePosixPath(path)


def on_this_system(path: PurePath) -> Path | None:
    """`path` as one that can be opened here, if it is such a path."""
    is_native = isinstance(path, PureWindowsPath) == (os.name == "nt")
    return Path(path) if is_native and path.is_absolute() and "\0" not in str(path) else None


def stamp_of(path: Path | str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 (several times quicker, and on every keystroke)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
