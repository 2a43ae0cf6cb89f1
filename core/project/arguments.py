"""What a call or a literal takes at the cursor: its keywords, and the values of its parameter."""

import re
from functools import cache
from posixpath import basename

from midspan.core.completion import Arguments, Resolution
from midspan.core.project.brackets import chain_start, flattened
from midspan.core.project.cursor import NEAR_CHARS, Cursor
from midspan.core.project.definitions import ANY_NAME, OWN_FILE
from midspan.core.project.signatures import NO_VALUES, Kind, Symbol, declaration_in, ending_of
from midspan.core.project.symbols import Symbols

MAX_ARGUMENTS = 99
KEY = re.compile(r"\s*(\w+)\s*[=:](?![=:>])")  # size=
OPENS_NO_CALL = re.compile(  # The bracket after `def run` or `if ready`.
    r"\b(def|fn|func|function|class|struct|impl|interface|enum|if|for|match) [^=(\n]*\Z|->.*\Z"
    r"|\b(while|switch|catch|return) \Z"
)
COMPARES = re.compile(r"([=!]?==?|\sis( not)?)\s*\Z")  # mode ==
DECLARED = re.compile(r"\b(?:const |(?=\w+: ))(\w+)[^=\n(]*= *\Z")  # mode: Mode =
GO_CASE = re.compile(r"\bcase (.*, )?\Z")
GO_SWITCH = re.compile(r"\bswitch (?:.*; )?(.*) ?\{")  # switch mode {
GO_CONTAINER = re.compile(r"(map)?\[\w*\]\*?[\w.]+\Z")  # []*store.Item
STARTS_VALUE = re.compile(r"""[(,{\[]\s*(["\w]+\s*[=:]\s*)?\Z""")  # run(4, mode=
QUOTED_WORD = re.compile(r"""["'](\w+)([^"']*)["']""")
WORDS_OF_LITERAL_TYPES = frozenset({"typing", "Literal", "Optional", *NO_VALUES})
PARAMETER_TAG = r"""[:@]param(?: \{.*\})? |<param name=\""""
ARGUMENTS_SECTION = re.compile(r'\n *(Args:|Arguments:|Parameters\n *-+)(\n(?!.*""").+)*\n\Z')
COMMENT_AND_ATTRIBUTES = re.compile(r"^.*(\n\s*[*/@\[].*)*")


Slots = dict[str, Symbol]
"""The parameters of a call, or the fields of a literal. `ANY_NAME` stands for any others."""


