"""Trees of tokens, laid end to end in packs of a fixed number of rows.

A tree's trunk is a stretch of a file. Each branch is one hole: it continues some part of the trunk,
so many holes share the cost of one context.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

CONTINUATION_TOKENS = 32
"""So many rows after each branch are left for the model's own continuation."""
ROWS_PER_HOLE = 128
"""A pack holds at most one hole for so many rows, which fixes the shape of every tensor."""


class Branch(NamedTuple):
    split_point: int
    """How many of the trunk's tokens it follows."""
    tokens: list[int]


class Tree(NamedTuple):
    trunk: list[int]
    branches: list[Branch]

    @property
    def rows(self) -> int:
        return len(self.trunk) + sum(len(b.tokens) + CONTINUATION_TOKENS for b in self.branches)

    def cut_to(self, rows: int) -> "Tree":
        """Drops the branches that do not fit, and the end of the trunk that no branch needs."""
        kept = Tree([], [])
        for branch in self.branches:
            trunk = self.trunk[: max(len(kept.trunk), branch.split_point)]
            if (larger := Tree(trunk, [*kept.branches, branch])).rows <= rows:
                kept = larger
        return kept


class Packs(NamedTuple):
    """A row sees its part of the trunk, and its own branch up to itself. The last row is spare."""

    tokens: np.ndarray
    """[packs, rows], as are `positions`."""
    positions: np.ndarray
    spans: np.ndarray
    """[2 (trunk, own branch), 2 (start, stop), packs, rows]"""
    cursors: np.ndarray
    """[packs, holes]: the row of each prompt's last token, or the spare row if there is no hole."""

    @classmethod
    def of(cls, forests: Sequence[Sequence[Tree]], rows: int) -> Self:
        """One pack for each forest. Rows that are left over see only themselves."""
        tokens, positions = np.zeros((2, len(forests), rows), np.int64)
        spans = np.zeros((2, 2, len(forests), rows), np.int32)
        spans[1, 0], spans[1, 1] = np.arange(rows), np.arange(rows) + 1
        cursors = np.full((len(forests), rows // ROWS_PER_HOLE), rows - 1)
        for pack, trees in enumerate(forests):
            row, found = 0, []
            for trunk, branches in trees:
                trunk_row = row
                for index, (split_point, text) in enumerate([Branch(0, trunk), *branches]):
                    length = len(text) + (CONTINUATION_TOKENS if index else 0)
                    own = slice(row, row + length)
                    found += [row + len(text) - 1] if index else []
                    tokens[pack, row : row + len(text)] = text
                    positions[pack, own] = split_point + np.arange(length)
                    spans[0, :, pack, own] = [[trunk_row], [trunk_row + split_point]]
                    spans[1, 0, pack, own], row = row, own.stop
            cursors[pack, : len(found)] = found[: cursors.shape[1]]
        return cls(tokens, positions, spans, cursors)

    @property
    def has_hole(self) -> np.ndarray:
        """returns: bool [packs, holes]"""
        return np.asarray(self.cursors < self.tokens.shape[1] - 1)
