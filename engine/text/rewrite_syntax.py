"""Moved to syntax.py."""

from midspan.engine.text.syntax import adds_an_error

__all__ = ["adds_an_error"]
