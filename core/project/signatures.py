"""What the text of one declaration says: its kind, its type and its parameters.

Patterns read it, since the index keeps declarations as text and the cursor's line is unfinished.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from midspan.core.project.definitions import Definition

ANY_NUMBER = "*"
"""The name of a parameter that takes any number of arguments."""
TYPE_FIRST_LANGUAGES = ("c", "cpp", "csharp", "java")
BRACKETS = r"[(\[{}\])]|(?<=[\w:])<(?![ =<])|(?<![-=])>"
C_TEXT = r"""//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"|`[^`]*`"""
QUOTED = r"'(?:\\.|[^'\\\n])*'"
LEXEMES = {
    "python": rf'''#.*|"""[\s\S]*?"""|"(?:\\.|[^"\\\n])*"|{QUOTED}|["']|[(\[{{}}\])]''',
    "rust": rf"""{C_TEXT}|'\\?.'|"|{BRACKETS}""",
    "": rf"""{C_TEXT}|{QUOTED}|["'`]|{BRACKETS}""",
}
TYPE_KEYWORD = re.compile(r"\b(class|struct|interface|trait|enum|record|type|object|module)\s+$")
NO_TYPE = r"var|new|return|final|static|readonly|const|out|ref|in|public|private|protected|internal"
TYPE_BEFORE = re.compile(rf"(?<![\w.@])(?!(?:{NO_TYPE})\b)[\w.:]+(< *>)?(\[ *\])*[?*& ]* [*&]*$")
TYPE_AFTER = re.compile(r"\s*[?!]?:(?![:=])\s*(?P<type>[^=;,)]+)")
GO_TYPE_AFTER = re.compile(r"(?:, \w+)*\s+(?P<type>[\w*\[.][^=;,)`{]*)")
CALLABLE = re.compile(r"\??(?:(?:[^=(]*=|:)\s*(?:async\s*)?(?:function\s*)?)?(?:<\s*>|\[\s*\])?\(")
RETURNED = re.compile(r"\s*(?:->|:|=>(?=[^{]*$))?\s*(?P<type>(?:(?!\bwhere\b|=>)[^{;])*)")
VALUE = re.compile(r"[^=]*?(?<![=!<>])=(?![=>])\s*(?P<value>[^;]*)")
LOOP = re.compile(r"\)?\s*(?:(?:in|of|:)\s|:= range )\s*(?P<value>[^;{]*)")
IS_PROPERTY = re.compile(r"property\s|\bget $")
WRAPPER = re.compile(r"\b(Box|A?[Rr]c|Final|ClassVar|[Tt]ype|Annotated|Readonly|Partial)$")
EMBEDDED = re.compile(r"\s+\*?([\w.]+)\s*(`.*|//.*)?$")
"""A Go type that stands alone in a struct or an interface."""
OWN_PARAMETER = re.compile(r"&?('\w+ )?(mut )?(self|cls|this)\b(?! \w)")
NO_BASE = re.compile(r"\bwhere\b.*|\b(extends|implements|struct|interface|permits.*)\b|\w+ ?=\S+")


class Kind(Enum):
    VARIABLE = auto()
    FUNCTION = auto()
    TYPE = auto()
    MODULE = auto()


class Declaration(NamedTuple):
    name: str
    kind: Kind = Kind.VARIABLE
    type: str = ""
    """A variable's type, a function's result, what a type is defined as, or a module's path."""
    value: str = ""
    """The expression that a variable is given."""
    parameters: tuple["Declaration", ...] | None = None
    """A method's own is left out."""
    is_optional: bool = False


def flattened(text: str, language: str) -> tuple[str, list[int]]:
    """`text` with spaces for comments and for what closed brackets and quotes hold.

    With it come the offsets of the brackets that are still open, and last of any open quote.
    """
    opened: list[int] = []
    for found in re.finditer(LEXEMES.get(language, LEXEMES[""]), text):
        lexeme, (start, stop) = found[0], found.span()
        if lexeme in "([{<":
            opened.append(start)
            continue
        if lexeme in "\"'`":
            return text, [*(at for at in opened if text[at] != "<"), start]
        if lexeme in ")]}>":
            while opened and lexeme != ">" and text[opened[-1]] == "<":
                opened.pop()
            if not opened or (lexeme == ">" and text[opened[-1]] != "<"):
                continue
            start = opened.pop()
        if lexeme[0] not in "#/":
            start, stop = start + 1, stop - 1
        text = text[:start] + " " * (stop - start) + text[stop:]
    return text, [at for at in opened if text[at] != "<"]


def items_of(text: str, language: str, separator: str = ",") -> list[str]:
    """The parts between those separators that are outside any bracket."""
    parts = re.finditer(
        rf"[^{separator}\s](?:[^{separator}]*[^{separator}\s])?", flattened(text, language)[0]
    )
    return [text[part.start() : part.end()] for part in parts]


