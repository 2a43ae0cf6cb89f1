"""Counting syntax errors with tree-sitter, to tell candidates apart."""

import importlib
from types import MappingProxyType

from tree_sitter import Language, Node, Parser

GRAMMARS = MappingProxyType(
    {
        "c": ("c", "language"),
        "cpp": ("cpp", "language"),
        "csharp": ("c_sharp", "language"),
        "go": ("go", "language"),
        "java": ("java", "language"),
        "javascript": ("javascript", "language"),
        "javascriptreact": ("javascript", "language"),
        "lua": ("lua", "language"),
        "php": ("php", "language_php"),
        "python": ("python", "language"),
        "ruby": ("ruby", "language"),
        "rust": ("rust", "language"),
        "shellscript": ("bash", "language"),
        "typescript": ("typescript", "language_typescript"),
        "typescriptreact": ("typescript", "language_tsx"),
    }
)


def count_errors(text: str, language: str) -> int:
    """0 for a language without a grammar."""
    if language not in GRAMMARS:
        return 0
    package, function = GRAMMARS[language]
    grammar = getattr(importlib.import_module(f"tree_sitter_{package}"), function)()
    pending: list[Node] = [Parser(Language(grammar)).parse(text.encode()).root_node]
    errors = 0
    while pending:
        node = pending.pop()
        errors += node.is_error or node.is_missing
        pending += (child for child in node.children if child.has_error)
    return errors
