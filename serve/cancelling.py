"""Cancelling asynchronous work with the thread's `Event` that completers are given."""

import asyncio
from collections.abc import Awaitable
from threading import Event
from typing import TypeVar

CANCEL_POLL_S = 0.005

Result = TypeVar("Result")


async def unless_cancelled(work: Awaitable[Result], cancel: Event) -> Result | None:
    task = asyncio.ensure_future(work)
    try:
        while not task.done() and not cancel.is_set():
            await asyncio.wait([task], timeout=CANCEL_POLL_S)
        return task.result() if task.done() else None
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
