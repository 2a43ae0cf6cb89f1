"""Which token comes next: the one rule that makes the answer.

It depends on the model's predictions for the tokens that are already there, and on nothing else.
Drafts only decide which predictions a pass brings, so they can never change the text.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from midspan.engine.decoding.candidate import Candidate
from midspan.engine.decoding.fill_format import plain
from midspan.engine.decoding.foresight import Place, foreseen
from midspan.engine.decoding.healing import first_rewritten, possible_cuts
from midspan.engine.decoding.lean import Lean, Option, raised
from midspan.engine.decoding.signs import Signs
from midspan.engine.models.vocabulary import LINE_BREAK, STOP, Vocabulary
from midspan.engine.runner.causal_runner import ANY_RANK, Prediction, Query, Tokens
from midspan.engine.text.clues import Clues
from midspan.engine.text.gap import Gap
from midspan.engine.text.lexing import PROSE, bare
from midspan.engine.text.lookup import MIN_MATCH_CHARS, look_up
from midspan.engine.text.precedents import Precedents

Known = Mapping[Tokens, Prediction]


@dataclass(frozen=True)
class Lane:
    """One answer being written. Paths go on from `Greedy.prompt`, so they start with typed text."""

    path: Tokens = ()
    probabilities: tuple[float, ...] = ()
    """Of the path's last tokens, which the model chose. None yet, before token healing."""
    written: str = ""
    """From the cursor on."""
    is_finished: bool = False
    expected: Tokens = ()
    """The path to the end of the line, by the best lookup."""
    matched_chars: int = 0
    is_in_prompt: bool = False
    """Whether the model has read the lookup's text, and so needs no leaning towards it."""

    @property
    def probability(self) -> float:
        return math.prod(self.probabilities)

    @property
    def has_line(self) -> bool:
        return self.is_finished or "\n" in self.written


