"""Writing on from an answer on a blank line, where more lines lead better to the code below."""

from midspan.engine.decoding.branching import Evidence, Ranker, Stages
from midspan.engine.decoding.sequence import Sequence
from midspan.engine.decoding.writer import Writer
from midspan.engine.runner.steps import Steps
from midspan.engine.text.trimming import repeats_next_line

LONGER_ODDS = 0.2
"""Of an answer that goes on, against the one that does not, before any evidence."""
LATER_LINES_POWER = 0.3
"""The exponent on the added lines' probability. It is under 1, as many wordings would do."""
LEAST_LATER_PROBABILITY = 1e-3
STAGES = Stages((2, 20), 0.003)


def best_longer(
    ranker: Ranker, longer: dict[str, Sequence], start: Sequence, rival: str, rival_odds: float
) -> Steps[Sequence | None]:
    """The best of the `longer` answers from `start`, or None if the text `rival` is better.

    `rival_odds` are against `start`, before ranking.
    """
    lines = {rival: Evidence(rival_odds, end_share=1.0)}
    for longer_text, sequence in longer.items():
        prior = LONGER_ODDS * (sequence.probability / start.probability) ** LATER_LINES_POWER
        lines[longer_text] = Evidence(prior, end_share=1.0)
    odds = yield from ranker.odds(lines, STAGES)
    return longer.get([*lines][odds.index(max(odds))])


def longer_answers(writer: Writer, start: Sequence, least_chars: int) -> Steps[dict[str, Sequence]]:
    """Line by line, until the model is unsure, leaves the gap, or writes the line below."""
    greedy, gap, longer = writer.greedy, writer.task.gap, dict[str, Sequence]()
    sequence = greedy.reopened(start)
    while not greedy.is_over(sequence):
        sequence = yield from writer.write(sequence, sequence.written.count("\n"))
        written = sequence.written
        if (
            writer.task.is_late
            or sequence.probability <= LEAST_LATER_PROBABILITY * start.probability
            or greedy.prompt.candidate(sequence).before_unsure_line()
            or repeats_next_line(written.rstrip().rpartition("\n")[2], gap.around.below)
        ):
            break
        is_line_ended = sequence.is_finished or not written.rpartition("\n")[2].strip()
        text = gap.fit(written).text if is_line_ended else ""
        if len(text) > least_chars and (
            text not in longer or has_added_closers(text, longer[text])
        ):
            longer[text] = sequence
    return longer


def has_added_closers(fitted: str, sequence: Sequence) -> bool:
    """Whether fitting had to close what the sequence left open."""
    return fitted.count("\n") > sequence.written.strip().count("\n")
