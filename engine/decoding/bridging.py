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
    longer = yield from longer_answers(writer, start, len(answer))
    if not writer.task.gap.outline.lines_below:
        return next(reversed(longer.values()), None)
    if not longer or writer.task.is_late():
        return None
    # An empty block is no answer beside a full one.
    priors = {answer: 0.0 if has_added_closers(answer, start) else 1.0}
    for text, lane in longer.items():
        priors[text] = LONGER_ODDS * (lane.probability / start.probability) ** LATER_LINES_POWER
    odds = yield from rank([*priors], [Evidence(prior, 1.0) for prior in priors.values()], SCORING)
    return longer.get([*priors][odds.index(max(odds))])


def longer_answers(writer: Writer, start: Lane, least_chars: int) -> Steps[dict[str, Lane]]:
    """Line by line, until the model is unsure, leaves the stretch or writes the line below."""
    greedy, gap, longer = writer.greedy, writer.task.gap, dict[str, Lane]()
    lane = greedy.in_scope(start)
    while not greedy.is_over(lane):
        lane = yield from writer.write_line(lane)
        candidate, last_line = greedy.candidate(lane), lane.written.rstrip().rpartition("\n")[2]
        if (
            writer.task.is_late()
            or lane.probability <= LEAST_LATER_PROBABILITY * start.probability
            or candidate.sure_tokens(greedy.vocabulary) < len(candidate.ids)
            or repeats_next_line(last_line, gap.around.below)
        ):
            break
        is_line_ended = lane.is_finished or not lane.written.rpartition("\n")[2].strip()
        text = gap.fit(lane.written).text if is_line_ended else ""
        if len(text) > least_chars and (
            text not in longer or has_added_closers(text, longer[text])
        ):
            longer[text] = lane
    return longer


def has_added_closers(fitted: str, lane: Lane) -> bool:
    """Whether fitting had to close what the lane left open."""
    return fitted.count("\n") > lane.written.strip().count("\n")
