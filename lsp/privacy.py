"""Which files stay out of prompts: secret ones, `.midspanignore` matches and `exclude` matches."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from pathspec import GitIgnoreSpec

from midspan.core.config_files import read_config_text
from midspan.core.errors import MidspanError
from midspan.core.secrets import is_secret
from midspan.lsp.paths import Stamp, on_this_system, stamp_of

IGNORE_FILE = ".midspanignore"
SECRET_LANGUAGES = frozenset({"dotenv", "env", "netrc", "pem"})


def holds_secrets(path: PurePath, language: str = "") -> bool:
    """Whether the file is secret by its name, its link's target or the editor's word for it."""
    return language in SECRET_LANGUAGES or any(map(is_secret, _names_of(path)))


class IgnoreRules:
    """Looks at the ignore files on every call, so a new rule holds from the next keystroke on.

    It may be called from any thread.
    """

    def __init__(self) -> None:
        self.revision = 0
        """Rises when an ignore file is seen to have changed."""
        self._stamps: dict[str, Stamp] = {}
        self._ignore_files = lru_cache(maxsize=1024)(_ignore_files)
        self._reason = lru_cache(maxsize=1024)(self._find_reason)

    def why_ignored(self, path: PurePath, root: PurePath | None, exclude: tuple[str, ...]) -> str:
        """Empty for a file that may be used."""
        stamps = []
        for ignore_file, _ in self._ignore_files(path):
            stamps.append(stamp := stamp_of(ignore_file))
            self.revision += self._stamps.get(ignore_file, stamp) != stamp
            self._stamps[ignore_file] = stamp
        return self._reason(path, root, exclude, tuple(stamps))

    def _find_reason(
        self,
        path: PurePath,
        root: PurePath | None,
        exclude: tuple[str, ...],
        stamps: tuple[Stamp, ...],
    ) -> str:
        # Without "!", a workspace's patterns cannot undo the user's.
        patterns = [pattern for pattern in exclude if not pattern.lstrip().startswith("!")]
        if _matches(patterns, path.relative_to(root or path.anchor)):
            return f"{path.name} matches the `exclude` setting"
        for (ignore_file, relative), stamp in zip(self._ignore_files(path), stamps, strict=True):
            try:
                if stamp and _matches(read_config_text(Path(ignore_file)).split("\n"), relative):
                    return f"{path.name} matches {ignore_file}"
            except MidspanError as error:
                return f"{error}, so every file under it is taken as private"
        return ""


def compile_patterns(lines: Iterable[str]) -> GitIgnoreSpec:
    """As git does, skip a line that is no valid pattern."""
    patterns: list[Any] = []
    for line in lines:
        try:
            patterns += GitIgnoreSpec.from_lines([line]).patterns
        except Exception:  # Which one differs between versions of pathspec.
            continue
    return GitIgnoreSpec(patterns)


def _matches(lines: list[str], relative: PurePath) -> bool:
    name = relative.as_posix()
    if isinstance(relative, PureWindowsPath) or os.name == "nt":
        lines, name = [line.lower() for line in lines], name.lower()
    return bool(lines) and compile_patterns(lines).match_file(name)


def _names_of(path: PurePath) -> list[PurePath]:
    """The path itself and, where it leads through a link, the real one."""
    local = on_this_system(path)
    real = Path(os.path.realpath(local)) if local else None
    return [path] if real is None or real == local else [path, real]


def _ignore_files(path: PurePath) -> list[tuple[str, PurePath]]:
    """Each place above `path` where an ignore file could be, with `path` as seen from there."""
    return [
        (str(folder / IGNORE_FILE), name.relative_to(folder))
        for name in _names_of(path)
        if on_this_system(name)
        for folder in name.parents
    ]
