"""Writing on from an answer, where more lines lead better to the code below."""

from collections.abc import Callable, Sequence

from midspan.engine.decoding.effort import Effort
from midspan.engine.decoding.greedy import Lane
from midspan.engine.decoding.reranking import Evidence
from midspan.engine.decoding.writer import Writer
from midspan.engine.runner.steps import Steps
from midspan.engine.text.fit import repeats_next_line

LONGER_ODDS = 0.2
"""Of an answer that goes on, against the one that does not, before any evidence."""
LATER_LINES_POWER = 0.3
"""Of their probability. Under 1, since many ways to write them would do as well."""
LEAST_LATER_PROBABILITY = 1e-3
SCORING = Effort(suffix_stages=(2, 20), stage_odds=0.003)

Rank = Callable[[Sequence[str], Sequence[Evidence], Effort], Steps[list[float]]]
"""The odds of texts, once the suffix has had its say."""


def bridged(writer: Writer, start: Lane, answer: str, rank: Rank) -> Steps[Lane | None]:
    """None if `answer`, which is `start` fitted, is best as it is. `writer` is for a `Stretch`."""
    has_code_below = bool(writer.task.gap.outline.lines_below)
    least = LEAST_LATER_PROBABILITY * start.probability if has_code_below else 0.0
    longer = yield from longer_answers(writer, start, len(answer), least)
    lanes = [None, *longer.values()]
    if not has_code_below:
        return lanes[-1]
    if not longer or writer.task.is_late():
        return None
    later = (lane.probability / start.probability for lane in longer.values())
    priors = [LONGER_ODDS * probability**LATER_LINES_POWER for probability in later]
    # Fitting closes what a line opens, and that empty block is no answer beside a full one.
    is_hollow = answer.count("\n") > start.written.strip().count("\n")
    priors.insert(0, float(not is_hollow))
    odds = yield from rank([answer, *longer], [Evidence(prior, 1.0) for prior in priors], SCORING)
    return lanes[odds.index(max(odds))]


def longer_answers(
    writer: Writer, lane: Lane, least_chars: int, least_probability: float
) -> Steps[dict[str, Lane]]:
    """Line by line, until the model is unsure, leaves the stretch or writes the line below."""
    greedy, gap, longer = writer.greedy, writer.task.gap, dict[str, Lane]()
    lane = greedy.in_scope(lane)
    while not greedy.is_over(lane):
        lane = yield from writer.write_line(lane)
        candidate, last_line = greedy.candidate(lane), lane.written.rstrip().rpartition("\n")[2]
        if (
            writer.task.is_late()
            or lane.probability <= least_probability
            or candidate.sure_tokens(greedy.vocabulary) < len(candidate.ids)
            or repeats_next_line(last_line, gap.around.below)
        ):
            break
        is_line_ended = lane.is_finished or not lane.written.rpartition("\n")[2].strip()
        if is_line_ended and len(text := gap.fit(lane.written).text) > least_chars:
            longer.setdefault(text, lane)
    return longer
