"""Denoising with a model that ends its own span: a block of masks slides along the line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from midspan.engine.draft import Ask, Draft
from midspan.engine.healing import Cut, Healing
from midspan.engine.questions import ANY_RANK, LINE_BREAK, Choice, Question
from midspan.engine.rows import Row, block_rows, closed_part, line_rows
from midspan.engine.scope import Scope
from midspan.engine.window import Layout, Surroundings

MIN_ANCHOR_PROBABILITY = 0.1
"""Later positions were predicted without knowing the first. After a surprise there, they wait."""
PROBE_MASKS = 2
SURE = 0.8
EMPTY_LINE = re.compile(r"\n[ \t]*(?=\n)")


@dataclass(frozen=True)
class SelfEnding:
    """Writes the whole rest of the line, tail included, and stops at the line break.

    Where the scope has room for more lines, it goes on, and an empty line ends the span.

    Each pass commits the leftmost mask and every other confident one. With `branches`, it then
    goes back to that many of its least sure tokens, and writes the line again from the runner-up.
    """

    layout: Layout
    block_tokens: int = 6
    threshold_permille: int = 700
    branches: int = 0

    def __call__(self, ask: Ask, text: Surroundings, scope: Scope) -> Iterator[list[Draft]]:
        writer = LineWriter(self, ask, text, scope)
        for draft in writer.write(writer.first_pass()):
            yield [draft]

        if "\n" in draft.text(self.layout.vocabulary).strip():
            return  # A branch would cost as much again, and the shortest would be likeliest.
        drafts = [draft]
        doubts = sorted((p, slot) for slot, p in enumerate(draft.probabilities) if p < SURE)
        # From right to left, each branch finds the line before it still cached.
        for slot in sorted((slot for _, slot in doubts[: self.branches]), reverse=True):
            start = writer.runner_up(draft, slot)
            swapped = {draft.ids[slot], start.ids[slot]}
            source = "length" if swapped & self.layout.vocabulary.line_break_ids else "branch"
            for written in writer.write(start):
                branch = replace(written, source=source)
                yield sorted([*drafts, branch], key=lambda d: (not d.is_finished, -d.probability))
            drafts.append(branch)


class LineWriter:
    """The passes of one request."""

    def __init__(self, decoder: SelfEnding, ask: Ask, text: Surroundings, scope: Scope) -> None:
        self._scope = scope
        self._decoder, self._layout, self._ask, self._text = decoder, decoder.layout, ask, text
        self._line, self._tail = self._layout.head_ids(text), self._layout.tail_ids(text.tail)
        self._mask = self._layout.markers.mask
        self._cut = Cut(len(self._line), 0, ANY_RANK)

    def first_pass(self) -> Draft:
        """A block at each place where the cursor may have cut a token. The likeliest goes on."""
        healing = Healing(self._layout.vocabulary, self._line)
        rows = line_rows(closed_part(self._line[: healing.starts[-1]]), self._tail)
        targets, spans = {}, {}
        questions: list[Question] = []
        for start in healing.starts:
            size = self._decoder.block_tokens if start == healing.starts[-1] else PROBE_MASKS
            block = [self._mask] * size
            rows += block_rows(self._line[:start], block, self._tail, group=start)
            targets[start] = len(rows) - size
            spans[start] = slice(len(questions), len(questions) + size)
            questions += self._questions(rows, size, group=start)
        choices = self._ask(rows, questions + healing.questions(targets))

        self._cut, first, probability = healing.resolve(choices[len(questions) :])
        choices = [first, *choices[spans[self._cut.start]][1:]]
        draft = self._commit(self._masked(Draft((), ()), len(choices)), choices)
        return Draft(draft.ids, (probability, *draft.probabilities[1:]), draft.typed_bytes)

    def write(self, draft: Draft) -> Iterator[Draft]:
        """Denoise `draft` to the end of its scope. Yields it, and then the result of each pass."""
        vocabulary = self._layout.vocabulary
        while True:
            draft = draft.finished_by(vocabulary, self._is_whole)
            yield draft
            settled = (*draft.ids, self._mask).index(self._mask)
            if draft.is_finished or settled >= self._scope.max_tokens:
                return

            draft = self._masked(draft, settled + self._decoder.block_tokens)
            rows = self._rows(draft.ids[:settled], draft.ids[settled:])
            first, *others = self._questions(rows, len(draft.ids) - settled, group=0)
            if self._needs_code(draft.text(vocabulary)):
                first = first._replace(banned_kinds=LINE_BREAK)
            draft = self._commit(draft, self._ask(rows, [first, *others]))

    def runner_up(self, draft: Draft, slot: int) -> Draft:
        """`draft` up to `slot`, with the best other token there."""
        rows = self._rows(draft.ids[:slot], [self._mask] * PROBE_MASKS)
        question = Question(len(rows) - PROBE_MASKS)
        allowed = ANY_RANK if slot else self._cut.ranks
        taken = self._layout.vocabulary.ranks[draft.ids[slot]]
        ranges = allowed, range(allowed.start, taken), range(taken + 1, allowed.stop)
        whole, *others = self._ask(rows, [question.among(ranks) for ranks in ranges])
        best = max(others, key=lambda choice: choice.probability)
        if not best.probability:
            return draft
        probabilities = (*draft.probabilities[:slot], best.probability / whole.mass)
        return Draft((*draft.ids[:slot], best.token), probabilities, draft.typed_bytes)

    def _is_whole(self, written: str) -> bool:
        ends = (written[: empty.start()] for empty in EMPTY_LINE.finditer(written))
        return self._scope.is_whole(written) or any(map(self._scope.may_end, ends))

    def _needs_code(self, written: str) -> bool:
        """A blank first line is no guess at all, and a later one may end the span too soon."""
        is_blank = not (self._text.head + written).rpartition("\n")[2].strip()
        return is_blank and not (written.strip() and self._scope.may_end(written))

    def _rows(self, settled: Sequence[int], block: Sequence[int]) -> list[Row]:
        line = [*self._line[: self._cut.start], *settled]
        return line_rows(closed_part(line), self._tail) + block_rows(line, block, self._tail, 0)

    def _questions(self, rows: Sequence[Row], block_tokens: int, group: int) -> list[Question]:
        """One for each mask of the block that ends `rows`."""
        block = range(len(rows) - block_tokens, len(rows))
        first, *others = (row for row in block if rows[row].token == self._mask)
        threshold = self._decoder.threshold_permille
        return [Question(first, group), *(Question(row, group, threshold) for row in others)]

    def _masked(self, draft: Draft, tokens: int) -> Draft:
        """`draft` with masks added, up to `tokens` in all."""
        more = tokens - len(draft.ids)
        ids, probabilities = draft.ids + (self._mask,) * more, draft.probabilities + (1.0,) * more
        return Draft(ids, probabilities, self._cut.typed_bytes)

    def _commit(self, draft: Draft, choices: Sequence[Choice]) -> Draft:
        """`choices` answer the masks of `draft`, in order."""
        ids, probabilities = list(draft.ids), list(draft.probabilities)
        slots = [slot for slot, token in enumerate(ids) if token == self._mask]
        is_anchored = choices[0].probability >= MIN_ANCHOR_PROBABILITY
        for slot, choice in zip(slots, choices, strict=True):
            if slot == slots[0] or (is_anchored and choice.is_committed):
                ids[slot], probabilities[slot] = choice.token, choice.probability
        return Draft(tuple(ids), tuple(probabilities), draft.typed_bytes)
