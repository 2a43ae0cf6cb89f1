"""Threads that share a pass.

A phase is done when its tasks are, whoever ran them. Each thread starts on a range of tasks of
its own, so that it reads the weights in order, and then takes what the others have not begun. A
thread that is late, or has no core, holds up only the one task that it is in.
"""

import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from midspan.kernels.cpu.builder import I64, Code, DType, pointer
from midspan.kernels.cpu.targets import Target

SPINS, SPINS_A_ROW = 4000, 50
"""A spin takes about 20 ns. So many outlast any task, unless its thread has lost its core."""
SLEEP_S = 5e-5

Work = Callable[[int, int], int]
"""(thread, awaited) works on a pass, and returns 0 when it is done. After a long wait it returns
the number of the phase, which its next call is given as `awaited`. Phases count from 1."""


def define_share(module: Any, name: str, job_type: DType, target: Target, task: Code) -> Code:
    """One thread's part in a phase. Returns 0 when the phase is done, or 1 after a long wait.

    `job.counters` is [threads + 1, phases]: tasks begun in each range, then tasks done.
    """
    with Code(module, name, pointer(job_type), I64, I64, I64, I64, I64) as code:
        job, thread, phase, awaited, tasks, stage = code.arguments
        threads, phases = job.threads.load(), job.phases.load()
        counters = job.counters.follow()[phase - 1]
        done = counters[threads * phases]
        with code.when(phase <= awaited):
            code.finish((done.acquire() < tasks).to(I64))
        finished = code.variable(0)
        with code.range(thread + threads, start=thread) as turn:
            owner = turn % threads
            first, stop = tasks * owner // threads, tasks * (owner + 1) // threads
            with code.loop() as go_on_if:
                index = first + counters[owner * phases].fetch_add(1)
                go_on_if(index < stop)
                code.call(task, job, thread, stage, index)
                finished.add(1)
        done.fetch_add(finished.get())
        spins_left = code.variable(job.rows.load() * SPINS_A_ROW + SPINS)
        with code.loop() as go_on_if:
            go_on_if(done.acquire() < tasks)
            with code.when(spins_left.get().equals(0)):
                code.finish(1)
            spins_left.add(-1)
            target.pause(code)
    return code


def finish(work: Work, thread: int) -> None:
    awaited = 0
    while awaited := work(thread, awaited):
        time.sleep(SLEEP_S)  # It frees this core for the thread that is being waited for.


def serve(inbox: SimpleQueue[Work | None], thread: int) -> None:
    while work := inbox.get():
        finish(work, thread)
        del work


class Team:
    """The calling thread, and workers that sleep between passes and end with the team."""

    def __init__(self) -> None:
        self._inboxes: list[SimpleQueue[Work | None]] = []

    def run(self, work: Work, threads: int) -> None:
        """A late worker may call `work` after this returns. It will find no task left."""
        while len(self._inboxes) < threads - 1:
            inbox: SimpleQueue[Work | None] = SimpleQueue()
            self._inboxes.append(inbox)
            arguments = inbox, len(self._inboxes)
            threading.Thread(target=serve, args=arguments, name="midspan-pass", daemon=True).start()
            weakref.finalize(self, inbox.put, None)
        try:
            for inbox in self._inboxes[: threads - 1]:
                inbox.put(work)
            finish(work, 0)
        except BaseException:  # Ctrl-C: the next pass must not begin while workers are in this one.
            finish(work, 0)
            raise
