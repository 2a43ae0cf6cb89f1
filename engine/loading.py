"""Loading an engine on a user's machine: tuned to it, checked on it, and sharing its cores."""

from dataclasses import dataclass, field, replace

import psutil
import torch
from platformdirs import user_cache_path

from midspan.core.completion import Progress
from midspan.core.errors import MidspanError
from midspan.engine.assembly import Assembly
from midspan.engine.checkpoint import Checkpoint
from midspan.engine.contexts import FreshContexts
from midspan.engine.cpu_tuning import Tuning, tuning_for
from midspan.engine.download import Consent, TooLargeError
from midspan.engine.fallback import Engine, RouteError
from midspan.engine.findings import Findings
from midspan.engine.pipeline import Pipeline
from midspan.engine.presets import adapter_path, find_preset
from midspan.engine.ranking import Ranker
from midspan.engine.routes import Hardware, Route, plan_routes
from midspan.engine.self_check import EASY_HOLES, TOLERANCE, disagreement, fill_easy_holes
from midspan.engine.syntax import count_errors
from midspan.engine.threads import ThreadGovernor
from midspan.kernels.linear import PACKERS

BRANCHES = 3


@dataclass(frozen=True)
class Options:
    model: str = "small"
    adapter: str = "auto"
    device: str = "auto"
    threads: int = 0
    cache: bool = True
    verify: str = "auto"
    patches: bool = True
    agrees_to: Consent = field(default=lambda question: True)
    """Asked before a large download."""
    packs: bool = True
    """Packing the weights takes seconds, which a single answer never earns back."""


class Loader:
    def __init__(
        self,
        options: Options,
        progress: Progress | None = None,
        governor: ThreadGovernor | None = None,
    ) -> None:
        self._options, self._progress = options, progress or (lambda message, fraction: None)
        self.preset = find_preset(options.model)
        if options.verify not in ("auto", "off", *["rank"] * bool(self.preset.verifier)):
            raise MidspanError(f"verify = {options.verify} is not available for {self.preset.name}")
        self.hardware = Hardware.probe(options.device)
        self.governor = governor or ThreadGovernor(options.threads)
        self.checkpoint = Checkpoint.fetch(self.preset, self._progress, options.agrees_to)
        self.assembly = Assembly(
            self.checkpoint,
            adapter_path(self.preset, options.adapter),
            options.cache,
            options.patches,
            0 if options.verify == "off" else BRANCHES,
            count_errors,
            self.governor.adjust,
            self.preset.calibrations(options.adapter),
        )
        folder = user_cache_path("midspan", appauthor=False) / "findings"
        self._findings = Findings(folder, self.checkpoint.fingerprint)
        self._problems: list[str] = []

    def load(self) -> Engine:
        self.governor.adjust()
        routes, self._problems = plan_routes(
            self.hardware, self.checkpoint.parameters, self._options.cache
        )
        if self._options.device == "auto" and routes[0].device == "mps":
            routes = routes if self._is_mps_faster(*routes) else routes[1:]
        return Engine(routes, self.open, self._problems)

    def cpu_tuning(self) -> Tuning:
        return tuning_for(self.checkpoint, self._findings, self._progress)

    def open(self, route: Route) -> Pipeline:
        """A pipeline that was checked on `route`."""
        form = "plain"
        if route.device == "cpu":
            self._check_fits_in_memory()
            form = self.cpu_tuning().form if self._options.packs else form
        self._progress(f"Loading {self.preset.name}", None)
        network = self.assembly.network(route, PACKERS[form])
        pipeline = self.assembly.pipeline(route, network)
        if route.is_static and (gap := disagreement(pipeline, FreshContexts(network))) > TOLERANCE:
            raise RouteError(f"its probabilities differ from the reference's by {gap:.2f}")

        topic = f"easy holes: {route}, {form}, {self.preset}, {self.assembly.adapter}"
        if not self._findings.recall(topic):
            self._progress(f"Checking {self.preset.name}, once", None)
            trial = fill_easy_holes(replace(pipeline, contexts=FreshContexts(network)))
            failure = f"{self.preset.name} filled {trial.filled} of {len(EASY_HOLES)} easy holes"
            if trial.has_passed:
                self._findings.remember(topic, True)
            elif route.device == "mps" or route.dtype == torch.float16:
                raise RouteError(failure)
            else:  # Nothing overflows in these types, so no other route would do better.
                self._problems.append(f"{failure}: check the preset and the adapter")
        if self.preset.verifier and self._options.verify != "off":
            pipeline.verify = Ranker(self._load_verifier, pipeline.choose)
        return pipeline

    def _load_verifier(self) -> Engine:
        options = replace(self._options, model=self.preset.verifier, adapter="none", verify="off")
        loader = Loader(options, self._progress, self.governor)
        if not loader.checkpoint.layout.is_causal:
            raise MidspanError(f"the verifier {self.preset.verifier} is not a causal model")
        return loader.load()

    def _check_fits_in_memory(self) -> None:
        needed_bytes, total_bytes = self.checkpoint.parameters * 4, psutil.virtual_memory().total
        if needed_bytes > total_bytes / 2:
            reasons = [
                *self._problems,
                f"on the CPU, {self.preset.name} needs {needed_bytes / 2**30:.1f} GiB, "
                f"over half of this machine's {total_bytes / 2**30:.0f} GiB",
            ]
            raise TooLargeError("; ".join(reasons))

    def _is_mps_faster(self, mps: Route, cpu: Route) -> bool:
        """Passes of a few rows can be quicker on Apple's CPU than on its GPU."""
        topic = f"{mps} against {cpu}, {self.assembly.adapter}"
        if (is_faster := self._findings.recall(topic)) is None:
            try:
                on_mps, on_cpu = (fill_easy_holes(self.open(route)) for route in (mps, cpu))
            except (RouteError, RuntimeError, TooLargeError):
                return True  # The engine then tries it, and reports what goes wrong.
            is_faster = on_mps.seconds < on_cpu.seconds
            self._findings.remember(topic, is_faster)
        return bool(is_faster)
