"""The project's definitions and modules, as the cursor's file may see them.

That file's own come from the editor's text, since the index may be behind it.
"""

import os
from collections.abc import Iterable
from functools import cache, cached_property, partial
from posixpath import basename, dirname, splitext

from midspan.core.project.cursor import IMPORT
from midspan.core.project.definitions import Definition, definitions_in
from midspan.core.project.imports import PACKAGE_FILE, absolute, handed_on, is_at
from midspan.core.project.indexer import distance
from midspan.core.project.local_names import LocalNames
from midspan.core.project.search import Search
from midspan.core.project.signatures import is_type
from midspan.core.project.store import File, Store, family_of

OWN_FILE = 0
"""Stands for the id of the cursor's file."""
MAX_ROWS, MAX_FILES, TOP_PASSAGES = 600, 80, 12
SPREAD_LANGUAGES = ("cpp", "csharp", "go", "rust", "swift")
"""In these, one type's members may lie in several files."""

Row = tuple[int, Definition]
"""A definition and its file."""


class Modules:
    """Files are chosen by their paths, and only those that are used are checked for privacy."""

    def __init__(self, search: Search, local_names: LocalNames) -> None:
        self._search, self._local_names, self._revision = search, local_names, search.revision
        cursor = self._cursor = local_names.cursor
        self._language, self._family = cursor.language, family_of(cursor.language)
        self._own = search.ask(Store.id_of, cursor.path)
        self._checked: dict[int, File | None] = {}
        self.imports, self.files_of = cache(self._imports), cache(self._files_of)

    def is_current(self) -> bool:
        """A file that was read may since have changed, or become private."""
        return self._search.revision == self._revision and all(
            self._search.allowed(file) == was for file, was in self._checked.items()
        )

    def is_allowed(self, file: int) -> bool:
        if file != OWN_FILE and file not in self._checked:
            self._checked[file] = self._search.allowed(file)
        return file == OWN_FILE or self._checked[file] is not None

    def defines(self, file: int, name: str) -> bool:
        return any(home == file for home, _ in self.outermost(name))

    def nearest(self, name: str, file: int) -> tuple[Row, bool, bool] | None:
        """The definition of `name` nearest to `file`, whether it is beside it, and the only one."""
        rows = {self._path(row[0]): row for row in self.outermost(name)[:MAX_FILES]}
        path = self._nearest_path(file, rows)
        if not (path and self.is_allowed(rows[path][0])):
            return None
        return rows[path], dirname(path) == dirname(self._path(file)), len(rows) == 1

    def only(self, name: str) -> Row | None:
        """The definition of `name`, if there is just one."""
        rows = self._rows(name, "name")
        return rows[0] if len(rows) == 1 and self.is_allowed(rows[0][0]) else None

    def members_of(self, name: str, file: int) -> tuple[list[Row], bool]:
        """Those that a type declares itself, in their order, and whether they are all."""
        rows = self._rows(name, "owner")
        is_all = 0 < len(rows) < MAX_ROWS
        if file == OWN_FILE or self._language in SPREAD_LANGUAGES:
            is_all &= not self._local_names.scopes.error_count()  # An error may hide a member.
        if self._language not in SPREAD_LANGUAGES:
            rows = [row for row in rows if row[0] == file]
        elif len({home for home, _ in self.outermost(name)}) > 1:
            folder = dirname(self._path(file))
            rows = [row for row in rows if dirname(self._path(row[0])) == folder]
        allowed = [row for row in rows if self.is_allowed(row[0])]
        allowed.sort(key=lambda row: (row[0], row[1].offset))
        return allowed, is_all and len(allowed) == len(rows)

    def defined_in(self, module: str, importer: int, owner: str = "") -> tuple[list[Row], bool]:
        """What a module defines at its top level or in one type, and whether that is all."""
        files, ask = self.files_of(module, importer), self._search.ask
        rows = [(file, one) for file in files for one in ask(Store.defined_in, file, MAX_ROWS)]
        is_all = 0 < len(files) < MAX_FILES and len(rows) < MAX_ROWS
        return [row for row in rows if row[1].owner == owner], is_all

    def handed_on_by(self, module: str, importer: int) -> list[str]:
        texts = (self._search.ask(Store.text_of, file) for file in self.files_of(module, importer))
        return handed_on("\n".join(texts))

    def submodules(self, package: str, importer: int) -> list[str]:
        package = absolute(package, self._path(importer))
        stems = {
            splitext(basename(path))[0]
            for path, file in self._files_called(package, "folder").items()
            if is_at(package, dirname(path), self._language) and self.is_allowed(file)
        }
        return sorted(stems - {"__init__", "mod", "index"})

    def _imports(self, file: int) -> list[str]:
        if file == OWN_FILE:
            return self._cursor.imports
        return IMPORT.findall(self._search.ask(Store.text_of, file, TOP_PASSAGES))

    def _files_of(self, module: str, importer: int) -> list[int]:
        """A module is one file, except in Go, where it is a folder."""
        module = absolute(module, self._path(importer))
        files = self._files_called(module, "folder")
        if self._language == "go":
            name_of = self._search.permission.name_of
            folders = {dirname(path): path for path in files}
            in_project = {one: dirname(name_of(File(path, "go"))) for one, path in folders.items()}
            paths = [one for one in files if module.endswith(f"/{in_project[dirname(one)]}")]
        else:
            files |= self._files_called(module, "stem")
            paths = [
                one for one in files if is_at(module, PACKAGE_FILE.sub("", one), self._language)
            ]
            paths = [self._nearest_path(importer, paths)] if paths else []
        return [files[path] for path in paths if self.is_allowed(files[path])]

    def _files_called(self, module: str, column: str) -> dict[str, int]:
        """By path, those whose `stem` or `folder` is the last part of the module's path."""
        name = basename(module)
        found = self._search.ask(Store.files_called, self._family, name, MAX_FILES, column)
        return {self._path(file): file for file in found if file != self._own}

    def outermost(self, name: str) -> list[Row]:
        """A type within another counts too, since it is mostly used by its bare name. Unchecked."""
        return [row for row in self._rows(name, "name") if not row[1].owner or is_type(row[1])]

    def _rows(self, name: str, column: str) -> list[Row]:
        own = [(OWN_FILE, one) for one in self._own_definitions if getattr(one, column) == name]
        indexed = self._search.ask(Store.defined_as, self._family, name, MAX_ROWS, column)
        return own + [row for row in indexed if row[0] != self._own]

    @cached_property
    def _own_definitions(self) -> list[Definition]:
        return definitions_in(self._local_names.scopes)

    def _path(self, file: int) -> str:
        """With `/` between its parts. It is empty for a file that has just left the index."""
        if file == OWN_FILE:
            return self._cursor.path.replace(os.sep, "/")
        found = self._search.ask(Store.file, file)
        return str(found[0][0].path).replace(os.sep, "/") if found else ""

    def _nearest_path(self, file: int, paths: Iterable[str]) -> str:
        from_file = partial(distance, self._path(file).replace("/", os.sep))
        return min(paths, key=lambda path: from_file(path.replace("/", os.sep)), default="")
