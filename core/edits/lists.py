"""A call's arguments or a function's parameters: reading them, and changing them in place."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tree_sitter import Node

from midspan.core.edits.words import Rewritten, indent_of, narrowed
from midspan.core.scopes import Mark, Point, Scopes

CALLEE = re.compile(r"\b(\w+)(\s*=\s*(async\s*)?(function\s*)?|(::)?<.*>|\[[^]]*\])?\s*$")
PARAMETERS, ARGUMENTS = re.compile("param|declaration"), re.compile("argument|token_tree")
"""Of the kinds of node. Swift's parameters have none, nor have arguments in Rust's macros."""
SEPARATOR = re.compile(r"(?s)(\s*,)?(?:([^\n]*)(?=\n))?(.*)")
"""What follows an item: a comma, the rest of its line if that ends, and what leads to the next."""
DATACLASS = re.compile(r"dataclass(\((?!.*kw_only).*\))?\s+class \w+:|\bNamedTuple\)")

Span = tuple[Point, Point]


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
    def text(self) -> str:
        return self.scopes.between(self.start, self.end)

    @property
    def rows(self) -> range:
        return range(self.start[0], self.end[0] + 1)

    def with_text(self, text: str) -> Rewritten:
        (first, start), (last, stop), lines = self.start, self.end, self.scopes.lines
        new = f"{lines[first][:start]}{text}{lines[last][stop:]}"
        return narrowed(first, lines[first : last + 1], new.split("\n"))

    def with_items(self, items: Sequence[tuple[int | None, str]]) -> Rewritten:
        """Each is a text, and the index of the item that it was, whose comment goes with it."""
        if not (items and self.spans):
            return self.with_text(", ".join(text for _, text in items))
        edges = [self.start, *(edge for span in self.spans for edge in span), self.end]
        lead, *rest = map(self.scopes.between, edges[::2], edges[1::2])
        commas, comments, gaps = zip(*(SEPARATOR.findall(one)[0] for one in rest), strict=True)
        is_upright = all("\n" in gap for gap in gaps[:-1] or [lead])
        line_break = "\n" + re.sub(r"\S", " ", self._head(self.spans[-1][0]))
        kept = sorted(at for at, _ in items if at is not None)
        # Line breaks stay where they are, so an item takes over that of a removed one before it.
        before, slots = [lead, *gaps], iter(zip([-1, *kept], kept, strict=False))
        text = comment = ""
        for count, (at, item) in enumerate(items):
            previous, slot = (0, 0) if at is None else next(slots)
            own = [gap for gap in before[max(previous + 1, 1) : slot + 1] if "\n" in gap]
            usual = line_break if is_upright or comment else before[slot] if slot else " "
            text += f",{comment}{own[-1] if own else usual}{item}" if count else lead + item
            comment = "" if at is None else comments[at]
        closing = gaps[-1] if "\n" in gaps[-1] or not comment else line_break
        return self.with_text(text + commas[-1] + comment + closing)

    def _head(self, at: Point) -> str:
        line = self.scopes.lines[at[0]]
        return line[: at[1]] if at[0] == self.start[0] else indent_of(line)


def callee_of(scopes: Scopes, listed: Mark) -> str:
    found = CALLEE.search(scopes.lines[listed.start[0]], 0, listed.start[1])
    return found[1] if found else ""


def lists_named(scopes: Scopes, name: str) -> Iterator[Listed]:
    lists = (one for line in scopes.lines_with(name) for one in lists_opened_on(scopes, line))
    return (one for one in lists if one.name == name)


def lists_opened_on(scopes: Scopes, line: int) -> Iterator[Listed]:
    for found in re.finditer(r"\(|\bclass ", scopes.lines[line]):
        node = scopes.node_at(line, found.start())
        if (
            node
            and node.type in ("(", "class")
            and node.parent
            and (listed := _listed(scopes, node.parent))
        ):
            yield listed


def lists_on(scopes: Scopes, line: int) -> Iterator[Listed]:
    """Those that open on the line, and then the innermost one that it starts within."""
    if line >= len(scopes.lines):
        return
    yield from lists_opened_on(scopes, line)
    node = scopes.node_at(line, len(indent_of(scopes.lines[line])))
    while node and not ((listed := _listed(scopes, node)) and listed.start[0] < line):
        node = node.parent
    if node and listed and line <= listed.end[0]:
        yield listed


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
