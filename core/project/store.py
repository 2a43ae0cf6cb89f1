"""An index's tables, in SQLite, and what goes into them.

It uses APSW's build of SQLite, as Python's is often too old to erase text from a full-text index.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import apsw

from midspan.core.credentials import without_credentials
from midspan.core.languages import SUFFIXES_BY_LANGUAGE
from midspan.core.paths import stamp_of
from midspan.core.project.definitions import Definition, definitions
from midspan.core.source_text import with_lf

PASSAGE_LINES = 10
MAX_LINE_CHARS = 200
MAX_WORD_CHARS = 64
WORD = re.compile(r"[^\W\d]\w{3,}")
SAME_FAMILY = {"cpp": "c"} | dict.fromkeys(
    ("javascriptreact", "typescript", "typescriptreact", "svelte", "vue"), "javascript"
)
FAMILIES = tuple(SUFFIXES_BY_LANGUAGE)
# A passage's id is its family, its file and its place there, so each of those is a range of ids.
PLACE_BITS, SERIAL_BITS = 16, 32

LOCK_PATIENCE_MS = 60_000
DISK_ERRORS = (OSError, apsw.FullError, apsw.IOError, apsw.ReadOnlyError, apsw.CantOpenError)

# Removing a file rewrites a page for each of its words, so the pages are small. `user_version`
# counts the files that were ever added, so that no id is used twice.
SCHEMA = """
PRAGMA page_size = 1024;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE files (
    id INTEGER PRIMARY KEY, path TEXT UNIQUE, language TEXT, version TEXT, folder TEXT, stem TEXT
);
CREATE INDEX files_by_stem ON files (stem);
CREATE INDEX files_by_folder ON files (folder);
CREATE TABLE words (
    family INTEGER, word TEXT, file INTEGER, PRIMARY KEY (family, word, file)
) WITHOUT ROWID;
CREATE TABLE definitions (
    file INTEGER, name TEXT, owner TEXT, signature TEXT, at INTEGER,
    PRIMARY KEY (file, name, owner)
) WITHOUT ROWID;
CREATE INDEX definitions_by_name ON definitions (name);
CREATE INDEX definitions_by_owner ON definitions (owner);
CREATE VIRTUAL TABLE passages
USING fts5(text, tokenize = "ascii tokenchars '_'", columnsize = 0);
INSERT INTO passages (passages, rank) VALUES ('secure-delete', 1), ('pgsz', 950);
PRAGMA user_version = 1;
COMMIT;
"""


class File(NamedTuple):
    path: str
    language: str


class Entry(NamedTuple):
    """What an index holds of one file. Only `entry_for` makes one."""

    file: File
    version: str
    """The file's stamp when it was read from disk. It is empty for an editor's buffer."""
    text: str
    definitions: list[Definition]


def entry_for(file: File, text: str, version: str = "") -> Entry:
    """All that one file's requests see of another passes through here, and loses its credentials.

    A constant that holds one keeps its name, and has no signature.
    """
    text = with_lf(text).encode(errors="replace").decode()
    defined, clean = definitions(text, file.language), without_credentials(text, file.language)
    if clean != text:
        defined = [
            one if one.signature in clean else one._replace(signature="")
            for one in defined
            if one.signature in clean or without_credentials(one.name)
        ]
    return Entry(file, version, clean, defined)


def family_of(language: str) -> int:
    """Languages of one family use each other's names. Unknown ones are one family."""
    name = SAME_FAMILY.get(language, language)
    return FAMILIES.index(name) + 1 if name in FAMILIES else 0


def file_of(passage: int) -> int:
    return passage >> PLACE_BITS


def file_ids(family: int) -> tuple[int, int]:
    return family << SERIAL_BITS, (family + 1 << SERIAL_BITS) - 1


def passage_ids(first_file: int, last_file: int) -> tuple[int, int]:
    return first_file << PLACE_BITS, (last_file + 1 << PLACE_BITS) - 1


