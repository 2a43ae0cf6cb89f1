"""Makes an edit in a text and takes each offer, through the Python API, with the rules alone."""

from midspan.engine import Edit, next_edit
from midspan.engine.decoding.rewriting import Rewriter
from midspan.engine.runner.steps import Meter, run_alone
from midspan.engine.text.syntax import count_errors


class Rules:
    description = "the rules alone"

    def complete(self, request, cancel=None):
        assert request.next_edit.is_within_limits
        return run_alone(Rewriter(count_errors)(request, Meter()))


def take_offers(lines, at, new, language, **options):
    """The lines after line `at` has become `new`, and no offer is left."""
    lines, history = list(lines), []
    for _ in range(len(lines) + 5):
        history.append(Edit(lines[at], tuple(new), tuple(lines[:at][-3:])))
        lines[at : at + 1] = new
        offer = next_edit(Rules(), "\n".join(lines), history, at, language=language, **options)
        if not offer:
            return lines
        at, new = offer.line, offer.new
    raise AssertionError("The offers never end")
