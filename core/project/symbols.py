"""What an expression refers to, and which members that has."""

import re
from dataclasses import dataclass, field

from midspan.core.project.brackets import CHAIN, STEP, chain_start, flattened, items_of
from midspan.core.project.definitions import OWN_FILE, Definition
from midspan.core.project.imports import imported_path
from midspan.core.project.local_names import STATEMENT_END, LocalNames, after_text
from midspan.core.project.modules import OTHERS, Members, Modules
from midspan.core.project.signatures import (
    EMBEDDED,
    TYPE_FIRST_LANGUAGES,
    Kind,
    Symbol,
    declaration_in,
    type_name,
)
from midspan.core.scopes import Word

MAX_DEPTH = 12
SELF = ("self", "this", "cls", "Self", "super", "base")
# These patterns read flattened text, whose brackets are empty.
EXPRESSION = re.compile(  # &store.Store{}, or the first of `a ?? b`
    rf"(?:await |[&*]|mut |(?:sorted|enumerate|list)(?=\())*{CHAIN}(\s*\{{ *\}})?"
    r"(?s:(?P<other>,|\s+(or|if|else)\b|\s+\?\?|\s+\|\|).*|\s*)"
)
CAST = re.compile(  # a as T, (T) a, cast(T, a), make(T) or []T{}
    r".* as (\S.*)|\(( +)\) ?\w.*|(?:cast|new|make)\(( +)\)\s*|((?:map)?\[ *\].+)\{ *\}\s*"
)
LITERAL_TYPE = re.compile(r"(?:struct ?)?\{")
ANY_TYPE = re.compile(r"[Aa]ny|unknown|object|dynamic|_?[A-Z]|T[A-Z][a-z]\w*|\w+[a-z_]T")
"""A type that allows any other, or the name of a type parameter."""

UNWRAPPING = re.compile(
    "(?i)unwrap.*|expect|await|lock|get|at|find|pop|(first|last|single)(OrDefault)?|orElse.*"
)
"""Library methods that give what their receiver holds."""
KEEPING = re.compile(
    "(?i)clone|copy|as_.*|(into_)?iter(_mut)?|values|items|enumerate|stream|filter|where|sort.*"
)
"""Those that give something like their receiver."""
MEMBERLESS_BASES = ("", "object", "ABC", "Generic", "Protocol", "Serializable", "Cloneable")


def module_at(path: str, importer: int = OWN_FILE, name: str = "") -> Symbol:
    return Symbol(name, Kind.MODULE, path, file=importer)


