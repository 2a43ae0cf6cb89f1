"""Whose turn it is on the engine's thread."""

import asyncio
from unittest.mock import Mock

import pytest

from midspan.core.completion import Trigger
from midspan.core.errors import MidspanError
from midspan.lsp import worker
from midspan.lsp.engine_queue import EngineQueue, Job, Priority


async def nothing(job):
    return "done"


async def running(queue, priority):
    """A job that has its turn until the returned event is set."""
    has_started, release = asyncio.Event(), asyncio.Event()

    async def work(job):
        has_started.set()
        await release.wait()

    job = queue.add(Job(priority, work))
    await has_started.wait()
    return job, release


def test_the_most_urgent_job_goes_first_and_equals_keep_their_order():
    async def run():
        queue, order = EngineQueue(), []

        async def work(job):
            order.append(jobs.index(job))

        priorities = "IDLE", "NEXT_EDIT", "IDLE", "CURSOR", "MODEL", "IDLE", "IDLE"
        jobs = [queue.add(Job(Priority[name], work)) for name in priorities]
        queue.promote(jobs[5], Priority.CURSOR)
        jobs[6].stop.set()
        await asyncio.wait([job.result for job in jobs])
        return order

    assert asyncio.run(run()) == [4, 3, 5, 1, 0, 2]


@pytest.mark.parametrize(
    ("first", "second", "is_stopped"),
    [
        (Priority.IDLE, Priority.CURSOR, True),
        (Priority.NEXT_EDIT, Priority.CURSOR, True),
        (Priority.MODEL, Priority.CURSOR, False),
        (Priority.IDLE, Priority.NEXT_EDIT, False),
    ],
)
def test_only_a_request_at_the_cursor_stops_a_running_job(first, second, is_stopped):
    async def run():
        queue = EngineQueue()
        job, _ = await running(queue, first)
        queue.add(Job(second, nothing))
        return job.stop.is_set()

    assert asyncio.run(run()) == is_stopped


def test_a_job_that_has_failed_keeps_its_turn_until_its_work_returns():
    async def run():
        queue = EngineQueue()
        job, release = await running(queue, Priority.CURSOR)
        later = queue.add(Job(Priority.MODEL, nothing))
        job.fail("timed out")
        with pytest.raises(MidspanError, match="timed out"):
            await job.result
        await asyncio.sleep(0.01)
        assert not later.result.done()
        release.set()
        assert await later.result == "done"

    asyncio.run(run())


def test_a_broken_job_quotes_nothing_and_the_queue_goes_on(caplog):
    async def broken(job):
        raise KeyError(secret)

    async def run():
        queue = EngineQueue()
        job, later = (queue.add(Job(Priority.IDLE, work)) for work in (broken, nothing))
        assert await later.result == "done"
        return str(job.result.exception())

    secret = "canary"
    assert secret not in asyncio.run(run()) + caplog.text
    assert "KeyError" in caplog.text


def test_a_search_for_the_next_edit_lets_the_keys_reply_go_first(monkeypatch):
    monkeypatch.setattr(worker, "REPLY_S", 0.3)  # So that a busy machine changes nothing.
    monkeypatch.setattr(worker.Worker, "load", Mock())

    async def reply(job):
        await job.result
        for _ in range(10):  # A reply takes several turns of the loop.
            await asyncio.sleep(0)

    async def is_replied_by_then():
        own = worker.Worker(Mock(), Mock(), Mock())
        replying = asyncio.create_task(reply(own.queue.add(Job(Priority.CURSOR, nothing))))
        await own.wait_for_gap(Trigger.AUTOMATIC)
        return replying.done()

    assert asyncio.run(is_replied_by_then())
