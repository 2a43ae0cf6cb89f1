"""Which project a file belongs to, what it is called there, and where settings lie."""

import os
from pathlib import Path, PurePath

import platformdirs

from midspan.core.paths import on_this_system

WORKSPACE_FILE = ".midspan.toml"
ROOT_MARKERS = (WORKSPACE_FILE, ".git", ".hg", ".jj")


def user_config_path() -> Path:
    return platformdirs.user_config_path("midspan", appauthor=False) / "config.toml"


def is_root(folder: PurePath) -> bool:
    local = on_this_system(folder)
    return local is not None and any(os.path.lexists(local / name) for name in ROOT_MARKERS)


def find_root(path: Path) -> Path | None:
    """For a command, which has no editor to ask: the nearest folder with a marker."""
    return next(filter(is_root, path.parents), None)


def path_in_project(path: PurePath, root: PurePath | None) -> str:
    """The value of `Request.path`. Without a root it is the bare name, which hides the home."""
    if not path.is_absolute():
        return ""
    name = path.relative_to(root).as_posix() if root and root != path else path.name
    return name.encode(errors="replace").decode()
