"""What an expression refers to, and which members that has."""

import re
from copy import copy
from functools import cache
from typing import NamedTuple

from midspan.core.project.brackets import flattened, items_of
from midspan.core.project.cursor import SELF
from midspan.core.project.imports import imported_path
from midspan.core.project.local_names import LocalNames
from midspan.core.project.modules import OWN_FILE, Modules, Row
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
# These patterns read flattened text, whose brackets are empty.
STEP = r"\s*(?:\.|::|->)\s*[#$]?\w+\b|(?:::)?<\s*>|\(\s*\)|\[\s*\]|[?!]"  # .name <> () [] ?
CHAIN = rf"(?:new )?[$@]?[^\W\d]\w*\b(?:{STEP})*"  # pool.take()?.jobs[]
EXPRESSION = re.compile(rf"(?:await |[&*]|mut )*({CHAIN})( ?\{{\s*\}})?\s*")  # &store.Store{}
LAST_CHAIN = re.compile(rf"(?<![\w.$@)\]])({CHAIN})\s*\Z")
BINDS_BEFORE = r"(lambda|for|\||func\()[\w, ]*\b{0}\b(?!\.)"  # lambda a, NAME
BINDS_AFTER = r"(?<![.\w])(?<!: ){0}([\w, ]*\)? ?[-=]>| :?= |: )"  # (NAME, b) =>

UNWRAPPING = ("unwrap", "expect", "await", "get", "first", "last", "pop", "orElseThrow")
"""Library methods that give what their receiver holds."""
KEEPING = ("clone", "copy", "as_ref", "as_mut", "iter", "iter_mut", "into_iter", "values")
"""Those that give something like their receiver."""
OPENING_MEMBERS = ("__getattr__", "__dict__")
"""A Python class with one of these may have any member."""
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

    @property
    def kind(self) -> Kind:
        return self.declaration.kind

    def reached_from(self, other: "Symbol") -> "Symbol":
        return self._replace(is_sure=self.is_sure and other.is_sure)


class Members(NamedTuple):
    by_name: dict[str, Row]
    """In the order of their declarations, the inherited first."""
    is_complete: bool = False


