"""Moved to trimming.py."""

from midspan.engine.text.trimming import Fitted, repeats_next_line

__all__ = ["Fitted", "repeats_next_line"]
