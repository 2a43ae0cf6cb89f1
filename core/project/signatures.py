"""What the text of one declaration says: its kind, its type and its parameters.

Patterns read it, since the index keeps declarations as text and the cursor's line is unfinished.
"""

import re
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

from midspan.core.project.brackets import flattened, items_of
from midspan.core.project.definitions import ANY_NAME, OWN_FILE, Definition
from midspan.core.scopes import Word

TYPE_FIRST_LANGUAGES = ("c", "cpp", "csharp", "java")
NO_VALUES = ("None", "null", "undefined")
WRAPPERS = (
    *("Box", "Rc", "Arc", "Final", "ClassVar", "Type", "type", "Annotated"),
    *("Readonly", "Partial", "Required", "Omit", "Pick", "PropsWithChildren"),
)

NAME = re.compile(r"(?<![\w@$])(\w+)\b(?![?\[\]]* \1\b)")  # The second in `Job? Job`.

# These end just before the declared name.
TYPE_KEYWORD = re.compile(
    r"\b(class|struct|interface|trait|enum|record|type|object|module|namespace)\s+$"
)
NO_TYPE = r"var|new|return|final|static|readonly|const|out|ref|in|public|private|protected|internal"
TYPE_BEFORE = re.compile(  # List<T>[] NAME
    rf"(?<![\w.@])(?!(?:{NO_TYPE})\b)[\w.:]+(< *>)?(\[ *\])*[?*& ]* [*&]*$"
)
PROPERTY = re.compile(r"property\s|\bget $")  # get NAME()

# These start just after it, in flattened text.
TYPE_AFTER = re.compile(r"\s*[?!]?:(?![:=])\s*((?:[({] *[)}]|[^=;,)}])+)")  # NAME?: T
GO_TYPE_AFTER = re.compile(r"(?:, \w+)*\s+([\w*\[.][^=;,)`{]*)")  # NAME, b *T
GO_BODY = re.compile(r"(\[ *\])? +(struct|interface) ?\{")  # NAME[T any] struct {
PARAMETERS = re.compile(  # NAME<T>(a) or NAME = async (a) =>
    r"\??(?:(?:[^=(]*=|:)\s*(?:async\s*)?(?:function\s*|(?=.*=>)))?(?:<\s*>|\[\s*\])?\(( *)\)"
)
RESULT = re.compile(r"\s*(?:->|:|=>(?=[^{]*$))?\s*((?:::|(?!\bwhere\b|=>)[^{;:])*)")  # -> T
VALUE = re.compile(r"[^=]*?(?<![=!<>])=(?![=>])\s*((?:\( *\)|[^;)])*)")  # NAME: T = value
LOOP = re.compile(r"\)?\s*(?:(?:in|of|:)\s|:= range )\s*((?:\(\s*\)|[^;{)])*)")  # NAME in items
NO_BASE = re.compile(  # All but A and B in NAME<T> extends A implements B where T: C {
    r"[<(\[] *[>)\]]|[:;+]|(\{|\bwhere\b|\bpermits\b).*|\b(extends|implements|struct|interface)\b"
)

# A type alone on a line of a Go struct, or in its braces.
EMBEDDED = re.compile(r"(?:type .*\{)?\s+\*?([\w.]+)(?:\[.*\])?\s*(`.*|//.*|\})?$")
OWN_PARAMETER = re.compile(r"&?('\w+ )?(mut )?(self|cls|this)\b(?! \w)")  # &mut self
REST_PARAMETER = re.compile(r"^\*\S|\.\.\.|^params ")  # *args
AROUND_TYPE = re.compile(  # All but T in &'a mut T?
    r"^(?:'\w+ (?!\|)|[&*(\s\"']|(?:mut|dyn|impl|const|readonly) )+|[?*&\s\"']+$"
)
ARRAY = re.compile(r"(?s)(.*)\[\]|(?:map\[.*?|\[\w*|\.\.)[\].](.+)|\[(.*)\]")  # T[], []T, ...T, [T]


class Kind(Enum):
    VARIABLE = auto()
    FUNCTION = auto()
    TYPE = auto()
    MODULE = auto()


class Symbol(NamedTuple):
    name: str = ""
    kind: Kind = Kind.VARIABLE
    type: str = ""
    """A variable's type, a function's result, what a type is defined as, or a module's path."""
    value: str = ""
    """The expression that a variable is given."""
    parameters: tuple["Symbol", ...] | None = None
    """A method's own is left out."""
    is_optional: bool = False
    file: int = OWN_FILE
    """The names in its type and its value mean what they do in this file."""
    owner: str = ""
    place: Word | None = None
    """Where a local variable is declared."""
    is_sure: bool = True
    """False if a step on the way here went by a name alone."""

    @property
    def is_enum(self) -> bool:
        return self.kind is Kind.TYPE and "Enum" in self.type

    def sure_if(self, condition: bool) -> "Symbol":
        return self._replace(is_sure=self.is_sure and condition)


def declaration_in(text: str, name: str, language: str, at: int = -1) -> Symbol:
    """`text` declares `name`, at that offset or else at its first mention outside brackets."""
    if at < 0:
        words = chain(NAME.finditer(flattened(text, language)[0]), NAME.finditer(text))
        at = next((word.start() for word in words if word[0] == name), len(text))
    declared = _Declared(name, text[:at], text[at + len(name) :], language)
    if declared.before.endswith("mod ") and declared.after.startswith(";"):
        return Symbol(name, Kind.MODULE, name)
    if TYPE_KEYWORD.search(declared.before) or (language == "go" and GO_BODY.match(declared.flat)):
        return declared.as_type()
    return declared.as_function() if declared.listed else declared.as_variable()


