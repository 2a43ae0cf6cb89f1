"""Moved to trimming.py."""

from midspan.engine.text.trimming import (
    MAX_BLOCK_ANSWER_TOKENS,
    MAX_LINE_TOKENS,
    EmptyBlock,
    RestOfLine,
    Scope,
)

__all__ = ["MAX_BLOCK_ANSWER_TOKENS", "MAX_LINE_TOKENS", "EmptyBlock", "RestOfLine", "Scope"]
