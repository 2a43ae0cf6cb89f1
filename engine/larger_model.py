"""Invoked requests can afford a model that would be too slow for typing."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from threading import Event, Thread, main_thread

from midspan.core.completion import Progress, Request
from midspan.core.errors import MidspanError
from midspan.engine.decoding.pipeline import Pipeline

RETRY_AFTER_S = 300
CANCEL_POLL_S = 0.02


class LargerModel:
    """It loads in the background. Until `pipeline` is set, the usual model answers."""

    def __init__(
        self, name: str, load: Callable[[Progress], Pipeline], progress: Progress | None
    ) -> None:
        """With a `progress` to report to, requests wait for the load. Otherwise it is silent."""
        self.pipeline: Pipeline | None = None
        self.name, self.problem = name, ""
        self._load, self._progress = load, progress
        self._thread, self._starts_at_s = Thread(), -math.inf

    def prepare(self, request: Request, cancel: Event | None = None) -> Request:
        """Starts the load, and may wait up to half the deadline. Returns what is left of that."""
        if (began_s := time.monotonic()) >= self._starts_at_s:
            self._thread, self._starts_at_s = Thread(target=self._try_to_load), math.inf
            self._thread.start()
        ends_s = began_s + (math.inf if request.deadline_s is None else request.deadline_s / 2)
        while self._progress and self._thread.is_alive() and time.monotonic() < ends_s:
            if cancel and cancel.is_set():
                break
            self._thread.join(CANCEL_POLL_S)
        if request.deadline_s is None:
            return request
        return replace(request, deadline_s=max(0, began_s + request.deadline_s - time.monotonic()))

    def _try_to_load(self) -> None:
        try:
            self.pipeline, self.problem = self._load(self._report), ""
        except Exception as error:
            reason = error if isinstance(error, MidspanError) else repr(error)
            self.problem = f"invoked requests get no larger model: {reason}"
            self._starts_at_s = time.monotonic() + RETRY_AFTER_S

    def _report(self, message: str, fraction: float | None) -> None:
        if not main_thread().is_alive():  # Packing must not keep the program from ending.
            raise MidspanError("the program is ending")
        if self._progress:
            self._progress(message, fraction)
