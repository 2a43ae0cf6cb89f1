"""A `Service` that does as the end of the prefix says, one request at a time by default.

    @wait    returns, empty, only when it is cancelled or released
    @stuck   ignores cancelling too
    @slow    takes SLOW_S
    @raise   fails with a message that quotes the prefix
    @moves   is stuck, but keeps reporting progress
    @pid     answers with the process's id
    @echo    answers with the prefix
    @salt    answers with the request's cache salt

Run as a program, it is the `midspan` command with this service in the engine's place.
"""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from midspan.core.completion import Completion, Cost, Trigger
from midspan.core.errors import BusyError, MidspanError
from midspan.core.service import Load

TEXT = "a + b"
COST = Cost(context_rows=40, passes=2, rows=16, tokens=5, elapsed_ms=20.0)
SLOW_S = 0.02
COMMAND = [sys.executable, __file__]


class ScriptedService:
    def __init__(self, progress=None, threads=1, room=8):
        self.answer = Completion(TEXT, confidence=0.75, cost=COST)
        self.asked, self.prepared, self.cancelled = [], [], []
        self.release = threading.Event()
        self.keeps_requests = True
        self.held = self.most_held = self.finished = 0
        self._progress, self._room = progress, room
        self._lock, self._threads = threading.Lock(), ThreadPoolExecutor(threads)

    def submit(self, request, client, cancel):
        with self._lock:
            if self.held >= self._room:
                raise BusyError("the engine is busy")
            self.held += 1
            self.most_held = max(self.most_held, self.held)
        if self.keeps_requests:
            if request.trigger is Trigger.PREPARE:
                self.prepared.append((request, client))
            else:  # Salts are random, so tests that compare requests leave them out.
                self.asked.append((replace(request, cache_salt=""), client))
        return self._threads.submit(self._run, request, cancel)

    def load(self):
        return Load(max(self.held - 1, 0), min(self.held, 1), 4096, self.finished, 16)

    def close(self):
        self.release.set()

    def _run(self, request, cancel):
        try:
            is_prepare = request.trigger is Trigger.PREPARE
            return Completion("") if is_prepare else self._follow(request, cancel)
        finally:
            with self._lock:
                self.held, self.finished = self.held - 1, self.finished + 1

    def _follow(self, request, cancel):
        order = request.prefix.rpartition("@")[2]
        note(order)
        while order == "moves" and not self.release.wait(0.02):
            self._progress("Packing the script", 0.25)
        if order == "stuck":
            self.release.wait()
        while order == "wait" and not self.release.is_set():
            if cancel.wait(0.005):
                self.cancelled.append(request)
                return Completion("", "cancelled")
        if order == "slow":
            time.sleep(SLOW_S)
        if order == "raise":
            raise RuntimeError(request.prefix)
        texts = {"pid": str(os.getpid()), "echo": request.prefix, "salt": request.cache_salt}
        return Completion(texts[order]) if order in texts else self.answer


def note(event):
    """For tests that cannot see into this process."""
    if (path := os.environ.get("SCRIPTED_NOTES")) and event in ("load", "wait"):
        with Path(path).open("a") as notes:
            notes.write(f"{event} {os.getpid()}\n")


def noted(path, event):
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [int(line.split()[1]) for line in lines if line.startswith(event)]


def build_service(settings, progress, batches=True, in_editor=False):
    note("load")
    if settings.model == "missing":
        raise MidspanError("unknown model 'missing'")
    progress("Loading the script", 0.5)
    service = ScriptedService(progress, threads=int(os.environ.get("SCRIPTED_THREADS", "1")))
    service.keeps_requests = False
    service.description = "small" if settings.model == "auto" else settings.model
    return service


if __name__ == "__main__":
    from midspan.cli import completers, main, serve

    sys.modules["torch"] = None
    completers.MIDSPAN, serve.build_service = COMMAND, build_service
    serve.SHARED_IDLE_EXIT_S = float(os.environ.get("SCRIPTED_IDLE_S", "60"))
    main.main()
