"""A user's own server as the engine. It only writes: midspan fits the text, or holds it back."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import Event

from midspan.core.completion import Completion, Cost, Request, Trigger
from midspan.core.credentials import scanner
from midspan.core.edits.sweep_prompt import FILE_SEPARATOR, MAX_ADDED_TOKENS, is_whole, sweep_files
from midspan.engine.decoding.chooser import Candidate, Chooser, holds_back
from midspan.engine.decoding.rewriting import Rewriter, written_rewrite
from midspan.engine.runner.steps import Meter, run_alone
from midspan.engine.text.gap import gap_for
from midspan.engine.text.syntax import count_errors
from midspan.engine.text.trimming import EmptyBlock
from midspan.serve.dialects import Chunk, Params, cut_to_window
from midspan.serve.outgoing import HOLDS_CREDENTIAL, scrubbed
from midspan.serve.upstream import Upstream

SCANNED_MARGIN_CHARS = 4000
"""Beyond the text that is sent, so that a credential on its edge is seen whole."""
NO_SUFFIX = (
    "Code is sent to {}, whose model reads none after the cursor: it cannot fill in the middle, "
    "or the server is of another kind than the settings say"
)


class OwnEngine:
    """A `Remote`."""

    is_connected = True
    """Each request connects anew if it must, and says so if it cannot."""

    def __init__(self, upstream: Upstream, line_tokens: int = 0) -> None:
        """An arm of the arena gives `line_tokens`, and gets one line of that many at most."""
        self._upstream, self._line_tokens = upstream, line_tokens
        scanner()  # Its rules are slow to load, and no key should wait for them.

    @property
    def description(self) -> str:
        return f"{self._upstream.model or 'your server'}. Code is sent to {self._upstream.host}"

    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        if request.trigger is Trigger.PREPARE:
            return Completion("", "a server needs no preparing")
        if request.next_edit:
            return self._next_edit(request, cancel)
        request = replace(request, max_lines=1) if self._line_tokens else request
        began, gap = time.monotonic(), gap_for(request, count_errors)
        chooser = Chooser(request, gap)
        if holds_back(request) and gap.is_in_comment:  # No calibration says when prose is likely.
            return Completion("", "the cursor is in a comment")

        def is_enough(written: Chunk) -> bool:
            candidate = candidate_of(written, gap.scope.is_whole)
            return candidate.is_finished or chooser.has_enough([candidate])

        around, stop = gap.around, () if isinstance(gap.scope, EmptyBlock) else ("\n",)
        # The gap's window moves with each key, but the server's cache needs a steady start.
        is_as_asked = request.prefix.endswith(around.head)
        prefix = request.prefix if is_as_asked else around.above + around.head
        asked = replace(request, prefix=prefix, suffix=around.tail + around.below)
        if not (sent := scrubbed(cut_to_window(asked, SCANNED_MARGIN_CHARS))):
            return Completion("", HOLDS_CREDENTIAL)
        params = Params(self._line_tokens or gap.scope.max_tokens, stop)
        written = self._upstream.write(sent, params, is_enough, cancel)
        if written is None:
            return Completion("", "the request was cancelled")
        cost = Cost(tokens=len(written.tokens), elapsed_ms=1000 * (time.monotonic() - began))
        notice = "" if self._upstream.reads_suffix else NO_SUFFIX.format(self._upstream.host)
        completion = replace(
            chooser.choose([candidate_of(written, gap.scope.is_whole)]), cost=cost, notice=notice
        )
        return completion if written.tokens else replace(completion, confidence=0.0, stops=())

    def _next_edit(self, request: Request, cancel: Event | None) -> Completion:
        """The rules' proposals are weighed here. Only lines that are to be written are sent."""
        question = request.next_edit
        assert question
        if not (question.original and self._upstream.continues_text):
            return run_alone(Rewriter(count_errors)(request, Meter()))
        if not scrubbed(request):
            return Completion("", HOLDS_CREDENTIAL)
        files = tuple(sweep_files(question, request.path))
        # A token has a character at least, so this leaves room for the old lines.
        max_tokens = len(files[-2]) + MAX_ADDED_TOKENS
        params = Params(max_tokens, (FILE_SEPARATOR,), reads_suffix=False, files=files)
        has_ended = partial(is_whole, question)
        written = self._upstream.write(request, params, lambda one: has_ended(one.text), cancel)
        if written is None:
            return Completion("", "the request was cancelled")
        return written_rewrite(request, candidate_of(written, has_ended))

    def close(self) -> None:
        self._upstream.close()


def candidate_of(written: Chunk, has_ended: Callable[[str], bool]) -> Candidate:
    """Text that comes without probabilities counts as certain, so its longest sound start shows."""
    is_finished = written.finish == "stop" or has_ended(written.text)
    left, pieces, probabilities = written.text.encode(), [], []
    # The tokens may run on into a stop word or a control token, which the text leaves out.
    for piece, probability, _ in written.tokens:
        if left:
            pieces.append(left[: len(piece)])
            probabilities.append(probability)
            left = left[len(piece) :]
    if left:
        pieces, probabilities = [*pieces, left], [*probabilities, 1.0]
    return Candidate(tuple(pieces), tuple(probabilities), is_finished)
