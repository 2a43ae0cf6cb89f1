"""Which names exist at a place on the cursor's line: members, keywords, imports or literals."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from posixpath import basename

import apsw

from midspan.core.completion import Resolution
from midspan.core.project.arguments import Calls, documented
from midspan.core.project.brackets import QUOTES, chain_start, flattened
from midspan.core.project.cursor import NEAR_CHARS, TOKEN, Cursor
from midspan.core.project.definitions import ANY_NAME, OWN_FILE
from midspan.core.project.imports import QUOTED_MODULE, library_names, module_path, path_at_end
from midspan.core.project.index import Index
from midspan.core.project.local_names import LocalNames
from midspan.core.project.modules import Modules
from midspan.core.project.signatures import Kind, declaration_in, ending_of
from midspan.core.project.symbols import SELF, Symbol, Symbols, module_at
from midspan.core.scopes import PROSE

MAX_STATEMENT_CHARS, MAX_NAMES, NEAR_VARIABLES_CHARS = 400, 1000, 300
ACCESSOR = re.compile(r"(\.|::|->)\Z")
STRING_FIELD = re.compile(r"""(?:[f$]["']|`).*\{([^{}]+)$""")  # f"at {req.
JSX_TAG = re.compile(  # <Button on={ } size="
    r'(?<![\w)\]])<([A-Z][\w.]*)\s((?:[\w\s=-]|["{] *["}])*(?:(?<==)")?)\Z'
)
FROM_IMPORT = re.compile(r"(?m)^ ?from (\S+) import (\([^()]*|[\w, ]*)\Z")  # from a import b,
PACKAGE_IMPORT = re.compile(r"(?m)^ ?(?:from|import) ([\w.]*)\.\Z")  # import a.b.
PATH_IMPORT = re.compile(
    r"(?m)^ ?(?:(?:pub\S* )?use|import) ([^;\n{]*(\.|::)(\{[^;]*)?)\Z"
)  # use a::{b, c::
IN_PATTERN = re.compile(
    r"(\b(import|export|type|const|let)|\(|import \w+,) ?\{([^{}]*[,\s])?\Z"
)  # const { a,
AROUND_AS = re.compile(r"\w(?<!\bimport)(?<!\btype) \Z")  # import a as
NARROWED = re.compile(
    r"(?:isinstance|hasattr)\(([\w.]+)|\b([\w.]+) instanceof|\bin ([\w.]+)\)|match ([\w.]+):"
)
JAVA_OBJECT = "equals hashCode toString getClass clone notify notifyAll wait class this new"
SCRIPT_OBJECT = "toString valueOf hasOwnProperty constructor"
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
        language = self._language
        code = self._statement_above + re.sub(r"^\s+", " ", line[-MAX_STATEMENT_CHARS:])
        probed, opened = flattened(f"{code}x", language)
        text, is_in_comment = probed[:-1], probed.endswith(" ")
        if is_in_comment:
            return Resolution()
        if language.endswith("react") and (tag := JSX_TAG.search(text)):
            return self._attributes(tag[1], tag[2])
        if opened and text[opened[-1]] in QUOTES:
            if field := STRING_FIELD.search(text, max(0, opened[-1] - 1)):
                return self._resolved(field[1])
            is_at_start = opened[-1] == len(text) - 1
            return self._calls.literals(code[:-1], code[-1]) if is_at_start else Resolution()
        if imported := self._imported(text):
            return replace(imported, names=dict.fromkeys(imported.names, ""))
        listed = self._calls.keywords(code)
        if not (accessor := ACCESSOR.search(text)):
            return listed
        before = code[: accessor.start()]
        receiver = before[chain_start(before, language) :]
        if language == "go":
            package, constants = self._calls.constants(before.removesuffix(receiver))
            if constants and package == receiver:
                return Resolution(dict.fromkeys(constants, ""), arguments=listed.arguments)
        owner = self.symbols.type_of(self.symbols.here(before))
        return replace(self._members(owner, receiver, line), arguments=listed.arguments)

    def _attributes(self, component: str, given: str) -> Resolution:
        """Those of a JSX tag are the keys of the object that its component is called with."""
        keys = re.sub(r"(?<=[\w\"}])\s+", ",", re.sub(r'=(" *"|\{ *\})', ":0", given))
        call = f"{component}({{{keys.replace('=', ':')}"
        if given.endswith('="'):
            return self._calls.literals(call[:-1], '"')
        return Resolution(dict.fromkeys(self._calls.keywords(call).names, ""), are_keywords=True)

    def _members(self, owner: Symbol | None, receiver: str, line: str) -> Resolution:
        cursor, language = self.cursor, self._language
        if not owner:
            return Resolution()
        if owner.kind is Kind.MODULE:
            is_variable = language == "rust" and line.endswith(".")
            return Resolution() if is_variable else self._exported(owner)
        names = {name: ending_of(one) for name, one in self.symbols.members(owner).items()}
        is_complete = names.pop(ANY_NAME, None) is None and owner.is_sure
        if receiver in SELF or (is_complete and language == "python"):
            assigned = "" if receiver in SELF else " = "
            use = rf"{re.escape(receiver)}(?:\.|->|::)(\w+){assigned}"
            names = dict.fromkeys(re.findall(use, cursor.above + cursor.later_lines), "") | names
        above, statement = cursor.above[-NEAR_CHARS:], line.rpartition("\n")[2].strip()
        may_be_subclass = any(receiver in one for one in NARROWED.findall(above + line))
        may_be_new_field = language == "python" and statement == "self."
        is_function = "script" in language and receiver == owner.declaration.name  # A class is one.
        is_complete &= not (may_be_subclass or may_be_new_field or is_function)
        if is_complete and receiver and language.startswith(("java", "typescript")):
            of_object = JAVA_OBJECT if language == "java" else SCRIPT_OBJECT
            names = dict.fromkeys(of_object.split(), "") | names
        return Resolution(names, is_complete, is_foreign=not names)

    def _imported(self, text: str) -> Resolution | None:
        """A script's `{ a } = b` takes names from an object much as an import does."""
        symbols, source = self.symbols, self.cursor.after_braces
        if self._language == "python" and (found := PACKAGE_IMPORT.search(text)):
            inner = symbols.modules.submodules(module_path(found[1] or "."), OWN_FILE)
            return Resolution(dict.fromkeys(inner[:-1], ""), is_foreign=not inner)
        if found := FROM_IMPORT.search(text):
            path = module_path(found[1])
        elif self._language in ("rust", "java") and (found := PATH_IMPORT.search(text)):
            path = path_at_end(f"{found[1]}x").removesuffix("/x")
        elif not (source and IN_PATTERN.search(text)):
            return None
        elif source.startswith("from") and (quoted := QUOTED_MODULE.search(source)):
            path = quoted[1]
        else:
            whole = Symbol(
                declaration_in(f"_ {source}", "_", self._language), place=symbols.local_names.place
            )
            return Resolution(self._members(symbols.type_of(whole), "", "").names)
        if AROUND_AS.search(text):
            return Resolution()
        module = module_at(path, name=basename(path) if self._language == "java" else "")
        found_in = self._members(symbols.type_of(module), "", "")
        return found_in if self._language != "java" else replace(found_in, is_complete=False)

    def _exported(self, module: Symbol) -> Resolution:
        modules, path = self.symbols.modules, module.declaration.type
        names = {name: ending_of(one) for name, one in self.symbols.members(module).items()}
        if self._language != "go":
            others = [*modules.handed_on(path, module.file), *modules.submodules(path, module.file)]
            names = dict.fromkeys(others, "") | names
        is_complete = names.pop(ANY_NAME, None) is None and module.is_sure
        if any(
            one.signature.startswith(("export type", "export interface"))
            for one in self.symbols.members(module).values()
        ):
            names["type"] = ""  # As in `import { type Item }`.
        is_foreign = module.is_sure and not names
        if not names and self._language == "python":
            names = library_names(path)
        return Resolution(names, is_complete, is_foreign=is_foreign)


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
        cursor = self.cursor
        found = self.resolver.resolve(cursor.head + written if written else cursor.before_word)
        if not written and (wanted := cursor.unimported & found.names.keys()):
            found = Resolution(dict.fromkeys(sorted(wanted), ""))
        return self.setdefault(written, found)