class Calls:
    """`code` is the statement up to the place."""

    def __init__(self, symbols: Symbols, cursor: Cursor) -> None:
        self.symbols, self.cursor = symbols, cursor
        self._listed, self._subject = cache(self._find_listed), cache(self._find_subject)

    def keywords(self, code: str) -> Resolution:
        """Where none may come, the way to the values of the enum that is wanted, if one is."""
        listed, _ = self._listed(code)
        names = {} if listed.names.keys() - {ANY_NAME} else self._enum_starts(code)
        return Resolution(names, are_keywords=True, arguments=listed.arguments) if names else listed

    def constants(self, code: str) -> tuple[str, list[str]]:
        """Go's enums: the constants of the type that is wanted, and their package if another."""
        symbols, modules = self.symbols, self.symbols.modules
        wanted = symbols.type_of(self._slot(code))
        if not wanted or wanted.kind is not Kind.TYPE:
            return "", []
        name, folder = wanted.name, modules.folder(wanted.file)
        beside = modules.defined_in([wanted.file]).values()
        typed = (symbols.read(one) for one in beside if name in one.signature)
        names = [one.name for one in typed if (one.kind, one.type) == (Kind.VARIABLE, name)]
        return "" if folder == modules.folder(OWN_FILE) else basename(folder), names

    def _enum_starts(self, code: str) -> dict[str, str]:
        if self.cursor.language == "go":
            package, names = self.constants(code)
            return {package: "."} if package and names else dict.fromkeys(names, "")
        wanted = self.symbols.type_of(self._slot(code))
        if not (wanted and wanted.is_enum):
            return {}
        return {wanted.name: "::" if self.symbols.language == "rust" else "."}

    def attributes(self, component: str, given: str) -> Resolution:
        """Those of a JSX tag are the keys of the object that its component is called with."""
        keys = re.sub(r'=(" *"|\{ *\})', ":0", given).replace("=", ":")
        call = component + "({" + re.sub(r"\s+", ",", keys)
        if given.endswith('="'):
            return self.literals(call[:-1], '"')
        return Resolution(dict.fromkeys(self._listed(call)[0].names, ""), are_keywords=True)

    def literals(self, code: str, quote: str) -> Resolution:
        """Those that may come after `code` and the quote. Their type may be an alias."""
        if not (slot := self.symbols.typed(self._slot(code))):
            return Resolution()
        for symbol in filter(None, (slot, self.symbols.evaluate(slot.type, slot.file))):
            written = symbol.type or symbol.value
            names = {word: rest + quote for word, rest in QUOTED_WORD.findall(written)}
            if names and ("Literal" in written or "|" in written):
                words = re.findall(r"\w+", QUOTED_WORD.sub("", written))
                return Resolution(names, slot.is_sure and WORDS_OF_LITERAL_TYPES.issuperset(words))
        return Resolution()

    def _find_listed(self, code: str) -> tuple[Resolution, Symbol | None]:
        """What the innermost list still takes, and the parameter or field of its last item."""
        text, opened = flattened(code, self.cursor.language)
        if not opened or re.search(r"\blambda [^:]*\Z", text):
            return Resolution(), None
        is_call = text[opened[-1]] == "("
        subject = self._subject(code[: opened[-1]], text[opened[-1]])
        left = self._parameters(subject) if is_call else self._fields(subject)
        if left is None or text[opened[-1]] == "[":
            return Resolution(), None if is_call else self.symbols.held_by(subject)
        *given, current = text[opened[-1] + 1 :].split(",")
        # In `Base.run(self, `, the first argument is for none of the listed parameters.
        is_sure = bool(left) and all(one.is_sure for one in left.values()) and "self" not in given
        for item in given:
            if named := KEY.match(item):
                left.pop(named[1], None)
            elif is_call and (first := next(iter(left), ANY_NAME)) != ANY_NAME:
                del left[first]
        named = KEY.match(current)
        parameter = named[1] if named else next(iter(left), "")
        arguments = Arguments(
            parameter,
            required=sum(not one.is_optional for one in left.values()),
            allowed=MAX_ARGUMENTS if ANY_NAME in left else len(left),
            is_start=not current.strip(),
        )
        slot = left.get(parameter) if named or is_call else None  # A literal's item has a key.
        if current.strip() or (is_call and self.cursor.language not in ("python", "csharp")):
            return Resolution(arguments=arguments), slot
        names = {name: self._ending(name, is_call) for name in left}
        return Resolution(names, is_sure, are_keywords=True, arguments=arguments), slot

    def _ending(self, keyword: str, is_call: bool) -> str:
        """A variable of the same name may stand there by itself."""
        if not is_call:
            return " =" if self.cursor.language == "csharp" else ":"
        local_names = self.symbols.local_names
        is_python = self.cursor.language == "python"
        return "=" if is_python and not local_names.find(keyword, local_names.place) else ""

    def _find_subject(self, code: str, bracket: str) -> Symbol | None:
        """What the bracket after `code` calls, or the type of what it builds."""
        language = self.cursor.language
        if OPENS_NO_CALL.search(flattened(code, language)[0]):
            return None
        if language == "go" and (container := GO_CONTAINER.search(code)):
            return Symbol(type=container[0])
        names_type = bracket == "{" and language in ("go", "rust", "csharp")
        if bracket == "(" or (names_type and chain_start(code, language) < len(code)):
            return self.symbols.here(code)
        return self._slot(code)

    def _parameters(self, callee: Symbol | None) -> Slots | None:
        if callee and callee.kind is Kind.TYPE and not callee.parameters:
            members = self.symbols.members(callee)
            names = ("__init__", "__new__", "constructor", callee.name)
            if not (constructor := next(filter(None, map(members.get, names)), None)):
                return self._fields(callee) if self.cursor.language == "python" else None
            is_sure = callee.is_sure and ANY_NAME not in members
            callee = self.symbols.read(constructor).sure_if(is_sure)
        if not callee or (parameters := callee.parameters) is None:
            return None
        return {
            one.name: one._replace(file=callee.file, is_sure=callee.is_sure) for one in parameters
        }

    def _fields(self, built: Symbol | None) -> Slots | None:
        if not (owner := self.symbols.type_of(built)) or owner.kind is not Kind.TYPE:
            return None
        members, fields = self.symbols.members(owner), {}
        is_script = "script" in self.cursor.language
        is_sure = owner.is_sure and ANY_NAME not in members
        for name, one in members.items():
            if name != ANY_NAME and (is_script or not ending_of(one)):
                field = self.symbols.read(one)
                # A field of Django's is given by a call, and has no type.
                if is_script or field.type or field.value.endswith(")"):
                    fields[name] = field.sure_if(is_sure)
        return fields or None

    def _slot(self, code: str) -> Symbol | None:
        """The parameter, field or variable that a value after `code` is for."""
        if declared := DECLARED.search(code):
            return declaration_in(declared[0], declared[1], self.cursor.language)
        if STARTS_VALUE.search(code) and (slot := self._listed(code)[1]):
            return slot
        if self.symbols.language == "go" and GO_CASE.search(code):
            subjects = GO_SWITCH.findall(self.cursor.above[-NEAR_CHARS:])
            return self.symbols.here(subjects[-1]) if subjects else None
        compares = COMPARES.search(code)
        return self.symbols.here(code[: compares.start()]) if compares else None


def documented(cursor: Cursor, line: str) -> Resolution | None:
    """On a docstring's line for a parameter: those of the function that it has yet to describe."""
    above, is_python = cursor.above[-NEAR_CHARS:], cursor.language == "python"
    is_in_section = is_python and not line.strip() and ARGUMENTS_SECTION.search(above)
    if not (is_in_section or re.search(rf"({PARAMETER_TAG})$", line)):
        return None
    if is_python:
        header, _, comment = above.rpartition('"""')
        code, ending = header.rpartition("def ")[2], ":"
    else:
        comment = above.rpartition("\n\n")[2]
        code = COMMENT_AND_ATTRIBUTES.sub("", cursor.below[:NEAR_CHARS])
        ending = '">' if line.endswith('"') else ""
    if not (function := re.search(r"(\w+)(<.*>)?\(", code)):
        return None
    parameters = declaration_in(code, function[1], cursor.language, function.start()).parameters
    described = [*re.findall(rf"(?m)(?:^\s*|{PARAMETER_TAG})(\w+)", comment), ANY_NAME]
    if not (names := [one.name for one in parameters or () if one.name not in described]):
        return None
    arguments = Arguments(names[0], len(names), len(names), is_start=True)
    return Resolution(dict.fromkeys(names, ending), arguments=arguments)
