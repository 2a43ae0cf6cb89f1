"""The scheduler, turned by hand: over tiny models, or over a runner with simulated times."""

from dataclasses import dataclass, replace
from threading import Event
from types import SimpleNamespace

import pytest

from midspan.core.completion import Completion, Trigger
from midspan.engine.batching.admission import Ticket
from midspan.engine.batching.scheduler import Scheduler
from midspan.engine.driver import Engine
from midspan.engine.runner.backend_config import BackendConfig
from midspan.engine.runner.steps import Meter, Step
from tests.engine.tiny import CODE, request_at

PREPARE = {"trigger": Trigger.PREPARE}


def request_in(file, line="x = tot|", **fields):
    """No two files have a line in common."""
    lines = [f"{text.strip()}{file}\n" for text in CODE.splitlines() if text]
    source = "".join([*lines[: 3 + file % 5], line, "\n", *lines[-2:]])
    return request_at(source, **{"deadline_s": 600} | fields)


def engine_of(*pipelines):
    """A second pipeline is the CPU's, to fall back on."""
    configs = dict(zip(map(BackendConfig, ("cuda", "cpu")), pipelines, strict=False))
    return Engine(list(configs), configs.get, [])


class Rig:
    def __init__(self, *pipelines):
        self.engine, self.ended = engine_of(*pipelines), []
        self.scheduler = Scheduler(self.engine)

    def turn(self):
        for ticket, outcome in self.scheduler.turn().items():
            self.ended.append(ticket.client)
            ticket.end(outcome)

    def add(self, client, request, **fields):
        ticket = Ticket(request, Event(), client=client, **fields)
        self.scheduler.add(ticket)
        return ticket

    def outcome(self, ticket):
        for _ in range(10_000):
            if ticket.future.done():
                break
            self.turn()
        return ticket.future.exception(0) or ticket.future.result(0)

    def answer(self, client, request):
        return self.outcome(self.add(client, request))

    def together(self, requests):
        tickets = [self.add(str(client), request) for client, request in enumerate(requests)]
        return list(map(self.outcome, tickets))


class Recorded:
    """A decoder that stops after a few passes, and whose every probability joins the answer.

    A random model never ends its line, and what it has written seldom fits.
    """

    def __init__(self, decoder, passes=4):
        self.decoder, self.prefill, self._passes, self.seen = decoder, decoder.prefill, passes, {}

    def decode(self, task):
        chooser = SimpleNamespace(has_enough=lambda _: task.meter.passes >= self._passes)
        decoded = yield from self.decoder.decode(replace(task, chooser=chooser))
        self.seen[task.request.prefix] = [
            x for one in decoded.candidates for x in (*b"".join(one.pieces), *one.probabilities)
        ]
        return decoded


def assert_same(found, expected):
    assert found.seen.keys() == expected.seen.keys()
    for prefix, numbers in expected.seen.items():
        assert numbers and found.seen[prefix] == pytest.approx(numbers, abs=1e-4)


@dataclass(frozen=True, eq=False)
class TimedStep(Step):
    prompt_rows: int
    rows: int


class TimedRunner:
    """A request's prefix says `PROMPT_ROWS PASSES [ROWS]`. It stands for its own pipeline."""

    cache_bytes = 0

    def __init__(self, clock, fixed_s=0.006, row_s=0.0006, chunk_rows=256):
        self.clock, self._fixed_s, self._row_s, self.chunk_rows = clock, fixed_s, row_s, chunk_rows

    def steps(self, request):
        (prompt_rows, passes, rows, *_), meter = (*map(int, request.prefix.split()), 4), Meter()
        rows *= request.trigger is not Trigger.PREPARE
        for _ in range(passes):
            yield TimedStep(self, meter, prompt_rows, rows)
        return Completion("answer")

    def prefill_rows(self, step):
        return step.prompt_rows - step.meter.context_rows

    def run(self, steps, max_prefill_rows):
        results = []
        has_rows = any(step.rows or self.prefill_rows(step) for step in steps)
        self.clock.now_s += self._fixed_s * (1 if has_rows else 0.2)
        for step in steps:
            rows = min(self.prefill_rows(step), max_prefill_rows)
            max_prefill_rows -= rows
            step.meter.context_rows += rows
            if is_whole := not self.prefill_rows(step):
                step.meter.passes, step.meter.rows = (
                    step.meter.passes + 1,
                    step.meter.rows + step.rows,
                )
            self.clock.now_s += self._row_s * (rows + is_whole * step.rows)
            results.append(is_whole or None)
        return results


def simulated_clock(monkeypatch):
    clock = SimpleNamespace(now_s=0.0, perf_counter=lambda: clock.now_s)
    for module in ("batching.admission", "batching.scheduler", "driver"):
        monkeypatch.setattr(f"midspan.engine.{module}.time", clock)
    return clock
