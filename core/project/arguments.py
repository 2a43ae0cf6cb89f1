"""What a call or a literal takes at the cursor: its keywords, and the values of its parameter."""

import re
from dataclasses import dataclass

from midspan.core.completion import Arguments, Resolution
from midspan.core.project.cursor import NEAR_CHARS, Cursor
from midspan.core.project.signatures import ANY_NUMBER, Kind, declaration_in, ending_of
from midspan.core.project.symbols import Symbol, Symbols, chain_before

MAX_ARGUMENTS = 99
KEY = re.compile(r"\s*(\w+)\s*[=:](?![=:>])")
OPENS_NO_CALL = re.compile(
    r"\b(def|fn|func|function|class|struct|impl|interface|enum|if|for|match) [^=(\n]*\Z|->.*\Z"
)
COMPARES = re.compile(r"([=!]?==?|\sis( not)?)\s*\Z")
ANNOTATED = re.compile(r"\b(\w+): [^=\n(]+= *\Z")
STARTS_VALUE = re.compile(r"[(,{]\s*(\w+\s*[=:]\s*)?\Z")
QUOTED_WORD = re.compile(r"""["'](\w+)([^"']*)["']""")
PARAMETER_TAG = r"""[:@]param(?: \{.*\})? |<param name=\""""
ARGUMENTS_SECTION = re.compile(r'\n *(Args:|Arguments:|Parameters\n *-+)(\n(?!.*""").+)*\n\Z')
COMMENT_AND_ATTRIBUTES = re.compile(r"^.*(\n\s*[*/@\[].*)*")


