"""What an expression refers to, and which members that has."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from midspan.core.project.brackets import flattened, items_of
from midspan.core.project.definitions import OWN_FILE, Definition
from midspan.core.project.imports import imported_path
from midspan.core.project.local_names import LocalNames
from midspan.core.project.modules import Modules
from midspan.core.project.signatures import (
    EMBEDDED,
    TYPE_FIRST_LANGUAGES,
    Declaration,
    Kind,
    declaration_in,
    type_name,
)
from midspan.core.scopes import Word

MAX_DEPTH, MAX_CHAIN_CHARS = 12, 120
SELF = ("self", "this", "cls", "Self", "super")
# These patterns read flattened text, whose brackets are empty.
STEP = r"\s*(?:\.|::|->)\s*[#$]?\w+\b|(?:::)?<\s*>|\(\s*\)|\[\s*\]|[?!]"  # .name <> () [] ?
CHAIN = rf"(?:new )?[$@]?(?P<name>[^\W\d]\w*)\b(?P<steps>(?:{STEP})*)"  # pool.take()?.jobs[]
EXPRESSION = re.compile(rf"(?:await |[&*]|mut )*{CHAIN}( ?\{{\s*\}})?\s*")  # &store.Store{}
LAST_CHAIN = re.compile(rf"(?<![\w.$@)])({CHAIN})\s*\Z")
BOUND_AFTER_KEYWORD = re.compile(r"(?:lambda|for|\||func\()([\w, ]*\b)(?!\.)")  # lambda a, b
BOUND_BEFORE_SIGN = re.compile(  # (a, b) => or a := or a: int
    r"(?<![.\w])(?<!: )(\w[\w, ]*(?=\)? ?[-=]>)|\w+(?= :?= |: ))"
)

UNWRAPPING = ("unwrap", "expect", "await", "get", "first", "last", "pop", "orElseThrow")
"""Library methods that give what their receiver holds."""
KEEPING = ("clone", "copy", "as_ref", "as_mut", "iter", "iter_mut", "into_iter", "values")
"""Those that give something like their receiver."""
OPENING_MEMBERS = ("__getattr__", "__dict__", "__get__")
"""A Python class with one of these may have any member."""
MEMBERLESS_BASES = (
    *("", "object", "ABC", "ABCMeta", "Generic", "Protocol"),
    *("Serializable", "Cloneable"),
)


class Symbol(NamedTuple):
    declaration: Declaration
    file: int = OWN_FILE
    """The names in the declaration mean what they do in this file."""
    owner: str = ""
    is_sure: bool = True
    """False if a step on the way here went by a name alone."""
    place: Word | None = None
    """Where a local variable is declared."""

    @property
    def kind(self) -> Kind:
        return self.declaration.kind

    @property
    def is_enum(self) -> bool:
        return self.kind is Kind.TYPE and "Enum" in self.declaration.type

    def sure_if(self, condition: bool) -> "Symbol":
        return self._replace(is_sure=self.is_sure and condition)


class Members(NamedTuple):
    by_name: dict[str, Definition]
    """In the order of their declarations, the inherited first."""
    is_complete: bool = False


def module_at(path: str, importer: int = OWN_FILE, name: str = "") -> Symbol:
    return Symbol(Declaration(name, Kind.MODULE, path), importer)


@dataclass
class Symbols:
    """For one line. A copy with the next line's `local_names` shares all else that was found."""

    modules: Modules
    local_names: LocalNames
    language: str
    _members: dict[Symbol, Members] = field(default_factory=dict)
    _globals: dict[tuple[str, int], Symbol | None] = field(default_factory=dict)
    _depth: int = 0

    def here(self, expression: str, line: str = "") -> Symbol | None:
        """At the cursor. A name that `line` binds, as a lambda does, hides any other."""
        name = re.split(r"\W", expression)[0]
        earlier = line[: line.rfind(name)]
        bound = BOUND_AFTER_KEYWORD.findall(earlier) + BOUND_BEFORE_SIGN.findall(earlier)
        if not expression or name in re.findall(r"\w+", " ".join(bound)):
            return None
        return self.evaluate(expression, OWN_FILE, self.local_names.place)

    def evaluate(self, expression: str, file: int, place: Word | None = None) -> Symbol | None:
        found = EXPRESSION.fullmatch(flattened(expression, self.language)[0])
        if not found or self._depth > MAX_DEPTH:
            return None
        name, steps = found["name"], re.findall(STEP, found["steps"])
        self._depth += 1
        try:
            symbol = self._visible(name, place) if place else self._global(name, file)
            for step, following in zip(steps, [*steps[1:], ""], strict=False):
                symbol = self._after(symbol, step, is_called=following.endswith(")"))
            return self._content(symbol) if expression.startswith("await ") else symbol
        finally:
            self._depth -= 1

    def typed(self, symbol: Symbol | None) -> Symbol | None:
        """A variable that has no written type gives way to what its value refers to."""
        for _ in range(MAX_DEPTH):
            if not symbol or symbol.declaration.type or not symbol.declaration.value:
                return symbol
            value = self.evaluate(symbol.declaration.value, symbol.file, symbol.place)
            symbol = value.sure_if(symbol.is_sure) if value else None
        return None

    def type_of(self, symbol: Symbol | None) -> Symbol | None:
        """The type or module whose members follow `symbol`."""
        typed = self.typed(symbol)
        if typed and typed.kind in (Kind.TYPE, Kind.MODULE):
            return self._class_of_file(typed)
        if typed and typed.declaration.type:
            name, _ = type_name(typed.declaration.type, self.language)
            named = self.evaluate(typed.owner if name in SELF else name, typed.file)
            return self._class_of_file(named).sure_if(typed.is_sure) if named else typed
        if symbol:  # A variable is often called after its class.
            guess = self._nearest(symbol.declaration.name.title().replace("_", ""), OWN_FILE)
            return guess.sure_if(False) if guess else None
        return None

    def read(self, definition: Definition, is_called: bool = False) -> Symbol:
        """A field and a method may share their name, and so their definition."""
        name, owner, signature, _, file = definition
        declaration = declaration_in(signature, name, self.language)
        _, _, later = signature.partition("\n\n")
        if is_called and later and declaration.kind is Kind.VARIABLE:
            return Symbol(declaration_in(later, name, self.language), file, owner, is_sure=False)
        return Symbol(declaration, file, owner)

    def members(self, owner: Symbol) -> Members:
        if owner not in self._members:
            self._members[owner] = Members({})  # It may turn out to be its own base.
            try:
                found = self._find_members(owner)
            finally:
                del self._members[owner]
            self._members[owner] = found
        return self._members[owner]

    def _find_members(self, owner: Symbol) -> Members:
        declaration, modules = owner.declaration, self.modules
        if owner.kind is Kind.MODULE:
            own, is_complete = modules.defined_in(modules.files_of(declaration.type, owner.file))
            return Members({one.name: one for one in own}, is_complete)
        if owner.kind is not Kind.TYPE:
            return Members({})
        own, is_complete = modules.members_of(declaration.name, owner.file)
        bases = items_of(declaration.type, self.language, ",&")
        if self.language == "go":
            bases += [found[1] for one in own if (found := EMBEDDED.match(one.signature))]
        by_name: dict[str, Definition] = {}
        for written in reversed(bases):
            name, _ = type_name(written, self.language)
            if name.rpartition(".")[2] not in MEMBERLESS_BASES:
                base = self.type_of(self.evaluate(name, owner.file))
                inherited = self.members(base) if base else Members({})
                by_name |= inherited.by_name
                is_complete &= inherited.is_complete and base is not None and base.is_sure
        by_name |= {one.name: one for one in own}
        return Members(by_name, is_complete and by_name.keys().isdisjoint(OPENING_MEMBERS))

    def _class_of_file(self, symbol: Symbol) -> Symbol:
        """A Java file, or a script's default export, stands for the class of its name."""
        if symbol.kind is not Kind.MODULE or self.language in ("python", "go", "rust"):
            return symbol
        own = self.members(symbol).by_name.get(symbol.declaration.name)
        return self.read(own) if own else symbol

    def _after(self, symbol: Symbol | None, step: str, is_called: bool) -> Symbol | None:
        if name := re.split(r"\W", step)[-1]:
            return self._member(symbol, name, is_called) or self._guessed_member(symbol, name)
        if step.endswith("]"):
            return self._content(symbol, index=-1)
        if step == "?" and self.language == "rust":
            return self._content(symbol)
        if not (step.endswith(")") and symbol) or symbol.kind in (Kind.TYPE, Kind.MODULE):
            return symbol
        # Another overload, or whatever a variable holds, may give any type.
        symbol = symbol.sure_if(symbol.declaration.parameters is not None)
        if symbol.kind is Kind.FUNCTION:
            return symbol._replace(declaration=Declaration("", type=symbol.declaration.type))
        return symbol

    def _member(self, symbol: Symbol | None, name: str, is_called: bool = False) -> Symbol | None:
        if not (owner := self.type_of(symbol)):
            return None
        if found := self.members(owner).by_name.get(name):
            if owner.is_enum and name.isupper():
                return owner.sure_if(False)
            return self.read(found, is_called).sure_if(owner.is_sure)
        if owner.kind is not Kind.MODULE:
            return None
        path, files_of = f"{owner.declaration.type}/{name}", self.modules.files_of
        # A module may hand on what another defines.
        files, handed_on = files_of(owner.declaration.type, owner.file), None
        if files and not files_of(path, owner.file):
            handed_on = self.evaluate(name, files[0])
        elif self.language == "rust" and not (name.islower() or path.startswith(("std/", "core/"))):
            handed_on = self._nearest(name, owner.file)
        if handed_on:
            return handed_on.sure_if(owner.is_sure)
        return module_at(path, owner.file, name).sure_if(owner.is_sure)

    def _guessed_member(self, symbol: Symbol | None, name: str) -> Symbol | None:
        if name in KEEPING:
            return symbol
        if name in UNWRAPPING:
            return self._content(symbol)
        if self.language == "rust" and symbol and symbol.kind is Kind.TYPE:
            return symbol  # A trait's function, such as `Config::default`, mostly makes one.
        if not self.type_of(symbol) and (only := self.modules.only(name)):
            return self.read(only).sure_if(False)
        return Symbol(Declaration(name))

    def _content(self, symbol: Symbol | None, index: int = 0) -> Symbol | None:
        """What a container, a promise or a result holds."""
        if not (symbol := self.typed(symbol)):
            return None
        name, arguments = type_name(symbol.declaration.type, self.language)
        if arguments:
            is_mapping = re.search("(?i)map|dict", name)
            held = Declaration("", type=arguments[-1 if is_mapping else index])
            symbol = symbol._replace(declaration=held)
        return symbol.sure_if(False)

    def _visible(self, name: str, place: Word) -> Symbol | None:
        """What a bare name means at a place in the cursor's file."""
        if name not in SELF and (found := self.local_names.declarations(name, place)):
            declaration, word = found[-1]
            return Symbol(declaration, is_sure=len(found) == 1, place=word)
        type_around = self.local_names.cursor.enclosing_type
        own_type = self._global(type_around, OWN_FILE) if type_around else None
        if name in SELF:
            return own_type and own_type.sure_if(name != "super")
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
        return (found or Symbol(Declaration(name))).sure_if(False)

    def _nearest(self, name: str, file: int) -> Symbol | None:
        if not (found := self.modules.nearest(name, file)):
            return None
        if self.modules.folder(found.file) == self.modules.folder(file):
            return self.read(found)
        if self.language == "go":
            return None
        is_only = self.language != "java" and not self.modules.has_namesake(name)
        return self.read(found).sure_if(is_only)


def chain_before(text: str) -> str:
    """The expression that flattened text ends in, if any."""
    found = LAST_CHAIN.search(re.sub(r"\s\s+", " ", text)[-MAX_CHAIN_CHARS:])
    return found[1] if found else ""
