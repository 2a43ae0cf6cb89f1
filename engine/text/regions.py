"""Moved to syntax.py."""

from midspan.engine.text.syntax import CountErrors

__all__ = ["CountErrors"]
