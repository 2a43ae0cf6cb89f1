"""Which names exist at a place on the cursor's line: members, keywords, imports or literals."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from posixpath import basename

import apsw

from midspan.core.completion import Resolution
from midspan.core.project.arguments import Calls, documented
from midspan.core.project.brackets import QUOTES, flattened
from midspan.core.project.cursor import NEAR_CHARS, TOKEN, Cursor
from midspan.core.project.definitions import OWN_FILE
from midspan.core.project.imports import handed_on, library_names, module_path, wholly_handed_on
from midspan.core.project.index import Index
from midspan.core.project.local_names import LocalNames
from midspan.core.project.modules import Modules
from midspan.core.project.signatures import Kind, ending_of
from midspan.core.project.symbols import SELF, Symbol, Symbols, chain_before, module_at
from midspan.core.scopes import PROSE

MAX_STATEMENT_CHARS, MAX_NAMES = 400, 1000
MAX_HANDED_ON_MODULES, NEAR_VARIABLES_CHARS = 40, 300
ACCESSOR = re.compile(r"(\.|::|->)\Z")
STRING_FIELD = re.compile(r"""(?:[f$]["']|`).*\{([^{}]+)$""")  # f"at {req.
FROM_IMPORT = re.compile(  # from a import b,
    r"(?m)^ ?from (\S+) import (\([^()]*|[\w, ]*)\Z"
)
BRACED_IMPORT = re.compile(r"\bimport (type )?\{[^{}]*$")  # import { a,
PATH_IMPORT = re.compile(  # use a::{b, c::
    r"(?m)^ ?(?:use|import static) ([\w.:]*)(?:\.|::(?:\{(?:[^{}]*\s)?(?:([\w:]+)::)?)?)\Z"
)
PACKAGE_IMPORT = re.compile(r"(?m)^ ?(?:from|import) ([\w.]*)\.\Z")  # import a.b.
TYPE_EXPORT = re.compile(r"export (type|interface) ")
AROUND_AS = re.compile(r"\w(?<!\bimport)(?<!\btype) \Z")  # import a as
NARROWED = re.compile(r"(?:isinstance|hasattr)\(([\w.]+)|\b([\w.]+) instanceof|\bin ([\w.]+)\)")
MEMBERS_OF_OBJECT = ("equals", "hashCode", "toString", "getClass", "class", "constructor")
CLOSED_LANGUAGES = ("python", "go", "java", "typescript", "typescriptreact")
"""In the others, traits, extension methods or plain assignments may add members from anywhere."""


class Resolver:
    """Its answers hold for one line, whatever is typed there. So a key mostly finds them cached."""

    def __init__(self, index: Index, cursor: Cursor, earlier: "Resolver | None") -> None:
        self.cursor, self._language = cursor, cursor.language
        local_names = LocalNames(cursor, earlier.symbols.local_names if earlier else None)
        if (
            earlier
            and cursor.outside_function == earlier.cursor.outside_function
            and earlier.symbols.modules.is_current()
        ):
            self.symbols: Symbols = replace(earlier.symbols, local_names=local_names)
        else:
            self.symbols = Symbols(Modules(index, local_names), local_names, cursor.language)
        self._calls, self._resolved = Calls(self.symbols, cursor), cache(self._resolve)

    def near_types(self, head: str = "") -> list[Symbol]:
        """Those of the last variables before the cursor, nearest first."""
        words = reversed(TOKEN.findall(self.cursor.above[-NEAR_VARIABLES_CHARS:] + head))
        types = (self.symbols.type_of(self.symbols.here(word)) for word in dict.fromkeys(words))
        return [
            one for one in dict.fromkeys(types) if one and one.is_sure and one.kind is Kind.TYPE
        ]

    def resolve(self, line: str) -> Resolution:
        """`line` is the cursor's, up to where a name starts. It may go on over further lines."""
        with suppress(TimeoutError, RecursionError, apsw.Error):
            return self._resolved(line)
        return Resolution()

    @cached_property
    def _statement_above(self) -> str:
        """Flattened, from the last blank line or docstring on."""
        above = re.split(r'\n\s*\n|"""', self.cursor.above[-NEAR_CHARS:])[-1]
        text, opened = flattened(above, self._language)
        if opened and text[opened[-1]] in QUOTES:
            return ""
        return re.sub(r"[ \t]{2,}", " ", text)[-MAX_STATEMENT_CHARS:]

    def _resolve(self, line: str) -> Resolution:
        found = documented(self.cursor, line) or self._in_code(line)
        # The statement may lie within a long string, which only the syntax tree knows.
        if found.is_complete and (
            self._language not in CLOSED_LANGUAGES or self.symbols.local_names.place.role in PROSE
        ):
            found = replace(found, is_complete=False)
        return found if len(found.names) <= MAX_NAMES else Resolution()

    def _in_code(self, line: str) -> Resolution:
        code = self._statement_above + re.sub(r"^\s+", " ", line[-MAX_STATEMENT_CHARS:])
        probed, opened = flattened(f"{code}x", self._language)
        text, is_in_comment = probed[:-1], probed.endswith(" ")
        if is_in_comment:
            return Resolution()
        if opened and text[opened[-1]] in QUOTES:
            if field := STRING_FIELD.search(text, max(0, opened[-1] - 1)):
                return self._resolved(field[1])
            return self._calls.literals(text, opened)
        if imported := self._imported(text):
            return replace(imported, names=dict.fromkeys(imported.names, ""))
        listed = self._calls.keywords(text, opened)
        if not (accessor := ACCESSOR.search(text)):
            return listed
        receiver = chain_before(before := text[: accessor.start()])
        if self._language == "go":
            package, constants = self._calls.constants(before.removesuffix(receiver), opened)
            if constants and package == receiver:
                return Resolution(dict.fromkeys(constants, ""), arguments=listed.arguments)
        return replace(self._members(receiver, line), arguments=listed.arguments)

    def _members(self, receiver: str, line: str) -> Resolution:
        cursor, owner = self.cursor, self.symbols.type_of(self.symbols.here(receiver, line))
        if not owner:
            return Resolution()
        if owner.kind is Kind.MODULE:
            is_variable = self._language == "rust" and line.endswith(".")
            return Resolution() if is_variable else self._exported(owner)
        by_name, is_complete = self.symbols.members(owner)
        names = {name: ending_of(definition) for name, definition in by_name.items()}
        if receiver in SELF:
            used = re.findall(rf"{receiver}(?:\.|->|::)(\w+)", cursor.above + cursor.later_lines)
            names = dict.fromkeys(used, "") | names
        above, statement = cursor.above[-NEAR_CHARS:], line.rpartition("\n")[2].strip()
        may_be_subclass = any(receiver in one for one in NARROWED.findall(above + line))
        may_be_new_field = self._language == "python" and statement == "self."
        is_complete &= owner.is_sure and not may_be_subclass and not may_be_new_field
        if is_complete and self._language.startswith(("java", "typescript")):
            names = dict.fromkeys(MEMBERS_OF_OBJECT, "") | names
        return Resolution(names, is_complete, is_foreign=not names)

    def _imported(self, text: str) -> Resolution | None:
        if found := PACKAGE_IMPORT.search(text):
            inner = self.symbols.modules.submodules(module_path(found[1] or "."), OWN_FILE)
            return Resolution(dict.fromkeys(inner, ""), is_foreign=not inner)
        if found := FROM_IMPORT.search(text):
            path = module_path(found[1])
        elif found := PATH_IMPORT.search(text):
            path = module_path("::".join(filter(None, found.groups())))
        elif BRACED_IMPORT.search(text) and self.cursor.imported_from:
            path = self.cursor.imported_from
        else:
            return None
        if AROUND_AS.search(text):
            return Resolution()
        if found and "static " in found[0]:
            modules = self.symbols.modules
            statics, _ = modules.defined_in(modules.files_of(path, OWN_FILE), owner=basename(path))
            return Resolution({one.name: "" for one in statics})
        return self._exported(module_at(path))

    def _exported(self, module: Symbol) -> Resolution:
        modules, path = self.symbols.modules, module.declaration.type
        by_name, is_complete = self.symbols.members(module)
        names = {name: ending_of(definition) for name, definition in by_name.items()}
        if any(TYPE_EXPORT.match(one.signature) for one in by_name.values()):
            names["type"] = ""  # As in `import { type Item }`.
        if self._language != "go":
            others = self._handed_on(path, module.file)
            inner = modules.submodules(path, module.file)
            names = dict.fromkeys(others + inner, "") | names
            # The index cannot list a package's packages, nor a Java class's inherited statics.
            is_complete &= "*" not in others and not inner and self._language != "java"
        is_foreign = module.is_sure and not names
        if is_foreign and self._language == "python":
            names = library_names(path)
        return Resolution(names, is_complete and module.is_sure, is_foreign=is_foreign)

    def _handed_on(self, module: str, importer: int) -> list[str]:
        names, modules = [], self.symbols.modules
        for file in modules.files_of(module, importer):
            text = modules.index.text_of(file)
            names += handed_on(text)
            if module in ("super", "crate"):  # In Rust, a module sees what its parents import.
                names += TOKEN.findall(" ".join(modules.imports(file)))
            for path in wholly_handed_on(text)[:MAX_HANDED_ON_MODULES]:
                names += self.symbols.members(module_at(path, file)).by_name
        return names


class Resolutions(dict[str, Resolution]):
    """`Hints.resolutions`, filled in as the engine asks."""

    resolver: Resolver
    cursor: Cursor

    @classmethod
    def at(cls, resolver: Resolver, cursor: Cursor) -> "Resolutions":
        """`dataclasses.asdict` needs the constructor to stay that of a `dict`."""
        found = cls()
        found.resolver, found.cursor = resolver, cursor
        return found

    def __missing__(self, written: str) -> Resolution:
        line = self.cursor.head + written if written else self.cursor.before_word
        return self.setdefault(written, self.resolver.resolve(line))
