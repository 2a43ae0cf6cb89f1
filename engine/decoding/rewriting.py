"""The next edit: the first rewrite that is likely enough, or else lines that the model writes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from midspan.core.completion import Completion, Request, Trigger
from midspan.core.edits.question import Proposal, Rewrite, Site
from midspan.core.edits.sweep_prompt import (
    FILE_SEPARATOR,
    MAX_ADDED_TOKENS,
    is_whole,
    sweep_files,
    written_lines,
)
from midspan.core.edits.words import shared_length
from midspan.core.languages import comment_in
from midspan.engine.decoding.chooser import Candidate
from midspan.engine.decoding.prompts import MAX_PATH_TOKENS
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.runner.causal_runner import ANY_RANK, CausalRunner, Query, Tokens
from midspan.engine.runner.steps import Meter, Steps
from midspan.engine.text.surroundings import plain
from midspan.engine.text.syntax import CountErrors, adds_an_error

NO_EDIT = "no edit seems to follow from the last ones"
EAGERNESS, MIN_CONFIDENCE = (0.0, 0.5, 1.0), (0.8, 0.3, 0.1)
MAX_GAIN_NATS = 10.0
SHOWN_EDITS, SHOWN_LINES_ABOVE = 2, 2
MAX_CONTEXT_TOKENS = MAX_LINE_TOKENS = 96
MAX_MATCH_TOKENS = 12
WEIGHTS = (-0.48, 0.84, 0.18)
"""A logistic regression on `opinions`, which engine/training/edit_weights.py fits."""


@dataclass(frozen=True)
class EditModel:
    """Any causal model will do, since it reads the lines as plain code after the last edits."""

    runner: CausalRunner
    vocabulary: Vocabulary
    start: Tokens = ()

    def gains(
        self, meter: Meter, request: Request, site: Site, rewrites: Sequence[str]
    ) -> Steps[list[float]]:
        """How much likelier each of `rewrites` is than the site's line, in nats."""
        assert request.next_edit
        edited = [line for edit in request.next_edit.history[-SHOWN_EDITS:] for line in edit.new]
        context = self._encode([*edited, *site.above[-SHOWN_LINES_ABOVE:]])[-MAX_CONTEXT_TOKENS:]
        # The old line and its rewrites are one tree, which takes one pass.
        lines = [self._encode([one])[:MAX_LINE_TOKENS] for one in (site.line, *rewrites)]
        shared = min(shared_length(lines[0], new) for new in lines[1:])
        paths = [[line[: at + 1] for at in range(shared, len(line))] for line in lines]
        asked = list(dict.fromkeys(path for line in paths for path in line))
        # The context goes in the queries' paths, so it is evicted before any prompt is.
        queries = [Query(context + path[:-1], ANY_RANK, 0, path[-1]) for path in asked]
        header = self._header(request)
        predictions = yield from self.runner.predict(meter, header, queries, request.cache_salt)
        logprobs = {path: one.target_logprob for path, one in zip(asked, predictions, strict=True)}
        stays, *totals = (sum(logprobs[path] for path in line) for line in paths)
        return [total - stays for total in totals]

    def write(self, meter: Meter, request: Request) -> Steps[Candidate]:
        """Greedy decoding of the site's lines. Most of them stay, so the old text is the draft.

        Drafts decide how many passes it takes, and never what is written.
        """
        assert request.next_edit
        question, runner, vocabulary = request.next_edit, self.runner, self.vocabulary
        marker = vocabulary.special_ids.get(FILE_SEPARATOR)
        separator = vocabulary.encode(FILE_SEPARATOR) if marker is None else [marker]
        files = [separator + vocabulary.encode(one) for one in sweep_files(question, request.path)]
        prompt = (*self.start, *(token for file in files for token in file))
        max_tokens = len(files[-2]) + MAX_ADDED_TOKENS
        written: Tokens = ()
        answer = Candidate((), (), is_finished=False)
        has_room = len(prompt) + max_tokens + runner.chunk_rows <= runner.backend.slots
        while has_room and len(written) < max_tokens and not answer.is_finished:
            draft = looked_up(prompt + written, runner.chunk_rows, is_first=not written)
            queries = [Query(draft[:length]) for length in range(len(draft) + 1)]
            predictions = yield from runner.predict(
                meter, prompt + written, queries, request.cache_salt
            )
            for drafted, (tokens, logprobs, *_) in zip((*draft, None), predictions, strict=True):
                written += (tokens[0],)
                pieces = (*answer.pieces, vocabulary.pieces[tokens[0]])
                text = b"".join(pieces).decode(errors="replace")
                ends = not pieces[-1] or is_whole(question, text)  # A control token has no text.
                answer = Candidate(pieces, (*answer.probabilities, math.exp(logprobs[0])), ends)
                if tokens[0] != drafted or ends:
                    break
        return answer

    def _header(self, request: Request) -> Tokens:
        name = request.path.rpartition("/")[2].encode(errors="replace").decode() or "untitled"
        tokens = self.vocabulary.encode(comment_in(request.language, name))
        return (*self.start, *tokens[:MAX_PATH_TOKENS])

    def _encode(self, lines: Sequence[str]) -> Tokens:
        text = "".join(f"\n{line.rstrip()}" for line in lines)
        return tuple(self.vocabulary.encode(plain(text.encode(errors="replace").decode())))


