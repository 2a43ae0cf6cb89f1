"""Moved to gap.py."""

from midspan.engine.text.gap import gap_for

__all__ = ["gap_for"]
