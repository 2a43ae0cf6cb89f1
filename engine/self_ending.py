"""Denoising with a model that ends its own span: a block of masks slides along the line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from midspan.engine.draft import MAX_ANSWER_TOKENS, Ask, Draft, has_rejoined
from midspan.engine.healing import Cut, Healing
from midspan.engine.questions import LINE_BREAK, Choice, Question
from midspan.engine.rows import line_rows
from midspan.engine.window import Layout, Surroundings

MIN_ANCHOR_PROBABILITY = 0.1
"""Later positions were predicted without knowing the first. After a surprise there, they wait."""
CUT_PROBE_MASKS = 2


@dataclass(frozen=True)
class SelfEnding:
    """Writes the whole rest of the line, tail included, and stops at the line break.

    Each pass commits the leftmost mask and every other confident one.
    """

    layout: Layout
    block_tokens: int = 6
    threshold_permille: int = 700

    def __call__(self, ask: Ask, text: Surroundings) -> Iterator[list[Draft]]:
        vocabulary, mask = self.layout.vocabulary, self.layout.markers.mask
        line, tail = self.layout.head_ids(text), self.layout.tail_ids(text.tail)
        cut, choices, first_probability = self._first_pass(ask, line, tail)
        ids, probabilities = [mask] * len(choices), [1.0] * len(choices)
        settled, open_slots = 0, list(range(len(ids)))
        while True:
            trusted = len(choices) if choices[0].probability >= MIN_ANCHOR_PROBABILITY else 1
            for slot, choice in zip(open_slots, choices[:trusted], strict=False):
                if slot == settled or choice.is_committed:
                    ids[slot], probabilities[slot] = choice.token, choice.probability
            probabilities[0] = first_probability

            has_ended = False
            while not has_ended and settled < len(ids) and ids[settled] != mask:
                has_ended = ids[settled] in vocabulary.line_break_ids
                settled += 1
            draft = Draft(tuple(ids), tuple(probabilities), cut.typed_bytes)
            written = draft.text(vocabulary)
            if has_ended or has_rejoined(written, text.tail):
                yield [draft.finished_at(settled)]
                return
            yield [draft]
            if settled >= MAX_ANSWER_TOKENS:
                return

            growth = settled + self.block_tokens - len(ids)
            ids, probabilities = ids + [mask] * growth, probabilities + [1.0] * growth
            open_slots = [slot for slot in range(settled, len(ids)) if ids[slot] == mask]
            # A blank line is no guess at all, so the line may not end before it has some text.
            banned = 0 if (text.head + written).strip() else LINE_BREAK
            choices = self._next_pass(
                ask, [*line[: cut.start], *ids[:settled]], ids[settled:], tail, banned
            )

    def _first_pass(
        self, ask: Ask, line: Sequence[int], tail: Sequence[int]
    ) -> tuple[Cut, list[Choice], float]:
        """A block at each place where the cursor may have cut a token.

        Returns the best cut, its block's choices, and the first one's probability as a guess.
        """
        healing = Healing(self.layout.vocabulary, line)
        rows, targets = line_rows(line[: healing.starts[-1]], tail), {}
        questions: list[Question] = []
        spans = {}
        for start in healing.starts:
            size = self.block_tokens if start == healing.starts[-1] else CUT_PROBE_MASKS
            rows += self.layout.block_rows(
                line[:start], [self.layout.markers.mask] * size, tail, start
            )
            targets[start] = len(rows) - size
            spans[start] = slice(len(questions), len(questions) + size)
            questions += self._questions(range(targets[start], len(rows)), group=start)
        choices = ask(rows, questions + healing.questions(targets))
        cut, first, probability = healing.resolve(choices[len(questions) :])
        return cut, [first, *choices[spans[cut.start]][1:]], probability

    def _next_pass(
        self, ask: Ask, line: Sequence[int], block: Sequence[int], tail: Sequence[int], banned: int
    ) -> list[Choice]:
        rows = line_rows(line, tail) + self.layout.block_rows(line, block, tail, group=0)
        masks = range(len(rows) - len(block), len(rows))
        first, *others = self._questions(
            [row for row in masks if rows[row].token == self.layout.markers.mask], group=0
        )
        return ask(rows, [first._replace(banned_kinds=banned), *others])

    def _questions(self, targets: Sequence[int], group: int) -> list[Question]:
        first, *others = targets
        return [
            Question(first, group),
            *(Question(t, group, self.threshold_permille) for t in others),
        ]
