"""An argument or a parameter that was added or removed, carried to the function's other calls."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tree_sitter import Node

from midspan.core.edits.page import PlacedEdit
from midspan.core.edits.question import Lines
from midspan.core.edits.words import indent_of
from midspan.core.scopes import DECLARING, Mark, Point, Scopes

CALLEE = re.compile(r"(\w+)(\s*=\s*(async\s*)?(function\s*)?|(::)?<.*>|\[[^]]*\])?\s*$")
RECEIVER = re.compile(r"&?('\w+ )?(mut )?(self|cls|this)\b")
KEYWORD_ARGUMENT = re.compile(r"(\w+)\s*[=:](?![=:>])")
OPTIONAL = re.compile(r"[=?]|^\*|\.\.\.")
KEYWORD_FORMS = {"python": "=", "kotlin": " = ", "csharp": ": ", "php": ": ", "ruby": ": "}


class ArgumentChange(NamedTuple):
    callee: str
    model: tuple[str, ...]
    """The list as it was, without a method's `self`."""
    at: int
    text: str
    is_added: bool
    parameter: str
    """The name of the parameter, or nothing if the edit changed a call."""
    is_method: bool


def callee_of(scopes: Scopes, listed: Mark) -> str:
    """The name before a list of arguments or parameters."""
    found = CALLEE.search(scopes.lines[listed.start[0]], 0, listed.start[1])
    return found[1] if found else ""


def argument_change(placed: PlacedEdit) -> ArgumentChange | None:
    texts = placed.edit.old, "\n".join(placed.edit.new)
    # The text before the edit costs a parse, and most edits leave every list its length.
    if len({(one.count(","), one.count("()"), one.count("\n"), bool(one)) for one in texts}) == 1:
        return None
    after, line = placed.page.scopes, placed.line
    lists = {one.start: one for one in _lists(after, line)}
    for old in _lists(placed.before, line) if lists else ():
        if not ((new := lists.get(old.start)) and (callee := callee_of(after, new))):
            continue
        sides = (placed.before, _items(old)), (after, _items(new))
        scopes, more = max(sides, key=lambda side: len(side[1]))
        model, now = ([text.text_of(item) for item in items] for text, items in sides)
        short, long = sorted((model, now), key=len)
        places = [at for at in range(len(long)) if long[:at] + long[at + 1 :] == short]
        if not places:
            continue
        at, item, name = places[-1], more[places[-1]], ""
        if "parameters" in new.tags:
            words = scopes.words_on(item.start_point[0])
            own = (one for one in words if item.start_point <= one.at < item.end_point)
            if not (name := next((one.text for one in own if one.role in DECLARING), "")):
                return None
        skip = bool(name and model and RECEIVER.match(model[0]))
        if at >= skip:
            is_added, named = len(now) > len(model), after.words_on(new.start[0], callee)[0]
            is_method = named.role in ("field", "member") or "class" in named.home.tags
            about = at - skip, long[at], is_added, name, is_method
            return ArgumentChange(callee, tuple(model[skip:]), *about)
    return None


def changed_calls(
    change: ArgumentChange, scopes: Scopes, line: int
) -> Iterator[tuple[Point, Lines]]:
    """For each call that touches a line: where it changes, and what that line becomes.

    The line stays as it is if the call needs a value and none is in scope.
    """
    for call in filter(partial(_is_call_of, change, scopes), _lists(scopes, line)):
        items = _items(call)
        texts = [scopes.text_of(item) for item in items]
        if (at := _position(change, texts)) is None:
            continue
        if not change.is_added:
            (row, column), (end, stop) = items[at].start_point, items[at].end_point
            head, tail = scopes.lines[row][:column], scopes.lines[end][stop:].lstrip(", ")
            rest = (head.rstrip(", ") if tail.startswith(")") else head) + tail
            if end == row:
                yield (row, column), (rest,) if rest.strip() else ()
            continue
        row, column = items[at - 1].end_point if at else (call.start[0], call.start[1] + 1)
        own, text = scopes.lines[row], _argument(change, scopes, call, texts[:at])
        if text and items and (first := items[0].start_point[0]) > call.start[0]:
            text = f"\n{indent_of(scopes.lines[first])}{text}"
            text = f",{text}" if at else f"{text},"
        elif text and items:
            text = f", {text}" if at else f"{text}, "
        if text or not OPTIONAL.search(change.text):
            yield (row, column), tuple(f"{own[:column]}{text}{own[column:]}".split("\n"))


def _is_call_of(change: ArgumentChange, scopes: Scopes, listed: Mark) -> bool:
    (line, column), text = listed.start, scopes.lines[listed.start[0]]
    is_call = "arguments" in listed.tags and text.startswith("(", column)
    if not is_call or callee_of(scopes, listed) != change.callee:
        return False
    if change.is_method or not (dot := re.search(rf"\w*\.{change.callee}$", text[:column])):
        return True
    # `cache.get(key)` is no call of a plain function `get`, unless `cache` is a module.
    owner = scopes.word_at(line, dot.start())
    declared = scopes.binding(owner)
    return owner.role == "use" and not (declared and not declared.mark("import"))


def _lists(scopes: Scopes, line: int) -> list[Mark]:
    return [one for one in scopes.marks_on(line) if one.tags & {"arguments", "parameters"}]


def _items(listed: Mark) -> list[Node]:
    return [one for one in listed.node.named_children if "comment" not in one.type]


def _position(change: ArgumentChange, arguments: list[str]) -> int | None:
    """Where a call gains or loses its argument. None if it needs no change."""
    model, at, count = change.model, change.at, len(arguments)
    keywords = [found[1] if (found := KEYWORD_ARGUMENT.match(one)) else "" for one in arguments]
    keyword = KEYWORD_ARGUMENT.match(change.text)
    name = change.parameter or (keyword and keyword[1])
    is_named = bool(name) and name in keywords
    if change.parameter and count < sum(not OPTIONAL.search(one) for one in model):
        return None
    if change.is_added:
        if count > len(model) or is_named or change.text in arguments:
            return None
        return count if at == len(model) else min(at, count)
    if name and is_named:
        return keywords.index(name)
    is_there = at < count and not keywords[at] and (change.parameter or count == len(model))
    return at if is_there else None


def _argument(change: ArgumentChange, scopes: Scopes, call: Mark, earlier: list[str]) -> str:
    """For a new parameter: a variable of its name, or a member of that name of one in scope."""
    if not (name := change.parameter):
        return change.text
    place, lines = scopes.word_at(*call.start), scopes.lines
    near = sorted(scopes.lines_with(name), key=lambda line: abs(line - call.start[0]))
    members = (re.search(rf"(?<![\w.$])\$?(\w+)(\.|->){name}\b(?!\()", lines[at]) for at in near)
    values = [("$" * (scopes.language == "php") + name, name)]
    values += [(one[0], one[1]) for one in members if one]
    for value, variable in values:
        is_own = variable == "this" and any("class" in one.tags for one in place.scopes)
        if is_own or scopes.is_defined(place._replace(text=variable)):
            needs_name = len(earlier) < change.at or any(map(KEYWORD_ARGUMENT.match, earlier))
            form = KEYWORD_FORMS.get(scopes.language)
            return value if not needs_name else f"{name}{form}{value}" if form else ""
    return ""
