"""DreamOn's sampler: a mask may split in two, or delete itself and the masks after it."""

import math

from midspan.engine.decoding.sequence import possible_cuts
from midspan.engine.diffusion.decoder import Filling, Hole
from midspan.engine.diffusion.runner import MaskQuery
from midspan.engine.models.vocabulary import EXPAND
from midspan.engine.runner.causal_runner import ANY_RANK
from midspan.engine.runner.steps import Steps

MAX_TOKENS = MAX_EXPANSIONS = 64
COMMIT_PROBABILITY = 0.9


def expand_and_delete(hole: Hole, first_tokens: int = 24) -> Steps[list[Filling]]:
    """The hole starts long, since growing takes a pass a token and one pass deletes any surplus."""
    markers, vocabulary, head = hole.encoder.markers, hole.encoder.vocabulary, hole.window.head
    cut, masked = possible_cuts(vocabulary, head)[0], (markers.mask, 1.0)
    span, expansions = [masked] * first_tokens, 0
    while True:
        places = [place for place, entry in enumerate(span) if entry == masked]
        banned = 0 if len(span) < MAX_TOKENS and expansions < MAX_EXPANSIONS else EXPAND
        queries = [MaskQuery(cut.start + i, ANY_RANK if i else cut.ranks, banned) for i in places]
        line = [*head[: cut.start], *(token for token, _ in span)]
        found = zip(places, (yield from hole.predict_lines([(line, queries)])), strict=True)
        choices = {place: (one.tokens[0], math.exp(one.logprobs[0])) for place, one in found}

        surest = max(choices, key=lambda place: choices[place][1])
        if choices[surest][0] == markers.expand:
            span.insert(surest, masked)
            expansions += 1
        elif choices[surest][0] in markers.stop:
            span[surest:] = [entry for entry in span[surest:] if entry != masked]
        else:
            for place, (token, p) in choices.items():
                if place == surest or (vocabulary.pieces[token] and p >= COMMIT_PROBABILITY):
                    span[place] = token, p
        ids, probabilities = zip(*span, strict=True) if span else ((), ())
        filling = Filling(ids, probabilities, cut.typed_bytes, is_finished=masked not in span)
        if hole.should_stop([filling]) or filling.is_finished:
            return [filling]