class _Declared:
    """The text on each side of a declared name."""

    def __init__(self, name: str, before: str, after: str, language: str) -> None:
        self.name, self.before, self.after, self.language = name, before, after, language
        # Only after a name does `<` open a bracket.
        self.flat = flattened(f"_{after}", language)[0][1:].replace("\n", " ")
        self.listed = PARAMETERS.match(self.flat)

    def as_type(self) -> Symbol:
        if self.language == "python" and self.listed:
            # A metaclass's members can be reached through the class, as those of a base can.
            items = items_of(self._part(PARAMETERS).replace("metaclass=", ""), "python")
            bases = ",".join(one for one in items if "=" not in one)
            return Symbol(self.name, Kind.TYPE, bases)
        made_of = self._part(VALUE) or NO_BASE.sub(",", self.flat)
        if self.before.endswith("enum "):
            made_of += ", Enum"
        return Symbol(self.name, Kind.TYPE, made_of, parameters=self._parameters())

    def as_function(self) -> Symbol:
        assert self.listed
        result = self._type_before() or self._part(RESULT, self.listed.end())
        if self.language == "go" and result.startswith("(") and result != "()":
            result = items_of(result[1:-1] + ",_", "go")[0].rpartition(" ")[2]
        if PROPERTY.search(self.before):
            return Symbol(self.name, type=result)
        is_overloaded = f" {self.name}(" in self.after
        parameters = None if is_overloaded else self._parameters()
        return Symbol(self.name, Kind.FUNCTION, result, parameters=parameters)

    def as_variable(self) -> Symbol:
        name, before, is_go = self.name, self.before, self.language == "go"
        if re.search(r"\bfor(each)?\b[^=;]*$", before) and (items := self._part(LOOP)):
            return Symbol(name, type=self._type_before(), value=f"({items})[]")
        if named := re.search(r"(?:with|except) (.*) as $", before):
            return Symbol(name, value=f"{named[1]}[]")  # A generator yields it.
        if is_go and (embedded := EMBEDDED.match(before + name + self.after)):
            return Symbol(name, type=embedded[1])
        written = self._type_before() or self._part(GO_TYPE_AFTER if is_go else TYPE_AFTER)
        # Of `a, b = f()` only Go's first name is known, since its second is mostly an error.
        is_unpacked = before.rstrip().endswith(",") or (self.flat.startswith(",") and not is_go)
        value = "" if is_unpacked else self._part(VALUE)
        if "script" in self.language and value.startswith("{"):
            written = written or value  # An object's keys are written as its type's are.
        is_optional = bool(value) or self.flat.startswith("?")
        return Symbol(name, type=written, value=value, is_optional=is_optional)

    def _part(self, pattern: re.Pattern[str], start: int = 0) -> str:
        """The pattern's group, with its brackets filled again."""
        found = pattern.match(self.flat, start)
        return self.after[slice(*found.span(1))].strip(" :\n") if found else ""

    def _type_before(self) -> str:
        if self.language not in TYPE_FIRST_LANGUAGES:
            return ""
        found = TYPE_BEFORE.search(flattened(self.before, self.language)[0])
        return self.before[found.start() :].strip() if found else ""

    def _parameters(self) -> tuple[Symbol, ...] | None:
        if not self.listed:
            return None
        parameters, language, is_method = [], self.language, not self.before.startswith("def ")
        for item in items_of(self.after[slice(*self.listed.span(1))], language):
            flat = flattened(item, language)[0]
            if REST_PARAMETER.search(flat.lstrip("*") if language == "go" else flat):
                parameters.append(Symbol(ANY_NAME, is_optional=True))
            elif item not in ("*", "/") and not (is_method and OWN_PARAMETER.match(item)):
                words = re.findall(r"\w+", re.split("[=:]", flat)[0]) or [""]
                one = declaration_in(item, words[0 if language == "go" else -1], language)
                if pattern := re.match(r"\{ *\}", flat):
                    one = declaration_in(f"_{item[pattern.end() :]}", "_", language)
                    one = one._replace(type=one.type or item[: pattern.end()])
                parameters.append(one._replace(kind=Kind.VARIABLE, parameters=None))
        return tuple(parameters)


def is_type(definition: Definition) -> bool:
    """This and `ending_of` are quicker than reading all of a declaration."""
    return bool(TYPE_KEYWORD.search(definition.signature.partition(definition.name)[0]))


def ending_of(definition: Definition) -> str:
    """What follows a use of it: `(` for a function."""
    before, has_list, _ = definition.signature.partition(f"{definition.name}(")
    return "(" if has_list and not PROPERTY.search(before) and not is_type(definition) else ""


def type_name(text: str, language: str) -> tuple[str, list[str]]:
    """A type's name and its arguments, through whatever only makes it optional or a pointer."""
    text = AROUND_TYPE.sub("", text)
    options = [one for one in items_of(text, language, "|") if one not in NO_VALUES]
    if options != [text]:
        return type_name(options[0], language) if len(options) == 1 else ("", [])
    if array := ARRAY.fullmatch(text):
        return "[]", ["".join(array.groups(""))]
    name, _, listed = re.sub(r"[<\[]", "<", text, count=1).partition("<")
    arguments = [one for one in items_of(listed[:-1], language) if not re.fullmatch(r"'\w+", one)]
    if (last := name.rpartition(".")[2]) == "Union":
        return type_name("|".join(arguments), language)
    if arguments and (last in WRAPPERS or (language == "python" and last == "Optional")):
        return type_name(arguments[0], language)
    return name, arguments