class Symbols:
    """For one line. `on_line` gives the next in its function what was found outside that."""

    def __init__(self, modules: Modules, local_names: LocalNames) -> None:
        self.modules, self.local_names = modules, local_names
        self._language, self._depth = local_names.cursor.language, 0
        self.members, self._global = cache(self._members), cache(self._find_global)

    def on_line(self, local_names: LocalNames) -> "Symbols":
        other = copy(self)
        other.local_names = local_names
        return other

    def here(self, expression: str, line: str = "") -> Symbol | None:
        """At the cursor. A name that `line` binds, as a lambda does, hides any other."""
        name = re.split(r"\W", expression)[0]
        earlier = line[: line.rfind(name)]
        is_bound = name in earlier and re.search(
            f"{BINDS_BEFORE}|{BINDS_AFTER}".format(name), earlier
        )
        if not expression or is_bound:
            return None
        return self.evaluate(expression, OWN_FILE, self.local_names.place)

    def evaluate(self, expression: str, file: int, place: Word | None = None) -> Symbol | None:
        found = EXPRESSION.fullmatch(flattened(expression, self._language)[0])
        if not found or self._depth > MAX_DEPTH:
            return None
        name, steps = re.split(r"(?<=\w)\b", found[1].removeprefix("new "), maxsplit=1)
        name = name.lstrip("$@")
        self._depth += 1
        try:
            symbol = self._visible(name, place) if place else self._global(name, file)
            for step in re.findall(STEP, steps):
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
            symbol = value.reached_from(symbol) if value else None
        return None

    def type_of(self, symbol: Symbol | None) -> Symbol | None:
        """The type or module whose members follow `symbol`."""
        typed = self.typed(symbol)
        if typed and typed.kind in (Kind.TYPE, Kind.MODULE):
            return self._class_of_file(typed)
        if typed and typed.declaration.type:
            name, _ = type_name(typed.declaration.type, self._language)
            named = self.evaluate(typed.owner if name in SELF else name, typed.file)
            return self._class_of_file(named).reached_from(typed) if named else typed
        if symbol:  # A variable is often called after its class.
            guess = self._nearest(symbol.declaration.name.title().replace("_", ""), OWN_FILE)
            return guess._replace(is_sure=False) if guess else None
        return None

    def read(self, row: Row) -> Symbol:
        file, (name, owner, signature, _) = row
        return Symbol(declaration_in(signature, name, self._language), file, owner)

    def _class_of_file(self, symbol: Symbol) -> Symbol:
        """A Java file, or a script's default export, stands for the class of its name."""
        if symbol.kind is not Kind.MODULE or self._language in ("python", "go", "rust"):
            return symbol
        own = self.members(symbol).by_name.get(symbol.declaration.name)
        return self.read(own) if own else symbol

    def _after(self, symbol: Symbol | None, step: str) -> Symbol | None:
        if name := re.split(r"\W", step)[-1]:
            return self._member(symbol, name) or self._guessed_member(symbol, name)
        if step.endswith("]"):
            return self._content(symbol, index=-1)
        if step == "?" and self._language == "rust":
            return self._content(symbol)
        if step.endswith(")") and symbol and symbol.kind is Kind.FUNCTION:
            return symbol._replace(declaration=Declaration("", type=symbol.declaration.type))
        return symbol

    def _member(self, symbol: Symbol | None, name: str) -> Symbol | None:
        if not (owner := self.type_of(symbol)):
            return None
        if row := self.members(owner).by_name.get(name):
            return self.read(row).reached_from(owner)
        if owner.kind is not Kind.MODULE:
            return None
        path, files_of = f"{owner.declaration.type}/{name}", self.modules.files_of
        # A module may hand on what another defines.
        if self._language == "rust" and not name.islower():
            is_handed_on = not path.startswith(("std/", "core/"))
        else:
            is_in_project = bool(files_of(owner.declaration.type, owner.file))
            is_handed_on = is_in_project and not files_of(path, owner.file)
        if is_handed_on and (found := self._nearest(name, owner.file)):
            return found.reached_from(owner)
        return owner._replace(declaration=Declaration(name, Kind.MODULE, path))

    def _guessed_member(self, symbol: Symbol | None, name: str) -> Symbol | None:
        if name in KEEPING:
            return symbol
        if name in UNWRAPPING:
            return self._content(symbol)
        if not self.type_of(symbol) and (row := self.modules.only(name)):
            return self.read(row)._replace(is_sure=False)
        return Symbol(Declaration(name))

    def _content(self, symbol: Symbol | None, index: int = 0) -> Symbol | None:
        """What a container, a promise or a result holds."""
        if not (symbol := self.typed(symbol)):
            return None
        name, arguments = type_name(symbol.declaration.type, self._language)
        if arguments:
            is_mapping = re.search("(?i)map|dict", name)
            held = Declaration("", type=arguments[-1 if is_mapping else index])
            symbol = symbol._replace(declaration=held)
        return symbol._replace(is_sure=False)

    def _visible(self, name: str, place: Word) -> Symbol | None:
        """What a bare name means at a place in the cursor's file."""
        if name not in SELF and (found := self.local_names.declarations(name, place)):
            declaration, word = found[-1]
            return Symbol(declaration, is_sure=len(found) == 1, place=word)
        type_around = self.local_names.cursor.enclosing_type
        own_type = self._global(type_around, OWN_FILE) if type_around else None
        if name in SELF:
            return own_type
        # These languages need no `this` before a member. A constructor has its class's name.
        may_be_member = self._language in TYPE_FIRST_LANGUAGES and name != type_around
        member = self._member(own_type, name) if may_be_member else None
        return member or self._global(name, OWN_FILE)

    def _find_global(self, name: str, file: int) -> Symbol | None:
        modules, language = self.modules, self._language
        if modules.defines(file, name):
            return self._nearest(name, file)
        if path := imported_path(name, modules.imports(file), language):
            package, _, last = path.rpartition("/")
            is_module = language == "go" or (not package and language != "rust")
            if is_module or (last != name and modules.files_of(path, file)):
                return Symbol(Declaration(name, Kind.MODULE, path), file)
            return self._member(Symbol(Declaration("", Kind.MODULE, package), file), last)
        if name in ("crate", "std") or (name.islower() and modules.files_of(name, file)):
            return Symbol(Declaration(name, Kind.MODULE, name), file, is_sure=False)
        found = self._nearest(name, file)
        if found and language in ("go", *TYPE_FIRST_LANGUAGES):  # These see their whole package.
            return found
        return (found or Symbol(Declaration(name)))._replace(is_sure=False)

    def _nearest(self, name: str, file: int) -> Symbol | None:
        if not (found := self.modules.nearest(name, file)):
            return None
        row, is_beside, is_only = found
        if self._language == "go" and not is_beside:
            return None
        return self.read(row)._replace(is_sure=is_beside or (is_only and self._language != "java"))

    def _members(self, owner: Symbol, depth: int = 0) -> Members:
        declaration = owner.declaration
        by_name: dict[str, Row] = {}
        if owner.kind is Kind.MODULE:
            rows, is_complete = self.modules.defined_in(declaration.type, owner.file)
            return Members({row[1].name: row for row in rows}, is_complete)
        if owner.kind is not Kind.TYPE or depth > MAX_DEPTH:
            return Members({})
        rows, is_complete = self.modules.members_of(declaration.name, owner.file)
        bases = items_of(declaration.type, self._language, ",&")
        if self._language == "go":
            embedded = (EMBEDDED.match(definition.signature) for _, definition in rows)
            bases += [found[1] for found in embedded if found]
        for written in reversed(bases):
            name, _ = type_name(written, self._language)
            if name.rpartition(".")[2] not in MEMBERLESS_BASES:
                base = self.type_of(self.evaluate(name, owner.file))
                inherited = self.members(base, depth + 1) if base else Members({})
                by_name |= inherited.by_name
                is_complete &= inherited.is_complete and base is not None and base.is_sure
        by_name |= {row[1].name: row for row in rows}
        return Members(by_name, is_complete and by_name.keys().isdisjoint(OPENING_MEMBERS))


def chain_before(text: str) -> str:
    """The expression that flattened text ends in, if any."""
    found = LAST_CHAIN.search(re.sub(r"\s\s+", " ", text)[-MAX_CHAIN_CHARS:])
    return found[1] if found else ""
