"""A call's arguments or a function's parameters: reading them, and changing them in place."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tree_sitter import Node

from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.words import indent_of
from midspan.core.scopes import Mark, Point, Scopes, Word

CALLEE = re.compile(r"\b(\w+)(\s*=\s*(async\s*)?(function\s*)?|(::)?<.*>|\[[^]]*\])?\s*$")
"""What stands before the bracket: `load`, `load<T>` or `load = async function`."""
PARAMETERS, ARGUMENTS = re.compile("param|declaration"), re.compile("argument|token_tree")
"""Of the kinds of node. Swift's parameters have none, nor have arguments in Rust's macros."""
SEPARATOR = re.compile(r"(?s)(\s*,)?(?:([^\n]*)(?=\n))?(.*)")
"""What follows an item: a comma, the rest of its line if that ends, and what leads to the next."""
DATACLASS = re.compile(r"dataclass(\((?!.*kw_only).*\))?\s+class \w+:|\bNamedTuple\)")
"""`@dataclass class Point:` or `class Point(NamedTuple)`"""

Span = tuple[Point, Point]


class Item(NamedTuple):
    at: int | None
    """Its index in the list as it stands, unless it is new."""
    text: str


class Listed(NamedTuple):
    scopes: Scopes
    name: str
    name_at: Point
    start: Point
    """Just inside the brackets, as `end` is."""
    end: Point
    spans: list[Span]
    is_call: bool

    @property
    def items(self) -> list[str]:
        return [self.scopes.between(*span) for span in self.spans]

    @property
    def numbered(self) -> list[Item]:
        return [Item(at, text) for at, text in enumerate(self.items)]

    @property
    def word(self) -> Word:
        return self.scopes.word_at(*self.name_at)

    @property
    def text(self) -> str:
        return self.scopes.between(self.start, self.end)

    @property
    def rows(self) -> range:
        return range(self.start[0], self.end[0] + 1)

    def with_text(self, text: str) -> LineChange:
        (first, start), (last, stop), lines = self.start, self.end, self.scopes.lines
        new = f"{lines[first][:start]}{text}{lines[last][stop:]}"
        return LineChange(first, tuple(lines[first : last + 1]), tuple(new.split("\n"))).narrowed()

    def with_items(self, items: Sequence[Item]) -> LineChange:
        """Comments go with their items, and line breaks stay where they are."""
        if not (items and self.spans):
            return self.with_text(", ".join(one.text for one in items))
        edges = [self.start, *(edge for span in self.spans for edge in span), self.end]
        lead, *separators = map(self.scopes.between, edges[::2], edges[1::2])
        parts = [SEPARATOR.findall(one)[0] for one in separators]
        commas, comments, gaps = zip(*parts, strict=True)
        has_one_a_line = all("\n" in gap for gap in gaps[:-1] or [lead])
        line_break = "\n" + self._margin()
        places = iter(sorted(one.at for one in items if one.at is not None))
        text, comment, previous = lead, "", 0
        for count, item in enumerate(items):
            place = previous if item.at is None else next(places)
            # An item takes over the line break of any that were removed before it.
            passed, previous = gaps[previous:place], place
            gap = next((one for one in reversed(passed) if "\n" in one), "")
            if not gap and (has_one_a_line or comment):
                gap = line_break
            if count:
                text += "," + comment + (gap or (passed[-1] if passed else " "))
            text += item.text
            comment = "" if item.at is None else comments[item.at]
        closing = line_break if comment and "\n" not in gaps[-1] else gaps[-1]
        return self.with_text(text + commas[-1] + comment + closing)

    def _margin(self) -> str:
        """The indentation that puts an item on a new line below the last item."""
        (row, column), _ = self.spans[-1]
        line = self.scopes.lines[row]
        return re.sub(r"\S", " ", line[:column]) if row == self.start[0] else indent_of(line)


def callee_of(scopes: Scopes, listed: Mark) -> str:
    found = CALLEE.search(scopes.lines[listed.start[0]], 0, listed.start[1])
    return found[1] if found else ""


def lists_named(scopes: Scopes, name: str) -> Iterator[Listed]:
    lists = (one for line in scopes.lines_with(name) for one in lists_opened_on(scopes, line))
    return (one for one in lists if one.name == name)


def calls_of(scopes: Scopes, name: str) -> list[Listed]:
    return [one for one in lists_named(scopes, name) if one.is_call]


def signatures_of(scopes: Scopes, name: str) -> list[Listed]:
    return [one for one in lists_named(scopes, name) if not one.is_call]


def lists_opened_on(scopes: Scopes, line: int) -> Iterator[Listed]:
    for found in re.finditer(r"\(|\bclass ", scopes.readable(line)):
        node = scopes.node_at(line, found.start())
        holder = node.parent if node and node.type in ("(", "class") else None
        if holder and (listed := _listed(scopes, holder)):
            yield listed


def lists_on(scopes: Scopes, line: int) -> Iterator[Listed]:
    """The lists that open on the line, and then the innermost one that it starts within."""
    if line >= len(scopes.lines):
        return
    yield from lists_opened_on(scopes, line)
    node = scopes.node_at(line, len(indent_of(scopes.lines[line])))
    while node:
        listed = _listed(scopes, node)
        if listed and listed.start[0] < line <= listed.end[0]:
            yield listed
            return
        node = node.parent


def _listed(scopes: Scopes, node: Node) -> Listed | None:
    if node.type == "class_definition":
        return _fields(scopes, node)
    is_call = bool(ARGUMENTS.search(node.type))
    if not (is_call or PARAMETERS.search(node.type)) or node.has_error:
        return None
    # In Go, `a, b int` is one node.
    parts = [
        part
        for one in node.children
        for part in (one.children if one.type == "parameter_declaration" else [one])
        if "comment" not in part.type or (part.next_sibling or part).type == ","
    ]
    kinds = [one.type for one in parts]
    if not ("(" in kinds and ")" in kinds):
        return None
    opener, *inner, closer = parts[kinds.index("(") : kinds.index(")") + 1]
    row, column = opener.start_point
    if not (callee := CALLEE.search(scopes.lines[row], 0, column)):
        return None
    runs = [[*run] for is_comma, run in groupby(inner, lambda one: one.type == ",") if not is_comma]
    spans: list[Span] = [(run[0].start_point, run[-1].end_point) for run in runs]
    name_at = row, callee.start()
    return Listed(scopes, callee[1], name_at, opener.end_point, closer.start_point, spans, is_call)


def _fields(scopes: Scopes, node: Node) -> Listed | None:
    """The fields of a Python dataclass are its constructor's parameters."""
    name, body = map(node.child_by_field_name, ("name", "body"))
    head = scopes.lines[max(0, node.start_point[0] - 1) : node.start_point[0] + 1]
    if not (name and body and DATACLASS.search(" ".join(head))):
        return None
    fields = [one for one in body.children if re.match(r"\w+: (?!ClassVar)", scopes.text_of(one))]
    spans: list[Span] = [(one.start_point, one.end_point) for one in fields]
    end = min(len(scopes.lines) - 1, (fields or [name])[-1].end_point[0] + 1), 0
    return Listed(scopes, scopes.text_of(name), name.start_point, name.end_point, end, spans, False)
