"""From documents to trees, in the prompts that inference sends."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from random import Random

from midspan.engine.decoding.fill_format import FillFormat
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.training.causal.documents import Document, Lottery
from midspan.engine.training.causal.holes import Hole, appeal, cut_hole, lines_of, suffix_of
from midspan.engine.training.causal.packs import Branch, Role, Text, Tree
from midspan.engine.training.causal.related import RelatedFiles

TRUNK_TOKENS = (100, 250, 350, 400, 400, 500, 500, 600, 700, 1000, 1700)
SUFFIX_TOKENS = (16, 24, 32, 48, 48, 64, 64, 64, 64, 64, 80, 80, 96, 96, 96, 128, 160, 256)
NEAR_LINES = (0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 6, 8, 12, 22)
CHARS_PER_TOKEN = 3.2
LINES_PER_HOLE, MAX_HOLES = 4, 10
MAX_HOLE_TOKENS, MAX_NEAR_TOKENS, MAX_SNIPPET_TOKENS = 96, 300, 220
SNIPPETS_SHARE = 0.2
OWN_TOKENS = 32
PLAIN_TOKENS_PER_HOLE = 80


class FillExamples:
    def __init__(self, files: Sequence[Document], lottery: Lottery, prompts: FillFormat) -> None:
        self._files, self._lottery, self._prompts = files, lottery, prompts
        self._related, self._encode = RelatedFiles(files), prompts.vocabulary.encode

    def tree(self, room: int, random: Random) -> Tree:
        index = self._lottery.draw(random)
        lines = lines_of(self._files[index].text)
        excerpt = draw_excerpt(lines, min(random.choice(TRUNK_TOKENS), room // 2), random)
        if not excerpt:
            return Tree(Text(), [])
        lines[excerpt.start] = "\n" + lines[excerpt.start].lstrip("\n")
        # At the top of a file, little context is normal. Elsewhere it is rare.
        places = excerpt[len(excerpt) // 4 :] if excerpt.start else excerpt
        count = min(MAX_HOLES, 2 + len(places) // LINES_PER_HOLE)
        starts = dict.fromkeys(random.choices(places, [appeal(lines[i]) for i in places], k=count))
        forks = {at: max(excerpt.start, at - random.choice(NEAR_LINES)) for at in starts}

        trunk = Text()
        if random.random() < SNIPPETS_SHARE and room > 8 * MAX_SNIPPET_TOKENS:
            around = "".join(lines[places.start : places.stop])
            for path, text in self._related.snippets(index, around, random):
                trunk.add(self._prompts.file(shown_path(path, random), text)[:MAX_SNIPPET_TOKENS])
        trunk.add(self._prompts.file(shown_path(self._files[index].path, random)))
        trunk_tokens, done = {}, excerpt.start
        for fork in sorted(set(forks.values())):
            trunk.add(self._encode("".join(lines[done:fork])), Role.TRUNK)
            trunk_tokens[fork], done = len(trunk), fork
        branches = [
            Branch(trunk_tokens[fork], self._text(lines, fork, cut_hole(lines, at, random), random))
            for at, fork in forks.items()
        ]
        longest = max(SUFFIX_TOKENS) + MAX_NEAR_TOKENS + MAX_HOLE_TOKENS
        return Tree(trunk, [branch for branch in branches if len(branch.text) <= longest])

    def _text(self, lines: Sequence[str], fork: int, hole: Hole, random: Random) -> Text:
        prompts, encode, start = self._prompts, self._encode, hole.lines.start
        text = Text().add(
            prompts.suffix(suffix_of(lines, hole, random), random.choice(SUFFIX_TOKENS))
        )
        text.add(encode("".join(lines[fork:start])), Role.NEAR).add(prompts.tail(hole.tail))
        if not hole.lines:
            return text.add([prompts.markers.end], Role.LATER_LINES)
        first = encode(lines[start])
        later = [*encode("".join(lines[start + 1 : hole.lines.stop])), prompts.markers.end]
        typed = min(max(1, len(encode(hole.head)) - 1), len(first) - 1)
        text.add(first[:typed], Role.NEAR if hole.tail else Role.INDENT)
        text.add(first[typed:], Role.FIRST_LINE).add(later[:1], Role.LINE_END)
        return text.add(later[1 : max(1, MAX_HOLE_TOKENS - len(first))], Role.LATER_LINES)


class OpenHoles:
    """Holes whose text after the cursor is left for the model to write."""

    def __init__(self, examples: FillExamples) -> None:
        self._examples = examples

    def tree(self, room: int, random: Random) -> Tree:
        trunk, filled = self._examples.tree(room, random)
        branches = []
        for fork, text in filled:
            if Role.FIRST_LINE in text.roles:
                line = range(text.roles.index(Role.FIRST_LINE), text.roles.index(Role.LINE_END))
                cursor = random.choice(line[: random.choice((1, 1, 3, 8))])
                prompt = Text().add(text.tokens[:cursor])
                branches.append(Branch(fork, prompt.add([0] * OWN_TOKENS, Role.OWN)))
        return Tree(trunk, branches)


class PlainExamples:
    """For a model with no filling adapter: it goes on from anywhere in a stretch of a file."""

    def __init__(self, files: Sequence[Document], lottery: Lottery, checkpoint: Checkpoint) -> None:
        self._files, self._lottery = files, lottery
        self._vocabulary, self._start = checkpoint.vocabulary, checkpoint.markers.start

    def tree(self, room: int, random: Random) -> Tree:
        lines = lines_of(self._files[self._lottery.draw(random)].text)
        excerpt = draw_excerpt(lines, min(random.choice(TRUNK_TOKENS), room // 2), random)
        text = "".join(lines[excerpt.start : excerpt.stop]).lstrip("\n")
        tokens = [*self._start, *self._vocabulary.encode(text)]
        places = range(len(tokens) // 4, len(tokens))
        forks = random.sample(places, -(-len(tokens) // PLAIN_TOKENS_PER_HOLE))
        texts = (Text().add([tokens[fork]]).add([0] * OWN_TOKENS, Role.OWN) for fork in forks)
        return Tree(Text().add(tokens), list(map(Branch, forks, texts)))


def draw_excerpt(lines: Sequence[str], tokens: int, random: Random) -> range:
    """About `tokens` long, or shorter at the top of a file."""
    start = stop = min(len(lines), random.randint(0, len(lines)) + 8)
    chars = tokens * CHARS_PER_TOKEN
    while start and chars > 0:
        start -= 1
        chars -= len(lines[start].strip()) + 3
    return range(start, stop)


def shown_path(path: str, random: Random) -> str:
    """A workspace may start at any folder, and a buffer may have no name."""
    whole, draw = PurePosixPath(path), random.random()
    if draw < 0.04:
        return ""
    if draw < 0.16:
        return f"untitled{whole.suffix}"
    return "/".join(whole.parts[-random.choice((1, 2, 3, 9, 9)) :])
