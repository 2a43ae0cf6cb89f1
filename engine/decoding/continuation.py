"""Writing on from an answer on a blank line, where more lines lead better to the code below."""

from dataclasses import replace
from itertools import islice

from midspan.engine.decoding.branching import BRANCH, Evidence, Stages, ranked_by_suffix
from midspan.engine.decoding.chooser import Candidate
from midspan.engine.decoding.sequence import Sequence
from midspan.engine.decoding.writer import Writer
from midspan.engine.runner.steps import Steps
from midspan.engine.text.gap import Gap
from midspan.engine.text.lexing import balance, bare, lines_of, opens_block
from midspan.engine.text.repeats import repeats_next_line
from midspan.engine.text.surroundings import indent_width
from midspan.engine.text.syntax import DATA_LANGUAGES
from midspan.engine.text.trimming import EmptyBlock, RestOfLine

LONGER_ODDS = 0.2
"""The prior odds of an answer that goes on, against the one that does not."""
LATER_LINES_POWER = 0.3
"""The exponent on the added lines' probability. It is under 1, as many wordings would do."""
LEAST_LATER_PROBABILITY = 1e-3
STAGES = Stages((2, 20), 0.003)
LONGEST_CLAUSE_WORD = "implements"


def may_continue(gap: Gap) -> bool:
    is_blank = not (gap.around.head + gap.around.tail).strip()
    is_parsed = gap.has_grammar and gap.language not in DATA_LANGUAGES
    is_code = is_parsed and gap.outline.cursor_kind == "x"
    return is_blank and is_code and gap.max_lines > 1 and not any(gap.line_breaks)


def continued(
    writer: Writer, first: Sequence, lines: list[Sequence], reads_suffix: bool
) -> Steps[list[Candidate]]:
    """An answer with more lines, and then its first line alone, if it is better so.

    `first` is the greedy line, and `lines` are the ranked ones.
    """
    gap = writer.task.gap
    if not isinstance(gap.scope, RestOfLine):
        lines = lines[:1]  # In a block, only the winner was written on.
    fitted = ((gap.fit(line.written).text, line) for line in lines if line.has_line)
    if not (by_text := {text: line for text, line in fitted if text}):
        return []
    [text, *_] = gap.soundest(list(by_text))
    start, start_text, prior = by_text[text], text, 1.0
    greedy_text = gap.fit(first.written).text
    if greedy_text in by_text and greedy_text != text and opens_block(greedy_text, gap.language):
        # The suffix cannot follow a header, so that is judged again once it has a body.
        prior = start.probability / start.ranking_factor / (first.probability or 1.0)
        start, start_text = first, greedy_text
    wider = widened(gap, start_text)
    answers = yield from longer_answers(writer, wider, start, len(start_text))
    if not answers:
        return []
    # A model that has read the suffix ends its answer where that may follow.
    longer: Sequence | None = [*answers.values()][-1]
    if gap.outline.lines_below and not reads_suffix:
        if writer.task.is_late:
            return []
        if text == start_text and has_added_closers(text, start):
            prior = 0.0  # An empty block cannot compete with one that is filled.
        rivals = {text: Evidence(prior, end_share=1.0)}
        for longer_text, one in answers.items():
            added = (one.probability / start.probability) ** LATER_LINES_POWER
            rivals[longer_text] = Evidence(LONGER_ODDS * added, end_share=1.0)
        odds = yield from ranked_by_suffix(writer, rivals, STAGES)
        longer = answers.get([*rivals][odds.index(max(odds))])
    if longer is None:
        return []
    prompt, source = writer.greedy.prompt, "" if longer.starts_with(first) else BRANCH
    whole = replace(prompt.candidate(longer, source), is_finished=True, gap=wider)
    return [whole, prompt.candidate(start, source)]


def longer_answers(
    writer: Writer, gap: Gap, start: Sequence, least_chars: int
) -> Steps[dict[str, Sequence]]:
    """Writes lines until the model is unsure, leaves `gap`, or repeats the line below."""
    greedy, longer = replace(writer.greedy, gap=gap), dict[str, Sequence]()
    writer = replace(writer, greedy=greedy, task=replace(writer.task, gap=gap))
    sequence = replace(start, is_finished=greedy.is_finished(start.path, start.written))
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


def widened(gap: Gap, answer: str) -> Gap:
    """A gap for lines that stay in the cursor's definition or, outside any, in one statement.

    `answer` is the line that was written for `gap`, and shows how deep that line lies.
    """
    wider, indent = replace(gap), indent_width(gap.around.head + answer)
    if (definition := gap.outline.definition()) and definition.indent < indent:
        below = next((line.indent for line in gap.outline.lines_below), 0)
        # A line further out than both the cursor's and the next could not lead to the next.
        least_indent = max(definition.indent + 1, min(below, indent))
        wider.scope = wider.block(EmptyBlock, least_indent - 1, is_closed_below=True)
    else:
        wider.scope = wider.block(OneStatement, indent, is_closed_below=True)
    return wider


class OneStatement(EmptyBlock):
    """The scope of one statement, with its decorators, clauses and closer."""

    def _where_block_ends(self, text: str) -> int | None:
        code = bare(text, self.language)
        for line in islice(lines_of(code, self.language), 1, None):
            is_closer = line.code[0] in ")]}"
            is_inside = line.indent > self.header_indent and not is_closer
            if is_inside or balance(code[: line.offset]).awaited:
                continue
            if is_closer or line.indent < self.header_indent:
                return line.offset - 1
            if "\n" not in code[line.offset :] and len(line.code) <= len(LONGEST_CLAUSE_WORD):
                return None
            if line.starts_statement and not line.previous.startswith("@"):
                return line.offset - 1
        return None
