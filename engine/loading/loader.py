"""Loading an engine on the fastest back end that works on this machine.

The native back end needs no torch, which takes seconds to import, so nothing here imports it.
"""

from dataclasses import replace
from importlib.metadata import version

from platformdirs import user_cache_path

from midspan.core.auditions import Verdict, fitted_path, read_record
from midspan.core.completion import Progress
from midspan.core.errors import MidspanError
from midspan.engine.decoding.chooser import NEUTRAL
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.decoding.rewriting import EditModel
from midspan.engine.diffusion.decoder import DiffusionDecoder, Sampler
from midspan.engine.diffusion.expanding import expand_and_delete
from midspan.engine.diffusion.length_search import LengthSearch, calibrated
from midspan.engine.diffusion.runner import DiffusionRunner
from midspan.engine.diffusion.self_ending import slide_block
from midspan.engine.diffusion.window import WindowEncoder
from midspan.engine.driver import BackendError, Engine
from midspan.engine.loading import machine_profile
from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.loading.download import TooLargeError, fetch_checkpoint
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import (
    Preset,
    built_in_presets,
    causal_adapters,
    find_preset,
    full_name,
    is_adapter_file,
    only_drafts,
    with_defaults,
)
from midspan.engine.loading.self_check import EASY_HOLES, MIN_FILLED, fill_easy_holes
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.backend_config import NATIVE, BackendConfig, Hardware, plan_backends
from midspan.engine.runner.batch import Backend
from midspan.engine.runner.causal_runner import CausalRunner
from midspan.engine.runner.host import ThreadGovernor
from midspan.engine.text.syntax import count_errors

SPARE_DIFFUSION_SLOTS = 3072
"""Beside the prefix and the suffix: for other files, the cursor's line, and one pass's rows."""


