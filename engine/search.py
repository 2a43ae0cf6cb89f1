"""Denoising with a model that fills exactly the masks it is given: try many lengths at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from midspan.engine.draft import Draft, Predict
from midspan.engine.healing import Cut, possible_cuts
from midspan.engine.rows import line_rows, span_rows
from midspan.engine.window import Layout, Surroundings

OWN_HEAD_TOKENS = 6
"""Each candidate recomputes this much of the line before it. The rest is shared."""
LENGTH_BONUS = 0.15
"""Mean confidence falls as a hole grows, even towards the right length."""


@dataclass
class Candidate:
    cut: Cut
    ids: list[int]
    probabilities: list[float]
    open_slots: list[int]
    promise: float = 0.0

    def commit(self, probabilities: Tensor, threshold: float) -> None:
        """Unmask every confident position, and at least one. probabilities: [open slots, vocab]"""
        confidences, tokens = (part.tolist() for part in probabilities.max(-1))
        if self.open_slots[0] == 0 and (allowed := self.cut.allowed):
            tokens[0] = allowed[int(probabilities[0, allowed].argmax())]
            confidences[0] = float(probabilities[0, tokens[0]])
        self.promise = sum(confidences) / len(confidences) + LENGTH_BONUS * math.log(len(self.ids))
        bar = min(threshold, max(confidences))
        for slot, token, confidence in zip(self.open_slots[:], tokens, confidences, strict=True):
            self.probabilities[slot] = confidence
            if confidence >= bar:
                self.ids[slot] = token
                self.open_slots.remove(slot)

    def draft(self) -> Draft:
        return Draft(
            tuple(self.ids), tuple(self.probabilities), self.cut.typed_bytes, not self.open_slots
        )


@dataclass(frozen=True)
class LengthSearch:
    """Probes every length in one packed pass, then decodes the most promising few together."""

    layout: Layout
    max_tokens: int = 16
    kept: int = 5
    threshold: float = 0.8

    def __call__(self, predict: Predict, text: Surroundings) -> Iterator[list[Draft]]:
        line, tail = self.layout.head_ids(text.head), self.layout.tail_ids(text.tail)
        mask = self.layout.markers.mask
        candidates = [
            Candidate(cut, [mask] * length, [0.0] * length, list(range(length)))
            for cut in possible_cuts(self.layout.vocabulary, line)
            # On an empty line, one token would be its indentation alone.
            for length in range(1 if text.head.strip() else 2, self.max_tokens + 1)
        ]
        self._denoise(predict, line, tail, candidates)
        candidates = sorted(candidates, key=lambda candidate: -candidate.promise)[: self.kept]
        while True:
            drafts = [candidate.draft() for candidate in candidates]
            yield sorted(drafts, key=lambda d: (not d.is_finished, -d.mean_log_probability))
            if not (unfinished := [candidate for candidate in candidates if candidate.open_slots]):
                return
            self._denoise(predict, line, tail, unfinished)

    def _denoise(
        self, predict: Predict, line: list[int], tail: list[int], candidates: Sequence[Candidate]
    ) -> None:
        shared = max(0, len(line) - OWN_HEAD_TOKENS)
        rows, wanted = line_rows(line[:shared], tail=[]), []
        for group, candidate in enumerate(candidates):
            head = line[shared : candidate.cut.start]
            wanted += [len(rows) + len(head) + slot for slot in candidate.open_slots]
            rows += span_rows([*head, *candidate.ids, *tail], shared, group)
        probabilities = predict(rows, wanted)
        line_breaks = torch.tensor(list(self.layout.vocabulary.line_break_ids))
        probabilities.index_fill_(1, line_breaks.to(probabilities.device), 0.0)
        sizes = [len(candidate.open_slots) for candidate in candidates]
        for candidate, part in zip(candidates, probabilities.split(sizes), strict=True):
            candidate.commit(part, self.threshold)
