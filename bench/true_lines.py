"""Walking a decoder along a line that is known, to see how it would have chosen each token."""

from collections.abc import Iterator

from midspan.core.completion import Request
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.greedy import Greedy, Known, Lane
from midspan.engine.decoding.lean import Option
from midspan.engine.decoding.task import Task
from midspan.engine.runner.causal_runner import Tokens
from midspan.engine.runner.driving import run_alone
from midspan.engine.runner.steps import Meter
from midspan.engine.text.choose_gap import gap_for
from midspan.engine.text.syntax import count_errors


def greedy_for(decoder: BlockDecoder, request: Request) -> Greedy:
    task = Task(request, gap_for(request, count_errors), lambda _: False, lambda: False)
    return decoder.begin(task)[0]


def true_steps(greedy: Greedy, line: str) -> Iterator[tuple[Lane, Tokens]]:
    """Each lane on the way to `line` and its end, with the path that is right after it."""
    lane = greedy.first_lane()
    while not (lane.has_line or greedy.is_over(lane)):
        path = greedy.next_path(lane, f"{line}\n"[len(lane.written) :])
        if not path or not greedy.vocabulary.pieces[path[-1]].isascii():  # Half a character.
            return
        yield lane, path
        lane = greedy.extended(lane, Option(1.0, path))


def predictions(decoder: BlockDecoder, greedy: Greedy, line: str) -> Known:
    asked = {one.path: one for lane, _ in true_steps(greedy, line) for one in greedy.queries(lane)}
    steps = decoder.runner.predict(Meter(), greedy.prompt, list(asked.values()))
    return dict(zip(asked, run_alone(steps) or [], strict=True))
