"""What a file defines, found with tree-sitter.

The grammars' tag queries would leave out most constants and fields, and all of C# and Bash.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from midspan.core.grammars import GRAMMARS
from midspan.core.scopes import Scopes

DEFINING_ENDS = ("_definition", "_declaration", "_declarator", "_item", "_spec", "_def", "_elem")
DEFINING_TYPES = frozenset(
    {"assignment", "class", "class_specifier", "declaration", "enum_specifier", "method"}
    | {"module", "singleton_method", "struct_specifier", "variable_assignment"}
    | {"enum_constant", "enum_variant", "enumerator", "method_signature", "property_signature"}
    | {"enum_entry", "enum_assignment", "abstract_method_signature", "type_alias", "type_elem"}
    | {"function_signature", "internal_module"}
)
# Names defined inside these are local, or are not definitions at all.
CLOSED_TYPE = re.compile(
    "function|method|constructor|lambda|closure|import|parameter"
    "|init_declaration|anonymous_initializer|computed_property"
)
NAME_FIELDS = (
    *("name", "declarator", "left", "key"),
    *("field", "method", "property", "bound_identifier"),
)
# In Kotlin and Swift, these start with their name and have no field for it.
NAME_FIRST_TYPES = ("variable_declaration", "enum_entry", "user_type")
# These have keys and properties, which other files do not use as names.
DATA_LANGUAGES = frozenset({"css", "html", "json", "jsonc", "toml", "yaml"})
OWN_FILE = 0
"""Stands for the id of the cursor's file, whose text comes from the editor."""
ANY_NAME = "*"
"""Among definitions or parameters, it says that there may be any number of others."""
MAX_DEPTH = 8
MAX_SIGNATURE_CHARS, MAX_DECORATORS_CHARS = 800, 120
HOLDS_STATEMENTS = ("block", "_statement", "_clause")
NO_OWNERS = ("mod_item", "namespace_declaration", "file_scoped_namespace_declaration")
GOES_ON = re.compile(r"\s*(\||:|where\b|extends\b|implements\b)")  # A header's further line.
FIELD_OF_SELF = re.compile(  # self.a: int = 1 or self.a, self.b = pair
    r"(?:self|cls)\.(\w+)(?=(?:, ?[\w.*]+){,30}[)\]]?(?:: [^=\n]+)? *=(?!=))"
)
PROPERTY_ABOVE = re.compile(r"property\n(\s*@.*\n)*\Z")  # Its decorator, and any after that.
ADDS_NAMES = re.compile(
    r"setattr(__)?\((self|cls)\b|self\.__dict__|def __get(attr|attribute)?__|__slots__|as self\."
    r"|globals\(\)|sys\.modules\[|\n([ \t]+global |[A-Z]\w*\.\w+ = )"
    r"|exports(\.| =)|export =|import lombok"
)
"""A file with one of these gives its module or its types names that it does not declare."""
UNREAD_BINDINGS = frozenset(
    {"for_statement", "as_pattern_target", "named_expression", "case_pattern"}
    | {"type_alias_statement", "index_signature"}
)
"""These bind names that are not listed, so their module or type may have any."""
FIELD_MODIFIER = re.compile(rb"(private|public|protected|readonly) ")


class Definition(NamedTuple):
    name: str
    owner: str
    """The class or other type that it is a member of, if any."""
    signature: str
    """Its first line, and any further lines of its parameters. Overloads follow each other."""
    offset: int = 0
    """It orders a file's definitions."""
    file: int = OWN_FILE
    """Its file's id in the index."""


def definitions(text: str, language: str) -> list[Definition]:
    """Those of `text` that other files could use."""
    if language not in GRAMMARS or language in DATA_LANGUAGES:
        return []
    return definitions_in(Scopes(text.split("\n"), language))


def definitions_in(scopes: Scopes) -> list[Definition]:
    found: dict[tuple[str, str], Definition] = {}
    tree, text = scopes.tree, "\n".join(scopes.lines)
    for one in _defined(tree.root_node, text, "", MAX_DEPTH) if tree else ():
        first = found.setdefault(one[:2], one)
        is_overload = one is not first and f" {one.name}(" in one.signature.replace("<", "(")
        if is_overload and "\n\n" not in first.signature:
            found[one[:2]] = first._replace(signature=f"{first.signature}\n\n{one.signature}")
    if tree and (tree.root_node.has_error or ADDS_NAMES.search(text)):
        found |= {(ANY_NAME, owner): Definition(ANY_NAME, owner, "") for _, owner in found}
    return [one for one in found.values() if one.name.isidentifier() or one.name == ANY_NAME]


