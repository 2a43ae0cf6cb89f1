"""Putting a causal model's runner and decoder together. It needs only what a bare GPU host has."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from midspan.core.completion import Progress
from midspan.core.errors import MidspanError
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.branching import WITH_SUFFIX, WITHOUT_SUFFIX, Search
from midspan.engine.decoding.prompts import (
    MAX_GROWTH,
    MAX_LONG_GROWTH,
    SPARE_TOKENS,
    Filling,
    Format,
    Windows,
    native_format,
)
from midspan.engine.decoding.scorer import Scorer
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import Preset
from midspan.engine.loading.self_check import check_agrees
from midspan.engine.models.causal_adapter import NO_ADAPTERS, Adapters
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.backend_config import BackendConfig
from midspan.engine.runner.causal_runner import CausalRunner

CPU_SLOTS = 4096
"""About eight files for `block-small`, in 100 MB."""
SERVER_CPU_SLOTS = 16384
"""A window for each of 32 clients. With too few, each key reads its file again."""
CPU_LONG_TOKENS, GPU_LONG_TOKENS = 1024, 3072
"""Of the lines above the cursor, in the long window that is prefilled while the user is idle."""
GPU_CONTEXT_TOKENS = 2048
"""Of the project, in that window, for a model that fills in the middle."""
GPU_CACHE_BYTES = 2**29
CPU_CHUNK_ROWS, GPU_CHUNK_ROWS = 128, 1536
"""A prefill can be cancelled only between chunks, and larger ones are no faster."""


@dataclass(frozen=True)
class CausalBuilder:
    checkpoint: Checkpoint
    preset: Preset
    adapters: Adapters = NO_ADAPTERS
    options: Options = field(default_factory=Options)

    @property
    def format(self) -> Format:
        vocabulary, filling = self.checkpoint.vocabulary, self.adapters.filling
        if filling:
            return Filling(vocabulary, filling.markers)
        return native_format(vocabulary, self.checkpoint.markers.start, self.preset.layout)

    @cached_property
    def scorer(self) -> Scorer | None:
        """The preset's own, or else the one that ships for these weights, if any does."""
        fingerprint = self.checkpoint.fingerprint
        if self.preset.scorer:
            scorer = Scorer.read(Path(self.preset.scorer))
            if scorer.base_fingerprint != fingerprint:
                raise MidspanError(f"{self.preset.scorer} was fitted for another model")
            return scorer
        # A filling adapter changes the model's predictions, so it counts as another model.
        shipped = [] if self.adapters.filling else shipped_scorers()
        return next((one for one in shipped if one.base_fingerprint == fingerprint), None)

    def decoder(self, runner: CausalRunner, verify: str = "rank") -> BlockDecoder:
        """With `verify` off, invoked requests search as typing does. `exact` writes no branches."""
        search = WITH_SUFFIX if self.format.reads_suffix else WITHOUT_SUFFIX
        if self.options.temperature or verify == "exact":
            search = Search()
        elif verify == "off":
            search = search._replace(invoked=search.automatic)
        return BlockDecoder(
            runner,
            self._windows(is_cpu=runner.chunk_rows < GPU_CHUNK_ROWS),
            self.format,
            search,
            scorer=None if self.options.temperature else self.scorer,
            samples=bool(self.options.temperature),
            keeps_cache=self.options.cache,
            follows_on=self.options.follows_on and self.options.cache,
        )

    def native_runner(
        self, folder: Path, threads: Callable[[], int], progress: Progress
    ) -> CausalRunner:
        from midspan.engine.runner.native import NativeBackend

        slots = self._slots(is_cpu=True)
        backend = NativeBackend(self.checkpoint, self.adapters, slots, folder, threads, progress)
        return CausalRunner(backend, CPU_CHUNK_ROWS)

    def torch_runner(
        self, config: BackendConfig, before_pass: Callable[[], None] = lambda: None
    ) -> CausalRunner:
        from midspan.engine.models.llama import Llama
        from midspan.engine.runner.eager import EagerBackend
        from midspan.engine.runner.graphs import GraphCapture, uncaptured
        from midspan.engine.runner.static import StaticBackend

        model = Llama(self.checkpoint, config.device, config.dtype, self.adapters)
        is_cpu = config.device == "cpu"
        slots = self._slots(is_cpu, slot_bytes=model.empty_cache(1).nbytes)
        chunk_rows = CPU_CHUNK_ROWS if is_cpu else GPU_CHUNK_ROWS
        if not config.is_static:
            backend = EagerBackend(model, slots, self.options.temperature)
            return CausalRunner(backend, chunk_rows, before_pass)
        capture = GraphCapture() if config.uses_graphs else uncaptured
        runner = CausalRunner(StaticBackend(model, slots, config.kernels, capture), chunk_rows)
        reference = CausalRunner(EagerBackend(model, CPU_SLOTS), chunk_rows)
        check_agrees(runner, reference, self.checkpoint.vocabulary)
        return runner

    def _windows(self, is_cpu: bool) -> Windows:
        vocabulary, preset = self.checkpoint.vocabulary, self.preset
        positions = self.checkpoint.config.get("max_position_embeddings") or math.inf
        room = positions - preset.suffix_tokens - SPARE_TOKENS
        is_wide = self.format.reads_suffix and not is_cpu
        context_tokens = int(min(GPU_CONTEXT_TOKENS, max(0, room) / 4)) if is_wide else 0
        room = (room - context_tokens) / MAX_LONG_GROWTH
        long_tokens = int(min(CPU_LONG_TOKENS if is_cpu else GPU_LONG_TOKENS, room))
        budgets = preset.prefix_tokens, preset.suffix_tokens
        return Windows(vocabulary, *budgets, long_tokens, context_tokens)

    def _slots(self, is_cpu: bool, slot_bytes: int = 1) -> int:
        """The KV cache's size. It holds the longest prompt, and a short one's worth for answers."""
        preset = self.preset
        cpu_slots = SERVER_CPU_SLOTS if self.options.has_many_users else CPU_SLOTS
        short_tokens = MAX_GROWTH * preset.prefix_tokens + preset.suffix_tokens + SPARE_TOKENS
        least = self._windows(is_cpu).max_prompt_tokens + short_tokens
        return max(least, cpu_slots if is_cpu else GPU_CACHE_BYTES // slot_bytes)


def shipped_scorers() -> list[Scorer]:
    """The default model's comes first."""
    paths = (Path(__file__).parents[1] / "data").glob("*.scorer.safetensors")
    return [Scorer.read(path) for path in sorted(paths, reverse=True)]