def declaration_in(text: str, name: str, language: str, at: int = -1) -> Declaration:
    """`text` declares `name`, at that offset or else at its first mention outside brackets."""
    if at < 0:
        pattern = re.compile(rf"(?<![\w@$]){re.escape(name)}\b")
        mention = pattern.search(flattened(text, language)[0]) or pattern.search(text)
        at = mention.start() if mention else len(text)
    before, after = text[:at], text[at + len(name) :]
    flat = flattened(after, language)[0].replace("\n", " ")

    def part(pattern: re.Pattern[str], start: int = 0) -> str:
        found = pattern.match(flat, start)
        return after[slice(*found.span(found.lastgroup or 0))].strip(" :\n") if found else ""

    leading = ""
    if language in TYPE_FIRST_LANGUAGES:
        found = TYPE_BEFORE.search(flattened(before, language)[0])
        leading = before[found.start() :].strip() if found else ""
    call = CALLABLE.match(flat)
    stop = flat.find(")", call.end()) if call else -1
    listed = after[call.end() : stop] if call and stop >= 0 else None
    is_go_type = language == "go" and re.match(r"(\[ *\])? +(struct|interface) ?\{", flat)
    if TYPE_KEYWORD.search(before) or is_go_type:
        if language == "python" and listed is not None:
            return Declaration(name, Kind.TYPE, listed)
        made_of = part(VALUE) or NO_BASE.sub(",", re.sub(r"[<(\[] *[>)\]]|\{.*|[:;+]", " ", flat))
        made_of += ", Enum" * before.endswith("enum ")
        return Declaration(name, Kind.TYPE, made_of, "", _parameters(listed, language))
    if call and not (re.search("[=:]", call[0]) and not re.search(r"=>|function", flat)):
        result = leading or part(RETURNED, stop + 1) * (stop >= 0)
        if IS_PROPERTY.search(before):
            return Declaration(name, type=result)
        is_overloaded = after.count(f" {name}(") > 0
        parameters = None if is_overloaded else _parameters(listed, language)
        return Declaration(name, Kind.FUNCTION, result, "", parameters)
    if re.search(r"\bfor(each)?\b[^=;]*$", before) and (looped := part(LOOP)):
        return Declaration(
            name,
            type=leading,
            value=f"{re.sub(r'[)]$', '', looped) if '(' in before else looped}[]",
        )
    if named := re.search(r"(with|except) (.*) as $", before):
        return Declaration(name, value=named[2] + "()" * (named[1] == "except"))
    written = leading or part(GO_TYPE_AFTER if language == "go" else TYPE_AFTER)
    if language == "go" and (embedded := EMBEDDED.match(text)):
        written = embedded[1]
    # Of `a, b = f()` only Go's first name is known, since its second is mostly an error.
    is_unpacked = re.search(r"(,|\{|\[|(?<!Some)(?<!Ok)\()\s*$", before) or flat[:1] == ","
    is_first_result = language == "go" and not before.rstrip().endswith(",")
    value = part(VALUE) if is_first_result or not is_unpacked else ""
    return Declaration(name, type=written, value=value, is_optional=bool(value) or flat[:1] == "?")


def ending_of(definition: Definition) -> str:
    """What follows a use of it: `(` for a function. This is quicker than reading all of it."""
    before, is_called, _ = definition.signature.partition(f"{definition.name}(")
    return "(" * bool(is_called and not (IS_PROPERTY.search(before) or TYPE_KEYWORD.search(before)))


def _parameters(listed: str | None, language: str) -> tuple[Declaration, ...] | None:
    if listed is None:
        return None
    parameters = []
    for item in items_of(listed, language):
        flat = flattened(item, language)[0]
        names = re.findall(r"\w+", re.split("[=:]", flat)[0]) or [""]
        if re.search(r"^\*\S|\.\.\.|^params ", flat) and not (language == "go" and flat[0] == "*"):
            parameters.append(Declaration(ANY_NUMBER, is_optional=True))
        elif item not in ("*", "/") and not OWN_PARAMETER.match(item):
            one = declaration_in(item, names[0 if language == "go" else -1], language)
            parameters.append(one._replace(kind=Kind.VARIABLE, parameters=None))
    return tuple(parameters)


def type_name(text: str, language: str) -> tuple[str, list[str]]:
    """A type's name and its arguments, through whatever only makes it optional or a pointer."""
    text = re.sub(r"^(?:[&*(\s\"']|'\w+ |(?:mut|dyn|impl|const|readonly) )+|[?*&\s\"']+$", "", text)
    options = [
        one for one in items_of(text, language, "|") if one not in ("None", "null", "undefined")
    ]
    if len(options) != 1:
        return "", []
    if options[0] != text:
        return type_name(options[0], language)
    if listed := re.fullmatch(r"(.*)\[\]|(?:map\[.*?|\[\w*|\.\.)[\].](.+)|\[(.*)\]", text):
        return "[]", [listed[listed.lastindex or 0]]
    found = re.match(r"([\w.:]*)(?:[<\[](.*)[>\]])?", text, re.DOTALL)
    assert found
    name, arguments = (
        found[1],
        [one for one in items_of(found[2] or "", language) if one[0] != "'" or one[-1] == "'"],
    )
    is_wrapper = WRAPPER.search(name) or (language == "python" and name.endswith("Optional"))
    return type_name(arguments[0], language) if is_wrapper and arguments else (name, arguments)
