"""The sampler of version-1 adapters, which taught a model to end its own span.

A block of masks slides along the line. Each pass commits its first mask and the unbroken run of
confident ones after it. A confident `)` beyond an unsure mask would fix a length too early.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from midspan.engine.decoding.sequence import Cut, possible_cuts
from midspan.engine.diffusion.adapted_rows import predict_blocks
from midspan.engine.diffusion.filling import Filling
from midspan.engine.diffusion.hole import Hole
from midspan.engine.diffusion.lookup import look_up
from midspan.engine.diffusion.runner import MaskQuery
from midspan.engine.models.vocabulary import LINE_BREAK
from midspan.engine.runner.causal_runner import ANY_RANK, Prediction
from midspan.engine.runner.steps import Steps
from midspan.engine.text.trimming import EmptyBlock

BLOCK_MASKS, PROBE_MASKS = 5, 3
COMMIT_PROBABILITY = 0.7
MIN_FIRST_PROBABILITY = 0.1
"""Later masks were predicted without knowing the first. After a surprise there, they wait."""
DOUBLING_MATCH_CHARS = 5
EMPTY_LINE = re.compile(r"\n[ \t]*(?=\n)")


class Copy(NamedTuple):
    """What followed the same text elsewhere. A small model copies badly, so its odds are raised."""

    cut: Cut
    ids: list[int]
    odds: float

    def raised(self, probability: float) -> float:
        return probability * self.odds / (1 + probability * (self.odds - 1))


def slide_block(hole: Hole) -> Steps[list[Filling]]:
    """Writes the whole rest of the line, tail included. In an empty block, it goes on."""
    vocabulary, line, scope = hole.encoder.vocabulary, hole.window.head, hole.gap.scope
    cuts, settled = possible_cuts(vocabulary, line), Filling((), ())
    if isinstance(scope, EmptyBlock) and not hole.gap.around.head:
        cuts = [Cut(len(line), 0, vocabulary.ranks_starting_with(b" "))]
    while True:
        cut, longer = yield from denoise_block(hole, line, cuts, settled)
        new = longer.ids[len(settled.ids) :]
        line, settled, masks = [*line[: cut.start], *new], longer, BLOCK_MASKS - len(new)
        filling = settled.extended([hole.encoder.markers.mask] * masks, [1.0] * masks)
        filling = filling.finished_by(vocabulary, partial(is_whole, hole))
        is_over = filling.is_finished or len(settled.ids) >= scope.max_tokens
        if hole.should_stop([filling]) or is_over:
            return [filling]
        cuts = [Cut(len(line), 0, ANY_RANK)]


def denoise_block(
    hole: Hole, line: list[int], cuts: Sequence[Cut], settled: Filling
) -> Steps[tuple[Cut, Filling]]:
    """One pass, with a block at each cut. Returns the likeliest cut, and `settled` made longer."""
    vocabulary, written = hole.encoder.vocabulary, settled.text(hole.encoder.vocabulary)
    copy = copy_for(hole, line, cuts, written)
    banned = LINE_BREAK if needs_code(hole, written) and not cuts[0].typed_bytes else 0
    ranks, blocks = {cut.start: cut.ranks for cut in cuts}, {}
    for start in range(cuts[0].start, cuts[-1].start + 1):
        typed = line[start] if start < len(line) else 0
        # The first mask is asked about twice: among what the cut allows, and freely.
        blocks[start] = [
            MaskQuery(0, ranks.get(start, ANY_RANK), banned, target=copy.ids[0]),
            MaskQuery(0, ANY_RANK, banned if settled.ids else 0, target=typed),
            *map(MaskQuery, range(1, BLOCK_MASKS if start == cuts[-1].start else PROBE_MASKS)),
        ]
    found = yield from predict_blocks(hole, line, blocks)
    cut, token, probability = likeliest_start(found, cuts, copy)
    _, first, *later = found[cut.start]
    is_expected = token == first.tokens[0] and probability >= MIN_FIRST_PROBABILITY
    longer = settled.extended([token], [probability])
    if not settled.ids:
        longer = replace(longer, typed_bytes=cut.typed_bytes)
    for prediction in later:
        token, probability = prediction.tokens[0], math.exp(prediction.logprobs[0])
        new = [*longer.ids[len(settled.ids) :], token]
        if new == copy.ids[: len(new)]:
            probability = copy.raised(probability)
        elif not is_expected:
            break
        is_early = token in vocabulary.line_break_ids and needs_code(hole, longer.text(vocabulary))
        if probability < COMMIT_PROBABILITY or is_early:
            break
        longer = longer.extended([token], [probability])
    return cut, longer


def likeliest_start(
    found: Mapping[int, Sequence[Prediction]], cuts: Sequence[Cut], copy: Copy
) -> tuple[Cut, int, float]:
    """Returns a cut, the token after it, and that token's probability given what was typed."""
    copy_probability = math.exp(found[copy.cut.start][0].target_logprob)
    added = copy_probability * (copy.odds - 1)
    options, mass = [], 0.0
    for cut in cuts:
        allowed = found[cut.start][0]
        typed_logprob = sum(found[i][1].target_logprob for i in range(cuts[0].start, cut.start))
        scale = math.exp(typed_logprob) / (1 + added)
        options.append((cut, allowed.tokens[0], scale * math.exp(allowed.logprobs[0])))
        mass += scale * math.exp(allowed.allowed_logprob)
        if cut == copy.cut and added:
            options.append((cut, copy.ids[0], scale * (copy_probability + added)))
            mass += scale * added
    cut, token, probability = max(options, key=lambda option: option[2])
    return cut, token, min(1.0, probability / mass) if cut.typed_bytes and mass else probability


def copy_for(hole: Hole, line: list[int], cuts: Sequence[Cut], written: str) -> Copy:
    """The longest match, from the first cut that suits it. With none, the odds are 1."""
    around, vocabulary = hole.gap.around, hole.encoder.vocabulary
    is_blank = not (around.head + written).rpartition("\n")[2].strip()
    lengths = look_up(around, written)
    text = max(
        (text for text in lengths if text.strip() or not is_blank),
        key=lengths.__getitem__,
        default="",
    )
    for cut in cuts if text else ():
        typed = vocabulary.spell(line[cut.start :]).decode(errors="ignore")
        ids = hole.encoder.encode_line(typed + text[:-1])
        if vocabulary.ranks[ids[0]] in cut.ranks:
            return Copy(cut, ids, 1 + (lengths[text] / DOUBLING_MATCH_CHARS) ** 1.5)
    return Copy(cuts[0], [0], 1.0)


def is_whole(hole: Hole, written: str) -> bool:
    """The model ends its span with an empty line."""
    ends = (written[: empty.start()] for empty in EMPTY_LINE.finditer(written))
    return hole.gap.scope.is_whole(written) or any(map(hole.gap.scope.may_end, ends))


def needs_code(hole: Hole, written: str) -> bool:
    """A blank first line is no guess at all, and a later one may end the span too soon."""
    is_blank = not (hole.gap.around.head + written).rpartition("\n")[2].strip()
    return is_blank and not (written.strip() and hole.gap.scope.may_end(written))