class Store:
    """One connection, for one thread at a time. Writers take turns, and hold up no reader."""

    def __init__(self, path: Path | str = "", is_read_only: bool = False) -> None:
        """Without a path, the tables are in a nameless file that goes with the connection."""
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        self._db = apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY if is_read_only else flags)
        if not is_read_only:
            self._db.set_busy_timeout(LOCK_PATIENCE_MS)
            self.rows("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON")
            if not self._db.pragma("user_version"):
                self.rows(SCHEMA)

    @classmethod
    def for_buffers(cls, image: bytes = b"") -> Self:
        """One in memory, new or from `to_bytes`. Its ids are above those of any store on disk."""
        store = cls(":memory:", is_read_only=bool(image))
        if image:
            store._db.deserialize("main", image)
        else:
            store._db.pragma("user_version", 1 << SERIAL_BITS - 2)
        return store

    def to_bytes(self) -> bytes:
        return self._db.serialize("main")

    def close(self) -> None:
        self._db.close()

    def add(self, entries: Iterable[Entry]) -> bool:
        """Each replaces what was held for its path. False if another writer had added any."""
        db, is_all_new = self._db, True
        with self._transaction():
            for (path, language), version, text, defined in entries:
                if self.rows("SELECT 1 FROM files WHERE path = ? AND version = ?", path, version):
                    is_all_new = False
                    continue
                self._delete(path)
                db.pragma("user_version", serial := db.pragma("user_version") + 1)
                family = family_of(language)
                file = family << SERIAL_BITS | serial
                # An import calls a file by its folder and its stem.
                *_, folder, name = "", *re.split(r"[/\\]", path.lower())
                row = file, path, language, version, folder, name.partition(".")[0]
                db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)", row)
                rows = ((file, one.name, one.owner, one.signature, one.offset) for one in defined)
                db.executemany("INSERT INTO definitions VALUES (?, ?, ?, ?, ?)", rows)
                numbered = enumerate(_passages_of(text), file << PLACE_BITS)
                db.executemany("INSERT INTO passages (rowid, text) VALUES (?, ?)", numbered)
                db.executemany("INSERT INTO words VALUES (?, ?, ?)", self._words_of(file))
        return is_all_new

    def remove(self, path: str) -> None:
        """Its text is overwritten, and has left the disk after `empty_log`."""
        with self._transaction():
            self._delete(path)

    def empty_log(self) -> None:
        """The write-ahead log has old copies of pages, and the database gets the new ones late."""
        if (stamp := stamp_of(self._db.filename_wal)) and stamp[2]:
            self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self.rows("BEGIN IMMEDIATE")
        try:
            yield
            self.rows("COMMIT")
        finally:
            if self._db.in_transaction:
                self.rows("ROLLBACK")

    def _delete(self, path: str) -> None:
        if file := self.id_of(path):
            words = self._words_of(file)
            self._db.executemany("DELETE FROM words WHERE (family, word, file) = (?, ?, ?)", words)
            self.rows("DELETE FROM passages WHERE rowid BETWEEN ? AND ?", *passage_ids(file, file))
            self.rows("DELETE FROM definitions WHERE file = ?", file)
            self.rows("DELETE FROM files WHERE id = ?", file)

    def _words_of(self, file: int) -> list[tuple[int, str, int]]:
        """Its rows in `words`. They follow from its other rows, so they need no index by file."""
        texts = self.rows(
            """SELECT text FROM passages WHERE rowid BETWEEN ? AND ?
            UNION ALL SELECT name FROM definitions WHERE file = ?""",
            *passage_ids(file, file),
            file,
        )
        words = sorted({word for (text,) in texts for word in WORD.findall(text)})
        return [(file >> SERIAL_BITS, word, file) for word in words if len(word) <= MAX_WORD_CHARS]

    def rows(self, sql: str, *values: str | int) -> list[Any]:
        return self._db.execute(sql, values).fetchall()

    @property
    def revision(self) -> tuple[int, int]:
        """Differs after any change."""
        return self.rows("PRAGMA data_version")[0][0], self._db.total_changes()

    def versions(self) -> dict[str, str]:
        """Of all files, by path."""
        return dict(self.rows("SELECT path, version FROM files"))

    def id_of(self, path: str) -> int:
        """0 for a file that is not here."""
        return next((id_ for (id_,) in self.rows("SELECT id FROM files WHERE path = ?", path)), 0)


def _passages_of(text: str) -> list[str]:
    """Each starts with the last line of the one before, so any two lines in a row are in one."""
    lines = [line.rstrip() for line in text.split("\n") if len(line) <= MAX_LINE_CHARS]
    lines = list(filter(None, lines))
    starts = range(0, max(1, len(lines) - 1), PASSAGE_LINES)[: 1 << PLACE_BITS]
    return ["\n".join(lines[start : start + PASSAGE_LINES + 1]) for start in starts if lines]
