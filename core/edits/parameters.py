"""Which argument of a call belongs to which parameter, and their order under other parameters."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from midspan.core.edits.lists import Item, Listed
from midspan.core.project.definitions import ANY_NAME
from midspan.core.project.signatures import declaration_in

KEYWORD = re.compile(r"(\w+)\s*[=:](?![=:>])\s*")
"""`size=` or `size: `"""
KEYWORD_SIGNS = {"python": "=", "kotlin": " = ", "csharp": ": ", "php": ": ", "ruby": ": "}
OTHER_KEYWORDS = "**"
"""Takes `**options`, and any keyword that names no parameter."""


class Parameter(NamedTuple):
    name: str
    type: str
    is_optional: bool
    keyword: str
    """What calls must name it, if they cannot pass it by position."""


def keyword_of(argument: str) -> str:
    found = KEYWORD.match(argument)
    return found[1] if found else ""


def is_named(argument: str) -> bool:
    return bool(keyword_of(argument)) or argument.startswith(OTHER_KEYWORDS)


def parameters_of(listed: Listed) -> list[Parameter]:
    """A method's `self` is left out."""
    language, parameters, is_past_star = listed.scopes.language, [], False
    for text in listed.items if listed.items != ["void"] else ():
        for one in declaration_in(f"f({text})", "f", language).parameters or ():
            keyword = one.name if is_past_star else _label(text, language)
            parameters.append(Parameter(one.name, one.type, one.is_optional, keyword))
        is_past_star |= text.startswith("*")
    return parameters


def _label(parameter: str, language: str) -> str:
    if language == "swift":
        return re.split(r"\W", parameter)[0].strip("_")
    return keyword_of(parameter) if language == "ruby" else ""


def names_of(parameters: Sequence[Parameter]) -> list[str]:
    return [one.name for one in parameters]


def with_new_names(old: Sequence[Parameter], new: Sequence[Parameter]) -> list[Parameter]:
    """`old`, where a parameter that kept its place and its type was only renamed."""
    kept, renamed = {*names_of(old)} & {*names_of(new)}, list(old)
    for at, (was, now) in enumerate(zip(old, new, strict=False)):
        is_alike = was.type == now.type and (was.type or len(old) == len(new))
        if is_alike and was.name not in kept and now.name not in kept:
            renamed[at] = was._replace(name=now.name)
    return renamed


def bind(parameters: Sequence[Parameter], arguments: Sequence[str]) -> list[str] | None:
    """The name of each argument's parameter. None if the call does not fit."""
    by_keyword = {one.keyword or one.name: one.name for one in parameters}
    by_position = [one.name for one in parameters if not one.keyword]
    takes_more, names = ANY_NAME in names_of(parameters), []
    for at, argument in enumerate(arguments):
        keyword = keyword_of(argument)
        if keyword and keyword not in by_keyword and not takes_more:
            return None
        if is_named(argument):
            names.append(by_keyword.get(keyword, OTHER_KEYWORDS))
        elif at < len(by_position):
            names.append(by_position[at])
        elif takes_more:
            names.append(ANY_NAME)
        else:
            return None
    is_whole = all(one.is_optional or one.name in names for one in parameters)
    return names if is_whole else None


def arranged(
    call: Listed, names: Sequence[str], parameters: Sequence[Parameter], values: Mapping[str, str]
) -> list[Item] | None:
    """The arguments for `parameters`: those of `call`, which `names` bind, and the new `values`.

    None if one would need a keyword, in a language that has none.
    """
    language, wanted = call.scopes.language, {OTHER_KEYWORDS, *names_of(parameters)}
    kept = [(name, item) for name, item in zip(names, call.numbered, strict=True) if name in wanted]
    # Swift's labelled arguments have a fixed order. Elsewhere, named ones follow the others.
    is_ordered = language == "swift"
    named = [item for _, item in kept if is_named(item.text) and not is_ordered]
    sign = ": " if is_ordered else KEYWORD_SIGNS.get(language)
    placed, is_in_position = list[Item](), True
    for one in parameters:
        items = [item for name, item in kept if name == one.name and item not in named]
        needs_name = not is_in_position
        if one.name in values:
            items = [Item(None, values[one.name])]
            needs_name |= bool(one.keyword) or is_named(values[one.name])
            needs_name |= one.is_optional and language == "python"
        if items and needs_name and not is_named(items[0].text):
            if not sign or one.name == ANY_NAME:
                return None
            items = [Item(items[0].at, f"{one.keyword or one.name}{sign}{items[0].text}")]
        is_in_position = is_ordered or (bool(items) and not needs_name)
        (placed if is_in_position else named).extend(items)

    def order(item: Item) -> tuple[bool, int]:
        return item.text.startswith(OTHER_KEYWORDS), len(names) if item.at is None else item.at

    return placed + sorted(named, key=order)
