"""A new field reaches its type's constructor, and a new variant the matches on its type."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from midspan.core.edits.hunks import added_words
from midspan.core.edits.lists import Listed, lists_opened_on
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.signatures import parameters_of
from midspan.core.edits.uses import Definition, owner_of
from midspan.core.edits.words import NAME, Rewritten, indent_of, narrowed
from midspan.core.scopes import DECLARING, Scopes, Word

BODY = re.compile(r"(class|enum)_body|(variant|declaration|enumerator)_list|const_decl|^block$")
STATEMENTS = re.compile(r"block|_body|statements|compound_statement|(_list|literal_value)$")
ARM = re.compile(r"_(arm|case|entry|rule|section|statement_group)$|^case_(clause|statement)|^when$")
HEAD = re.compile(r"(case |when )?(.*?)(\s*(?:=>|->)|(?<!:):(?!:)|$)", re.MULTILINE)
LEAVES = re.compile(r"\b(break|return|throw|continue)\b[^;]*;?[\s}]*$")
MODIFIERS = (
    r"\b(public|private|protected|internal|readonly|final|declare|va[lr]|let|pub(\(\w+\))?) "
)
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


def new_member(placed: PlacedEdit) -> Member | None:
    scopes, added = placed.page.scopes, added_words(placed.edit)
    for row in placed.rows if placed.edit.new else ():
        for found in (one for one in NAME.finditer(scopes.lines[row]) if one[0] in added):
            item = _child_of(BODY, scopes.node_at(row, found.start()))
            if not (item and item.parent) or item.has_error or item.start_point[0] < row - 2:
                continue
            body, word = item.parent, scopes.word_at(row, found.start())
            if body.type == "block" and "class" not in word.scopes[0].tags:
                return None
            if _name_of(scopes, item) == word:
                others = sorted(
                    body.named_children, key=lambda n: abs(n.end_byte - item.start_byte)
                )
                names = [name.text for one in others if (name := _name_of(scopes, one))]
                siblings = [name for name in names if name != word.text]
                is_renamed = (
                    len(placed.edit.new) == 1
                    and not {*siblings} & {*NAME.findall(placed.edit.old)}
                    and placed.edit.old.strip()
                )
                about = word.text, scopes.text_of(item), owner_of(scopes, word), siblings
                return Member(*about) if siblings and not is_renamed else None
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
    return next((one for one in own if one.role in (*DECLARING, "field")), own[0] if own else None)


def new_arms(member: Member, page: Page) -> Iterator[Rewritten]:
    """For each match that names most of the other variants, and not yet this one."""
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
        path = rf"(?<![\w.:])((?:[\w:.]*\b(?:{member.owner or '[a-z]+'}|Self))?(?:\.|::)|)"
        names = re.compile(rf"{path}({'|'.join([*member.siblings, member.name])})\b")
        named = {found[2] for head in heads.values() for found in names.finditer(head[2])}
        if member.name in named or 2 * len(named) <= len(member.siblings):
            continue
        for one, head in reversed(heads.items()):
            found = names.search(head[2])
            if found and (lines := _arm(member, page.language, head, found)):
                last = one.start_point[0] + head.string.count("\n")
                new = (indent_of(page.lines[one.start_point[0]]) + lines).split("\n")
                yield Rewritten(last, (page.lines[last],), (page.lines[last], *new))
                break


def _arm(member: Member, language: str, head: re.Match[str], model: re.Match[str]) -> str:
    """One to follow `head`'s, unless that falls through. It fails until the user has written it."""
    body, stub = head.string[head.end() :], STUBS.get(language, SCRIPT_STUB)
    if head[3] == ":" and language not in ("python", "go", "swift") and not LEAVES.search(body):
        return ""
    after = member.declaration.partition(member.name)[2].lstrip()[:1] * (language == "rust")
    label = model[1] + member.name + {"(": "(..)", "{": " { .. }"}.get(after, "")
    # An arm that only spells its variant shows what the new one does.
    for form in (str, str.lower, str.upper) if model[0] == head[2] else ():
        if (spelled := f'"{form(model[2])}"') in body and "\n" not in body.strip():
            stub = body.strip().replace(spelled, f'"{form(member.name)}"')
    if body.rstrip().endswith(",") and stub.endswith(";"):
        stub = stub[:-1] + ","
    below = re.search(r"\n[ \t]*", body) if head[3].strip() in (":", "") else None
    return f"{head[1] or ''}{label}{head[3]}{below[0] if below else ' '}{stub}"


