"""Does a line read better rewritten? The old line and its rewrites are one tree, in one pass.

Any causal model can say, since it reads them as plain code, after the lines that were just edited.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from midspan.core.completion import Request
from midspan.core.edits.question import Site
from midspan.core.edits.words import shared_length
from midspan.core.languages import comment_in
from midspan.engine.decoding.prompts import MAX_PATH_TOKENS
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.runner.causal_runner import ANY_RANK, CausalRunner, Query, Tokens
from midspan.engine.runner.steps import Meter, Steps
from midspan.engine.text.surroundings import plain

SHOWN_EDITS, SHOWN_LINES_ABOVE = 2, 2
MAX_CONTEXT_TOKENS = MAX_LINE_TOKENS = 96


@dataclass(frozen=True)
class LineChecker:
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
        old, *news = lines = [
            self._encode([one])[:MAX_LINE_TOKENS] for one in (site.line, *rewrites)
        ]
        shared = min(shared_length(old, new) for new in news)
        paths = [[line[: at + 1] for at in range(shared, len(line))] for line in lines]
        asked = list(dict.fromkeys(path for line in paths for path in line))
        # The context goes in the queries' paths, so it is evicted before any prompt is.
        queries = [Query(context + path[:-1], ANY_RANK, 0, path[-1]) for path in asked]
        header = self._header(request)
        predictions = yield from self.runner.predict(meter, header, queries, request.cache_salt)
        logprobs = {path: one.target_logprob for path, one in zip(asked, predictions, strict=True)}
        stays, *totals = (sum(logprobs[path] for path in line) for line in paths)
        return [total - stays for total in totals]

    def _header(self, request: Request) -> Tokens:
        name = request.path.rpartition("/")[2].encode(errors="replace").decode() or "untitled"
        tokens = self.vocabulary.encode(comment_in(request.language, name))
        return (*self.start, *tokens[:MAX_PATH_TOKENS])

    def _encode(self, lines: Sequence[str]) -> Tokens:
        text = "".join(f"\n{line.rstrip()}" for line in lines)
        return tuple(self.vocabulary.encode(plain(text.encode(errors="replace").decode())))
