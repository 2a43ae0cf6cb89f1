"""Running on the fastest route that works, and stepping down when it stops working."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from threading import Event

import torch

from midspan.core.completion import Completion, Request
from midspan.core.errors import MidspanError
from midspan.engine.pipeline import Pipeline, Watch
from midspan.engine.routes import Route


class RouteError(Exception):
    """A route ran, and gave wrong results."""


class Engine:
    """The completer that `load` returns."""

    def __init__(
        self, routes: Sequence[Route], open_route: Callable[[Route], Pipeline], problems: list[str]
    ) -> None:
        """`problems` says why the engine is slower than it could be. Each step down adds one."""
        self.problems = problems
        self._untried, self._open_route = list(routes), open_route
        self.route, self.pipeline = self._step_down()

    def complete(
        self, request: Request, cancel: Event | None = None, watch: Watch | None = None
    ) -> Completion:
        try:
            completion = self.pipeline.complete(request, cancel, watch)
        except torch.OutOfMemoryError:
            if not (elsewhere := [r for r in self._untried if r.device != self.route.device]):
                raise
        else:
            return replace(completion, notice=self.problems[-1]) if self.problems else completion
        self.problems.append(
            f"the {self.route.device} device ran out of memory, so the CPU took over"
        )
        self._untried = elsewhere
        del self.pipeline
        self.route, self.pipeline = self._step_down()
        return self.complete(request, cancel, watch)

    def _step_down(self) -> tuple[Route, Pipeline]:
        while True:
            gc.collect()
            if torch.cuda.is_initialized():
                torch.cuda.empty_cache()
            route = self._untried.pop(0)
            try:
                return route, self._open_route(route)
            except MidspanError:
                raise
            except Exception as error:  # Compilers, drivers and captures each raise their own.
                if not self._untried:
                    raise
                cause = (str(error).strip() or type(error).__name__).splitlines()[0]
                self.problems.append(f"{route} is not used: {cause}")
