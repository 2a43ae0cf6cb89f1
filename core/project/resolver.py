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
from midspan.core.project.signatures import Kind, Symbol, declaration_in, ending_of
from midspan.core.project.symbols import SELF, Symbols, module_at
from midspan.core.scopes import PROSE

MAX_STATEMENT_CHARS, MAX_NAMES, NEAR_VARIABLES_CHARS = 400, 1000, 300
ACCESSOR = re.compile(r"(\.|::|->)\Z")
STRING_FIELD = re.compile(r"""(?:[f$]["']|`).*\{([^{}]+)$""")  # f"at {req.
# <Button on={ } size="
JSX_TAG = re.compile(r'(?<![\w)\]])<([A-Z][\w.]*)\s((?:[\w\s=-]|["{] *["}])*(?:(?<==)")?)\Z')
FROM_IMPORT = re.compile(r"(?m)^ ?from (\S+) import (\([^()]*|[\w, ]*)\Z")  # from a import b,
PACKAGE_IMPORT = re.compile(r"(?m)^ ?(?:from|import) ([\w.]*)\.\Z")  # import a.b.
# use a::{b, c:: or import static a.B.
PATH_IMPORT = re.compile(r"(?m)^ ?(?:(?:pub\S* )?use|import) ([^;\n{]*(\.|::)(\{[^;]*)?)\Z")
IN_BRACES = re.compile(r"(\b(import( \w+,)?|export|type|const|let)|\() ?\{([^{}]*[,\s])?\Z")
AROUND_AS = re.compile(r"\w(?<!\bimport)(?<!\btype) \Z")  # import a as
NARROWED = re.compile(  # isinstance(a, isCart(a, "size" in a or a instanceof
    r"""(?:\b(?:is\w+|assertIs\w+|hasattr)\(|\bmatch |["'] in )([\w.]+)|([\w.]+) instanceof"""
)
TYPE_EXPORTS = ("export type", "export interface")
JAVA_OBJECT = "equals hashCode toString getClass clone notify notifyAll wait class this new"
SCRIPT_OBJECT = "toString valueOf hasOwnProperty constructor"
CLOSED_LANGUAGES = ("python", "go", "java", "typescript", "typescriptreact")
"""In the others, traits, extension methods or plain assignments may add members from anywhere."""


