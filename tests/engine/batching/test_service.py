"""The service's thread and queue. Order is forced by holding a pass, never by timing."""

import threading
import time
from random import Random
from threading import Event, Semaphore, Thread
from types import SimpleNamespace

import pytest

from midspan.core.completion import Request
from midspan.core.errors import BusyError
from midspan.engine.batching import service
from midspan.engine.batching.admission import CANCELLED, STOPPED, TOO_LATE, Limits
from tests.engine.batching.rigs import PREPARE, TimedRunner, engine_of

PATIENCE_S = 60


class HeldRunner(TimedRunner):
    def __init__(self):
        super().__init__(SimpleNamespace(now_s=0.0))
        self.may_run, self.arrivals, self.threads = Event(), Semaphore(0), set()

    def run(self, *arguments):
        self.threads.add(threading.current_thread())
        self.arrivals.release()
        assert self.may_run.wait(PATIENCE_S)
        return super().run(*arguments)


@pytest.fixture
def held():
    """A service, stopped in the first pass of a first request."""
    runner, opened = HeldRunner(), []

    def held(**options):
        opened.append(shared := service.BatchingService(engine_of(runner), **options))
        first = submit(shared, "first")
        assert runner.arrivals.acquire(timeout=PATIENCE_S)
        return shared, runner, first

    yield held
    runner.may_run.set()
    opened[0].close()


def submit(shared, client, cancel=None, work="1 3", **fields):
    return shared.submit(Request(work, **fields), client, cancel or Event())


@pytest.mark.parametrize(("batches", "load", "passes"), [(True, (5, 0), 4), (False, (1, 4), 15)])
def test_requests_join_between_passes_on_one_thread(held, batches, load, passes):
    shared, runner, first = held(batches=batches)
    threads = set(threading.enumerate())
    futures = [first, *(submit(shared, client) for client in "abcd")]
    assert (shared.load().running, shared.load().waiting) == load
    assert set(threading.enumerate()) <= threads
    runner.may_run.set()
    assert [future.result(PATIENCE_S).text for future in futures] == ["answer"] * 5
    assert (shared.load().passes, len(runner.threads)) == (passes, 1)


def test_queued_requests_end_on_cancel_and_at_their_deadline(held):
    (shared, runner, first), cancel = held(batches=False), Event()
    futures = [submit(shared, "cancelled", cancel), submit(shared, "late", deadline_s=0.01)]
    cancel.set()
    time.sleep(0.02)
    runner.may_run.set()
    assert [future.result(PATIENCE_S).reason for future in futures] == [CANCELLED, TOO_LATE]
    assert first.result(PATIENCE_S).text and shared.load().passes == 3


def test_closing_ends_every_request_and_all_later_ones(held):
    shared, runner, first = held(limits=Limits(running=2))
    futures = [first, submit(shared, "a"), submit(shared, "b")]
    closing = Thread(target=shared.close)
    closing.start()
    assert [future.result(PATIENCE_S).reason for future in futures] == [STOPPED] * 3
    runner.may_run.set()
    closing.join()
    assert submit(shared, "late").result(0).reason == STOPPED and not shared.load().running


def test_closing_does_not_wait_out_a_pass_that_hangs(held, monkeypatch):
    monkeypatch.setattr(service, "CLOSE_PATIENCE_S", 0.01)
    shared, runner, stuck = held()
    shared.close()
    assert stuck.result(0).reason == STOPPED and runner.threads.pop().is_alive()


def test_a_flood_gets_answers_or_refusals_and_leaves_nothing_behind(held):
    shared, runner, _ = held(limits=Limits(running=4, waiting=8, waiting_per_client=3))
    random, taken, refused = Random(0), [], 0
    for number in range(400):
        if number == 50:
            runner.may_run.set()
        cancel, work = Event(), f"{random.choice([1, 300])} {random.randint(1, 4)}"
        fields = random.choice([{}, {}, PREPARE, {"deadline_s": 0.001}])
        try:
            taken.append(submit(shared, random.choice("abcdef"), cancel, work, **fields))
        except BusyError:
            refused += 1
        if random.random() < 0.2:
            cancel.set()
        time.sleep(random.random() / 2000)
        assert shared.load().running <= 4 and shared.load().waiting <= 8
    answers = [future.result(PATIENCE_S) for future in taken]
    assert refused and all(answer.text or answer.reason for answer in answers)
    assert (shared.load().running, shared.load().waiting) == (0, 0)
    assert submit(shared, "a").result(PATIENCE_S).text
