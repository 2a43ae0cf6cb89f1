"""Moved to gap.py."""

from midspan.engine.text.gap import IN_COMMENT, UNSURE, Stops, holds_back

__all__ = ["IN_COMMENT", "UNSURE", "Stops", "holds_back"]