class Resolver:
    """Its answers hold for one line, whatever is typed there. So a key mostly finds them cached."""

    def __init__(self, index: Index, cursor: Cursor, earlier: "Resolver | None") -> None:
        self.cursor, self._language = cursor, cursor.language
        local_names = LocalNames(cursor, earlier.symbols.local_names if earlier else None)
        is_near = earlier and cursor.outside_function == earlier.cursor.outside_function
        if earlier and is_near and earlier.symbols.modules.is_current():
            self.symbols: Symbols = replace(earlier.symbols, local_names=local_names)
        else:
            self.symbols = Symbols(Modules(index, local_names), local_names, cursor.language)
        self._calls, self._resolved = Calls(self.symbols, cursor), cache(self._resolve)

    def near_types(self, head: str = "") -> list[Symbol]:
        """Those of the last variables before the cursor, nearest first."""
        words = reversed(TOKEN.findall(self.cursor.above[-NEAR_VARIABLES_CHARS:] + head))
        types = (self.symbols.type_of(self.symbols.here(word)) for word in dict.fromkeys(words))
        distinct = filter(None, dict.fromkeys(types))
        return [one for one in distinct if one.is_sure and one.kind is Kind.TYPE]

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
        if len(found.names) > MAX_NAMES:
            return Resolution()
        names = {name: ending for name, ending in found.names.items() if name != ANY_NAME}
        is_all = found.is_complete and names == found.names and self._language in CLOSED_LANGUAGES
        # The statement may lie within a long string, which only the syntax tree knows.
        is_all = is_all and self.symbols.local_names.place.role not in PROSE
        return replace(found, names=names, is_complete=is_all)

    def _in_code(self, line: str) -> Resolution:
        language = self._language
        code = self._statement_above + re.sub(r"^\s+", " ", line[-MAX_STATEMENT_CHARS:])
        probed, opened = flattened(f"{code}x", language)
        text = probed.removesuffix("x")
        if text == probed:  # It is in a comment.
            return Resolution()
        if language.endswith("react") and (tag := JSX_TAG.search(text)):
            return self._calls.attributes(tag[1], tag[2])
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
        if not owner or (owner.kind is Kind.MODULE and language == "rust" and line.endswith(".")):
            return Resolution(arguments=listed.arguments)
        found = self._names_in(owner)
        if owner.kind is not Kind.MODULE:
            found = self._of_value(found, receiver, line)
        return replace(found, arguments=listed.arguments)

    def _of_value(self, declared: Resolution, receiver: str, line: str) -> Resolution:
        """A value may have more than its type declares."""
        cursor, language, names = self.cursor, self._language, dict(declared.names)
        is_complete = declared.is_complete and ANY_NAME not in names
        if receiver in SELF or (is_complete and language == "python"):
            use = rf"{re.escape(receiver)}(?:\.|->|::)(\w+){'' if receiver in SELF else ' = '}"
            names = dict.fromkeys(re.findall(use, cursor.above + cursor.later_lines), "") | names
        above, statement = cursor.above[-NEAR_CHARS:], line.rpartition("\n")[2].strip()
        may_be_subclass = any(receiver in one for one in NARROWED.findall(above + line))
        may_be_new_field = language == "python" and statement == "self."
        may_be_function = "script" in language and receiver[:1].isupper()  # A class is one.
        is_complete &= not (may_be_subclass or may_be_new_field or may_be_function)
        if is_complete and language.startswith(("java", "typescript")):
            of_object = JAVA_OBJECT if language == "java" else SCRIPT_OBJECT
            names = dict.fromkeys(of_object.split(), "") | names
        return Resolution(names, is_complete, is_foreign=names.keys() == {ANY_NAME})

    def _imported(self, text: str) -> Resolution | None:
        """A script's `{ a } = b` takes names from an object as an import does from a module."""
        symbols, language, source = self.symbols, self._language, self.cursor.after_braces
        if language == "python" and (found := PACKAGE_IMPORT.search(text)):
            inner = symbols.modules.submodules(module_path(found[1] or "."), OWN_FILE)
            return Resolution(dict.fromkeys(inner, ""), is_foreign=not inner)
        if found := FROM_IMPORT.search(text):
            whole = module_at(module_path(found[1]))
        elif language in ("rust", "java") and (found := PATH_IMPORT.search(text)):
            path = path_at_end(f"{found[1]}x").removesuffix("/x")
            whole = module_at(path, name=basename(path))
        elif not (source and IN_BRACES.search(text)):
            return None
        elif source.startswith("from") and (quoted := QUOTED_MODULE.search(source)):
            whole = module_at(quoted[1])
        else:
            declared = declaration_in(f"_ {source}", "_", language)
            whole = declared._replace(place=symbols.local_names.place)
        if AROUND_AS.search(text) or not (owner := symbols.type_of(whole)):
            return Resolution()
        return self._names_in(owner.sure_if(owner.kind is Kind.MODULE))

    def _names_in(self, owner: Symbol) -> Resolution:
        modules, members = self.symbols.modules, self.symbols.members(owner)
        names = {name: ending_of(one) for name, one in members.items()}
        if owner.kind is Kind.MODULE and self._language != "go":
            path, importer = owner.type, owner.file
            others = [*modules.handed_on(path, importer), *modules.submodules(path, importer)]
            if any(one.signature.startswith(TYPE_EXPORTS) for one in members.values()):
                others.append("type")  # As in `import { type Item }`.
            names = dict.fromkeys(others, "") | names
            if names.keys() == {ANY_NAME} and self._language == "python":
                return Resolution(library_names(path), is_foreign=owner.is_sure)
        is_foreign = owner.is_sure and names.keys() == {ANY_NAME}
        return Resolution(names, owner.is_sure, is_foreign=is_foreign)
