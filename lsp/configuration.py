"""The settings in force for each workspace root, read again whenever their sources change."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

from midspan.core.paths import Stamp, on_this_system, stamp_of
from midspan.core.privacy import Privacy
from midspan.core.projects import WORKSPACE_FILE, user_config_path
from midspan.core.schema import Settings
from midspan.core.settings import load_settings


class _Loaded(NamedTuple):
    settings: Settings
    problems: list[str]
    stamps: dict[str, Stamp]
    """Of the files that it was read from."""
    from_editor: Mapping[str, Any]


class Configuration:
    def __init__(self, flags: Mapping[str, Any], on_problem: Callable[[str], None]) -> None:
        self.privacy = Privacy()
        self.from_editor: Mapping[str, Any] = {}
        self.revision = 0
        """Rises when the settings of a root are seen to have changed."""
        self._flags, self._on_problem = flags, on_problem
        self._loaded: dict[PurePath | None, _Loaded] = {}
        self._root_of = lru_cache(maxsize=256)(_root_of)

    @property
    def roots(self) -> tuple[PurePath, ...]:
        return self.privacy.roots

    def set_roots(self, roots: Iterable[PurePath]) -> None:
        self.privacy.roots = tuple(roots)
        self.revision += 1

    def take_editor_settings(self, settings: Mapping[str, Any]) -> None:
        self.from_editor = settings
        self.privacy.take_editor_settings(settings)

    def root_of(self, path: PurePath) -> PurePath | None:
        """The innermost root that holds `path`, spelled as in `path`."""
        return self._root_of(path, self.roots)

    @property
    def main_root(self) -> PurePath | None:
        """There is one model for all roots. It follows the first."""
        return self.roots[0] if self.roots else None

    def for_server(self) -> Settings:
        return self.for_root(self.main_root)

    def for_root(self, root: PurePath | None) -> Settings:
        old = self._loaded.get(root)
        is_current = old and all(stamp_of(file) == stamp for file, stamp in old.stamps.items())
        if old and is_current and old.from_editor == self.from_editor:
            return old.settings
        folder = on_this_system(root) if root else None
        files = [user_config_path(), *([folder / WORKSPACE_FILE] if folder else [])]
        stamps = {str(file): stamp_of(file) for file in files}
        settings, problems = load_settings(folder, self.from_editor, self._flags)
        known = {problem for each in self._loaded.values() for problem in each.problems}
        self._loaded[root] = _Loaded(settings, problems, stamps, self.from_editor)
        self.revision += old is not None and old.settings != settings
        if new := [problem for problem in problems if problem not in known]:
            more = f"\n(and {len(new) - 5} more)" if len(new) > 5 else ""
            self._on_problem("\n".join(new[:5]) + more)
        return settings

    def first_problem(self, root: PurePath | None) -> str:
        """As of the last `for_root(root)`."""
        return next(iter(self._loaded[root].problems), "")


def _root_of(path: PurePath, roots: tuple[PurePath, ...]) -> PurePath | None:
    if holders := [root for root in roots if path.is_relative_to(root)]:
        return max(holders, key=lambda root: len(root.parts))
    # An editor may resolve the links in a root's path and not in a file's, or the reverse.
    real_roots = {os.path.realpath(root) for root in roots if on_this_system(root)}
    folders = filter(on_this_system, path.parents)
    return next((each for each in folders if os.path.realpath(each) in real_roots), None)
