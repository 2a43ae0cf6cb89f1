"""A new field reaches its type's constructor, and a new variant the matches on its type."""

import re
from collections.abc import Iterator
from itertools import dropwhile
from typing import NamedTuple

from tree_sitter import Node

from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.lists import Item, Listed, lists_opened_on
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.parameters import parameters_of
from midspan.core.edits.uses import Target, owner_of
from midspan.core.edits.words import NAME, indent_of, removed_words
from midspan.core.scopes import Scopes, Word

# The first three match kinds of node: those that hold members, those that hold statements or a
# literal's fields, and the arms of a match.
BODY = re.compile(r"(class|enum)_body|(variant|declaration|enumerator)_list|const_decl|^block$")
STATEMENTS = re.compile(r"block|_body|statements|compound_statement|(_list|literal_value)$")
ARM = re.compile(r"_(arm|case|entry|rule|section|statement_group)$|^case_(clause|statement)|^when$")
HEAD = re.compile(
    r"(?m)(?P<keyword>(case |when )?)(?P<pattern>.*?)(?P<sign>\s*[-=]>|(?<!:):(?!:)|$)"
)
"""An arm's head, such as `case Color.Red:` or `Color::Red =>`"""
LEAVES = re.compile(r"\b(break|return|throw|continue)\b[^;]*;?[\s}]*$")
"""An arm's last statement, if it does not fall through."""
NOT_IN_A_PARAMETER = re.compile(
    r"^(\s*[@\[].*\n)+\s*|\s*(;|`|\{ *get)[^=]*$"
    r"|\b(public|private|protected|internal|readonly|final|declare|va[lr]|let|pub(\(\w+\))?) "
)
"""`@Inject`, `private final ` or `{ get; }`"""
MAX_SIBLINGS = 64
STUBS = {
    "python": "raise NotImplementedError",
    "rust": "todo!(),",
    "go": 'panic("not implemented")',
    "java": "throw new UnsupportedOperationException();",
    "csharp": "throw new NotImplementedException();",
    "kotlin": "TODO()",
    "swift": 'fatalError("not implemented")',
    "php": r"throw new \LogicException();",
} | dict.fromkeys(("c", "cpp"), "break;")
SCRIPT_STUB = 'throw new Error("not implemented");'


class Member(NamedTuple):
    """A field or a variant that the user has just declared."""

    name: str
    declaration: str
    owner: str
    siblings: list[str]
    """Nearest first."""
    is_variant: bool


def new_member(placed: PlacedEdit) -> Member | None:
    if removed_words(placed.edit):
        return None
    for word in placed.added_names:
        scopes = placed.page.scopes
        item = _child_of(BODY, scopes.node_at(*word.at))
        if not (item and (body := item.parent)) or item.has_error or _name_of(scopes, item) != word:
            continue
        if body.type == "block" and "class" not in word.scopes[0].tags:
            return None
        near = sorted(body.named_children, key=lambda one: abs(one.end_byte - item.start_byte))
        named = (_name_of(scopes, one) for one in near[:MAX_SIBLINGS])
        siblings = [one.text for one in named if one and one != word]
        if siblings:
            is_variant = word.text[0].isupper() or "enum" in body.type
            owner = owner_of(scopes, word)
            return Member(word.text, scopes.text_of(item), owner, siblings, is_variant)
    return None


def _child_of(kinds: re.Pattern[str], node: Node | None) -> Node | None:
    while node and node.parent and not kinds.search(node.parent.type):
        node = node.parent
    return node if node and node.parent else None


def _name_of(scopes: Scopes, item: Node) -> Word | None:
    if re.search("comment|attribute_item|function|method|constructor|decorated|class", item.type):
        return None
    words = scopes.words_on(item.end_point[0] if "field" in item.type else item.start_point[0])
    own = [one for one in words if item.start_point <= one.at < item.end_point]
    return next((one for one in own if one.is_definition), own[0] if own else None)


def new_arms(member: Member, page: Page) -> Iterator[LineChange]:
    """Adds an arm to each match that names most of the other variants, but not yet this one."""
    scopes, seen = page.scopes, set()
    for word in (word for name in member.siblings[:2] for word in scopes.occurrences(name)):
        arm = scopes.node_at(*word.at)
        while arm and not (arm.is_named and ARM.search(arm.type)):
            arm = arm.parent
        if not (arm and arm.parent) or arm.parent in seen:
            continue
        seen.add(arm.parent)
        arms = [one for one in arm.parent.named_children if one.type == arm.type]
        heads = {one: head for one in arms if (head := HEAD.match(scopes.text_of(one).rstrip()))}
        # `Red`, `Color.Red` or `Self::Red`, but no other type's `Red`.
        path = rf"(?<![\w.:])((?:[\w:.]*\b(?:{member.owner or '[a-z]+'}|Self))?(?:\.|::)|)"
        names = re.compile(rf"{path}({'|'.join([*member.siblings, member.name])})\b")
        named = {found[2] for head in heads.values() for found in names.finditer(head["pattern"])}
        if member.name in named or 2 * len(named) <= len(member.siblings):
            continue
        for one, head in reversed(heads.items()):
            found = names.search(head["pattern"])
            if found and (lines := _arm(member, page.language, head, found)):
                last = one.start_point[0] + head.string.count("\n")
                new = (indent_of(page.lines[one.start_point[0]]) + lines).split("\n")
                yield page.change(last, [page.lines[last], *new])
                break


