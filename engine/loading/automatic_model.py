"""`model = "auto"`: the best model that has passed its audition and suits this machine."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from midspan.core.auditions import read_record
from midspan.core.completion import Progress, Trigger
from midspan.core.errors import MidspanError
from midspan.core.free_memory import release_memory
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.driver import Engine
from midspan.engine.larger_model import LargerModel
from midspan.engine.loading.download import is_downloaded
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.machine_profile import (
    TIMED_STARTS,
    time_machine,
    timed_machine,
    timings,
)
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import (
    AUTOMATIC,
    DEFAULT_PRESET,
    find_preset,
    is_adapter_file,
    model_for_adapter,
    only_drafts,
)

LADDER = ("code-large", "code-medium", "code-small", "block-medium", DEFAULT_PRESET)
"""The best first. The first is never for typing, since no card gives its line in 25 ms."""
TYPING_S, INVOKED_S = 0.12, 0.75
"""The longest that a typical request's passes may take."""


class Choice(NamedTuple):
    typing: str = DEFAULT_PRESET
    invoked: str = DEFAULT_PRESET


def load_engine(options: Options, progress: Progress | None = None) -> Engine:
    """A model that was named is loaded or refused. One that was chosen here may be replaced."""
    is_automatic = options.model == AUTOMATIC and not is_adapter_file(options.adapter)
    failures: dict[str, str] = {}
    while True:
        name = preset_for(options, failures)
        is_chosen = is_automatic and name != DEFAULT_PRESET
        try:
            loader = Loader(replace(options, model=name, must_pass=is_chosen), progress)
            engine = load_auditioned(loader) if is_chosen else loader.load()
        except MidspanError as error:
            if not is_chosen:
                raise
            failures[name] = str(error)  # The error itself would keep the model in memory.
        else:
            if is_automatic and name == DEFAULT_PRESET:
                time_if_due(options, engine)
            if name == preset_for(options, failures):  # The timing may have changed the choice.
                break
            del engine, loader
        release_memory()
    engine.problems += [f"`{name}` stands in for {one}: {why}" for one, why in failures.items()]
    larger = models_for(options, failures).invoked
    if options.serves is None and larger != name:
        engine.larger_model = larger_model_beside(loader, engine, larger)
    return engine


def load_auditioned(loader: Loader) -> Engine:
    if not loader.verdict:
        remedy = f"run `midspan models use {AUTOMATIC}`"
        raise MidspanError(f"its weights have changed since its audition: {remedy}")
    return loader.load()


def preset_for(options: Options, failed: Container[str] = ()) -> str:
    choice = models_for(options, failed)
    return choice.invoked if options.serves is Trigger.INVOKED else choice.typing


def models_for(options: Options, failed: Container[str] = ()) -> Choice:
    """What answers each kind of request. It runs no model, and never leads to a download."""
    if options.model != AUTOMATIC:
        return Choice(options.model, options.model)
    pinned, passed = read_record().serving
    ready = {DEFAULT_PRESET, *(one for one in passed if one not in failed and is_here(one))}
    choice = Choice(pinned, pinned) if pinned in ready else choose(options, ready)
    if not is_adapter_file(options.adapter):
        return choice
    # An adapter keeps its model. Drafts change no answer, so a larger model may stand beside it.
    own = model_for_adapter(options.adapter)
    is_default = own == DEFAULT_PRESET and only_drafts(options.adapter)
    return Choice(own, choice.invoked if is_default and options.serves is None else own)


def choose(options: Options, names: Container[str]) -> Choice:
    """The best of `names` for each kind of request. The default preset suits every machine."""
    if not (machine := timed_machine(options)):
        return Choice()

    def best(ladder: Sequence[str], limit_s: float, beside: str = "") -> str:
        offered = (one for one in ladder if one in names)
        return next((one for one in offered if not machine.objection(one, limit_s, beside)), "")

    typing = best(LADDER[1:], TYPING_S) or DEFAULT_PRESET
    better = LADDER[: LADDER.index(typing)] if options.verify in ("auto", "rank") else ()
    return Choice(typing, invoked=best(better, INVOKED_S, beside=typing) or typing)


def is_here(name: str) -> bool:
    try:
        return is_downloaded(find_preset(name))
    except (MidspanError, OSError, ValueError):  # Its files have gone, or are damaged.
        return False


def time_if_due(options: Options, engine: Engine, insist: bool = False) -> None:
    """Sampling and the reference path are slower than the machine is, so they are not timed."""
    decoder, is_due = engine.pipeline.decoder, insist or len(timings(options)) < TIMED_STARTS
    if is_due and options.cache and not options.temperature and isinstance(decoder, BlockDecoder):
        time_machine(options, engine.config, decoder.runner)


def larger_model_beside(usual: Loader, engine: Engine, name: str) -> LargerModel:
    adapter = "auto" if is_adapter_file(usual.options.adapter) else usual.options.adapter
    options, config = replace(usual.options, model=name, adapter=adapter), engine.config

    def load(progress: Progress) -> Pipeline:
        larger = load_auditioned(Loader(replace(options, must_pass=True), progress, usual.governor))
        if larger.config != config and larger.problems:  # On a slower back end, it does not pay.
            raise MidspanError(larger.problems[-1])
        return larger.pipeline

    return LargerModel(name, load, usual.progress if options.waits_for_larger_model else None)


def load_stand_in(options: Options, wanted: str, reason: str, progress: Progress | None) -> Engine:
    engine = Loader(replace(options, model=DEFAULT_PRESET, adapter="auto"), progress).load()
    engine.problems.append(f"`{DEFAULT_PRESET}` stands in for {wanted}: {reason}")
    return engine
