"""Which names exist at a place on the cursor's line: members, keywords, imports or literals."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import apsw

from midspan.core.completion import Resolution
from midspan.core.project.arguments import Calls, documented
from midspan.core.project.cursor import NEAR_CHARS, SELF, Cursor
from midspan.core.project.imports import absolute, handed_on, is_at, library_names, module_path
from midspan.core.project.search import Search
from midspan.core.project.signatures import Declaration, Kind, ending_of, flattened
from midspan.core.project.store import Store
from midspan.core.project.symbols import Symbol, Symbols, chain_before

MAX_STATEMENT_CHARS, MAX_NAMES = 400, 1000
ACCESSOR = re.compile(r"(\.|::|->)\Z")
STRING_FIELD = re.compile(r"""(?:[f$]["']|`).*\{([^{}]+)$""")
FROM_IMPORT = re.compile(r"(?m)^ ?from (\S+) import (?:\([^()]*|[\w, ]*)(?<!as )\Z")
BRACED_IMPORT = re.compile(r"\bimport (type )?\{[^{}]*$")
DOTTED_IMPORT = re.compile(r"(?m)^ ?(?:from|import|use)(?: static)? ([\w.:]*)(\.|::(\{[^{}]*)?)\Z")
MEMBERS_OF_OBJECT = ("equals", "hashCode", "toString", "getClass", "class", "constructor")
CLOSED_LANGUAGES = ("python", "go", "java", "typescript", "typescriptreact")
"""In the others, traits, extension methods or plain assignments may add members from anywhere."""


class Resolver:
    """Its answers hold for one line, whatever is typed there. So a key mostly finds them cached."""

    def __init__(self, search: Search, cursor: Cursor, earlier: "Resolver | None") -> None:
        self._search, self._cursor, self._language = search, cursor, cursor.language
        self.symbols: Symbols = Symbols(search, cursor, earlier.symbols if earlier else None)
        self._calls, self._resolved = Calls(self.symbols, cursor), cache(self._resolve)

    @classmethod
    def at(cls, search: Search, cursor: Cursor) -> "Resolver":
        """The last one if it still holds. Call `Search.begin` first."""
        last: Resolver | None = search.resolver
        if not (last and last.symbols.holds_at(cursor)):
            last = search.resolver = cls(search, cursor, last)
        elif last._cursor.offered != cursor.offered:
            last._cursor, last._calls = cursor, Calls(last.symbols, cursor)
            last._resolved.cache_clear()
        return last

    def resolve(self, line: str) -> Resolution:
        """`line` is the cursor's, up to where a name starts. It may go on over further lines."""
        with suppress(TimeoutError, RecursionError, apsw.Error):
            return self._resolved(line)
        return Resolution()

    @cached_property
    def _statement_above(self) -> str:
        """Flattened, from the last blank line or docstring on."""
        above = re.split(r'\n\s*\n|"""', self._cursor.above[-NEAR_CHARS:])[-1]
        text, opened = flattened(above, self._language)
        is_in_quote = opened and text[opened[-1]] in "\"'`"
        return "" if is_in_quote else re.sub(r"[ \t]{2,}", " ", text)[-MAX_STATEMENT_CHARS:]

    def _resolve(self, line: str) -> Resolution:
        found = documented(self._cursor, line) or self._in_code(line)
        offered = (one.names for one in self._cursor.offered if one.before == line)
        if not found.is_complete and (names := next(filter(None, offered), ())):
            found = replace(found, names={**dict.fromkeys(names, ""), **found.names})
        is_complete = found.is_complete and self._language in CLOSED_LANGUAGES
        return (
            Resolution()
            if len(found.names) > MAX_NAMES
            else replace(found, is_complete=is_complete)
        )

    def _in_code(self, line: str) -> Resolution:
        code = self._statement_above + re.sub(r"^\s+", " ", line[-MAX_STATEMENT_CHARS:])
        text, opened = flattened(code, self._language)
        if opened and text[opened[-1]] in "\"'`":
            if field := STRING_FIELD.search(text, max(0, opened[-1] - 1)):
                return self._resolved(field[1])
            return self._calls.literals(text, opened)
        if imported := self._imported(text):
            return replace(imported, names=dict.fromkeys(imported.names, ""))
        listed = self._calls.keywords(text, opened)
        if not (accessor := ACCESSOR.search(text)):
            return listed
        members = self._members(chain_before(text[: accessor.start()]), line)
        return replace(members, arguments=listed.arguments)

    def _members(self, receiver: str, line: str) -> Resolution:
        cursor, owner = self._cursor, self.symbols.type_of(self.symbols.here(receiver, line))
        if owner and owner.declaration.kind is Kind.MODULE:
            is_variable = self._language == "rust" and line.endswith(".")
            return Resolution() if is_variable else self._exported(owner)
        if not owner:
            return Resolution()
        by_name, is_complete = self.symbols.members(owner)
        names, pattern = (
            {name: ending_of(row[1]) for name, row in by_name.items()},
            re.escape(receiver),
        )
        if receiver in SELF:
            text = cursor.above + cursor.below.partition("\n")[2]
            names = dict.fromkeys(re.findall(rf"{pattern}(?:\.|->|::)(\w+)", text), "") | names
        # The code may have tested for a subclass, and in Python an assignment may add a member.
        tests = rf"(isinstance|hasattr)\({pattern}\b|{pattern} instanceof|\bin {pattern}\)"
        if self._language == "python" and receiver in SELF:
            tests += rf"|(^|\n) *{pattern}\.\Z"
        is_complete &= owner.is_sure and not re.search(tests, cursor.above[-NEAR_CHARS:] + line)
        if is_complete and self._language.startswith(("java", "typescript")):
            names = dict.fromkeys(MEMBERS_OF_OBJECT, "") | names
        return Resolution(names, is_complete, is_foreign=not names)

    def _imported(self, text: str) -> Resolution | None:
        if found := FROM_IMPORT.search(text) or DOTTED_IMPORT.search(text):
            path = module_path(found[1] or ".")
        elif not (BRACED_IMPORT.search(text) and (path := self._cursor.imported_from)):
            return None
        module = Symbol(Declaration("", Kind.MODULE, path))
        if found and text.endswith(".") and "static " not in found[0]:
            modules = self._submodules(module)
            return Resolution(modules, is_foreign=not modules)
        return self._exported(module)

    def _exported(self, module: Symbol) -> Resolution:
        by_name, is_complete = self.symbols.members(module)
        names = {name: ending_of(row[1]) for name, row in by_name.items()}
        if self._language != "go":
            files, modules = self.symbols.module_files(module), self._submodules(module)
            others = handed_on("".join(self._search.ask(Store.text_of, one) for one in files))
            names = dict.fromkeys(others, "") | names | modules
            is_complete &= "*" not in others and not modules and self._language != "java"
        is_foreign = module.is_sure and not names
        if is_foreign and self._language == "python":
            names = library_names(module.declaration.type)
        return Resolution(names, is_complete and module.is_sure, is_foreign=is_foreign)

    def _submodules(self, package: Symbol) -> dict[str, str]:
        path_of = self.symbols.path_of
        path = absolute(package.declaration.type, path_of(package.file))
        files = map(Path, map(path_of, self.symbols.files_called(path, "folder")))
        stems = {one.stem for one in files if is_at(path, one.parent.as_posix(), self._language)}
        return dict.fromkeys(sorted(stems - {"__init__", "mod", "index"}), "")


class Resolutions(dict[str, Resolution]):
    """`Hints.resolutions`, filled in as the engine asks."""

    resolve: Callable[[str], Resolution]

    def __missing__(self, written: str) -> Resolution:
        return self.setdefault(written, self.resolve(written))


def resolutions_at(search: Search, cursor: Cursor) -> Resolutions:
    resolver, found = Resolver.at(search, cursor), Resolutions()
    found.resolve = lambda text: resolver.resolve(
        cursor.head + text if text else cursor.before_word
    )
    return found
