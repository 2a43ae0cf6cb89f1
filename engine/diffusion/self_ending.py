"""The sampler of version-1 adapters, which taught a model to end its own span.

A block of masks slides along the line. Each pass commits its first mask and the unbroken run of
confident ones after it. A confident `)` beyond an unsure mask would fix a length too early.

The adapters were trained on this attention pattern, and must be run with it:

    prefix | closed tokens | open tokens, masks |  ...gap...  | tail | suffix

The context never sees the cursor's line, and the adapter acts on that line's rows alone. All rows
see the tail. A block, which is the open tokens and the masks, sees itself whole. Closed tokens are
causal. As the hole's length is unknown, a row has one position counted from the prefix and another
counted from the suffix.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np

from midspan.engine.decoding.sequence import Cut, possible_cuts
from midspan.engine.diffusion.decoder import CONTEXT_MASKS, Filling, Hole
from midspan.engine.diffusion.runner import AdaptedBatch, Context, MaskQuery
from midspan.engine.models.vocabulary import LINE_BREAK
from midspan.engine.runner.causal_runner import ANY_RANK, Prediction
from midspan.engine.runner.steps import Steps
from midspan.engine.text.surroundings import Surroundings
from midspan.engine.text.trimming import EmptyBlock

BLOCK_MASKS, PROBE_MASKS = 5, 3
GAP_TOKENS, OPEN_TOKENS = 8, 12
TAIL, CLOSED = -1, -2
COMMIT_PROBABILITY = 0.7
MIN_FIRST_PROBABILITY = 0.1
"""Later masks were predicted without knowing the first. After a surprise there, they wait."""
DOUBLING_MATCH_CHARS = 5
MAX_MATCH_CHARS, MAX_OCCURRENCES, MAX_LINE_CHARS = 48, 64, 160
LAST_THREE_CHARS = re.compile(r"(\s*\S){3}")
"""It is matched against reversed text, and does not count spaces."""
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
    vocabulary, line, scope = hole.encoder.vocabulary, hole.window.head, hole.task.gap.scope
    cuts, settled = possible_cuts(vocabulary, line), Filling((), ())
    if isinstance(scope, EmptyBlock) and not hole.task.gap.around.head:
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


def predict_blocks(
    hole: Hole, line: Sequence[int], blocks: Mapping[int, Sequence[MaskQuery]]
) -> Steps[dict[int, list[Prediction]]]:
    """For each n in `blocks`, a block of masks follows `line[:n]`. Its queries count from there."""
    (above, head, tail, below), markers = hole.window, hole.encoder.markers
    blank = [head[0], *[markers.mask] * CONTEXT_MASKS, hole.encoder.vocabulary.newline_id]
    context = Context(above + blank + below, range(len(above), len(above) + len(blank)))

    # A row is its token, its two positions, its group, and how many closed tokens it sees.
    rows = [(token, GAP_TOKENS + i, i - len(tail), TAIL, 0) for i, token in enumerate(tail)]
    closed, far = line[: max(blocks)][:-OPEN_TOKENS], -len(tail) - GAP_TOKENS - OPEN_TOKENS - 1
    rows += [(token, i, far, CLOSED, i + 1) for i, token in enumerate(closed)]
    asked = []
    for n, queries in blocks.items():
        first, length = max(0, n - OPEN_TOKENS), n + GAP_TOKENS + len(tail)
        asked += [query._replace(row=len(rows) + n - first + query.row) for query in queries]
        block = [*line[first:n], *[markers.mask] * (1 + max(query.row for query in queries))]
        rows += [(token, i, i - length, n, first) for i, token in enumerate(block, first)]

    tokens, left, right, group, seen = np.array(rows, np.int32).T
    visible = np.where(group == CLOSED, left < seen[:, None], group == group[:, None])
    visible |= group == TAIL
    plain = context.batch(tokens, context.replaced.start + left, visible, asked, markers.shift)
    is_suffix_key = np.concatenate([np.arange(len(above + below)) >= len(above), group == TAIL])
    batch = AdaptedBatch(
        **vars(plain), suffix_positions=context.replaced.stop + right, is_suffix_key=is_suffix_key
    )
    predictions = iter((yield from hole.predict(context, batch)))
    return {n: [next(predictions) for _ in queries] for n, queries in blocks.items()}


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
    around, vocabulary = hole.task.gap.around, hole.encoder.vocabulary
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


def look_up(around: Surroundings, written: str) -> dict[str, int]:
    """Maps each rest of a line, nearest first, to the length of the match that it follows."""
    before = around.above + around.head + written
    source = f"{around.elsewhere}{before}\0{around.below}\n"
    cursor = len(around.elsewhere) + len(before)
    if not (anchor := LAST_THREE_CHARS.match(before[-MAX_LINE_CHARS:][::-1])):
        return {}

    def backwards_from(end: int) -> str:
        text = source[max(0, end - 4 * MAX_MATCH_CHARS) : end]
        return "".join(text.split())[::-1][:MAX_MATCH_CHARS]

    own = range(cursor - len(around.head + written) + 1, cursor + 1)  # Copying this would loop.
    ends = [m.end() for m in re.finditer(re.escape(anchor[0][::-1]), source) if m.end() not in own]
    lengths: dict[str, int] = {}
    for end in sorted(ends, key=lambda end: abs(end - cursor))[:MAX_OCCURRENCES]:
        line = source[end : source.find("\n", end) + 1]
        if "\0" not in line and 0 < len(line) <= MAX_LINE_CHARS:
            length = sum(takewhile(bool, map(eq, backwards_from(cursor), backwards_from(end))))
            lengths[line] = max(length, lengths.get(line, 0))
    return lengths


def is_whole(hole: Hole, written: str) -> bool:
    """The model ends its span with an empty line."""
    ends = (written[: empty.start()] for empty in EMPTY_LINE.finditer(written))
    return hole.task.gap.scope.is_whole(written) or any(map(hole.task.gap.scope.may_end, ends))


def needs_code(hole: Hole, written: str) -> bool:
    """A blank first line is no guess at all, and a later one may end the span too soon."""
    is_blank = not (hole.task.gap.around.head + written).rpartition("\n")[2].strip()
    return is_blank and not (written.strip() and hole.task.gap.scope.may_end(written))