def _arm(member: Member, language: str, head: re.Match[str], model: re.Match[str]) -> str:
    """An arm to follow `head`'s, with a stub for a body. Empty if `head`'s falls through."""
    body, stub = head.string[head.end() :], STUBS.get(language, SCRIPT_STUB)
    (path, sibling), sign = model.groups(), head["sign"]
    if sign == ":" and language not in ("python", "go", "swift") and not LEAVES.search(body):
        return ""
    label = path + member.name
    if language == "rust":
        bracket = member.declaration.partition(member.name)[2].lstrip()[:1]
        label += {"(": "(..)", "{": " { .. }"}.get(bracket, "")
    # An arm that only spells its variant shows what the new one does.
    if model[0] == head["pattern"] and "\n" not in body.strip():
        for case in (str, str.lower, str.upper):
            if f'"{case(sibling)}"' in body:
                stub = body.strip().replace(f'"{case(sibling)}"', f'"{case(member.name)}"')
    if body.endswith(",") and stub.endswith(";"):
        stub = stub.removesuffix(";") + ","
    line_break = re.search(r"\n[ \t]*", body) if sign in (":", "") else None
    return head["keyword"] + label + sign + (line_break[0] if line_break else " ") + stub


def initialised(member: Member, page: Page) -> Iterator[LineChange]:
    """Gives each constructor that sets the field's siblings a parameter that sets it too."""
    scopes, field = page.scopes, member.name
    # The parameter for `URLPath`, `_urlPath` or `urlPath_` is `urlPath`.
    name = re.sub(r"^[A-Z]+(?![a-z])|^.", lambda m: m[0].lower(), re.sub(r"^m?_|_$", "", field))
    parameter = re.sub(rf"\b{field}\b", name, NOT_IN_A_PARAMETER.sub("", member.declaration))
    siblings = () if re.search(r"=|\bstatic\b", parameter) else member.siblings[:4]
    for word in (word for sibling in siblings for word in scopes.occurrences(sibling)):
        listed = _constructor(page, word, member.owner)
        node, function = _child_of(STATEMENTS, scopes.node_at(*word.at)), word.mark("function")
        if not (listed and node and function):
            continue
        is_set = field in NAME.findall(scopes.text_of(function.node))
        # Only Rust makes a constructor that takes nothing set every field.
        sets_all = listed.spans or page.language == "rust"
        if sets_all and not is_set and (grown := _set(page, node, word, field, name)):
            first, row = listed.start[0], node.end_point[0]
            listed = listed._replace(scopes=scopes.replaced(row, row + 1, grown))
            lines = _with_parameter(listed, parameter).made_in([*page.lines[:row], *grown])
            yield page.change(first, lines[first:], row + 1 - first)


def _set(page: Page, model: Node, sibling: Word, field: str, name: str) -> list[str]:
    """The last line of `model`, which may set `sibling`, and then the like for `field`."""
    text, (row, column) = page.scopes.text_of(model), model.end_point
    is_listed = model.parent and re.search("initializer_list|literal_", model.parent.type)
    comma = "," if is_listed else ""
    # `this.size = `, `Size: `, C++'s `size_(`, or Rust's bare `size`.
    found = re.match(rf"((?:self\.|\$?this(?:\.|->))?){sibling.text}(\s*[=:]\s*|[({{]|$)", text)
    if not found or (found[2] == "(" and not comma):
        return []
    value = f"${name}" if page.language == "php" else name
    closer = {"(": ")", "{": "}"}.get(found[2], ";" if text.endswith(";") else "")
    is_short = page.language == "rust" and name == field
    added = field if is_short else f"{found[1]}{field}{found[2] or ': '}{value}{closer}"
    line, indent = page.lines[row], page.lines[model.start_point[0]][: model.start_point[1]]
    if indent.isspace() and line.startswith(comma, column):
        return [line, indent + added + comma]
    return [f"{line[:column]}{comma} {added}{line[column:]}"]


def missing_parameter(placed: PlacedEdit) -> Iterator[LineChange]:
    """Adds the parameter `size` to a constructor in which `self.size = size` was just typed."""
    page, row = placed.page, placed.rows[-1]
    if placed.edit.new and re.fullmatch(r"\s*(self\.|this\.|@)[_#]*(\w+) = \2;?", page.lines[row]):
        word = page.scopes.words_on(row)[-1]
        listed = _constructor(page, word, owner_of(page.scopes, word))
        if listed and not page.scopes.binding(word) and page.language not in ("java", "csharp"):
            yield _with_parameter(listed, word.text)


def _constructor(page: Page, word: Word, owner: str) -> Listed | None:
    """The parameters of the function that a word is in, if that makes an `owner`."""
    scopes, function = page.scopes, word.mark("function")
    rows = range(function.start[0], word.at[0] + 1)[:4] if function else ()
    lists = (one for row in rows for one in lists_opened_on(scopes, row) if not one.is_call)
    if not (function and (listed := next(lists, None))):
        return None
    target = Target.at(page, listed.word)
    makes_it = target.owner == owner or owner in NAME.findall(scopes.text_of(function.node))
    is_factory = makes_it and listed.name.lower().startswith("new")
    return listed if target.is_constructor or is_factory else None


def _with_parameter(listed: Listed, text: str) -> LineChange:
    """It goes before the optional ones."""
    optional = dropwhile(lambda one: not (one.is_optional or one.keyword), parameters_of(listed))
    items = listed.numbered
    items.insert(len(items) - len([*optional]), Item(None, text))
    return listed.with_items(items)
