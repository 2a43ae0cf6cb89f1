"""A causal model's own few best answers, for the pool that it then ranks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from midspan.engine.gap import Gap
from midspan.engine.healing import possible_cuts
from midspan.engine.lexing import bare
from midspan.engine.token_tree import TokenTree
from midspan.engine.vocabulary import Vocabulary

WIDTH = 6
LONG_ANSWERS = 2
"""So many of the first lines go on through an empty block, greedily."""
MAX_FIRST_LINE_TOKENS = 32
MAX_TOKENS = 96


class Path(NamedTuple):
    log_probability: float
    ids: tuple[int, ...]
    """The prompt's too."""


class Beam:
    """Beam search over the first line. Each line that ends takes its place in the beam with it.

    Otherwise short lines would crowd out the long ones before the suffix has had its say.
    """

    def __init__(
        self, tree: TokenTree, vocabulary: Vocabulary, prompt: Sequence[int], gap: Gap
    ) -> None:
        self._tree, self._vocabulary, self._prompt, self._gap = tree, vocabulary, prompt, gap
        self._cuts = possible_cuts(vocabulary, prompt)
        self._breaks_carry_indent = b"\n " in vocabulary.pieces[vocabulary.encode("\n    x")[0]]

    def answers(self) -> Iterator[str]:
        lines: dict[str, Path] = {}
        options = self._first_tokens()
        for _ in range(MAX_FIRST_LINE_TOKENS):
            growing: list[Path] = []
            for path in sorted(options, reverse=True):
                if len(growing) + len(lines) == WIDTH:
                    break
                line, line_break, _ = self._written(path).partition("\n")
                has_ended = bool(line_break) or self._is_whole(path)
                if self._is_no_guess(line, has_ended):
                    continue
                if has_ended:
                    lines.setdefault(line.rstrip(), path)
                else:
                    growing.append(path)
            if not growing:
                break
            options = self._next_tokens(growing, 2 * WIDTH)
        yield from self._bodies(sorted(lines.values(), reverse=True))

    def _bodies(self, lines: list[Path]) -> Iterator[str]:
        growing = [path for path in lines if self._stays_in_block(path)][:LONG_ANSWERS]
        yield from (self._written(path).partition("\n")[0] for path in lines if path not in growing)
        while growing:
            paths, growing = self._next_tokens(growing, 1), []
            for path in paths:
                if self._is_whole(path):
                    yield self._written(path)
                elif len(path.ids) >= len(self._prompt) + MAX_TOKENS:
                    yield self._written(path).rpartition("\n")[0]
                else:
                    growing.append(path)

    def _first_tokens(self) -> list[Path]:
        """From each place where the cursor may have cut a token: those that cover the rest."""
        prompt, first, last = self._prompt, self._cuts[0].start, self._cuts[-1].start
        [slots] = self._tree.read([prompt[:last]])
        table = self._tree.logits(slots[first - 1 :]).log_softmax(-1).cpu()
        ranks, options = torch.tensor(self._vocabulary.ranks), []
        for start, _, allowed in self._cuts:
            typed = table[range(start - first), list(prompt[first:start])].sum()
            is_allowed = (ranks >= allowed.start) & (ranks < allowed.stop)
            scores = table[start - first].masked_fill(~is_allowed, -torch.inf)
            path = Path(float(typed), tuple(prompt[:start]))
            options += extended(path, scores, min(2 * WIDTH, len(allowed)))
        return options

    def _next_tokens(self, paths: Sequence[Path], count: int) -> list[Path]:
        slots = [own[-1] for own in self._tree.read([path.ids for path in paths])]
        pairs = zip(paths, self._tree.logits(slots).log_softmax(-1), strict=True)
        return [longer for path, scores in pairs for longer in extended(path, scores, count)]

    def _written(self, path: Path) -> str:
        start, typed_bytes, _ = self._cuts[0]
        return self._vocabulary.spell(path.ids[start:])[typed_bytes:].decode(errors="ignore")

    def _is_whole(self, path: Path) -> bool:
        is_stop = not self._vocabulary.pieces[path.ids[-1]]
        return is_stop or self._gap.scope.is_whole(self._written(path))

    def _stays_in_block(self, path: Path) -> bool:
        """Many tokenizers give the next line's indentation with the line break. Qwen's does not."""
        line, _, following = self._written(path).partition("\n")
        indent = (self._gap.around.head + line).removesuffix(line.lstrip())
        is_shallower = "\n" not in following and len(following) + 1 < len(indent)
        return not self._is_whole(path) and not (self._breaks_carry_indent and is_shallower)

    def _is_no_guess(self, line: str, has_ended: bool) -> bool:
        """On a line of its own, a blank or a comment is likely, and never what was asked for."""
        if self._gap.around.head.strip() or self._gap.is_in_comment:
            return False
        return not bare(line, self._gap.language).strip() if line.strip() else has_ended


def extended(path: Path, log_probabilities: Tensor, count: int) -> list[Path]:
    """log_probabilities: [vocab]"""
    scores, tokens = (part.tolist() for part in log_probabilities.topk(count))
    return [
        Path(path.log_probability + score, (*path.ids, token))
        for score, token in zip(scores, tokens, strict=True)
    ]
