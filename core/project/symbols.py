"""What an expression refers to and which members that has, by this file's text and the index."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from midspan.core.project.cursor import IMPORT, SELF, Cursor
from midspan.core.project.definitions import Definition, definitions_in
from midspan.core.project.imports import PACKAGE_FILE, absolute, imported_path, is_at
from midspan.core.project.indexer import distance
from midspan.core.project.search import Search
from midspan.core.project.signatures import (
    EMBEDDED,
    TYPE_FIRST_LANGUAGES,
    TYPE_KEYWORD,
    Declaration,
    Kind,
    declaration_in,
    flattened,
    items_of,
    type_name,
)
from midspan.core.project.store import File, Store, family_of
from midspan.core.scopes import DECLARING, FILE, Scopes, Word

OWN_FILE = 0
"""Stands for the id of the cursor's file, which is read from the editor's text."""
MAX_ROWS, MAX_FILES, MAX_DEPTH, MAX_DECLARATION_LINES = 600, 80, 12, 12
TOP_PASSAGES, MAX_CHAIN_CHARS = 12, 120
STEP = r"\s*(?:\.|::|->)\s*[#$]?\w+\b|(?:::)?<\s*>|\(\s*\)|\[\s*\]|[?!]"
CHAIN = rf"(?:new )?[$@]?[^\W\d]\w*\b(?:{STEP})*"
"""A name and then members, calls and subscripts, in flattened text."""
EXPRESSION = re.compile(rf"(?:await |[&*]|mut )*(?P<chain>{CHAIN})(?P<literal> ?\{{\s*\}})?\s*")
LAST_CHAIN = re.compile(rf"(?<![\w.$@)\]])({CHAIN})\s*\Z")
DECLARES = (
    r"(lambda|for|\||func\()[\w, ]*\b{0}\b(?!\.)|(?<![.\w])(?<!: ){0}([\w, ]*\)? ?[-=]>| :?= |: )"
)
ENCLOSING_TYPE = re.compile(
    r"\b(?:class|struct|interface|trait|enum|record|module|object)\s+(\w+)"
    r"|^\s*impl\b(?:.* for |<.*?> | )(\w+)"
)
UNWRAPPING = ("unwrap", "expect", "await", "get", "first", "last", "pop", "orElseThrow")
KEEPING = ("clone", "copy", "as_ref", "as_mut", "iter", "iter_mut", "into_iter", "values")
"""These two list the library methods whose result is their receiver's content, or its like."""
OF_MODULES = ("python", "go", "rust")
CLOSERS = {"(": ")", "[": "]", "{": "}"}
MEMBERLESS_BASES = ("", "object", "ABC", "Generic", "Protocol", "Serializable", "Cloneable")


class Symbol(NamedTuple):
    declaration: Declaration
    file: int = OWN_FILE
    """The names in the declaration mean what they do in this file."""
    owner: str = ""
    is_sure: bool = True
    """False if a step on the way here went by a name alone."""
    place: Word | None = None
    """Where a local variable is declared."""


class Members(NamedTuple):
    by_name: dict[str, tuple[int, Definition]]
    """With their files, in the order of their declarations."""
    is_complete: bool = False