@dataclass(frozen=True)
class Calls:
    """`text` is flattened code up to the place, and `opened` has its open brackets' offsets."""

    symbols: Symbols
    cursor: Cursor

    def keywords(self, text: str, opened: list[int]) -> Resolution:
        listed = self._listed(text, opened)[0]
        wanted = None if listed.names else self.symbols.type_of(self._slot(text, opened))
        if wanted and wanted.declaration.kind is Kind.TYPE and "Enum" in wanted.declaration.type:
            names = {wanted.declaration.name: "::" if self.cursor.language == "rust" else "."}
            return Resolution(names, are_keywords=True, arguments=listed.arguments)
        return listed

    def literals(self, text: str, opened: list[int]) -> Resolution:
        """The last of `opened` is a quote. The type of its value may be an alias."""
        symbols, is_at_start = self.symbols, opened[-1] == len(text) - 1
        if slot := symbols.typed(self._slot(text[:-1], opened[:-1])) if is_at_start else None:
            alias = symbols.evaluate(slot.declaration.type, slot.file)
            for one in filter(None, (slot, alias)):
                written = one.declaration.type or one.declaration.value
                if re.search(r"Literal|\|", written) and (values := QUOTED_WORD.findall(written)):
                    has_others = re.search(
                        r"\b(?!None|null|undefined|Optional|Literal|typing)\w",
                        QUOTED_WORD.sub("", written),
                    )
                    names = {word: rest + text[-1] for word, rest in values}
                    return Resolution(names, slot.is_sure and not has_others)
        return Resolution()

    def _listed(self, text: str, opened: list[int]) -> tuple[Resolution, Symbol | None]:
        """What the innermost list still takes, and the parameter or field of its last item."""
        if not opened or text[opened[-1]] == "[":
            return Resolution(), None
        before, is_call = text[: opened[-1]], text[opened[-1]] == "("
        subject = "" if OPENS_NO_CALL.search(before) else chain_before(before)
        owner = (
            self.symbols.here(subject) if subject or is_call else self._slot(before, opened[:-1])
        )
        slots, is_complete = self._parameters(owner, is_call) if owner else (None, False)
        if (slots := self._offered(subject) if slots is None and is_call else slots) is None:
            return Resolution(), None

        *given, current = text[opened[-1] + 1 :].split(",")
        keys = [found[1] for one in given if (found := KEY.match(one))]
        names = [one.declaration.name for one in slots]
        filled = min(len(given) - len(keys), [*names, ANY_NUMBER].index(ANY_NUMBER)) * is_call
        left = {
            name: one
            for name, one in [*zip(names, slots, strict=True)][filled:]
            if name not in keys
        }
        slot = left.get(named[1] if (named := KEY.match(current)) else next(iter(left), ""))
        arguments = Arguments(
            parameter=slot.declaration.name if slot else "",
            required=sum(not one.declaration.is_optional for one in left.values()),
            allowed=MAX_ARGUMENTS if ANY_NUMBER in left else len(left),
            is_start=not current.strip(),
        )
        if current.strip() or (is_call and self.cursor.language != "python"):
            return Resolution(arguments=arguments), slot
        ending = "=" if is_call else " =" if self.cursor.language == "csharp" else ":"
        keywords = {name: ending for name in left if name != ANY_NUMBER}
        is_complete &= ANY_NUMBER not in left
        return Resolution(keywords, is_complete, are_keywords=True, arguments=arguments), slot

    def _parameters(self, callee: Symbol, is_call: bool) -> tuple[list[Symbol] | None, bool]:
        """Those of a function or a constructor, or else the fields that a type is built from."""
        symbols = self.symbols
        owner = callee if is_call else symbols.type_of(callee)
        if owner and owner.declaration.kind is Kind.TYPE and not owner.declaration.parameters:
            by_name, is_complete = symbols.members(owner)
            is_complete &= owner.is_sure
            names = ("__init__", "constructor", owner.declaration.name) if is_call else ()
            if constructor := next(filter(None, map(by_name.get, names)), None):
                owner = symbols.read(*constructor)._replace(is_sure=is_complete)
            elif not is_call or self.cursor.language == "python":
                is_field = self.cursor.language.startswith("typescript")
                members = (
                    symbols.read(*row)
                    for row in by_name.values()
                    if is_field or not ending_of(row[1])
                )
                return [one for one in members if one.declaration.type] or None, is_complete
        if not (owner and is_call) or (parameters := owner.declaration.parameters) is None:
            return None, False
        return [owner._replace(declaration=one) for one in parameters], owner.is_sure

    def _offered(self, callee: str) -> list[Symbol] | None:
        """The parameters in the signature that the editor's language server gave."""
        for before, _, signature in self.cursor.offered:
            if callee and "(" in signature and chain_before(before[:-1]) == callee:
                text = f"f{signature[signature.index('(') :]}"
                found = declaration_in(text, "f", self.cursor.language).parameters
                return None if found is None else [Symbol(one, is_sure=False) for one in found]
        return None

    def _slot(self, text: str, opened: list[int]) -> Symbol | None:
        """The parameter, field or variable that a value after `text` is for."""
        if annotated := ANNOTATED.search(text):
            return Symbol(declaration_in(annotated[0], annotated[1], self.cursor.language))
        if STARTS_VALUE.search(text) and (slot := self._listed(text, opened)[1]):
            return slot
        compares = COMPARES.search(text)
        return self.symbols.here(chain_before(text[: compares.start()])) if compares else None


def documented(cursor: Cursor, line: str) -> Resolution | None:
    """On a docstring's line for a parameter: those of the function that it has yet to describe."""
    above, is_python = cursor.above[-NEAR_CHARS:], cursor.language == "python"
    is_in_section = is_python and not line.strip() and ARGUMENTS_SECTION.search(above)
    if not (is_in_section or re.search(rf"({PARAMETER_TAG})$", line)):
        return None
    header, _, comment = above.rpartition('"""' if is_python else "\n\n")
    below = COMMENT_AND_ATTRIBUTES.sub("", cursor.below[:NEAR_CHARS])
    code = header[header.rfind("def ") :] if is_python else below
    function = re.search(r"(\w+)(<.*>)?\(", code)
    declared = function and declaration_in(code, function[1], cursor.language, function.start())
    described = re.findall(rf"(?m)(?:^\s*|{PARAMETER_TAG})(\w+)", comment)
    names = [one.name for one in declared.parameters or ()] if declared else []
    if not (names := [name for name in names if name not in (*described, ANY_NUMBER)]):
        return None
    keywords = dict.fromkeys(names, ":" if is_python else '">' * line.endswith('"'))
    arguments = Arguments(names[0], len(names), len(names), is_start=True)
    return Resolution(keywords, arguments=arguments)
