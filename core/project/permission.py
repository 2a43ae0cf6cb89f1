"""Which of the index's files may be used now, and under what name.

The index learns of a new rule only at its next sweep, so each answer's source is checked as well.
"""

import os
from collections.abc import Mapping
from pathlib import Path, PurePath

from midspan.core.paths import folders_of, stamp_of
from midspan.core.privacy import Privacy
from midspan.core.project.store import File
from midspan.core.projects import path_in_project
from midspan.core.schema import Settings


class Permission:
    def __init__(self, privacy: Privacy, root: PurePath | None) -> None:
        self._privacy, self._root, self._revision = privacy, root, privacy.revision
        self.open_paths: Mapping[str, PurePath] = {}
        """The editor's open files, by their path in the index. They may be another system's."""
        self.settings = Settings()
        """They may switch a language off."""
        self._folders: set[str] = set()
        """The folders whose rules were looked at since `begin`."""
        self._is_public: dict[File, bool] = {}

    def begin(self) -> None:
        self._folders = set()

    def allows(self, file: File, version: str = "") -> bool:
        """`version` is the file's stamp at the time when its text was read from disk, if it was."""
        folders = folders_of(file.path)
        if file.path in self.open_paths:  # Only an open file can be a link.
            folders |= folders_of(os.path.realpath(file.path))
        self._privacy.look_for_changes(folders - self._folders)
        self._folders |= folders
        # Text that has left its file, or was never saved, may have moved to where it is private.
        if not (version == repr(stamp_of(file.path)) if version else file.path in self.open_paths):
            return False
        if self._revision != self._privacy.revision:
            self._revision, self._is_public = self._privacy.revision, {}
        if file not in self._is_public:
            self._is_public[file] = not self._privacy.why_private(self._path(file), file.language)
        return self._is_public[file] and self.settings.for_language(file.language).enabled

    def name_of(self, file: File) -> str:
        path, root = self._path(file), self._root
        return path_in_project(path, root if root in path.parents else None) or "untitled"

    def _path(self, file: File) -> PurePath:
        return self.open_paths.get(file.path) or Path(file.path)
