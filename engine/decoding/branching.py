"""Writing other first lines from the tokens that were nearly chosen, and ranking them all.

A line ranks by how likely the suffix's first tokens are after it. The first few tokens rule most
lines out, so the suffix is scored in stages, after ever fewer lines.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from midspan.engine.decoding.chooser import holds_back
from midspan.engine.decoding.sequence import BranchPoint, HealedPrompt, Sequence
from midspan.engine.decoding.writer import Writer
from midspan.engine.runner.causal_runner import Query
from midspan.engine.runner.steps import Steps
from midspan.engine.text.surroundings import plain
from midspan.engine.text.trimming import RestOfLine

BRANCH = "branch"
"""The source of any line other than the greedy one."""
MAX_CHARS_PER_TOKEN = 16
START_FACTOR = 2
"""A rival starts only at this multiple of the least probability, which later tokens lower."""
CAUTION_FACTOR = 4
"""Raises the least probability as eagerness falls, since unlikely lines are then not shown."""
SUFFIX_POWER = 0.6
"""The exponent on the suffix's likelihood, against 1 on the line's own."""
UNKNOWN_END_SHARE = 0.25
"""The prior probability that a code block ends after one line, where the syntax allows that."""


class Evidence(NamedTuple):
    """What is known of one line."""

    probability: float
    end_share: float
    """The probability that the suffix comes right after the line, with no others between."""
    suffix_logprob: float = 0.0
    """The logprob of the suffix's first tokens, placed directly after this line."""


class Stages(NamedTuple):
    tokens: tuple[int, ...] = ()
    """How many of the suffix's tokens have been scored by the end of each stage."""
    least_odds: float = 0.0
    """Against the best line, for a line to go on to the next stage."""


def odds_of(lines: list[Evidence]) -> list[float]:
    """Each line's score. The suffix re-weighs only its `end_share` of the probability."""
    best = max(line.suffix_logprob for line in lines)
    ending = [line.probability * line.end_share for line in lines]
    fits = [math.exp(SUFFIX_POWER * (line.suffix_logprob - best)) for line in lines]
    scale = sum(ending) / (sum(map(mul, ending, fits)) or 1.0)
    return [
        ends * fit * scale + line.probability - ends
        for line, ends, fit in zip(lines, ending, fits, strict=True)
    ]


def ranked_by_suffix(
    writer: Writer, lines: dict[str, Evidence], stages: Stages
) -> Steps[list[float]]:
    """The odds of each fitted text in `lines`, once the suffix is scored after it."""
    evidence = list(lines.values())
    if stages.tokens:
        prompt, around, max_tokens = writer.greedy.prompt, writer.task.gap.around, stages.tokens[-1]
        suffix = around.tail + plain(around.below[: MAX_CHARS_PER_TOKEN * max_tokens])
        tokens = prompt.vocabulary.encode(suffix.rstrip())[:max_tokens]
        suffix = prompt.vocabulary.spell(tokens).decode(errors="ignore").rstrip() or "\n"
        queries = [suffix_queries(prompt, plain(text).strip("\n"), suffix) for text in lines]
        evidence = yield from scored(writer, evidence, queries, stages)
    return odds_of(evidence)


def suffix_queries(prompt: HealedPrompt, text: str, suffix: str) -> list[Query]:
    """One for each token of `suffix`, as it is tokenised after `text`."""
    vocabulary, line = prompt.vocabulary, prompt.typed_text + text
    path = tuple(vocabulary.encode(line + suffix))
    offsets = list(accumulate((len(vocabulary.pieces[token]) for token in path), initial=0))
    first = bisect_left(offsets, len(line.encode()))
    return [Query(path[:length], target=path[length]) for length in range(first, len(path))]


