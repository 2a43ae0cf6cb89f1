"""Makes an edit in a text and takes each offer, through the Python API, with the rules alone."""

from midspan.core.edits.edit_history import as_edits
from midspan.core.edits.line_changes import LineChange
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
    lines, history, count = list(lines), [], 1
    for _ in range(len(lines) + 5):
        above = tuple(lines[:at][-3:])
        if count == 1:
            history.append(Edit(lines[at], tuple(new), above))
        else:
            whole = LineChange(at, tuple(lines[at : at + count]), tuple(new), above)
            history += [edit for part in whole.parts() for edit in as_edits(part)]
        lines[at : at + count] = new
        offer = next_edit(Rules(), "\n".join(lines), history, at, language=language, **options)
        if not offer:
            return lines
        at, new, count = offer.line, offer.new, offer.replaced
    raise AssertionError("The offers never end")