def _defined(parent: Node, text: str, owner: str, depth: int) -> Iterator[Definition]:
    def named(name: Node, owner: str) -> Definition:
        word = re.split(r"\W", _text_of(name, text))[0]  # Of `items$` or `Base[T]`.
        signature = _signature(text, name.start_byte) if word else ""
        return Definition(word or ANY_NAME, owner, signature, name.start_byte)

    constants_type = ""
    for node in parent.named_children:
        kind, inner_owner = node.type, owner
        if kind in DEFINING_TYPES or kind.endswith(DEFINING_ENDS) or (owner and kind == "pair"):
            name, own_type = _name_of(node), _type_named_by(node, text)
            if name.child_count == 0:
                defined = named(name, own_type or owner)
                if kind == "const_spec":
                    # In Go, a constant without a value has the type of the one before it.
                    if node.child_by_field_name("value"):
                        constants_type = _text_of(node.child_by_field_name("type"), text)
                    elif constants_type:
                        defined = defined._replace(signature=f"\t{defined.name} {constants_type}")
                yield defined
                inner_owner = defined.name
            elif name.type == "string":
                yield Definition(ANY_NAME, owner, "")
            inner_owner = own_type or inner_owner
            is_chain = node.child_count and node.children[-1].type == "assignment"  # a = b = 0
            if kind in NO_OWNERS or is_chain or node.child_by_field_name("declarator"):
                inner_owner = owner
            for field in _further_names(node, name):
                yield named(field, inner_owner if "record" in kind else owner)
        elif kind.endswith("property_identifier") and parent.type in ("enum_body", "object"):
            yield named(node, owner)
        elif kind in UNREAD_BINDINGS or (not depth and kind.endswith(HOLDS_STATEMENTS)):
            yield Definition(ANY_NAME, owner, "")
        if depth and node.child_count and not CLOSED_TYPE.search(kind):
            yield from _defined(node, text, inner_owner, depth - 1)
        if kind == "class_definition":
            yield from _fields_of_self(text, node, inner_owner)


def _further_names(node: Node, name: Node) -> list[Node]:
    """Those of `a, b`, Go's embedded types, and the parameters that also declare a field."""
    if "pattern" in name.type:
        return [one.child_by_field_name("value") or one for one in name.named_children]
    if node.type == "type_elem":
        return [_name_of(node.named_children[0])]
    if node.type == "field_declaration" and name == node:
        return [*map(_name_of, node.children_by_field_name("type"))]
    if node.type not in ("record_declaration", "method_definition"):
        return node.children_by_field_name("name")[1:]
    lists = (one for one in node.children if one.type in ("formal_parameters", "parameter_list"))
    fields = [
        one.child_by_field_name("name") or one.child_by_field_name("pattern")
        for listed in lists
        for one in listed.named_children
        if "record" in node.type or FIELD_MODIFIER.search(one.text or b"")
    ]
    return list(filter(None, fields))


def _fields_of_self(text: str, node: Node, owner: str) -> Iterator[Definition]:
    """Those that a Python class's methods assign. One that keeps a parameter gets its type."""
    for found in FIELD_OF_SELF.finditer(text, *node.byte_range):
        name, signature = found[1], _signature(text, found.start())
        if kept := re.fullmatch(r"\s*self\.\w+ = (\w+)( or .*)?", signature):
            header = _signature(text, text.rfind("def ", 0, found.start()))
            typed = re.search(rf"\b{kept[1]}: ((?:[^,=()\[\n]|\[.*?\]+)+)", header)
            signature = f"        self.{name}: {typed[1].strip()}" if typed else signature
        yield Definition(name, owner, signature, found.start())


def _name_of(node: Node) -> Node:
    """Follows C's nested declarators, and `Type::name` or `table.name`, to the bare name."""
    while inner := next(filter(None, map(node.child_by_field_name, NAME_FIELDS)), None):
        node = inner
    if node.type in NAME_FIRST_TYPES and node.child_count and not node.field_name_for_child(0):
        return node.children[0] if node.children[0].type.endswith("identifier") else node
    return node


def _type_named_by(node: Node, text: str) -> str:
    """Go's receiver, what Rust's `impl` is for, or what an extension method of C# extends."""
    parameters = _text_of(node.child_by_field_name("parameters"), text)
    named = node.child_by_field_name("type" if node.type == "impl_item" else "receiver")
    found = re.search(r"(\w+)\s*([<\[].*)?\)?$", _text_of(named, text))
    found = found or re.match(r"\(\s*this (\w+)", parameters)
    return found[1] if found else ""


def _text_of(node: Node | None, text: str) -> str:
    return text[node.start_byte : node.end_byte][:MAX_SIGNATURE_CHARS] if node else ""


def _is_left_open(signature: str) -> bool:
    """In its parameters, its type parameters or a literal type's values."""
    text, pairs = signature.replace("=>", "").replace("->", ""), [("(", ")")]
    if "<\n" in f"{signature}\n":
        pairs.append(("<", ">"))
    if "Literal[" in signature:
        pairs.append(("[", "]"))
    return any(text.count(opener) > text.count(closer) for opener, closer in pairs)


def _signature(text: str, name_at: int) -> str:
    start = max(text.rfind("\n", 0, name_at) + 1, name_at - MAX_SIGNATURE_CHARS // 4)
    signature, _, rest = text[start : start + MAX_SIGNATURE_CHARS].partition("\n")
    for line in rest.split("\n"):
        if not (_is_left_open(signature) or GOES_ON.match(line)):
            break
        signature += f"\n{line}"
    if PROPERTY_ABOVE.search(text, max(0, start - MAX_DECORATORS_CHARS), start):
        signature = f"    @property\n{signature}"
    return signature.rstrip()