@dataclass
class Symbols:
    """For one line. A copy with the next line's `local_names` shares all else that was found."""

    modules: Modules
    local_names: LocalNames
    language: str
    _members: dict[Symbol, Members] = field(default_factory=dict)
    _globals: dict[tuple[str, int], Symbol | None] = field(default_factory=dict)
    _depth: int = 0

    def here(self, code: str) -> Symbol | None:
        """What the expression that `code` ends in refers to. The code ends on the cursor's line."""
        if (start := chain_start(code, self.language)) == len(code):
            return None
        place = after_text(self.local_names.place, STATEMENT_END.split(code[:start])[-2])
        return self.evaluate(code[start:], OWN_FILE, place)

    def evaluate(self, expression: str, file: int, place: Word | None = None) -> Symbol | None:
        flat = flattened(expression, self.language)[0]
        if cast := CAST.fullmatch(flat):
            listed = expression[slice(*cast.span(cast.lastindex or 0))]
            return Symbol(type="".join(items_of(listed, self.language)[:1]), file=file)
        if not (found := EXPRESSION.fullmatch(flat)) or self._depth > MAX_DEPTH:
            return None
        start = expression[slice(*found.span("start"))]
        spans = (one.span() for one in STEP.finditer(flat, *found.span("steps")))
        steps = [expression[slice(*span)] for span in spans]
        self._depth += 1
        try:
            if start.startswith("("):
                symbol = self.evaluate(start[1:-1], file, place)
            else:
                symbol = self._visible(start, place) if place else self._global(start, file)
            for step, following in zip(steps, [*steps[1:], ""], strict=False):
                if step.startswith(".("):
                    symbol = Symbol(type=step[2:-1], file=file)
                else:
                    symbol = self._after(symbol, step, is_called=following.endswith(")"))
            symbol = self._content(symbol) if expression.startswith("await ") else symbol
            return symbol and symbol.sure_if(not found["other"])
        finally:
            self._depth -= 1

    def typed(self, symbol: Symbol | None) -> Symbol | None:
        """A variable that has no written type gives way to what its value refers to."""
        for _ in range(MAX_DEPTH):
            if not symbol or symbol.type or not symbol.value:
                return symbol
            value = self.evaluate(symbol.value, symbol.file, symbol.place)
            symbol = value.sure_if(symbol.is_sure) if value else None
        return None

    def type_of(self, symbol: Symbol | None) -> Symbol | None:
        """The type or module whose members follow `symbol`."""
        typed = self.typed(symbol)
        if typed and typed.kind in (Kind.TYPE, Kind.MODULE):
            return self._class_of_file(typed)
        name = type_name(typed.type, self.language)[0] if typed else ""
        if typed and typed.type and not re.fullmatch(r"[\w.:\[\]]+", name):  # {a: A} or A | B
            return typed._replace(kind=Kind.TYPE, type=name or typed.type, is_sure=False)
        if typed and typed.type:
            named = self.evaluate(typed.owner if name in SELF else name, typed.file) or Symbol()
            if named.kind is not Kind.VARIABLE or not ANY_TYPE.fullmatch(name):
                is_sure = typed.is_sure and typed.kind is not Kind.FUNCTION
                return self._class_of_file(named).sure_if(is_sure)
        if symbol:  # A variable is often called after its class.
            guess = self._nearest(symbol.name.title().replace("_", ""), OWN_FILE)
            return guess.sure_if(False) if guess else None
        return None

    def read(self, definition: Definition, is_called: bool = False) -> Symbol:
        """A field and a method may share their name, and so their definition."""
        name, owner, signature, _, file = definition
        signature = re.sub(r"\(\s*this \w[^,)]*,?", "(", signature)  # An extension's receiver.
        symbol = declaration_in(signature, name, self.language)
        _, _, later = signature.partition("\n\n")
        if is_called and later and symbol.kind is Kind.VARIABLE:
            symbol = declaration_in(later, name, self.language).sure_if(False)
        return symbol._replace(file=file, owner=owner)

    def members(self, owner: Symbol) -> Members:
        if owner not in self._members:
            self._members[owner] = OTHERS  # It may turn out to be its own base.
            try:
                found = self._find_members(owner)
            finally:
                del self._members[owner]
            self._members[owner] = found
        return self._members[owner]

    def _find_members(self, owner: Symbol) -> Members:
        """The inherited come first."""
        modules, language = self.modules, self.language
        if owner.kind is Kind.MODULE:
            return modules.defined_in(modules.files_of(owner.type, owner.file))
        if owner.kind is not Kind.TYPE:
            return OTHERS
        own = modules.members_of(owner.name or "_", owner.file)
        bases = items_of(owner.type, language, ",&|")
        if language == "go":
            bases += [found[1] for one in own.values() if (found := EMBEDDED.match(one.signature))]
        inherited: Members = {}
        for written in reversed(bases):
            name, _ = type_name(written, language)
            if literal := LITERAL_TYPE.match(name):
                for item in items_of(name[literal.end() : -1], language, ",;\n"):
                    if key := re.match(r"(?:readonly |async )?(\w+)", item):
                        inherited[key[1]] = Definition(key[1], "", item, file=owner.file)
            if name.rpartition(".")[2] not in MEMBERLESS_BASES:
                base = self.type_of(self.evaluate(name, owner.file))
                inherited |= self.members(base) if base else OTHERS
                inherited |= {} if base and base.is_sure else OTHERS
        return inherited | own

    def _class_of_file(self, symbol: Symbol) -> Symbol:
        """A Java file, or a script's default export, stands for the class of its name."""
        if symbol.kind is not Kind.MODULE or self.language in ("python", "go", "rust"):
            return symbol
        own = self.members(symbol).get(symbol.name)
        return self.read(own) if own else symbol

    def _after(self, symbol: Symbol | None, step: str, is_called: bool) -> Symbol | None:
        if name := re.split(r"\W", step)[-1]:
            return self._member(symbol, name, is_called) or self._guessed_member(symbol, name)
        if step.endswith("]"):
            return self._content(symbol, int(step[1]) if re.fullmatch(r"\[[0-9]\]", step) else 0)
        if step == "?" and self.language == "rust":
            return self._content(symbol)
        if not (step.endswith(")") and symbol) or symbol.kind in (Kind.TYPE, Kind.MODULE):
            return symbol
        # Another overload, or whatever a variable holds, may give any type.
        symbol = symbol.sure_if(symbol.parameters is not None)
        return symbol._replace(kind=Kind.VARIABLE, parameters=None)

    def _member(self, symbol: Symbol | None, name: str, is_called: bool = False) -> Symbol | None:
        if not (owner := self.type_of(symbol)):
            return None
        if found := self.members(owner).get(name):
            if owner.is_enum and name.isupper():
                return owner.sure_if(False)
            member = self.read(found, is_called).sure_if(owner.is_sure)
            is_generic = ANY_TYPE.fullmatch(type_name(member.type, self.language)[0])
            if is_generic and (held := self.held_by(symbol)):
                return member._replace(type=held.type, file=held.file, is_sure=False)
            return member
        if owner.kind is not Kind.MODULE:
            return None
        path, files_of = f"{owner.type}/{name}", self.modules.files_of
        # A module may hand on what another defines.
        files, handed_on = files_of(owner.type, owner.file), None
        if files and not files_of(path, owner.file):
            handed_on = self.evaluate(name, files[0])
        elif self.language == "rust" and not (name.islower() or path.startswith(("std/", "core/"))):
            handed_on = self._nearest(name, owner.file)
        if handed_on:
            return handed_on.sure_if(owner.is_sure)
        return module_at(path, owner.file, name).sure_if(owner.is_sure)

    def _guessed_member(self, symbol: Symbol | None, name: str) -> Symbol | None:
        if KEEPING.fullmatch(name):
            return symbol
        if UNWRAPPING.fullmatch(name):
            return self._content(symbol)
        if self.language == "rust" and symbol and symbol.kind is Kind.TYPE:
            return symbol  # A trait's function, such as `Config::default`, mostly makes one.
        if not self.type_of(symbol) and (only := self.modules.only(name)):
            return self.read(only).sure_if(False)
        return Symbol(name)

    def held_by(self, symbol: Symbol | None, index: int = 0) -> Symbol | None:
        """What a container, a promise or a result holds."""
        symbol = self.typed(symbol)
        name, arguments = type_name(symbol.type if symbol else "", self.language)
        if not (symbol and arguments):
            return None
        is_last = re.search("(?i)map|dict|record", name) or index >= len(arguments)
        held = arguments[-1 if is_last else index]
        return Symbol(type=held, file=symbol.file, owner=symbol.owner, is_sure=False)

    def _content(self, symbol: Symbol | None, index: int = 0) -> Symbol | None:
        """The container may have gone unseen, as `Optional` does."""
        return self.held_by(symbol, index) or (symbol and symbol.sure_if(False))

    def _visible(self, name: str, place: Word) -> Symbol | None:
        """What a bare name means at a place in the cursor's file."""
        if (name == "base" or name not in SELF) and (local := self.local_names.find(name, place)):
            return local
        type_around = self.local_names.cursor.enclosing_type
        own_type = self._global(type_around, OWN_FILE) if type_around else None
        if name in SELF:
            may_be_other = name in ("cls", "super", "base") or type_around.endswith("Mixin")
            return own_type and own_type.sure_if(not may_be_other)
        # These languages need no `this` before a member. A constructor has its class's name.
        may_be_member = self.language in TYPE_FIRST_LANGUAGES and name != type_around
        member = self._member(own_type, name) if may_be_member else None
        return member or self._global(name, OWN_FILE)

    def _global(self, name: str, file: int) -> Symbol | None:
        if (name, file) not in self._globals:
            self._globals[name, file] = self._find_global(name, file)
        return self._globals[name, file]

    def _find_global(self, name: str, file: int) -> Symbol | None:
        modules, language = self.modules, self.language
        if any(one.file == file for one in modules.outermost(name)):
            return self._nearest(name, file)
        if path := imported_path(name, modules.imports(file), language):
            package, _, last = path.rpartition("/")
            is_module = language == "go" or (not package and language != "rust")
            if is_module or (last != name and modules.files_of(path, file)):
                # A script's `import name` is its module's default export, which may be anything.
                may_be_value = "script" in language and modules.files_of(path, file)
                return module_at(path, file, name).sure_if(not may_be_value)
            return self._member(module_at(package, file), last)
        if name in ("crate", "std") or (name.islower() and modules.files_of(name, file)):
            return module_at(name, file, name).sure_if(False)
        found = self._nearest(name, file)
        if found and language in ("go", *TYPE_FIRST_LANGUAGES):  # These see their whole package.
            return found
        return (found or Symbol(name)).sure_if(False)

    def _nearest(self, name: str, file: int) -> Symbol | None:
        if not (found := self.modules.nearest(name, file)):
            return None
        if self.modules.folder(found.file) == self.modules.folder(file):
            return self.read(found)
        if self.language == "go":
            return None
        is_only = self.language != "java" and not self.modules.has_namesake(name)
        return self.read(found).sure_if(is_only)
