"""Counting the syntax errors in a text."""

import ast
import warnings

from midspan.core.grammars import GRAMMARS, parse


def count_errors(text: str, language: str) -> int:
    """0 for a language without a grammar."""
    if language == "python":
        # tree-sitter forgives wrong indentation and more. Python stops at the first error.
        return 0 if is_python(text) else max(1, count_error_nodes(text, language))
    return count_error_nodes(text, language) if language in GRAMMARS else 0


def count_error_nodes(text: str, language: str) -> int:
    root = parse(text.encode(), language)
    pending, errors = [root], 0
    while pending:
        node = pending.pop()
        errors += node.is_error or node.is_missing
        pending += (child for child in node.children if child.has_error)
    return max(errors, root.has_error)  # A missing line break has no node of its own.


def is_python(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
