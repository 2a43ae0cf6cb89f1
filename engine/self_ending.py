"""Denoising with a model that ends its own span: a block of masks slides along the line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from midspan.engine.draft import Draft, Predict
from midspan.engine.healing import Cut, possible_cuts
from midspan.engine.rows import block_rows, line_rows
from midspan.engine.window import Layout, Surroundings

MAX_ANSWER_TOKENS = 48
REJOINED_CHARS = 12
"""Once this much of the line's tail is written again, the rest of it would only be copied."""
MIN_ANCHOR_PROBABILITY = 0.1
"""Later positions were predicted without knowing the first. After a surprise there, they wait."""
CUT_PROBE_MASKS = 2


class Slot(NamedTuple):
    token: int
    probability: float


@dataclass(frozen=True)
class SelfEnding:
    """Writes the whole rest of the line, tail included, and stops at the line break."""

    layout: Layout
    block_tokens: int = 6
    threshold: float = 0.7

    def __call__(self, predict: Predict, text: Surroundings) -> Iterator[list[Draft]]:
        vocabulary, masked = self.layout.vocabulary, Slot(self.layout.markers.mask, 1.0)
        line, tail = self.layout.head_ids(text.head), self.layout.tail_ids(text.tail)
        cut, first, probabilities = self._first_pass(predict, line, tail)
        line = line[: cut.start]
        slots, settled = [masked] * len(probabilities), 0
        open_slots = list(range(len(slots)))
        while True:
            slots[settled] = first
            if probabilities[0, first.token] >= MIN_ANCHOR_PROBABILITY:
                confidences, tokens = (part.tolist() for part in probabilities[1:].max(-1))
                for index, *slot in zip(open_slots[1:], tokens, confidences, strict=True):
                    if slot[1] >= self.threshold:
                        slots[index] = Slot(*slot)

            is_finished = False
            while not is_finished and settled < len(slots) and slots[settled] != masked:
                is_finished = slots[settled].token in vocabulary.line_break_ids
                settled += 1
            shown = slots[:settled] if is_finished else slots
            ids, confidences = zip(*shown, strict=True)
            draft = Draft(ids, confidences, cut.typed_bytes, is_finished)
            written = draft.text(vocabulary)
            if len(text.tail) > REJOINED_CHARS and text.tail[:REJOINED_CHARS] in written:
                draft = Draft(ids[:settled], confidences[:settled], cut.typed_bytes, True)
            yield [draft]
            if draft.is_finished or settled >= MAX_ANSWER_TOKENS:
                return

            slots += [masked] * (settled + self.block_tokens - len(slots))
            open_slots = [i for i in range(settled, len(slots)) if slots[i] == masked]
            rows = line_rows([*line, *ids[:settled]], tail)
            wanted = [len(rows) + index - settled for index in open_slots]
            block = [slot.token for slot in slots[settled:]]
            probabilities = predict(rows + block_rows(block, len(line) + settled, tail, 0), wanted)
            first = self._best(probabilities[0], may_end=bool((text.head + written).strip()))

    def _first_pass(
        self, predict: Predict, line: Sequence[int], tail: Sequence[int]
    ) -> tuple[Cut, Slot, Tensor]:
        """Find the likeliest way on from the typed text, with a block at each possible cut.

        returns: the cut, its first token, and its block's probabilities [masks, vocab]
        """
        cuts = {cut.start: cut for cut in possible_cuts(self.layout.vocabulary, line)}
        starts = range(min(cuts), max(cuts) + 1)
        sizes = [self.block_tokens if start == starts[-1] else CUT_PROBE_MASKS for start in starts]
        rows = line_rows(line[: starts[-1]], tail)
        first_mask = len(rows)
        for start, size in zip(starts, sizes, strict=True):
            rows += block_rows([self.layout.markers.mask] * size, start, tail, group=start)
        blocks = predict(rows, range(first_mask, len(rows))).split(sizes)

        options, total, typed_probability = [], 0.0, 1.0
        for start, block in zip(starts, blocks, strict=True):
            if cut := cuts.get(start):
                if cut.allowed is None:
                    return cut, self._best(block[0], may_end=False), block
                allowed = block[0, cut.allowed].double() * typed_probability
                options.append(
                    (float(allowed.max()), cut.allowed[int(allowed.argmax())], cut, block)
                )
                total += float(allowed.sum())
            typed_probability *= float(block[0, line[start]])
        probability, token, cut, block = max(options, key=lambda option: option[0])
        return cut, Slot(token, probability / total if total else 0.0), block

    def _best(self, probabilities: Tensor, may_end: bool) -> Slot:
        """probabilities: [vocab]. A blank line is no guess, so it takes its second choice."""
        token = int(probabilities.argmax())
        breaks = self.layout.vocabulary.line_break_ids
        if not may_end and token in breaks:
            ranked = probabilities.topk(len(breaks) + 1).indices.tolist()
            token = next(other for other in ranked if other not in breaks)
        return Slot(token, float(probabilities[token]))
