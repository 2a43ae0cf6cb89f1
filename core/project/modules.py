"""The project's definitions and modules, as the cursor's file may see them.

That file's own come from the editor's text, since the index may be behind it.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from posixpath import basename, dirname, splitext
from typing import Literal

from midspan.core.project.cursor import IMPORT
from midspan.core.project.definitions import ANY_NAME, OWN_FILE, Definition, definitions_in
from midspan.core.project.imports import PACKAGE_FILE, absolute, bindings, is_at
from midspan.core.project.index import Index
from midspan.core.project.indexer import distance
from midspan.core.project.local_names import LocalNames
from midspan.core.project.signatures import is_type
from midspan.core.project.store import File

MAX_ROWS, MAX_FILES, TOP_PASSAGES = 600, 80, 12
SPREAD_LANGUAGES = ("cpp", "csharp", "go", "rust", "swift")
"""In these, one type's members may lie in several files."""

Members = dict[str, Definition]
"""In the order of their declarations. Unless `ANY_NAME` is among them, there are no others."""
OTHERS: Members = {ANY_NAME: Definition(ANY_NAME, "", "")}


class Modules:
    """Files are chosen by their paths, and only those that are used are checked for privacy."""

    def __init__(self, index: Index, local_names: LocalNames) -> None:
        self.index, self._local_names, self._revision = index, local_names, index.revision
        self._cursor, self._language = local_names.cursor, local_names.cursor.language
        self._own_id = index.id_of(self._cursor.path)
        self._checked: dict[int, File | None] = {}
        self.imports, self.files_of = cache(self._imports), cache(self._files_of)
        self.outermost, self._has_package = cache(self._outermost), cache(self._is_all_indexed)

    def is_current(self) -> bool:
        """A file that was read may since have changed, or become private."""
        return self.index.revision == self._revision and all(
            self.index.allowed(file) == was for file, was in self._checked.items()
        )

    def is_allowed(self, file: int) -> bool:
        if file != OWN_FILE and file not in self._checked:
            self._checked[file] = self.index.allowed(file)
        return file == OWN_FILE or self._checked[file] is not None

    def nearest(self, name: str, file: int) -> Definition | None:
        by_file = {one.file: one for one in self.outermost(name)[:MAX_FILES]}
        return next((by_file[one] for one in self._nearest_file(by_file, file)), None)

    def only(self, name: str) -> Definition | None:
        """The definition of `name`, if there is just one."""
        found = self._definitions_with("name", name)
        return found[0] if len(found) == 1 and self.is_allowed(found[0].file) else None

    def has_namesake(self, name: str) -> bool:
        return len({one.file for one in self.outermost(name)}) > 1

    def members_of(self, name: str, file: int) -> Members:
        """Those that a type declares itself."""
        members = self._definitions_with("owner", name)
        is_all = len(members) < MAX_ROWS and self._has_package(self.folder(file))
        if self._language not in SPREAD_LANGUAGES:
            members = [one for one in members if one.file == file]
        elif self.has_namesake(name):
            members = [one for one in members if self.folder(one.file) == self.folder(file)]
        members.sort(key=lambda one: (one.file, one.offset))
        allowed = {one.name: one for one in members if self.is_allowed(one.file)}
        is_all &= 0 < len(allowed) == len(members)
        return allowed if is_all else allowed | OTHERS

    def defined_in(self, files: list[int]) -> Members:
        """What allowed files define at their top level."""
        found = []
        for file in files:
            is_own = file == OWN_FILE
            found += self._own_definitions if is_own else self.index.definitions_in(file, MAX_ROWS)
        by_name = {one.name: one for one in found if not one.owner}
        is_all = by_name and len(files) < MAX_FILES and len(found) < MAX_ROWS
        return by_name if is_all and self._has_package(self.folder(files[0])) else by_name | OTHERS

    def handed_on(self, module: str, importer: int) -> Iterator[str]:
        """The names that a module imports, and that others may import from it."""
        # In Rust, a module sees what its parents import.
        is_any = self._language == "python" or module in ("super", "crate")
        for file in self.files_of(module, importer):
            for statement in IMPORT.findall(self.index.text_of(file)):
                if is_any or statement.startswith(("export", "pub")):
                    for name, path in bindings(statement, self._language):
                        yield name
                        if name == ANY_NAME:
                            yield from self.defined_in(self.files_of(path.removesuffix("/*"), file))

    def submodules(self, package: str, importer: int) -> list[str]:
        package = absolute(package, self._path(importer))
        stems = {
            splitext(basename(self._path(file)))[0]
            for file in self._files_with("folder", basename(package))
            if is_at(package, self.folder(file), self._language) and self.is_allowed(file)
        }
        # The index cannot list a package's packages.
        return sorted(stems - {"__init__", "mod", "index"}) + ([ANY_NAME] if stems else [])

    def folder(self, file: int) -> str:
        return dirname(self._path(file))

    def _is_all_indexed(self, folder: str) -> bool:
        """Any file of a Go package may add to it, even one that is generated or does not parse."""
        if self._language != "go":
            return True
        others = set(map(str, Path(folder).glob("*.go"))) - {self._cursor.path}
        has_all = all(self.index.text_of(self.index.id_of(path), 1) for path in others)
        is_own = folder == self.folder(OWN_FILE)
        return has_all and not (is_own and self._local_names.scopes.error_count())

    def _imports(self, file: int) -> list[str]:
        if file == OWN_FILE:
            return self._cursor.imports
        return IMPORT.findall(self.index.text_of(file, TOP_PASSAGES))

    def _files_of(self, module: str, importer: int) -> list[int]:
        """A module is one file, except in Go, where it is a folder. All of them are allowed."""
        if "script" in self._language and re.fullmatch(r"\w[\w.-]*", module):
            return []  # The package `react` is not the project's `lib/react.ts`.
        module = absolute(module, self._path(importer))
        if "script" in self._language:
            module = module.removesuffix("/index")
        files = self._files_with("folder", basename(module))
        if self._language == "go":
            folders = {self.folder(file): File(self._path(file), "go") for file in files}
            inner = {at: dirname(self.index.name_of(file)) for at, file in folders.items()}
            meant = [at for at in folders if module.endswith(f"/{inner[at] or basename(at)}")]
            return [one for one in files if self.folder(one) in meant and self.is_allowed(one)]
        files += self._files_with("stem", basename(module))
        paths = {file: PACKAGE_FILE.sub("", self._path(file)) for file in files}
        fitting = [file for file in paths if is_at(module, paths[file], self._language)]
        return self._nearest_file(fitting, importer)

    def _files_with(self, column: Literal["stem", "folder"], name: str) -> list[int]:
        found = self.index.files_with(column, name, self._cursor.family, MAX_FILES)
        return [file for file in found if file != self._own_id]

    def _outermost(self, name: str) -> list[Definition]:
        """A type within another counts too, since it is mostly used by its bare name. Unchecked."""
        return [
            one for one in self._definitions_with("name", name) if not one.owner or is_type(one)
        ]

    def _definitions_with(self, column: Literal["name", "owner"], name: str) -> list[Definition]:
        own = [one for one in self._own_definitions if getattr(one, column) == name]
        indexed = self.index.definitions_with(column, name, self._cursor.family, MAX_ROWS)
        return own + [one for one in indexed if one.file != self._own_id]

    @cached_property
    def _own_definitions(self) -> list[Definition]:
        return definitions_in(self._local_names.scopes)

    def _path(self, file: int) -> str:
        """With `/` between its parts."""
        path = self._cursor.path if file == OWN_FILE else self.index.path_of(file)
        return path.replace(os.sep, "/")

    def _nearest_file(self, files: Iterable[int], to: int) -> list[int]:
        """It is left out if it is not allowed."""
        ranked = sorted(files, key=lambda file: distance(self._path(to), self._path(file)))
        return list(filter(self.is_allowed, ranked[:1]))
