"""Running on the fastest back end that works, and stepping down when it stops working."""

import gc
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from threading import Event

from midspan.core.completion import Completion, Request, Trigger
from midspan.core.errors import MidspanError
from midspan.engine.driver import Driver
from midspan.engine.loading.backend_config import BackendConfig
from midspan.engine.loading.larger_model import LargerModel
from midspan.engine.pipeline import Pipeline
from midspan.engine.runner.steps import Steps

DEVICE_FAULT = re.compile(r"\b(CUDA|HIP|MPS|Metal)\b|(?i:cublas|cudnn)|stream is capturing")
"""Libraries raise a plain RuntimeError for these, as torch does for a wrong shape."""


class BackendError(Exception):
    """A back end ran, and gave wrong results."""


class Engine:
    """The completer that `load` returns."""

    def __init__(
        self,
        configs: Sequence[BackendConfig],
        open_backend: Callable[[BackendConfig], Pipeline],
        problems: list[str],
        description: str = "",
    ) -> None:
        """`problems` says why the engine is slower than it could be. Each step down adds one."""
        self.problems, self.description = problems, description
        self._untried, self._open_backend = list(configs), open_backend
        self.config, self.pipeline = self._step_down()
        self.larger_model: LargerModel | None = None

    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        return Driver(self).complete(request, cancel)

    def steps(self, request: Request, cancel: Event | None = None) -> Steps[Completion]:
        pipeline, problems = self.pipeline, self.problems
        if self.larger_model and request.trigger is Trigger.INVOKED and not request.next_edit:
            request = self.larger_model.prepare(request, cancel)
            pipeline = self.larger_model.pipeline or pipeline
            problems = [*problems, *filter(None, [self.larger_model.problem])]
        return with_notice(pipeline.steps(request), problems[-1] if problems else "")

    def device_failure(self, error: Exception) -> str:
        if not (isinstance(error, RuntimeError) and self._configs_elsewhere()):
            return ""
        if isinstance(error, sys.modules["torch"].OutOfMemoryError):
            return f"the {self.config.device} device ran out of memory"
        is_fault = DEVICE_FAULT.search(str(error))
        return f"the {self.config.device} device failed ({cause_of(error)})" if is_fault else ""

    def leave_device(self, failure: str) -> Completion | None:
        elsewhere = self._configs_elsewhere()
        self._untried = list(elsewhere)
        try:
            self.config, self.pipeline = self._step_down()
        except MidspanError as error:  # The next request may find the memory free again.
            self._untried = elsewhere
            return Completion("", failure, notice=f"{failure}; {error}")
        self.problems.append(f"{failure}, so the CPU took over")
        release_memory()
        return None

    def _configs_elsewhere(self) -> list[BackendConfig]:
        return [config for config in self._untried if config.device != self.config.device]

    def _step_down(self) -> tuple[BackendConfig, Pipeline]:
        while True:
            config = self._untried.pop(0)
            try:
                return config, self._open_backend(config)
            except MidspanError:
                raise
            except Exception as error:  # Compilers, drivers and captures each raise their own.
                if not self._untried:
                    raise
                self.problems.append(f"{config} is not used: {cause_of(error)}")
            release_memory()


def with_notice(steps: Steps[Completion], notice: str) -> Steps[Completion]:
    return replace((yield from steps), notice=notice)


def cause_of(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def release_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        with suppress(RuntimeError):  # After a fault, every CUDA call fails.
            torch.cuda.empty_cache()