def initialised(member: Member, page: Page) -> Iterator[Rewritten]:
    """A constructor that sets the field's siblings, with a parameter for this one too."""
    scopes, field = page.scopes, member.name
    declared = re.sub(
        rf"(?s)^(\s*[@\[].*\n)*\s*|{MODIFIERS}|\s*(;|`|\{{ *get).*", "", member.declaration
    )
    if re.search(r"=|\b(static|const)\b.*;|\bstatic\b", declared):
        return
    name = re.sub(r"^[A-Z]+(?![a-z])|^.", lambda m: m[0].lower(), re.sub(r"^m?_|_$", "", field))
    value = "$" * (page.language == "php") + name
    for word in (word for sibling in member.siblings[:4] for word in scopes.occurrences(sibling)):
        listed, node = (
            _constructor(page, word, member.owner),
            _child_of(STATEMENTS, scopes.node_at(*word.at)),
        )
        if not (listed and node and node.parent) or not (
            parameters_of(listed) or page.language == "rust"
        ):
            continue
        sets = rf"((?:self\.|\$?this(?:\.|->))?){word.text}(\s*[=:]\s*|[({{]|$)"
        is_listed = bool(re.search("initializer_list|literal_value", node.parent.type))
        found = re.match(sets, text := scopes.text_of(node))
        function = word.mark("function")
        if not found or not function or "(" * (not is_listed) == found[2] != "":
            continue
        if re.search(rf"\b{field}\b", scopes.text_of(function.node)):
            continue
        closer = {"(": ")", "{": "}"}.get(found[2], ";" * text.endswith(";"))
        is_short = page.language == "rust" and name == field
        added = field if is_short else f"{found[1]}{field}{found[2] or ': '}{value}{closer}"
        (row, column), first = node.end_point, listed.start[0]
        line, is_alone = (
            page.lines[row],
            page.lines[node.start_point[0]].lstrip().startswith(text.partition("\n")[0]),
        )
        if is_alone and line[column:].startswith("," * is_listed):
            grown = [line, indent_of(page.lines[node.start_point[0]]) + added + "," * is_listed]
        else:
            grown = [f"{line[:column]}{',' * is_listed} {added}{line[column:]}"]
        lines = [*page.lines[:row], *grown]
        listed = listed._replace(scopes=scopes.replaced(row, row + 1, grown))
        at, old, new = _with_parameter(listed, re.sub(rf"\b{field}\b", name, declared))
        lines[at : at + len(old)] = new
        yield narrowed(first, page.lines[first : row + 1], lines[first:])


def missing_parameter(placed: PlacedEdit) -> Iterator[Rewritten]:
    """After `self.size = size` in a constructor, where a field needs no declaration."""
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
    definition = Definition.at(page, scopes.word_at(*listed.name_at))
    makes_it = definition.owner == owner or owner in NAME.findall(scopes.text_of(function.node))
    is_constructor = definition.name == owner or (
        makes_it and listed.name.lower().startswith("new")
    )
    return listed if is_constructor else None


def _with_parameter(listed: Listed, text: str) -> Rewritten:
    """It goes before the optional ones."""
    items: list[tuple[int | None, str]] = list(enumerate(listed.items))
    optional = [one.is_optional or bool(one.keyword) for one in parameters_of(listed)] + [True]
    items.insert(len(items) - len(optional) + 1 + optional.index(True), (None, text))
    return listed.with_items(items)
