"""Trees of tokens, and packs of them as arrays.

A tree's *trunk* is a stretch of a file. Each *branch* goes on from some part of the trunk, so many
holes share the cost of one context. A *pack* lays trees end to end in a fixed number of rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Role(IntEnum):
    """What a token is to the row that predicts it."""

    GIVEN = 0
    TRUNK = 1
    NEAR = 2
    """Before the cursor, and after the suffix."""
    INDENT = 3
    """The line break and indentation that start a hole."""
    FIRST_LINE = 4
    LINE_END = 5
    """What follows a hole's first line."""
    LATER_LINES = 6
    OWN = 7
    """A place for the model's own continuation."""


@dataclass
class Text:
    tokens: list[int] = field(default_factory=list)
    roles: list[int] = field(default_factory=list)

    def add(self, tokens: Sequence[int], role: Role = Role.GIVEN) -> Self:
        self.tokens += tokens
        self.roles += [role] * len(tokens)
        return self

    def __len__(self) -> int:
        return len(self.tokens)


class Branch(NamedTuple):
    fork: int
    """How many of the trunk's tokens it follows."""
    text: Text


class Tree(NamedTuple):
    trunk: Text
    branches: list[Branch]

    @property
    def rows(self) -> int:
        return len(self.trunk) + sum(len(branch.text) for branch in self.branches)

    def cut_to(self, rows: int) -> "Tree":
        """Without the branches that do not fit, and the end of the trunk that none needs."""
        branches, trunk_rows = [], 0
        for branch in self.branches:
            if max(trunk_rows, branch.fork) + len(branch.text) <= rows:
                branches.append(branch)
                rows, trunk_rows = rows - len(branch.text), max(trunk_rows, branch.fork)
        return Tree(Text(self.trunk.tokens[:trunk_rows], self.trunk.roles[:trunk_rows]), branches)


class Packs(NamedTuple):
    """Each is [packs, rows]. A row sees its part of the trunk, and its own text up to itself."""

    tokens: NDArray[np.int32]
    positions: NDArray[np.int32]
    roles: NDArray[np.int32]
    """Of the next row's token."""
    trunk_start: NDArray[np.int32]
    trunk_stop: NDArray[np.int32]
    text_start: NDArray[np.int32]

    @classmethod
    def of(cls, forests: Sequence[Sequence[Tree]], rows: int) -> Self:
        """One pack for each forest. Rows that are left over see only themselves."""
        table = np.zeros((len(cls._fields), len(forests), rows), np.int32)
        table[-1] = np.arange(rows)
        for pack, trees in zip(table.swapaxes(0, 1), forests, strict=True):
            row = 0
            for tree in trees:
                trunk_row = row
                for fork, text in (Branch(0, tree.trunk), *tree.branches):
                    tokens, positions, roles, *bounds = pack[:, row : row + len(text)]
                    tokens[:], roles[:-1] = text.tokens, text.roles[1:]
                    positions[:] = np.arange(fork, fork + len(text))
                    bounds[0][:], bounds[1][:], bounds[2][:] = trunk_row, trunk_row + fork, row
                    row += len(text)
        return cls(*table)

    def part(self, start: int, count: int) -> "Packs":
        return Packs(*(column[start : start + count] for column in self))

    @property
    def spans(self) -> NDArray[np.int32]:
        """returns: [2 (trunk, own text), 2 (start, stop), packs, rows]"""
        stops = np.broadcast_to(np.arange(self.tokens.shape[1]) + 1, self.tokens.shape)
        return np.array([[self.trunk_start, self.trunk_stop], [self.text_start, stops]], np.int32)


def into_forests(trees: Iterable[Tree], rows: int) -> list[list[Tree]]:
    """Each tree goes into the first forest that has room for it."""
    forests: list[list[Tree]] = []
    for tree in trees:
        roomy = (f for f in forests if sum(other.rows for other in f) + tree.rows <= rows)
        if (forest := next(roomy, None)) is None:
            forests.append(forest := [])
        forest.append(tree)
    return forests
