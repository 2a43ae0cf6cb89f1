"""Counting syntax errors, to tell candidates apart."""

from midspan.core.grammars import GRAMMARS, parse


def count_errors(text: str, language: str) -> int:
    """0 for a language without a grammar."""
    pending = [parse(text.encode(), language)] if language in GRAMMARS else []
    errors = 0
    while pending:
        node = pending.pop()
        errors += node.is_error or node.is_missing
        pending += (child for child in node.children if child.has_error)
    return errors
