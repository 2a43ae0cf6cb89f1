"""Running on the fastest route that works, and stepping down when it stops working."""

import gc
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from threading import Event

from midspan.core.completion import Completion, Request, Trigger
from midspan.core.errors import MidspanError
from midspan.engine.loading.larger_model import LargerModel
from midspan.engine.loading.routes import Route
from midspan.engine.pipeline import CANCELLED, Pipeline, Watch
from midspan.engine.runner.driving import run_alone
from midspan.engine.runner.steps import Steps

DEVICE_FAULT = re.compile(r"\b(CUDA|HIP|MPS|Metal)\b|(?i:cublas|cudnn)|stream is capturing")
"""Libraries raise a plain RuntimeError for these, as torch does for a wrong shape."""


class RouteError(Exception):
    """A route ran, and gave wrong results."""


class Engine:
    """The completer that `load` returns."""

    def __init__(
        self,
        routes: Sequence[Route],
        open_route: Callable[[Route], Pipeline],
        problems: list[str],
        description: str = "",
    ) -> None:
        """`problems` says why the engine is slower than it could be. Each step down adds one."""
        self.problems, self.description = problems, description
        self._untried, self._open_route = list(routes), open_route
        self.route, self.pipeline = self._step_down()
        self.larger_model: LargerModel | None = None

    def steps(
        self,
        request: Request,
        watch: Watch | None = None,
        client: str = "",
        cancel: Event | None = None,
    ) -> Steps[Completion]:
        if self.larger_model and request.trigger is Trigger.INVOKED and not request.next_edit:
            request = self.larger_model.prepare(request, cancel)
            if larger := self.larger_model.pipeline:
                return larger.steps(request, watch, client)
        return self.pipeline.steps(request, watch, client)

    def complete(
        self, request: Request, cancel: Event | None = None, watch: Watch | None = None
    ) -> Completion:
        """Again on the CPU, if the device fails."""
        try:
            completion = run_alone(self.steps(request, watch, cancel=cancel), cancel)
            return self.with_notice(completion or Completion("", CANCELLED))
        except RuntimeError as error:
            if not (failure := self.device_failure(error)):
                raise
        return self.leave_device(failure) or self.complete(request, cancel, watch)

    def with_notice(self, completion: Completion) -> Completion:
        notice = (
            self.problems[-1] if self.problems else self.larger_model and self.larger_model.problem
        )
        return replace(completion, notice=notice) if notice else completion

    def device_failure(self, error: Exception) -> str:
        """What went wrong, if `error` is the device's fault and there is another to move to."""
        if not (isinstance(error, RuntimeError) and self._routes_elsewhere()):
            return ""
        if isinstance(error, sys.modules["torch"].OutOfMemoryError):
            return f"the {self.route.device} device ran out of memory"
        is_fault = DEVICE_FAULT.search(str(error))
        return f"the {self.route.device} device failed ({cause_of(error)})" if is_fault else ""

    def leave_device(self, failure: str) -> Completion | None:
        """Move to the CPU. If the model cannot, returns the answer for the request that failed."""
        elsewhere = self._routes_elsewhere()
        self._untried = list(elsewhere)
        try:
            self.route, self.pipeline = self._step_down()
        except MidspanError as error:  # The next request may find the memory free again.
            self._untried = elsewhere
            return Completion("", failure, notice=f"{failure}; {error}")
        self.problems.append(f"{failure}, so the CPU took over")
        release_memory()
        return None

    def _routes_elsewhere(self) -> list[Route]:
        return [route for route in self._untried if route.device != self.route.device]

    def _step_down(self) -> tuple[Route, Pipeline]:
        while True:
            route = self._untried.pop(0)
            try:
                return route, self._open_route(route)
            except MidspanError:
                raise
            except Exception as error:  # Compilers, drivers and captures each raise their own.
                if not self._untried:
                    raise
                self.problems.append(f"{route} is not used: {cause_of(error)}")
            release_memory()


def cause_of(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def release_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        with suppress(RuntimeError):  # After a fault, every CUDA call fails.
            torch.cuda.empty_cache()