class Symbols:
    """Make one for each line of a file. It goes on from the syntax tree of an `earlier` one."""

    def __init__(self, search: Search, cursor: Cursor, earlier: "Symbols | None") -> None:
        self._search, self._cursor, self._language = search, cursor, cursor.language
        self._key, self._family = self._key_at(cursor), family_of(cursor.language)
        self._own, self._depth = search.ask(Store.id_of, cursor.path), 0
        self._files: dict[int, File | None] = {OWN_FILE: File(cursor.path, cursor.language)}
        """Those that were looked at, with None for one that may not be read."""
        is_same_file = earlier and earlier._files[OWN_FILE] == self._files[OWN_FILE]
        self._parsed: Scopes | None = earlier._parsed if earlier and is_same_file else None
        self.members, self._named = cache(self._members), cache(self._find)
        self._imports, self.module_files = cache(self._read_imports), cache(self._module_files)

    def holds_at(self, cursor: Cursor) -> bool:
        """A file that was read may since have changed, or become private."""
        others = islice(self._files.items(), 1, None)
        is_same = self._key_at(cursor) == self._key
        return is_same and all(self._search.allowed(file) == was for file, was in others)

    def here(self, expression: str, line: str = "") -> Symbol | None:
        """At the cursor. A name that `line` declares, as a lambda does, hides any other."""
        name = re.split(r"\W", expression)[0]
        earlier = line[: line.rfind(name)]
        if not expression or (name in earlier and re.search(DECLARES.format(name), earlier)):
            return None
        return self.evaluate(expression, OWN_FILE, self._place)

    def evaluate(self, expression: str, file: int, place: Word | None = None) -> Symbol | None:
        found = EXPRESSION.fullmatch(flattened(expression, self._language)[0])
        if not found or self._depth > MAX_DEPTH:
            return None
        chain = found["chain"].removeprefix("new ") + "()" * bool(found["literal"])
        name = re.split(r"(?<=.)\W", chain)[0]
        self._depth += 1
        try:
            symbol = self._named(name.lstrip("$@"), file, place)
            for step in re.findall(STEP, chain[len(name) :]):
                symbol = self._after(symbol, step)
            return self._content(symbol) if expression.startswith("await ") else symbol
        finally:
            self._depth -= 1

    def typed(self, symbol: Symbol | None) -> Symbol | None:
        """A variable that has no written type gives way to what its value refers to."""
        for _ in range(MAX_DEPTH):
            if not symbol or symbol.declaration.type or not symbol.declaration.value:
                return symbol
            value = self.evaluate(symbol.declaration.value, symbol.file, symbol.place)
            symbol = value and value._replace(is_sure=value.is_sure and symbol.is_sure)
        return None

    def type_of(self, symbol: Symbol | None) -> Symbol | None:
        """The type or module whose members follow `symbol`."""
        typed = self.typed(symbol)
        if typed and typed.declaration.kind is Kind.MODULE and self._language not in OF_MODULES:
            # A Java file, or a script's default export, stands for the class of its name.
            own = self.members(typed).by_name.get(typed.declaration.name)
            return self.read(*own) if own else typed
        if typed and typed.declaration.kind in (Kind.TYPE, Kind.MODULE):
            return typed
        if typed and typed.declaration.type:
            name = type_name(typed.declaration.type, self._language)[0]
            found = self.evaluate(typed.owner if name in SELF else name, typed.file)
            if found and found.declaration.kind is Kind.MODULE:
                found = self.type_of(found)
            return found._replace(is_sure=found.is_sure and typed.is_sure) if found else typed
        # A variable is often called after its class.
        name = symbol.declaration.name.title().replace("_", "") if symbol else ""
        return self._nearest(name, OWN_FILE, is_sure=False)

    def member(self, symbol: Symbol | None, name: str) -> Symbol | None:
        owner = self.type_of(symbol)
        if owner and (found := self.members(owner).by_name.get(name)):
            return self.read(*found)._replace(is_sure=owner.is_sure)
        if owner and owner.declaration.kind is Kind.MODULE:
            path = f"{owner.declaration.type}/{name}"
            inner = owner._replace(declaration=Declaration(name, Kind.MODULE, path))
            # A module may hand on what another defines.
            is_handed_on = self.module_files(owner) and not self.module_files(inner)
            is_handed_on = is_handed_on or (self._language == "rust" and not name.islower())
            if is_handed_on and not path.startswith(("std/", "core/")):
                return self._nearest(name, owner.file, owner.is_sure) or inner
            return inner
        return None

    def read(self, file: int, definition: Definition) -> Symbol:
        declaration = declaration_in(definition.signature, definition.name, self._language)
        return Symbol(declaration, file, definition.owner)

    def defined_as(self, name: str, column: str = "name") -> Iterator[tuple[int, Definition]]:
        own = (one for one in self._own_definitions if getattr(one, column) == name)
        yield from ((OWN_FILE, one) for one in own)
        rows = self._search.ask(Store.defined_as, self._family, name, MAX_ROWS, column)
        yield from (row for row in rows if row[0] != self._own)

    def path_of(self, file: int) -> str:
        """It is empty if the file may not be read."""
        if file not in self._files:
            self._files[file] = self._search.allowed(file)
        return Path(found.path).as_posix() if (found := self._files[file]) else ""

    def files_called(self, module: str, column: str) -> list[int]:
        """Those whose `stem` or `folder` is the last part of the module's path."""
        name = module.rpartition("/")[2]
        found = self._search.ask(Store.files_called, self._family, name, MAX_FILES, column)
        return [file for file in found if file != self._own and self.path_of(file)]

    def _key_at(self, cursor: Cursor) -> tuple[object, ...]:
        texts = cursor.above, cursor.indent, cursor.imported_from, cursor.below.partition("\n")[2]
        return cursor.path, cursor.language, self._search.revision, *texts

    @cached_property
    def _scopes(self) -> Scopes:
        """The unfinished line is left out. A bracket that it is to open stands in its place."""
        above, below = self._cursor.above, self._cursor.below.partition("\n")[2]
        parens, braces = (
            (above + below).count(a) - (above + below).count(b) for a, b in ("()", "{}")
        )
        is_statement = self._language == "python" and not above.rstrip().endswith((*",([{",))
        filler = "_(" * (parens == -1) + "{" * (braces == -1) or "_" * is_statement
        lines = f"{above}{self._cursor.indent}{filler}\n{below}{'}' * braces}".split("\n")
        self._parsed = (
            self._parsed.with_lines(lines) if self._parsed else Scopes(lines, self._language)
        )
        return self._parsed

    @cached_property
    def _place(self) -> Word:
        return self._scopes.word_at(self._cursor.above.count("\n"), len(self._cursor.indent))

    @cached_property
    def _own_definitions(self) -> list[Definition]:
        return definitions_in(self._scopes)

    @cached_property
    def _enclosing_type(self) -> Symbol | None:
        headers = (ENCLOSING_TYPE.search(line) for _, line in self._cursor.headers())
        header = next(filter(None, headers), None)
        return header and self._named(header[1] or header[2], OWN_FILE, None)

    def _after(self, symbol: Symbol | None, step: str) -> Symbol | None:
        sign = step[-1]
        if member := re.split(r"\W", step)[-1]:
            found = self.member(symbol, member)
            if found or member in KEEPING or member in UNWRAPPING:
                return found or (symbol if member in KEEPING else self._content(symbol))
            known = [row for row in islice(self.defined_as(member), 2) if self.path_of(row[0])]
            if len(known) == 1 and not self.type_of(symbol):
                return self.read(*known[0])._replace(is_sure=False)
            return Symbol(Declaration(member))
        if sign == "]" or (sign == "?" and self._language == "rust"):
            return self._content(symbol, -1 if sign == "]" else 0)
        if sign == ")" and symbol and symbol.declaration.kind is Kind.FUNCTION:
            result = symbol.declaration.type
            if self._language == "go" and result.startswith("("):
                result = [*items_of(result[1:-1], "go"), ""][0].rpartition(" ")[2]
            return symbol._replace(declaration=Declaration("", type=result))
        return symbol

    def _content(self, symbol: Symbol | None, index: int = 0) -> Symbol | None:
        """What a container, a promise or a result holds."""
        if not (symbol := self.typed(symbol)):
            return None
        name, arguments = type_name(symbol.declaration.type, self._language)
        if not arguments:
            return symbol._replace(is_sure=False)
        inner = Declaration("", type=arguments[-1 if re.search("(?i)map|dict", name) else index])
        return symbol._replace(declaration=inner, is_sure=False)

    def _find(self, name: str, file: int, place: Word | None) -> Symbol | None:
        own_type = self._enclosing_type if place else None
        if name in SELF:
            return own_type
        if place and (local := self._local(name, place)):
            return local
        # Some languages need no `this` before a member. A constructor has its class's name.
        may_be_member = (
            self._language in TYPE_FIRST_LANGUAGES and own_type and name != own_type[0].name
        )
        if may_be_member and (member := self.member(own_type, name)):
            return member
        if any(row[0] == file and _is_outermost(row[1]) for row in self.defined_as(name)):
            return self._nearest(name, file, is_sure=True)
        if path := imported_path(name, self._imports(file), self._language):
            package, _, last = path.rpartition("/")
            module = Symbol(Declaration(name, Kind.MODULE, path), file)
            is_module = self._language == "go" or (not package and self._language != "rust")
            if is_module or (last != name and self.module_files(module)):
                return module
            return self.member(Symbol(Declaration("", Kind.MODULE, package), file), last)
        is_visible = self._language in ("go", *TYPE_FIRST_LANGUAGES)
        guessed = Symbol(Declaration(name, Kind.MODULE, name), file, is_sure=False)
        if name in ("crate", "std") or (name.islower() and self.module_files(guessed)):
            return guessed
        return self._nearest(name, file, is_visible) or Symbol(Declaration(name), is_sure=False)

    def _local(self, name: str, place: Word) -> Symbol | None:
        """The nearest declaration above that `place` can see, and that tells anything."""
        scopes, untyped = self._scopes, None
        seen = [one for one in place.scopes if one != FILE and "class" not in one.tags]
        rows = scopes.lines_with(name, seen[-1] if seen else FILE)
        for row in (row for row in reversed(rows) if row < place.at[0]):
            for word in scopes.words_on(row, name):
                is_declared = word.role in DECLARING and not word.mark("import")
                if is_declared and word.home in (*seen, FILE):
                    declared = self._declared_at(word)
                    symbol = Symbol(declared, is_sure=not untyped, place=word)
                    if declared.type or declared.value not in ("", "None") or declared.parameters:
                        return symbol
                    untyped = symbol
        return untyped

    def _declared_at(self, word: Word) -> Declaration:
        """It is read to the end of its statement. Brackets that close far below are closed here."""
        (row, column), language = word.at, self._language
        text = "\n".join(self._scopes.lines[row : row + MAX_DECLARATION_LINES])
        flat, opened = flattened(text[column:], language)
        end = len(re.split(r"\n(?!\s*\.)", flat)[0])
        if opened and opened[0] < end:
            text = text[: column + opened[0] + 1] + CLOSERS.get(flat[opened[0]], "")
        return declaration_in(text[: column + end + 1], word.text, language, column)

    def _nearest(self, name: str, file: int, is_sure: bool) -> Symbol | None:
        """Of all that the project calls `name`, the one that lies nearest to `file`."""
        near = self.path_of(file)
        rows = (row for row in self.defined_as(name) if _is_outermost(row[1]))
        paths = {path: row for row in islice(rows, MAX_FILES) if (path := self.path_of(row[0]))}
        if not paths:
            return None
        path = _nearest_path(near, paths)
        is_beside = Path(path).parent == Path(near).parent
        is_sure = is_sure and (is_beside or (len(paths) == 1 and self._language != "java"))
        if self._language == "go" and not is_beside:
            return None
        return self.read(*paths[path])._replace(is_sure=is_sure)

    def _read_imports(self, file: int) -> list[str]:
        if file == OWN_FILE:
            return self._cursor.imports
        return IMPORT.findall(self._search.ask(Store.text_of, file, TOP_PASSAGES))

    def _module_files(self, module: Symbol) -> list[int]:
        path = absolute(module.declaration.type, self.path_of(module.file))
        near, beside = self.path_of(module.file), self.files_called(path, "folder")
        if self._language == "go":
            name_of = self._search.permission.name_of
            folders = {
                one: Path(name_of(file)).parent for one in beside if (file := self._files[one])
            }
            return [
                one for one, folder in folders.items() if path.endswith(f"/{folder.as_posix()}")
            ]
        paths = {self.path_of(one): one for one in self.files_called(path, "stem") + beside}
        found = [one for one in paths if is_at(path, PACKAGE_FILE.sub("", one), self._language)]
        return [paths[_nearest_path(near, found)]] if found else []

    def _members(self, owner: Symbol, depth: int = 0) -> Members:
        name, kind, made_of, *_ = owner.declaration
        if kind is Kind.MODULE:
            files = self.module_files(owner)
            rows = [
                (f, one) for f in files for one in self._search.ask(Store.defined_in, f, MAX_ROWS)
            ]
            by_name = {one.name: (file, one) for file, one in rows if not one.owner}
            return Members(by_name, 0 < len(files) < MAX_FILES and len(rows) < MAX_ROWS)
        rows = list(self.defined_as(name, "owner")) if kind is Kind.TYPE else []
        is_complete = bool(rows) and len(rows) < MAX_ROWS
        if self._language in ("csharp", "go", "rust", "cpp", "swift"):
            # A type may be spread over files, but not over those with another type of its name.
            home = Path(self.path_of(owner.file)).parent
            rivals = {file for file, one in self.defined_as(name) if _is_outermost(one)}
            rows = [
                (file, one)
                for file, one in rows
                if (path := self.path_of(file)) and (len(rivals) < 2 or Path(path).parent == home)
            ]
        else:
            rows = [row for row in rows if row[0] == owner.file]
        rows.sort(key=lambda row: (row[0], row[1].offset))
        bases, by_name = items_of(made_of, self._language, ",&"), {}
        if self._language == "go":
            bases += [inner[1] for _, one in rows if (inner := EMBEDDED.match(one.signature))]
        for base in (type_name(one, self._language)[0] for one in reversed(bases)):
            if base.rpartition(".")[2] not in MEMBERLESS_BASES and depth < MAX_DEPTH:
                found = self.type_of(self.evaluate(base, owner.file))
                inherited = self.members(found, depth + 1) if found else Members({})
                by_name |= inherited.by_name
                is_complete &= bool(found and found.is_sure and inherited.is_complete)
        by_name |= {row[1].name: row for row in rows}
        return Members(by_name, is_complete and "__getattr__" not in by_name)


def chain_before(text: str) -> str:
    """The expression that flattened text ends in, if any."""
    found = LAST_CHAIN.search(re.sub(r"\s\s+", " ", text)[-MAX_CHAIN_CHARS:])
    return found[1] if found else ""


def _is_outermost(definition: Definition) -> bool:
    """A type within another counts too, since it is mostly used by its bare name."""
    before = definition.signature.partition(definition.name)[0]
    return not definition.owner or bool(TYPE_KEYWORD.search(before))


def _nearest_path(near: str, paths: Iterable[str]) -> str:
    return min(paths, key=lambda one: distance(str(Path(near)), str(Path(one))))