def scored(
    writer: Writer, lines: list[Evidence], queries: list[list[Query]], stages: Stages
) -> Steps[list[Evidence]]:
    """A line that has dropped out gets the worst score of the others, so it stays behind."""
    cached = writer.cached_predictions()
    logprobs = {q: found.target_logprob for own in queries for q in own if (found := cached(q))}
    running = [index for index, line in enumerate(lines) if line.end_share]
    for start, stop in pairwise([0, *stages.tokens[:-1], None]):
        if len(running) < 2:
            break
        wanted = [query for index in running for query in queries[index][start:stop]]
        later = [query for index in running for query in queries[index][start:]]
        are_rows_cheap = (len(later) - len(wanted)) * writer.runner.row_cost < 1
        if any(query not in logprobs for query in wanted):
            asked = [q for q in (later if are_rows_cheap else wanted) if q not in logprobs]
            predictions = yield from writer.predict(asked)
            logprobs |= {q: p.target_logprob for q, p in zip(asked, predictions, strict=True)}
        sums = {i: sum(map(logprobs.__getitem__, queries[i][start:stop])) for i in running}
        worst = min(sums.values())
        lines = [
            line._replace(suffix_logprob=line.suffix_logprob + sums.get(index, worst))
            for index, line in enumerate(lines)
        ]
        odds = odds_of(lines)
        running = [index for index in running if odds[index] >= stages.least_odds * max(odds)]
    return lines


def reranked(sequences: list[Sequence], odds: list[float]) -> list[Sequence]:
    """The best first. Together they keep their probability, and share it out by their `odds`.

    So a start that the winners have in common grows likelier, and a loser's start less likely.
    """
    scale = sum(one.probability for one in sequences) / (sum(odds) or 1.0)
    pairs = sorted(zip(sequences, odds, strict=True), key=lambda pair: -pair[1])
    gains = {one.path: scale * its_odds - one.probability for one, its_odds in pairs}

    def reweighed(one: Sequence) -> Sequence:
        starts, first_length = [1.0], len(one.path) - len(one.probabilities) + 1
        for length, probability in enumerate(accumulate(one.probabilities, mul), first_length):
            gained = sum(gain for path, gain in gains.items() if path[:length] == one.path[:length])
            starts.append(min(starts[-1], max(probability + gained, 1e-30)))
        probabilities = tuple(b / a for a, b in pairwise(starts))
        factor = starts[-1] / max(one.probability, 1e-30)
        return replace(one, probabilities=probabilities, ranking_factor=factor)

    return [reweighed(one) for one, _ in pairs]


class Effort(NamedTuple):
    """How hard to look for a better line than the first."""

    rivals: int = 0
    """How many lines are written in the same passes as the first, from its earliest near ties."""
    rival_odds: float = 1.0
    """A token starts a rival line if it is at least this likely, relative to the chosen one."""
    rounds: tuple[int, ...] = ()
    """In each later round, how many of the likeliest branch points are written out."""
    least_odds: float = 1.0
    """A line is dropped once its probability is below this fraction of the best whole line's."""
    stages: Stages = Stages()
    continues: bool = False
    """Whether an answer on a blank line may take further lines, to lead to the code below."""
    least_probability: float = 0.0
    """A rival is dropped below this too. So unlikely a line may win, but is hardly ever right."""


class Search(NamedTuple):
    automatic: Effort = Effort()
    invoked: Effort = Effort()


WITHOUT_SUFFIX = Search(
    Effort(3, 0.2, (), 0.1, Stages((3, 8), 0.35), least_probability=0.02),
    Effort(4, 0.1, (6, 4), 0.002, Stages((3, 8, 16, 32), 0.1), continues=True),
)
WITH_SUFFIX = Search(invoked=Effort(3, 0.2, (4,), 0.02, continues=True))
"""A model that has read the suffix has already weighed its lines by it."""


