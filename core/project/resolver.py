"""Which names exist at a place on the cursor's line: members, keywords, imports or literals."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from posixpath import basename

import apsw

from midspan.core.completion import Resolution
from midspan.core.project.arguments import Calls, documented
from midspan.core.project.brackets import QUOTES, flattened
from midspan.core.project.cursor import NEAR_CHARS, SELF, Cursor
from midspan.core.project.imports import library_names, module_path
from midspan.core.project.local_names import LocalNames
from midspan.core.project.modules import OWN_FILE, Modules
from midspan.core.project.search import Search
from midspan.core.project.signatures import Declaration, Kind, ending_of
from midspan.core.project.symbols import Symbol, Symbols, chain_before

MAX_STATEMENT_CHARS, MAX_NAMES = 400, 1000
ACCESSOR = re.compile(r"(\.|::|->)\Z")
STRING_FIELD = re.compile(r"""(?:[f$]["']|`).*\{([^{}]+)$""")  # f"at {req.
FROM_IMPORT = re.compile(  # from a import b,
    r"(?m)^ ?from (\S+) import (\([^()]*|[\w, ]*)(?<!as )\Z"
)
BRACED_IMPORT = re.compile(r"\bimport (type )?\{[^{}]*$")  # import { a,
PATH_IMPORT = re.compile(  # use a::{b,
    r"(?m)^ ?(?:use|import static) ([\w.:]*)(\.|::(\{[^{}]*)?)\Z"
)
PACKAGE_IMPORT = re.compile(r"(?m)^ ?(?:from|import) ([\w.]*)\.\Z")  # import a.b.
NARROWS = r"(isinstance|hasattr)\({0}\b|{0} instanceof|\bin {0}\)"  # isinstance(NAME, Subclass)
MEMBERS_OF_OBJECT = ("equals", "hashCode", "toString", "getClass", "class", "constructor")
CLOSED_LANGUAGES = ("python", "go", "java", "typescript", "typescriptreact")
"""In the others, traits, extension methods or plain assignments may add members from anywhere."""


class Resolver:
    """Its answers hold for one line, whatever is typed there. So a key mostly finds them cached."""

    def __init__(self, symbols: Symbols, cursor: Cursor) -> None:
        self.symbols, self._cursor, self._language = symbols, cursor, cursor.language
        self._calls, self._resolved = Calls(symbols, cursor), cache(self._resolve)

    @classmethod
    def at(cls, search: Search, cursor: Cursor) -> "Resolver":
        """It keeps whatever still holds of the last one's work. Call `Search.begin` first."""
        last: Resolver | None = search.resolver
        is_current = last is not None and last.symbols.modules.is_current()
        if last and is_current and cursor.is_same_line(last._cursor):
            return last
        local_names = LocalNames(cursor, last.symbols.local_names if last else None)
        if last and is_current and cursor.outside_function == last._cursor.outside_function:
            symbols = last.symbols.on_line(local_names)
        else:
            symbols = Symbols(Modules(search, local_names), local_names)
        resolver = search.resolver = cls(symbols, cursor)
        return resolver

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
        if opened and text[opened[-1]] in QUOTES:
            return ""
        return re.sub(r"[ \t]{2,}", " ", text)[-MAX_STATEMENT_CHARS:]

    def _resolve(self, line: str) -> Resolution:
        found = documented(self._cursor, line) or self._in_code(line)
        if found.is_complete and self._language not in CLOSED_LANGUAGES:
            found = replace(found, is_complete=False)
        return found if len(found.names) <= MAX_NAMES else Resolution()

    def _in_code(self, line: str) -> Resolution:
        code = self._statement_above + re.sub(r"^\s+", " ", line[-MAX_STATEMENT_CHARS:])
        text, opened = flattened(code, self._language)
        if opened and text[opened[-1]] in QUOTES:
            if field := STRING_FIELD.search(text, max(0, opened[-1] - 1)):
                return self._resolved(field[1])
            return self._calls.literals(text, opened)
        if imported := self._imported(text):
            return replace(imported, names=dict.fromkeys(imported.names, ""))
        listed = self._calls.keywords(text, opened)
        if accessor := ACCESSOR.search(text):
            members = self._members(chain_before(text[: accessor.start()]), line)
            return replace(members, arguments=listed.arguments)
        return listed

    def _members(self, receiver: str, line: str) -> Resolution:
        cursor, owner = self._cursor, self.symbols.type_of(self.symbols.here(receiver, line))
        if not owner:
            return Resolution()
        if owner.kind is Kind.MODULE:
            is_variable = self._language == "rust" and line.endswith(".")
            return Resolution() if is_variable else self._exported(owner)
        by_name, is_complete = self.symbols.members(owner)
        names = {name: ending_of(definition) for name, (_, definition) in by_name.items()}
        if receiver in SELF:
            used = re.findall(rf"{receiver}(?:\.|->|::)(\w+)", cursor.above + cursor.later_lines)
            names = dict.fromkeys(used, "") | names
        above, statement = cursor.above[-NEAR_CHARS:], line.rpartition("\n")[2].strip()
        may_be_subclass = re.search(NARROWS.format(re.escape(receiver)), above + line)
        may_be_new_field = self._language == "python" and statement == "self."
        is_complete &= owner.is_sure and not may_be_subclass and not may_be_new_field
        if is_complete and self._language.startswith(("java", "typescript")):
            names = dict.fromkeys(MEMBERS_OF_OBJECT, "") | names
        return Resolution(names, is_complete, is_foreign=not names)

    def _imported(self, text: str) -> Resolution | None:
        if found := PACKAGE_IMPORT.search(text):
            inner = self.symbols.modules.submodules(module_path(found[1] or "."), OWN_FILE)
            return Resolution(dict.fromkeys(inner, ""), is_foreign=not inner)
        if found := FROM_IMPORT.search(text) or PATH_IMPORT.search(text):
            path = module_path(found[1])
        elif BRACED_IMPORT.search(text) and self._cursor.imported_from:
            path = self._cursor.imported_from
        else:
            return None
        if found and "static " in found[0]:
            rows, _ = self.symbols.modules.defined_in(path, OWN_FILE, owner=basename(path))
            return Resolution({definition.name: "" for _, definition in rows})
        return self._exported(Symbol(Declaration("", Kind.MODULE, path)))

    def _exported(self, module: Symbol) -> Resolution:
        modules, path = self.symbols.modules, module.declaration.type
        by_name, is_complete = self.symbols.members(module)
        names = {name: ending_of(definition) for name, (_, definition) in by_name.items()}
        if self._language != "go":
            others = modules.handed_on_by(path, module.file)
            inner = modules.submodules(path, module.file)
            names = dict.fromkeys(others + inner, "") | names
            # The index cannot list a package's packages, nor a Java class's inherited statics.
            is_complete &= "*" not in others and not inner and self._language != "java"
        is_foreign = module.is_sure and not names
        if is_foreign and self._language == "python":
            names = library_names(path)
        return Resolution(names, is_complete and module.is_sure, is_foreign=is_foreign)


class Resolutions(dict[str, Resolution]):
    """`Hints.resolutions`, filled in as the engine asks."""

    resolve: Callable[[str], Resolution]

    def __missing__(self, written: str) -> Resolution:
        return self.setdefault(written, self.resolve(written))


def resolutions_at(search: Search, cursor: Cursor) -> Resolutions:
    def resolve(written: str) -> Resolution:
        return resolver.resolve(cursor.head + written if written else cursor.before_word)

    resolver, found = Resolver.at(search, cursor), Resolutions()
    found.resolve = resolve
    return found