class Greedy:
    """For one request. With `samples`, the back end's order is a draw, and is followed."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        prompt: Tokens,
        gap: Gap,
        lean: Lean | None,
        samples: bool,
        precedents: Precedents | None = None,
    ) -> None:
        """`precedents` take the place of the lookup."""
        self._precedents = precedents
        self._signs: dict[tuple[Tokens, bool], Signs] = {}
        self.vocabulary, self.gap, self._lean, self.samples = vocabulary, gap, lean, samples
        first = first_rewritten(vocabulary, prompt)
        self.prompt, self.typed = prompt[:first], prompt[first:]
        foresees = lean and lean.foresees and not gap.is_in_comment and gap.language not in PROSE
        self.clues = Clues(gap.outline, gap.around.tail) if foresees else None
        self._prompt_text = b"".join(map(vocabulary.pieces.__getitem__, prompt)).decode(
            errors="ignore"
        )
        self._typed_bytes = vocabulary.spell(self.typed)
        self._cuts = {cut.start - first: cut.ranks for cut in possible_cuts(vocabulary, prompt)}

    def first_lane(self) -> Lane:
        return self._looked_up(Lane(self.typed[: max(self._cuts)]))

    def queries(self, lane: Lane) -> list[Query]:
        """All that `options` needs. Token healing asks at each place where a token may be cut."""
        lengths = [len(lane.path)] if lane.probabilities else range(len(lane.path) + 1)
        return [self.query(lane.path[:length]) for length in lengths]

    def query(self, path: Tokens) -> Query:
        """Its target is the typed token that follows."""
        if self._is_before_last_cut(path):
            return Query(path, self._cuts.get(len(path), range(0)), 0, self.typed[len(path)])
        if len(path) < len(self.typed) and path == self.typed[: len(path)]:
            return Query(path, self._cuts.get(len(path), range(0)))
        needs_code = not (self.gap.around.head + self.written(path)).strip()
        return Query(path, ANY_RANK, (LINE_BREAK | STOP) * needs_code)

    def options(self, lane: Lane, known: Known) -> list[Option]:
        """The ways to go on by one token, the chosen one first. None until a pass has asked."""
        if lane.path not in known:
            return []
        options = self.leaning_options(lane, known)
        if self.clues and not lane.has_line:
            options = foreseen(options, self.clues, self.place(lane))
        if not (self.samples and lane.probabilities):
            options.sort(reverse=True)
        if self.gap.around.head.strip() or lane.written.strip() or self.gap.is_in_comment:
            return options
        return [option for option in options if self._starts_code(option.path)] or options

    def leaning_options(self, lane: Lane, known: Known) -> list[Option]:
        options = self.model_options(lane, known)
        if options and (signs := self.signs(lane)):
            return signs.weighed(options, partial(self.added, lane))
        if not self._lean or lane.is_in_prompt or not (key := self._expected(lane)):
            return options
        expected = {one.path for one in options if self.added(lane, one.path)[0] == key}
        return raised(options, expected, self._lean.lookup_factor(lane.matched_chars))

    def place(self, lane: Lane) -> Place:
        return Place(
            self.gap.around.head + lane.written,
            partial(self.added, lane),
            partial(self.next_path, lane),
            self._expected(lane),
            lane.matched_chars,
            lane.is_in_prompt,
            self._precedents is not None,
        )

    def model_options(self, lane: Lane, known: Known) -> list[Option]:
        if lane.probabilities:
            return self._with_one_line_end(list(self._after(lane.path, known, 1.0)))
        return self._healed(lane, known)

    def extended(self, lane: Lane, option: Option) -> Lane:
        path, probabilities = option.path, (*lane.probabilities, option.probability)
        written = self.written(path)
        longer = Lane(path, probabilities, written, self._is_finished(path, written))
        if longer.is_finished:
            return longer
        if len(lane.expected) > len(path) and lane.expected[: len(path)] == path:
            more_chars = len("".join(written[len(lane.written) :].split()))
            return replace(
                longer,
                is_in_prompt=lane.is_in_prompt,
                expected=lane.expected,
                matched_chars=lane.matched_chars + more_chars,
            )
        return self._looked_up(longer)

    def in_scope(self, lane: Lane) -> Lane:
        """A lane that was written for a narrower gap."""
        return replace(lane, is_finished=self._is_finished(lane.path, lane.written))

    def signs(self, lane: Lane) -> Signs | None:
        key = lane.path, bool(lane.probabilities)
        if self._precedents and key not in self._signs:
            self._signs[key] = Signs(self._precedents, lane.written, partial(self.next_path, lane))
        return self._signs.get(key)

    def is_over(self, lane: Lane) -> bool:
        return lane.is_finished or len(lane.probabilities) >= self.gap.scope.max_tokens

    def ends_line(self, token: int) -> bool:
        return self.vocabulary.pieces[token][:1] in b"\r\n"

    def written(self, path: Tokens) -> str:
        return self.vocabulary.spell(path)[len(self._typed_bytes) :].decode(errors="ignore")

    def first_line(self, lane: Lane) -> str:
        return (self.gap.around.head + lane.written).partition("\n")[0].strip()

    def path_through(self, lane: Lane, text: str) -> Tokens:
        """The lane's path and then `text`, in the tokens that the model would use for it."""
        encode, pieces = self.vocabulary.encode_draft, self.vocabulary.pieces
        if not lane.probabilities:
            return encode(self._typed_bytes.decode(errors="ignore") + text)
        if self._precedents and lane.written.endswith(("\n ", "  ")) and not text[:1].isspace():
            text = f" {text}"  # The indentation's last space goes with the word after it.
        last, *rest = encode(pieces[lane.path[-1]].decode(errors="ignore") + text) or (-1,)
        return (*lane.path, *(rest if last == lane.path[-1] else encode(text)))

    def candidate(self, lane: Lane, source: str = "") -> Candidate:
        start = len(lane.path) - len(lane.probabilities)
        typed_bytes = len(self.vocabulary.spell(self.typed[start:]))
        return Candidate(
            lane.path[start:], lane.probabilities, typed_bytes, lane.is_finished, source
        )

    def next_path(self, lane: Lane, text: str) -> Tokens:
        """The option that `text` would start with. Empty if it needs the typed text cut anew."""
        return self._next_along(lane, self.path_through(lane, text))

    def _is_finished(self, path: Tokens, written: str) -> bool:
        return not self.vocabulary.pieces[path[-1]] or self.gap.scope.is_whole(written)

    def _expected(self, lane: Lane) -> Tokens:
        return self._next_along(lane, lane.expected) if lane.expected else ()

    def _next_along(self, lane: Lane, path: Tokens) -> Tokens:
        length = len(lane.path) + 1
        if not lane.probabilities:
            fitting = (cut for cut in self._cuts if path[:cut] == self.typed[:cut])
            cuts = [cut for cut in fitting if self._covers_typed(path[: cut + 1])]
            length = min(cuts) + 1 if cuts else len(path) + 1
        if len(path) < length:
            return ()
        *before, token = path[:length]
        return (*before, self.vocabulary.newline_id if self.ends_line(token) else token)

    def added(self, lane: Lane, path: Tokens) -> tuple[Tokens, str]:
        """An option as `next_path` would give it, and its new text."""
        text = self.written(path)[len(lane.written) :]
        if self.ends_line(path[-1]):
            return (*path[:-1], self.vocabulary.newline_id), text or "\n"
        return path, text

    def _covers_typed(self, path: Tokens) -> bool:
        return self.vocabulary.spell(path).startswith(self._typed_bytes)

    def _after(self, path: Tokens, known: Known, prior: float) -> Iterator[Option]:
        prediction = known[path]
        for token, logprob in zip(prediction.tokens, prediction.logprobs, strict=True):
            if logprob > -math.inf:
                yield Option(prior * math.exp(logprob), (*path, token))

    def _is_before_last_cut(self, path: Tokens) -> bool:
        return len(path) < max(self._cuts) and path == self.typed[: len(path)]

    def _healed(self, lane: Lane, known: Known) -> list[Option]:
        """From every cut, the tokens that cover what was typed, given that it was typed."""
        options: list[Option] = []
        logprior, total = 0.0, 0.0
        first_cut = min(self._cuts)
        for length in range(first_cut, len(lane.path) + 1):
            path = lane.path[:length]
            # Each cut has a sample of its own, and the likeliest of those goes on.
            options += list(self._after(path, known, math.exp(logprior)))[
                : 1 if self.samples else None
            ]
            total += math.exp(logprior + known[path].allowed_logprob)
            logprior += known[path].target_logprob
        total = max(total, math.ulp(0)) if self.typed else 1.0
        return [Option(min(1.0, option.probability / total), option.path) for option in options]

    def _with_one_line_end(self, options: list[Option]) -> list[Option]:
        """Many tokens end a line. Apart, they would each lose to a less likely way to go on."""
        ends = [option for option in options if self.ends_line(option.path[-1])]
        if len(ends) < 2:
            return options
        merged = Option(sum(end.probability for end in ends), ends[0].path)
        return [merged if one is ends[0] else one for one in options if one not in ends[1:]]

    def _starts_code(self, path: Tokens) -> bool:
        """On a line of its own, a blank or a comment is likely, and never what was asked for."""
        written = self.written(path)
        return "\n" not in written and (
            not written.strip() or bool(bare(written, self.gap.language).strip())
        )

    def _looked_up(self, lane: Lane) -> Lane:
        if self._precedents:
            return lane
        line = (self.gap.around.head + lane.written).rpartition("\n")[2].lstrip()
        for matched_chars, text in look_up(self.gap.around, lane.written):
            if text.strip() or line:
                return replace(
                    lane,
                    expected=self.path_through(lane, text if line else plain(text)),
                    matched_chars=matched_chars,
                    is_in_prompt=line[-MIN_MATCH_CHARS:] + text.rstrip() in self._prompt_text,
                )
        return lane
