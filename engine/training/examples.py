"""From documents to an endless, repeatable stream of packs."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import count
from random import Random

from torch.utils.data import DataLoader, Dataset

from midspan.core.errors import MidspanError
from midspan.engine.decoding.prompts import Format, Window
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.training.device_config import DeviceConfig
from midspan.engine.training.documents import Document, Lottery
from midspan.engine.training.holes import cut_hole, lines_of, suffix_of
from midspan.engine.training.packs import Branch, Packs, Tree

PASSES_PER_BATCH = 4
"""A batch's holes are continued together, and a decoding step costs much the same for more."""
TRUNK_TOKENS = (100, 250, 350, 400, 400, 500, 500, 600, 700, 1000, 1700)
SUFFIX_TOKENS = (16, 32, 48, 64, 64, 80, 96, 128)
CHARS_PER_TOKEN = 3.2
TOKENS_PER_HOLE, LINES_PER_HOLE = 80, 6
MIN_TREE_ROWS = 120
MAX_DRAWS = 40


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