@dataclass(frozen=True)
class Rewriter:
    count_errors: CountErrors
    model: EditModel | None = None
    """Without one, proposals keep the odds that the rules of `core/edits` gave them."""

    def __call__(self, request: Request, meter: Meter) -> Steps[Completion]:
        assert request.next_edit
        if request.next_edit.original and self.model:
            return written_rewrite(request, (yield from self.model.write(meter, request)))
        least = min_confidence(request)
        for index, site in enumerate(request.next_edit.sites):
            odds = {proposal.lines: proposal.log_odds for proposal in site.proposals}
            for proposal, features in (yield from self.opinions(request, site, meter)).items():
                odds[proposal.lines] = float(np.dot(WEIGHTS, features))
            for lines in sorted(odds, key=odds.__getitem__, reverse=True):
                if (confidence := (1 + math.tanh(odds[lines] / 2)) / 2) < least:
                    break
                if not adds_an_error(site, lines, request.language, self.count_errors):
                    return Completion("", confidence=confidence, rewrite=Rewrite(index, lines))
        return Completion("", NO_EDIT)

    def opinions(
        self, request: Request, site: Site, meter: Meter
    ) -> Steps[dict[Proposal, tuple[float, float, float]]]:
        """For each doubtful proposal: a constant, the rules' log odds, and the model's gain."""
        doubtful = [one for one in site.proposals if one.is_doubtful and len(one.lines) == 1]
        if not (self.model and doubtful):
            return {}
        rewrites = [one.lines[0] for one in doubtful]
        gains = yield from self.model.gains(meter, request, site, rewrites)
        clipped = np.clip(gains, -MAX_GAIN_NATS, MAX_GAIN_NATS).tolist()
        return {one: (1, one.log_odds, gain) for one, gain in zip(doubtful, clipped, strict=True)}


def looked_up(tokens: Tokens, max_tokens: int, is_first: bool) -> Tokens:
    """What followed the longest end of `tokens` when it last occurred. A short match drafts little.

    The prompt ends with the file's name, as does the line above the old text.
    """
    text = "".join(map(chr, tokens))
    for length in range(min(MAX_MATCH_TOKENS, len(tokens) - 1), 0, -1):
        if (start := text.rfind(text[-length:], 0, -1)) >= 0:
            count = max_tokens if is_first else min(max_tokens, 2**length)
            return tokens[start + length :][:count]
    return ()


def min_confidence(request: Request) -> float:
    eagerness = 1.0 if request.trigger is Trigger.INVOKED else request.eagerness
    return float(np.interp(eagerness, EAGERNESS, MIN_CONFIDENCE))


def written_rewrite(request: Request, written: Candidate) -> Completion:
    """Its confidence is that of the least likely token in a changed line, and is not calibrated."""
    assert request.next_edit
    old, lines = request.next_edit.sites[0].old, written_lines(written.text)
    changed = {row for row, line in enumerate(lines[: len(old)], start=1) if line not in old}
    rows = accumulate((piece.count(b"\n") for piece in written.pieces), initial=0)
    tokens = zip(rows, written.probabilities, strict=False)
    confidence = min((probability for row, probability in tokens if row in changed), default=1.0)
    if not written.is_finished or confidence < min_confidence(request):
        return Completion("", NO_EDIT)
    return Completion("", confidence=confidence, rewrite=Rewrite(0, lines))
