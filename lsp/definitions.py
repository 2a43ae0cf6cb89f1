"""What a file defines, found with tree-sitter."""

from collections.abc import Iterator

from tree_sitter import Node

from midspan.core.grammars import GRAMMARS, parse

DEFINING_ENDS = ("_definition", "_declaration", "_declarator", "_item", "_spec", "_def")
DEFINING_TYPES = frozenset(
    {"assignment", "class", "class_specifier", "declaration", "enum_specifier", "method"}
    | {"module", "singleton_method", "struct_specifier", "variable_assignment"}
)
# Names defined inside these are local, or are not definitions at all.
CLOSED_WORDS = ("function", "method", "constructor", "lambda", "closure", "import", "parameter")
MAX_DEPTH = 8
MAX_LINES = 8
MAX_CHARS = 600


def definitions(text: str, language: str) -> dict[str, str]:
    """For each name that other files could use, the first lines of its definition."""
    if language not in GRAMMARS:
        return {}
    source = text.encode()
    found: dict[str, str] = {}
    for node in _defining_nodes(parse(source, language), MAX_DEPTH):
        name = _name_of(node)
        if name and name not in found:
            start = max(source.rfind(b"\n", 0, node.start_byte) + 1, node.start_byte - 100)
            code = source[start : min(node.end_byte, start + MAX_CHARS)].decode(errors="ignore")
            found[name] = "\n".join(code.split("\n")[:MAX_LINES]).rstrip()
    return found


def _defining_nodes(parent: Node, depth: int) -> Iterator[Node]:
    for node in parent.named_children:
        if node.type in DEFINING_TYPES or node.type.endswith(DEFINING_ENDS):
            yield node
        if depth and not any(word in node.type for word in CLOSED_WORDS):
            yield from _defining_nodes(node, depth - 1)


def _name_of(node: Node) -> str:
    """Follows C's nested declarators, and `Type::name` or `table.name`, to the bare name."""
    fields = ("name", "declarator", "left", "field", "method")
    while inner := next(filter(None, map(node.child_by_field_name, fields)), None):
        node = inner
    name = (node.text or b"").decode(errors="ignore") if node.child_count == 0 else ""
    return name if name.isidentifier() else ""
