"""An endless, repeatable stream of packs."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import NamedTuple, Protocol

from torch.utils.data import DataLoader, Dataset

from midspan.core.errors import MidspanError
from midspan.engine.training.causal.packs import Packs, Tree, into_forests

MIN_TREE_ROWS = 120
MAX_DRAWS = 40


class Examples(Protocol):
    def tree(self, room: int, random: Random) -> Tree:
        """It should fit in `room` rows, and is cut to them if not."""
        ...


class Batch(NamedTuple):
    packs: Packs
    holes: int


@dataclass(frozen=True)
class Stream(Dataset[Batch]):
    """Batch number n depends on the documents and the seed alone, so a run can resume from n."""

    examples: Examples
    packs: int
    rows: int
    seed: str

    def __getitem__(self, number: int) -> Batch:
        random = Random(f"{self.seed}:{number}")
        return self._batch([self._forest(random) for _ in range(self.packs)])

    def starting_at(self, number: int, workers: int) -> Iterator[Batch]:
        # As tensors, batches would pass through shared memory, of which a container has little.
        numbers = count(number)
        return iter(DataLoader(self, None, sampler=numbers, num_workers=workers, collate_fn=copy))

    def held_out(self, holes: int) -> list[Batch]:
        random = Random(self.seed)
        trees: list[Tree] = []
        while sum(len(tree.branches) for tree in trees) < holes:
            trees.append(self._first_tree(random))
        forests = into_forests(trees, self.rows - 1)
        forests += [[]] * (-len(forests) % self.packs)
        starts = range(0, len(forests), self.packs)
        return [self._batch(forests[start : start + self.packs]) for start in starts]

    def _batch(self, forests: list[list[Tree]]) -> Batch:
        holes = sum(len(tree.branches) for trees in forests for tree in trees)
        return Batch(Packs.of(forests, self.rows), holes)

    def _forest(self, random: Random) -> list[Tree]:
        """The last row stays spare, for work that has no place."""
        trees = [self._first_tree(random)]
        for _ in range(self.rows // 256):
            if (room := self.rows - 1 - sum(tree.rows for tree in trees)) > MIN_TREE_ROWS:
                trees.append(self._tree(room, random))
        return trees

    def _first_tree(self, random: Random) -> Tree:
        for _ in range(MAX_DRAWS):
            if (tree := self._tree(self.rows - 1, random)).branches:
                return tree
        raise MidspanError("the source files hold too little code to learn from")

    def _tree(self, room: int, random: Random) -> Tree:
        return self.examples.tree(room, random).cut_to(room)
