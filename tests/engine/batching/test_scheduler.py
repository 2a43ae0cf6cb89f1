"""Who is served when. Time is simulated, so the machine's load has no say."""

from statistics import fmean
from types import SimpleNamespace

import pytest

from midspan.core.completion import Request
from midspan.engine.batching.admission import CANCELLED, TOO_LATE
from tests.engine.batching.rigs import PREPARE, Rig, TimedRunner, simulated_clock

KEYSTROKE = "1 3"
COSTS = [(0.006, 0.0006, 256), (0.030, 0.0012, 256), (0.002, 0.00001, 2048)]


class TimedRig(Rig):
    def __init__(self, clock, *costs):
        self.clock, self.runner = clock, TimedRunner(clock, *costs)
        super().__init__(self.runner)

    def ask(self, client, work, **fields):
        return self.add(client, Request(work, **fields), arrived_s=self.clock.now_s)

    def seconds(self, client, work):
        ticket = self.ask(client, work)
        assert self.outcome(ticket).text
        return ticket.age_s


@pytest.fixture
def clock(monkeypatch):
    return simulated_clock(monkeypatch)


@pytest.mark.parametrize("costs", COSTS, ids=["native", "torch", "GPU"])
@pytest.mark.parametrize("fields", [{}, PREPARE], ids=["request", "prefetch"])
def test_a_new_file_at_most_doubles_anothers_keystroke(clock, costs, fields):
    rig = TimedRig(clock, *costs)
    usual_s = [
        rig.seconds("typing", f"{n % 30} 3") and rig.seconds("typing", KEYSTROKE)
        for n in range(200)
    ][-1]
    opening, waits_s = rig.ask("opening", "2000 1", **fields), []
    while not opening.future.done():
        pressed_s = clock.now_s  # At the worst moment: as a chunk begins.
        rig.turn()
        rig.seconds("typing", KEYSTROKE)
        waits_s.append(clock.now_s - pressed_s)
    assert len(waits_s) > 1 and fmean(waits_s) / usual_s > 1.2
    assert max(waits_s) <= 2 * usual_s


def test_a_wide_ranking_pass_does_not_lengthen_the_next_chunk(clock):
    rig = TimedRig(clock)
    usual_s = [rig.seconds("typing", KEYSTROKE) for _ in range(20)][-1]
    rig.seconds("typing", "1 1 55")
    rig.ask("opening", "2000 1")
    began_s = clock.now_s
    rig.turn()
    assert clock.now_s - began_s < usual_s


def test_no_prompt_rides_with_a_keystroke_that_the_cache_answers(clock):
    rig = TimedRig(clock)
    usual_s = rig.seconds("typing", "0 10 0")
    rig.ask("opening", "2000 1")
    assert rig.seconds("typing", "0 10 0") == pytest.approx(usual_s)


def test_ceaseless_answers_from_the_cache_do_not_stop_a_prompt(clock):
    rig = TimedRig(clock)
    typing = rig.ask("typing", "0 100000 0")
    rig.seconds("opening", "100 1")
    assert not typing.future.done()


def test_ceaseless_typing_does_not_starve_a_long_prompt(clock):
    alone_s = TimedRig(clock).seconds("opening", "1000 1")
    rig = TimedRig(clock)
    rig.ask("typing", "1 100000")
    assert alone_s < rig.seconds("opening", "1000 1") < 6 * alone_s


def test_a_prompt_goes_in_whole_chunks_once_nobody_else_types(clock):
    rig = TimedRig(clock)
    rig.seconds("typing", KEYSTROKE)
    shared_s = rig.seconds("opening", "1024 1")
    clock.now_s += 120
    before = rig.scheduler.passes
    assert rig.seconds("opening", "1024 1") < shared_s
    assert rig.scheduler.passes - before == 1024 / rig.runner.chunk_rows


def test_a_prefetch_gets_only_idle_time(clock):
    rig = TimedRig(clock)
    usual_s, resting = rig.seconds("typing", KEYSTROKE), rig.ask("resting", "500 1", **PREPARE)
    assert rig.seconds("typing", KEYSTROKE) == pytest.approx(usual_s)
    assert rig.outcome(resting).text


def test_waiting_steps_share_each_pass_and_each_request_costs_only_those_it_was_in(clock):
    rig = TimedRig(clock)
    tickets = [rig.ask(str(passes), f"1 {passes}") for passes in (2, 3, 5)]
    clock.now_s += 10
    costs_ms = [rig.outcome(ticket).cost.elapsed_ms for ticket in tickets]
    assert (rig.scheduler.passes, rig.scheduler.rows) == (5, 3 + 4 * 10)
    assert costs_ms[0] < costs_ms[1] < costs_ms[2] == pytest.approx(1000 * (clock.now_s - 10))


def test_a_short_prompt_overtakes_a_long_one_but_a_stream_of_them_does_not(clock):
    rig = TimedRig(clock)
    long = rig.ask("long", "2000 1")
    rig.turn()
    while not long.future.done():
        rig.seconds("short", "100 1")
        assert len(rig.ended) < 100
    assert rig.ended[0] == "short"


def test_a_client_gains_nothing_by_sending_many_prompts(clock):
    rig = TimedRig(clock)
    for _ in range(3):
        rig.ask("greedy", "400 1")
    rig.outcome(rig.ask("modest", "500 1"))
    assert rig.ended == ["modest"]


def test_two_runners_take_turns(clock):
    runners = {client: TimedRunner(clock) for client in "ab"}
    rig = TimedRig(clock)
    rig.engine.pipeline = SimpleNamespace(steps=lambda asked: runners[asked.path].steps(asked))
    rig.ask("a", "1 100", path="a")
    rig.outcome(rig.ask("b", "1 3", path="b"))
    assert rig.scheduler.passes == 6


def test_cancelling_ends_a_prompt_between_chunks_and_nobody_else(clock):
    rig = TimedRig(clock)
    opening, typing = rig.ask("opening", "5000 1"), rig.ask("typing", KEYSTROKE)
    rig.turn()
    opening.cancel.set()
    assert (rig.outcome(opening).reason, rig.outcome(typing).text) == (CANCELLED, "answer")
    assert rig.scheduler.rows < 50


def test_a_deadline_ends_a_request_that_has_not_begun_and_not_one_that_has(clock):
    rig = TimedRig(clock)
    begun, late = (rig.ask(client, "2000 1", deadline_s=0.01) for client in "ab")
    assert (rig.outcome(begun).text, rig.outcome(late).reason) == ("answer", TOO_LATE)
    assert rig.scheduler.rows == 2004


def test_a_short_prefetch_that_typing_starves_gives_up_its_place(clock):
    rig = TimedRig(clock)
    rig.ask("typing", "1 100000")
    assert rig.outcome(rig.ask("resting", "1 1", deadline_s=1, **PREPARE)).reason == TOO_LATE
