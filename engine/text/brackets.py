"""Moved to lexing.py."""

from midspan.engine.text.lexing import balance

__all__ = ["balance"]