class Loader:
    def __init__(
        self,
        options: Options,
        progress: Progress | None = None,
        governor: ThreadGovernor | None = None,
    ) -> None:
        if options.verify not in ("auto", "off", "rank", "exact"):
            raise MidspanError(f"unknown verify {options.verify!r}: give auto, off, rank or exact")
        self.options, self.progress = options, progress or (lambda message, fraction: None)
        self.preset = find_preset(options.model)
        self.hardware = Hardware.probe(options.device)
        self.governor = governor or ThreadGovernor(options.threads)
        self.checkpoint = fetch_checkpoint(self.preset, self.progress, options.agrees_to)
        self.preset = with_defaults(self.preset, self.checkpoint)
        passed = read_record().passed.get(full_name(options.model))
        is_current = passed and passed.fingerprint == self.checkpoint.fingerprint
        self.verdict = passed if is_current else None
        if self.verdict:
            self.preset = self._as_fitted(self.verdict)
        if options.temperature and not self.checkpoint.is_causal:
            raise MidspanError(f"a temperature needs a causal model, and {self.preset.name} is not")
        self.problems: list[str] = []

    def load(self) -> Engine:
        options = self.options
        configs, self.problems = plan_backends(
            self.hardware, self.checkpoint.parameters, options.cache
        )
        if options.must_pass and self.hardware.card and configs[0].device != "cuda":
            raise TooLargeError(self.problems[-1])
        if options.temperature or self._needs_plain_torch:
            configs = [config for config in configs if not config.is_static]
        elif options.cache:
            configs.insert(-1, NATIVE)
        if options.device == "auto" and configs[0].device == "mps":
            configs = configs if self._is_mps_faster(*configs[:2]) else configs[1:]
        if self.preset.verifier:
            advice = f"remove it, or set `model` to {self.preset.verifier} for that one's answers"
            self.problems.append(f"{self.preset.name}'s `verifier` is no longer used: {advice}")
        return Engine(configs, self.open, self.problems, self.preset.name)

    def open(self, config: BackendConfig) -> Pipeline:
        """Returns a pipeline that has been checked on `config`."""
        shortage = self.hardware.memory_shortage(config, self.checkpoint.parameters)
        if shortage and config.device == "cpu":  # Other devices were checked by the plan.
            raise TooLargeError("; ".join([*self.problems, shortage]))
        self.progress(f"Loading {self.preset.name}", None)
        if self.checkpoint.is_causal:
            return self._causal_pipeline(config)
        calibration = self.preset.calibration_for(self.options.adapter)
        pipeline = Pipeline(self._diffusion_decoder(config), count_errors, calibration)
        self._check(config, pipeline)
        return pipeline

    def _as_fitted(self, verdict: Verdict) -> Preset:
        """The preset with what `midspan models use` fitted, where it names nothing itself."""
        preset, name, adapter = self.preset, full_name(self.options.model), self.options.adapter
        if is_adapter_file(adapter) and not only_drafts(adapter):
            return preset  # Such an adapter makes another model of it.
        paths = (fitted_path(name, verdict, kind) for kind in ("scorer", "drafting"))
        scorer, drafts = (str(path) if path.is_file() else "" for path in paths)
        preset = replace(preset, scorer=preset.scorer or scorer, adapter=preset.adapter or drafts)
        return replace(preset, layout=verdict.layout)

    @property
    def _needs_plain_torch(self) -> bool:
        has_adapter = bool(self.preset.adapter_files(self.options.adapter))
        is_modernbert = self.checkpoint.config["model_type"] == "modernbert"
        return not self.checkpoint.is_causal and (has_adapter or is_modernbert)

    def builder(self) -> CausalBuilder:
        adapters = causal_adapters(self.preset, self.options.adapter, self.checkpoint)
        return CausalBuilder(self.checkpoint, self.preset, adapters, self.options)

    def _runner(self, builder: CausalBuilder, config: BackendConfig) -> CausalRunner:
        if config != NATIVE:
            return builder.torch_runner(config, self.governor.adjust)
        folder = user_cache_path("midspan", appauthor=False) / "native"
        return builder.native_runner(folder, self.governor.count, self.progress)

    def _causal_pipeline(self, config: BackendConfig) -> Pipeline:
        builder, name = self.builder(), self.preset.name
        runner = self._runner(builder, config)
        if not self.options.temperature:
            self._check(config, Pipeline(builder.decoder(runner, "exact"), count_errors))
        is_ours = name in built_in_presets() or self.checkpoint.original is not None
        if not builder.format.reads_suffix and not is_ours:
            lack = "has no fill-in-the-middle markers that midspan knows"
            self.problems.insert(0, f"{name} {lack}, so the suffix only ranks its lines")
        verify = self.preset.verify if self.options.verify == "auto" else self.options.verify
        edit_model = EditModel(runner, self.checkpoint.vocabulary, self.checkpoint.markers.start)
        decoder = builder.decoder(runner, verify)
        fitted = decoder.scorer.calibration if decoder.scorer else NEUTRAL
        calibration = self.preset.calibration_for(self.options.adapter, fitted)
        return Pipeline(decoder, count_errors, calibration, edit_model)

    def _diffusion_decoder(self, config: BackendConfig) -> DiffusionDecoder:
        checkpoint, preset, cache = self.checkpoint, self.preset, self.options.cache
        adapters = preset.adapter_files(self.options.adapter)
        adapter = adapters[-1] if adapters else None
        budgets = preset.prefix_tokens, preset.suffix_tokens
        backend: Backend
        if self._needs_plain_torch:
            from midspan.engine.diffusion.torch_backend import TorchBackend

            slots = sum(budgets) + SPARE_DIFFUSION_SLOTS
            backend = TorchBackend(checkpoint, adapter, config.device, config.dtype, slots)
        else:
            backend = self._runner(self.builder(), config).backend
        runner = DiffusionRunner(backend, None if config == NATIVE else self.governor.adjust)
        encoder = WindowEncoder(checkpoint.vocabulary, checkpoint.markers, *budgets)
        sampler = sampler_for(checkpoint, bool(adapter), config.device, cache)
        return DiffusionDecoder(runner, encoder, sampler, cache)

    def _check(self, config: BackendConfig, pipeline: Pipeline) -> None:
        """A model that has once filled the easy holes on `config` is not asked again."""
        if machine_profile.recall(topic := self._topic("easy holes", config)):
            return
        self.progress(f"Checking {self.preset.name}, once", None)
        trial = fill_easy_holes(pipeline)
        failure = f"{self.preset.name} filled {trial.filled} of {len(EASY_HOLES)} easy holes"
        if trial.filled >= MIN_FILLED:
            machine_profile.remember(topic, True)
        elif config.device == "mps" or config.precision in ("float16", "int8"):
            raise BackendError(failure)
        elif self.options.must_pass:
            raise MidspanError(failure)
        else:  # Nothing overflows in these types, so no other back end would do better.
            self.problems.append(f"{failure}: check the preset and the adapter")

    def _is_mps_faster(self, mps: BackendConfig, cpu: BackendConfig) -> bool:
        """Passes of a few rows can be quicker on Apple's CPU than on its GPU."""
        topic = self._topic(f"is faster than {cpu}", mps)
        if (is_faster := machine_profile.recall(topic)) is None:
            try:
                on_mps, on_cpu = (fill_easy_holes(self.open(config)) for config in (mps, cpu))
            except (BackendError, RuntimeError, TooLargeError):
                return True  # The engine then tries it, and reports what goes wrong.
            machine_profile.remember(topic, is_faster := on_mps.seconds < on_cpu.seconds)
        return bool(is_faster)

    def _topic(self, question: str, config: BackendConfig) -> str:
        library = version("llvmlite" if config == NATIVE else "torch")
        model = self.checkpoint.fingerprint, self.preset, self.options.adapter
        return f"{question}: {config}, {library}, {model}"


def sampler_for(checkpoint: Checkpoint, has_adapter: bool, device: str, cache: bool) -> Sampler:
    if has_adapter:
        return slide_block
    if checkpoint.markers.length == "expand":
        return expand_and_delete
    if checkpoint.markers.length == "search":
        return LengthSearch(shares_context=cache)
    return LengthSearch(calibrated, 24 if device == "cuda" else 16, shares_context=cache)
