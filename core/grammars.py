"""Parsing with tree-sitter."""

import importlib
from functools import cache

from tree_sitter import Language, Node, Parser

# LSP language identifier: the end of the grammar package's name, and its function.
GRAMMARS = {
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


def parse(source: bytes, language: str) -> Node:
    """The syntax tree's root. `language` is one of GRAMMARS."""
    return Parser(_grammar(language)).parse(source).root_node


@cache
def _grammar(language: str) -> Language:
    package, function = GRAMMARS[language]
    return Language(getattr(importlib.import_module(f"tree_sitter_{package}"), function)())
