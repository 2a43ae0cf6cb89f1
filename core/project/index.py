"""The questions that an index answers, and which of its files may be used now.

Each question reads a bounded number of rows at any size. The index learns of a new privacy rule
only at its next sweep, so each answer's source is checked as well.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, Literal

import apsw

from midspan.core.paths import folders_of, stamp_of
from midspan.core.privacy import Privacy
from midspan.core.project.definitions import Definition
from midspan.core.project.store import PLACE_BITS, File, Store, file_ids, passage_ids
from midspan.core.projects import path_in_project
from midspan.core.schema import Settings

REMEMBERED_ANSWERS = 2048
MAX_DEFINERS = 6
"""A name that more files define tells little."""


class Index:
    """A project's saved files, where a window's own buffers replace those that are open.

    Answers may be about private files, so each file must pass `allowed` before its text is used.
    It is for one thread at a time, but any thread may set `saved` and `buffers`.
    """

    def __init__(self, saved: Store | None, privacy: Privacy, root: PurePath | None) -> None:
        self.saved, self.buffers = saved, Store.for_buffers()
        self.open_paths: Mapping[str, PurePath] = {}
        """The editor's open files, by their path in the index. They may be another system's."""
        self.settings = Settings()
        """They may switch a language off."""
        self.on_damage: Callable[[], object] = lambda: None
        self.deadline_s = math.inf
        """On `time.monotonic`. After it, a question that is not remembered raises TimeoutError."""
        self.revision: object = None
        self._privacy, self._root, self._rules_revision = privacy, root, privacy.revision
        self._is_public: dict[File, bool] = {}
        self._stores: tuple[Store, ...] = ()
        self._replaced_ids = ""
        """Of the saved files that have a buffer, as a list in SQL."""
        # Within one search, each file and each folder's rules are looked at once.
        self._allowed: dict[int, File | None] = {}
        self._checked_folders: set[str] = set()
        # Most of a search's questions were asked by the one before.
        self._rows = lru_cache(REMEMBERED_ANSWERS)(self._rows_anew)

    def begin(self, may_lag: bool = False) -> None:
        """Start a search. One that may lag takes up no change to the files, but any new rule."""
        self._allowed, self._checked_folders = {}, set()
        if may_lag:
            return
        buffers, saved = self.buffers, self.saved
        self._stores = (buffers, saved) if saved else (buffers,)
        with self._noticing_damage():
            if (revision := tuple((one, one.revision) for one in self._stores)) != self.revision:
                self._rows.cache_clear()
                replaced = filter(None, map(saved.id_of, buffers.versions())) if saved else ()
                self._replaced_ids, self.revision = ", ".join(map(str, replaced)), revision

    def allowed(self, file: int) -> File | None:
        if file not in self._allowed:
            self._allowed[file] = None
            sql = "SELECT path, language, version FROM files WHERE id = ?"
            for path, language, version in self._rows(sql, file):
                if self.allows(found := File(path, language), version):
                    self._allowed[file] = found
        return self._allowed[file]

    def allows(self, file: File, version: str = "") -> bool:
        """`version` is the file's stamp at the time when its text was read from disk, if it was."""
        folders, is_open = folders_of(file.path), file.path in self.open_paths
        if is_open:  # Only an open file can be a link.
            folders |= folders_of(os.path.realpath(file.path))
        self._privacy.look_for_changes(folders - self._checked_folders)
        self._checked_folders |= folders
        # Text that has left its file, or was never saved, may have moved to where it is private.
        if not (version == repr(stamp_of(file.path)) if version else is_open):
            return False
        if self._rules_revision != self._privacy.revision:
            self._rules_revision, self._is_public = self._privacy.revision, {}
        if file not in self._is_public:
            self._is_public[file] = not self._privacy.why_private(self._path(file), file.language)
        return self._is_public[file] and self.settings.for_language(file.language).enabled

    def name_of(self, file: File) -> str:
        path, root = self._path(file), self._root
        return path_in_project(path, root if root in path.parents else None) or "untitled"

    def id_of(self, path: str) -> int:
        """0 for a file that is not here."""
        return next((id_ for (id_,) in self._rows("SELECT id FROM files WHERE path = ?", path)), 0)

    def path_of(self, file: int) -> str:
        """It is empty for a file that has just left."""
        return "".join(path for (path,) in self._rows("SELECT path FROM files WHERE id = ?", file))

    def files_with(
        self, column: Literal["stem", "folder"], name: str, family: int, limit: int
    ) -> list[int]:
        """Whatever the case."""
        sql = f"SELECT id FROM files WHERE {column} = ? AND id BETWEEN ? AND ?"
        rows = self._rows(self._first(sql, "id", limit), name.lower(), *file_ids(family))
        return [id_ for (id_,) in rows]

    def words_starting(self, start: str, family: int, limit: int) -> list[tuple[str, int]]:
        """Each with a file that has it. The next key will ask for others."""
        sql = "SELECT word, file FROM words WHERE family = ? AND word BETWEEN ? AND ?"
        return self._rows_anew(self._first(sql, "file", limit), family, start, f"{start}\U0010ffff")

    def definitions_in(self, file: int, limit: int) -> list[Definition]:
        sql = "SELECT name, owner, signature, at, file FROM definitions WHERE file = ? LIMIT ?"
        return list(map(Definition._make, self._rows(sql, file, limit)))

    def definitions_with(
        self, column: Literal["name", "owner"], name: str, family: int, limit: int
    ) -> list[Definition]:
        sql = f"""SELECT name, owner, signature, at, file FROM definitions
            INDEXED BY definitions_by_{column} WHERE {column} = ? AND file BETWEEN ? AND ?"""
        rows = self._rows(self._first(sql, "file", limit), name, *file_ids(family))
        return list(map(Definition._make, rows))

    def passages_with(self, words: Sequence[str], family: int, limit: int) -> list[int]:
        """Those that have `words` in a row, whatever stands between them that is no word."""
        phrase = '"{}"'.format(" ".join(words).replace('"', " "))
        sql = "SELECT rowid FROM passages WHERE passages MATCH ? AND rowid BETWEEN ? AND ?"
        sql = self._first(sql, f"rowid >> {PLACE_BITS}", limit)
        return [id_ for (id_,) in self._rows(sql, phrase, *passage_ids(*file_ids(family)))]

    def passage(self, passage: int) -> str:
        rows = self._rows("SELECT text FROM passages WHERE rowid = ?", passage)
        return "".join(text for (text,) in rows)

    def text_of(self, file: int, passages: int = -1) -> str:
        """As far as its first `passages` go. It has no blank lines."""
        sql = "SELECT text FROM passages WHERE rowid BETWEEN ? AND ? LIMIT ?"
        texts = [text for (text,) in self._rows(sql, *passage_ids(file, file), passages)]
        return "\n".join([*texts[:1], *(text.partition("\n")[2] for text in texts[1:])])

    def _path(self, file: File) -> PurePath:
        return self.open_paths.get(file.path) or Path(file.path)

    def _first(self, sql: str, file: str, limit: int) -> str:
        """The query for the first rows whose expression `file` is not a replaced file."""
        return f"{sql} AND {file} NOT IN ({self._replaced_ids}) LIMIT {limit}"

    def _rows_anew(self, sql: str, *values: str | int) -> list[Any]:
        """The buffers' come first."""
        if time.monotonic() > self.deadline_s:
            raise TimeoutError
        with self._noticing_damage():
            return [row for store in self._stores for row in store.rows(sql, *values)]

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except (apsw.Error, UnicodeDecodeError) as error:
            if not isinstance(error, apsw.BusyError):
                self.saved, self._stores = None, self._stores[:1]
                self.on_damage()
            raise