@dataclass(frozen=True)
class Branching:
    """Make one for each request."""

    writer: Writer
    effort: Effort
    _texts: dict[Sequence, str | None] = field(init=False, default_factory=dict)
    """The fitted text of each whole line, or None if that is not sound."""

    def first_lines(self) -> Steps[tuple[Sequence, list[Sequence]]]:
        """Returns the greedy line, and the usable lines best first (or else just that line)."""
        writer, effort = self.writer, self.effort
        first, *rivals = yield from self._with_close_rivals()
        contenders = self._contenders(first, rivals)
        is_cut_short = first in contenders and not self._is_done(first)
        if is_cut_short or (contenders == [first] and not effort.rounds):
            return first, [first]

        lines = self._by_text([one for one in contenders if one.has_line or one is first])
        started = self._close_points(first)
        points = [x for one in (first, *rivals) for x in one.branch_points if x not in started]
        for count in effort.rounds:
            least = self._least(lines)
            points.sort(key=lambda point: (-point.probability, point.option.path))
            chosen = [point for point in points[:count] if point.probability >= least]
            more = yield from self._written_out(chosen, least)
            points = points[len(chosen) :] + [point for one in more for point in one.branch_points]
            whole = [one for one in more if one.has_line and one.probability >= least]
            lines = self._by_text(whole) | lines
        if len(lines) < 2 or writer.task.is_late:
            return first, sorted(lines.values(), key=lambda one: -one.probability) or [first]
        evidence = {text: Evidence(x.probability, self._end_share(x)) for text, x in lines.items()}
        odds = yield from ranked_by_suffix(writer, evidence, effort.stages)
        return first, reranked(list(lines.values()), odds)

    def _with_close_rivals(self) -> Steps[list[Sequence]]:
        """The greedy line and then its rivals, each to its end or until it cannot win."""
        writer, prompt = self.writer, self.writer.greedy.prompt
        first, rivals = prompt.first_sequence(), list[Sequence]()
        growing = [first]
        while growing:
            longer = yield from writer.cycle(growing, max_line_breaks=0)
            grown = dict(zip(growing, longer, strict=True))
            first, *rivals = (grown.get(one, one) for one in (first, *rivals))
            for point in self._close_points(first)[len(rivals) :]:
                rivals.append(writer.greedy.extended(point.parent, point.option))
            growing = [one for one in self._contenders(first, rivals) if not self._is_done(one)]
            if writer.task.is_late:
                break
            if first in growing:
                # Ranking could at most give one line the probability of them all.
                [at_best, *_] = reranked([first, *rivals], [1.0] + [0.0] * len(rivals))
                if writer.task.chooser.has_enough([prompt.candidate(at_best)]):
                    break
        return [first, *rivals]

    def _contenders(self, first: Sequence, rivals: list[Sequence]) -> list[Sequence]:
        """The lines that may yet win. Probabilities only fall, so the others are out for good."""
        rivals = [one for one in rivals if one.probability >= self._least_probability]
        if not rivals:
            return [first]
        least = self._least(self._by_text([one for one in (first, *rivals) if one.has_line]))
        return [one for one in (first, *rivals) if one.probability >= least]

    def _least(self, lines: dict[str, Sequence]) -> float:
        return self.effort.least_odds * max((one.probability for one in lines.values()), default=0)

    @property
    def _least_probability(self) -> float:
        request = self.writer.task.request
        caution = 1 - request.eagerness if holds_back(request) else 0
        return self.effort.least_probability * (1 + CAUTION_FACTOR * caution)

    def _close_points(self, first: Sequence) -> list[BranchPoint]:
        least = START_FACTOR * self._least_probability
        close = (point for point in first.branch_points if point.odds >= self.effort.rival_odds)
        return [point for point in close if point.probability >= least][: self.effort.rivals]

    def _written_out(self, points: list[BranchPoint], least: float) -> Steps[list[Sequence]]:
        """From each point to its line's end, or to where its probability falls below `least`."""
        writer, stopped = self.writer, list[Sequence]()
        sequences = [writer.greedy.extended(point.parent, point.option) for point in points]
        while True:
            growing = [x for x in sequences if x.probability >= least and not self._is_done(x)]
            stopped += [one for one in sequences if one not in growing]
            if not growing or writer.task.is_late:
                return stopped
            sequences = yield from writer.cycle(growing, max_line_breaks=0)

    def _is_done(self, sequence: Sequence) -> bool:
        return self.writer.greedy.is_over(sequence, max_line_breaks=0)

    def _by_text(self, sequences: list[Sequence]) -> dict[str, Sequence]:
        """The likeliest for each sound text. The empty text means that the line needs no more."""
        gap, by_text = self.writer.task.gap, {}
        for sequence in sorted(sequences, key=lambda one: one.probability):
            if sequence not in self._texts:
                text = gap.fit(sequence.written.rstrip()).text
                is_whole = gap.around.head.strip() and not sequence.written.strip()
                self._texts[sequence] = text if is_whole or (text and gap.is_sound(text)) else None
            if (sound_text := self._texts[sequence]) is not None:
                by_text[sound_text] = sequence
        return by_text

    def _end_share(self, sequence: Sequence) -> float:
        scope = self.writer.task.gap.scope
        if isinstance(scope, RestOfLine):
            return 1.0
        return UNKNOWN_END_SHARE if scope.may_end(sequence.written) else 0.0
