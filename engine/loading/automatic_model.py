"""`model = "auto"`: the best preset that this machine runs quickly, and that works on it."""

import time
from dataclasses import replace

import psutil

from midspan.core.completion import Progress, Trigger
from midspan.core.errors import MidspanError
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.driver import Engine, release_memory
from midspan.engine.larger_model import LargerModel
from midspan.engine.loading import machine_profile
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import (
    AUTOMATIC,
    DEFAULT_PRESET,
    is_adapter_file,
    model_for_adapter,
    only_drafts,
    user_path,
)
from midspan.engine.pipeline import Pipeline
from midspan.engine.runner.backend_config import Hardware
from midspan.engine.runner.causal_runner import CausalRunner, Query
from midspan.engine.runner.steps import Meter, run_alone

LARGER_PRESET = "block-medium"
LARGER_PRESET_BYTES = 3 * 2**30
"""What it needs free on a card, for its weights in half precision, KV cache and graphs."""
SPARE_MEMORY_BYTES = 3 * 2**30
"""The host memory that must be available for invoked requests to get the larger preset."""
LARGER_PRESET_SLOWDOWN = 2.7
"""The ratio of the two presets' weights, which bound both memory traffic and arithmetic."""
TWO_CORE_REQUEST_S = 0.072
"""What `request_seconds` gives for the default preset on two cores of a 2.6 GHz Ice Lake Xeon."""
TIMED_PREFILL_ROWS, TIMED_PASSES, TIMED_ROWS, TIMED_REQUESTS = 48, 5, 8, 3


def load_engine(options: Options, progress: Progress | None = None) -> Engine:
    """A model that was named is loaded or refused. One that was chosen here may be replaced."""
    chosen = preset_for(options)
    has_file = is_adapter_file(options.adapter)
    is_own_model = has_file and not answers_as_default(chosen, options.adapter)
    if chosen == options.model or is_own_model:
        return Loader(replace(options, model=chosen), progress).load()
    if chosen == DEFAULT_PRESET:
        loader = Loader(replace(options, model=chosen), progress)
        engine = loader.load()
        if has_file or not turns_out_fast(engine, options):
            if options.serves is None and engine.config.device == "cpu" and can_spend_more(options):
                engine.larger_model = larger_model_beside(loader)
            return engine
        del engine, loader
    try:
        return Loader(replace(options, model=LARGER_PRESET, must_pass=True), progress).load()
    except MidspanError as error:
        reason = str(error)  # The error itself would keep the model in memory.
    release_memory()
    return load_stand_in(options, LARGER_PRESET, reason, progress)


def preset_for(options: Options) -> str:
    """The best preset, as far as is known without running anything."""
    if options.model != AUTOMATIC:
        return options.model
    if is_adapter_file(options.adapter):
        return model_for_adapter(options.adapter)
    if card := Hardware.probe(options.device).card:
        return LARGER_PRESET if card.free_bytes >= LARGER_PRESET_BYTES else DEFAULT_PRESET
    if options.serves is Trigger.INVOKED and can_spend_more(options):
        return LARGER_PRESET
    return LARGER_PRESET if is_fast(machine_profile.recall(topic_of(options))) else DEFAULT_PRESET


def answers_as_default(preset: str, adapter: str) -> bool:
    return preset == DEFAULT_PRESET and only_drafts(user_path(adapter))


def can_spend_more(options: Options) -> bool:
    """Whether invoked requests may get the larger preset. In torch, it takes more memory."""
    is_native = options.cache and not options.temperature
    has_memory = psutil.virtual_memory().available >= SPARE_MEMORY_BYTES * (1 if is_native else 2)
    return options.verify in ("auto", "rank") and has_memory


def larger_model_beside(usual: Loader) -> LargerModel:
    adapter = "auto" if is_adapter_file(usual.options.adapter) else usual.options.adapter
    options = replace(
        usual.options, model=LARGER_PRESET, adapter=adapter, device="cpu", must_pass=True
    )

    def load(progress: Progress) -> Pipeline:
        engine = Loader(options, progress, usual.governor).load()
        if engine.problems:  # On a slower back end, it is not worth its time or its memory.
            raise MidspanError(engine.problems[-1])
        return engine.pipeline

    return LargerModel(load, usual.progress if options.waits_for_larger_model else None)


def load_stand_in(options: Options, wanted: str, reason: str, progress: Progress | None) -> Engine:
    engine = Loader(replace(options, model=DEFAULT_PRESET, adapter="auto"), progress).load()
    engine.problems.append(f"`{DEFAULT_PRESET}` stands in for {wanted}: {reason}")
    return engine


def turns_out_fast(engine: Engine, options: Options) -> bool:
    """Times the default preset, once on each machine."""
    decoder = engine.pipeline.decoder
    is_timed = machine_profile.recall(topic_of(options)) is not None
    if is_timed or engine.config.device == "cuda" or not isinstance(decoder, BlockDecoder):
        return False
    if options.temperature or not options.cache:  # These settings rule out the native back end.
        return False
    seconds = request_seconds(decoder.runner)
    machine_profile.remember(topic_of(options), seconds)
    return is_fast(seconds)


def is_fast(default_request_s: object) -> bool:
    return (
        isinstance(default_request_s, float)
        and default_request_s * LARGER_PRESET_SLOWDOWN <= TWO_CORE_REQUEST_S
    )


def request_seconds(runner: CausalRunner) -> float:
    """The quickest of a few runs of a typical request's passes."""
    seconds = []
    for _ in range(TIMED_REQUESTS):
        began_s, prompt = time.perf_counter(), tuple(range(100, 100 + TIMED_PREFILL_ROWS))
        for token in range(100, 100 + TIMED_PASSES):
            queries = [Query((token,) * (length + 1)) for length in range(TIMED_ROWS)]
            run_alone(runner.predict(Meter(), prompt, queries))
        seconds.append(time.perf_counter() - began_s)
        runner.cache.clear()
    return min(seconds)


def topic_of(options: Options) -> str:
    return f"{DEFAULT_PRESET}'s request seconds on {options.device}, {options.threads} threads"
