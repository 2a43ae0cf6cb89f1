"""From documents to an endless, repeatable stream of packs.

A pack is a fixed number of rows, which hold trees of tokens end to end. A tree's trunk is an
excerpt of a file. Each branch is one hole: it continues some part of the trunk, so many holes share
the cost of one context.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import count
from random import Random
from typing import NamedTuple, Self

import numpy as np
from torch.utils.data import DataLoader, Dataset

from midspan.core.errors import MidspanError
from midspan.engine.decoding.prompts import Format, Window
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.training.documents import Document, Lottery
from midspan.engine.training.holes import cut_hole, lines_of, suffix_of
from midspan.engine.training.network import DeviceConfig

CONTINUATION_TOKENS = 32
"""So many rows after each branch are left for the model's own continuation."""
ROWS_PER_HOLE = 128
"""A pack holds at most one hole for so many rows, which fixes the shape of every tensor."""
PASSES_PER_BATCH = 4
"""A batch's holes are continued together, and a decoding step costs much the same for more."""
TRUNK_TOKENS = (100, 250, 350, 400, 400, 500, 500, 600, 700, 1000, 1700)
SUFFIX_TOKENS = (16, 32, 48, 64, 64, 80, 96, 128)
CHARS_PER_TOKEN = 3.2
TOKENS_PER_HOLE, LINES_PER_HOLE = 80, 6
MIN_TREE_ROWS = 120
MAX_DRAWS = 40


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
                    own = slice(row, row + len(text) + (CONTINUATION_TOKENS if index else 0))
                    tokens[pack, row : row + len(text)] = text
                    positions[pack, own] = split_point + np.arange(own.stop - row)
                    spans[0, :, pack, own] = [[trunk_row], [trunk_row + split_point]]
                    spans[1, 0, pack, own] = row
                    if index:
                        found.append(row + len(text) - 1)
                    row = own.stop
            cursors[pack, : len(found)] = found[: cursors.shape[1]]
        return cls(tokens, positions, spans, cursors)

    @property
    def has_hole(self) -> np.ndarray:
        """returns: bool [packs, holes]"""
        return np.asarray(self.cursors < self.tokens.shape[1] - 1)


class Examples(Dataset[Packs]):
    """Batch number n depends on the documents and the seed alone, so a run can resume from n."""

    def __init__(
        self,
        files: Sequence[Document],
        language_weights: Mapping[str, float],
        base: Checkpoint,
        prompts: Format,
        config: DeviceConfig,
        seed: str,
    ) -> None:
        self._files, self._lottery = files, Lottery(files, language_weights)
        self._vocabulary, self._start = base.vocabulary, base.markers.start
        self._prompts, self._config, self._seed = prompts, config, seed

    def __getitem__(self, number: int) -> Packs:
        random, packs = Random(f"{self._seed}:{number}"), self._config.packs_per_pass
        forests = [self.forest(random) for _ in range(packs * PASSES_PER_BATCH)]
        return Packs.of(forests, self._config.rows_per_pack)

    def starting_at(self, number: int) -> Iterator[Packs]:
        workers = 2 if self._config.device.type == "cuda" else 0
        # As tensors, batches would pass through shared memory, of which a container has little.
        return iter(
            DataLoader(self, None, sampler=count(number), num_workers=workers, collate_fn=copy)
        )

    def forest(self, random: Random) -> list[Tree]:
        """The trees of one pack."""
        trees, room = [], self._config.rows_per_pack - 1
        for _ in range(MAX_DRAWS):
            file = self._files[self._lottery.draw(random)]
            lines = lines_of(file.text)
            excerpt = draw_excerpt(lines, min(random.choice(TRUNK_TOKENS), room // 2), random)
            if self._prompts.reads_suffix:
                tree = filling_tree(self._prompts, file, lines, excerpt, random)
            else:
                tree = self._plain_tree("".join(lines[excerpt.start : excerpt.stop]), random)
            if (tree := tree.cut_to(room)).branches:
                trees.append(tree)
            if (room := room - tree.rows) < MIN_TREE_ROWS:
                break
        if not trees:
            raise MidspanError("the source files hold too little code to learn from")
        return trees

    def _plain_tree(self, text: str, random: Random) -> Tree:
        """The model continues from anywhere but the first quarter, which has little context."""
        tokens = [*self._start, *self._vocabulary.encode(text.lstrip("\n"))]
        places = range(len(tokens) // 4, len(tokens))
        cursors = random.sample(places, -(-len(tokens) // TOKENS_PER_HOLE))
        return Tree(tokens, [Branch(cursor, [tokens[cursor]]) for cursor in cursors])


def filling_tree(
    prompts: Format, file: Document, lines: Sequence[str], excerpt: range, random: Random
) -> Tree:
    """The trunk is the last hole's prompt, and each branch leaves it where its own differs."""
    found = []
    for start in sorted(random.sample(excerpt, -(-len(excerpt) // LINES_PER_HOLE))):
        hole, line = cut_hole(lines, start, random), lines[start]
        split = max(excerpt.start, start - random.randint(0, 3))
        above = "".join(lines[excerpt.start : split]), "".join(lines[split:start])
        typed = hole.head or line[: random.randint(len(line) - len(line.lstrip()), len(line))]
        below = hole.tail, suffix_of(lines, hole, random)
        window = Window(file.path, file.language, (), *above, typed, *below)
        found.append(list(prompts.prompt(window, random.choice(SUFFIX_TOKENS))))
    trunk, branches = found[-1], []
    for prompt in found:
        shared = 0
        while shared < min(len(prompt) - 1, len(trunk)) and prompt[shared] == trunk[shared]:
            shared += 1
        branches.append(Branch(shared, prompt[shared:]))
    return Tree(trunk, branches)


def draw_excerpt(lines: Sequence[str], tokens: int, random: Random) -> range:
    """Lines that hold about `tokens` tokens, or fewer at the top of a file."""
    start = stop = min(len(lines), random.randint(0, len(lines)) + 8)
    chars = tokens * CHARS_PER_TOKEN
    while start and chars > 0:
        start -= 1
        chars -= len(lines[start].strip()) + 3
    return range(start, stop)
