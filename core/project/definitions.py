"""What a file defines, found with tree-sitter.

The grammars' tag queries would leave out most constants and fields, and all of C# and Bash.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from midspan.core.grammars import GRAMMARS, parse

DEFINING_ENDS = ("_definition", "_declaration", "_declarator", "_item", "_spec", "_def", "_elem")
DEFINING_TYPES = frozenset(
    {"assignment", "class", "class_specifier", "declaration", "enum_specifier", "method"}
    | {"module", "singleton_method", "struct_specifier", "variable_assignment"}
    | {"enum_constant", "enum_variant", "enumerator", "method_signature", "property_signature"}
    | {"enum_entry"}
)
# Names defined inside these are local, or are not definitions at all.
CLOSED_TYPE = re.compile(
    "function|method|constructor|lambda|closure|import|parameter"
    "|init_declaration|anonymous_initializer|computed_property"
)
# In Kotlin and Swift, these start with their name and have no field for it.
NAME_FIRST_TYPES = ("variable_declaration", "enum_entry", "user_type")
# These have keys and properties, which other files do not use as names.
DATA_LANGUAGES = frozenset({"css", "html", "json", "jsonc", "toml", "yaml"})
MAX_DEPTH = 8
MAX_SIGNATURE_BYTES = 240


class Definition(NamedTuple):
    name: str
    owner: str
    """The class or other type that it is a member of, if any."""
    signature: str
    """Its first line, and any further lines of its parameters."""


def definitions(text: str, language: str) -> list[Definition]:
    """Those of `text` that other files could use."""
    if language not in GRAMMARS or language in DATA_LANGUAGES:
        return []
    source = text.encode(errors="replace")
    found: dict[tuple[str, str], Definition] = {}
    for name, owner in _defined_names(parse(source, language), "", MAX_DEPTH):
        key = _text_of(name), owner
        if key[0].isidentifier() and key not in found:
            found[key] = Definition(*key, _signature(source, name.start_byte))
    return list(found.values())


def _defined_names(parent: Node, owner: str, depth: int) -> Iterator[tuple[Node, str]]:
    for node in parent.named_children:
        kind, inner_owner = node.type, owner
        if kind in DEFINING_TYPES or kind.endswith(DEFINING_ENDS):
            name, own_type = _name_of(node), _type_named_by(node)
            if name.child_count == 0:
                yield name, own_type or owner
            inner_owner = own_type or (_text_of(name) if name.child_count == 0 else owner)
            if node.child_by_field_name("declarator"):
                inner_owner = owner
        if depth and node.child_count and not CLOSED_TYPE.search(kind):
            yield from _defined_names(node, inner_owner, depth - 1)


def _name_of(node: Node) -> Node:
    """Follows C's nested declarators, and `Type::name` or `table.name`, to the bare name."""
    fields = ("name", "declarator", "left", "field", "method", "property", "bound_identifier")
    while inner := next(filter(None, map(node.child_by_field_name, fields)), None):
        node = inner
    if node.type in NAME_FIRST_TYPES and node.child_count and not node.field_name_for_child(0):
        return node.children[0] if node.children[0].type.endswith("identifier") else node
    return node


def _type_named_by(node: Node) -> str:
    """Go's receiver, or what Rust's `impl` is for."""
    named = node.child_by_field_name("type" if node.type == "impl_item" else "receiver")
    found = named and re.search(r"(\w+)\s*([<\[].*)?\)?$", _text_of(named)[:MAX_SIGNATURE_BYTES])
    return found[1] if found else ""


def _signature(source: bytes, name_byte: int) -> str:
    start = max(source.rfind(b"\n", 0, name_byte) + 1, name_byte - MAX_SIGNATURE_BYTES // 2)
    lines = source[start : start + MAX_SIGNATURE_BYTES].decode(errors="ignore").split("\n")
    signature = lines[0]
    for line in lines[1:]:
        if signature.count("(") <= signature.count(")"):
            break
        signature += f"\n{line}"
    return signature.rstrip()


def _text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="ignore")
