"""Putting an engine together from a preset."""

from dataclasses import dataclass

from platformdirs import user_cache_path

from midspan.core.completion import Progress
from midspan.engine.adapter import Adapter
from midspan.engine.answers import Chooser
from midspan.engine.checkpoint import Checkpoint
from midspan.engine.context_cache import ContextCache
from midspan.engine.contexts import Contexts, FreshContexts, WholeSequences
from midspan.engine.cpu_tuning import tuning_for
from midspan.engine.denoiser import Denoiser
from midspan.engine.devices import choose_device
from midspan.engine.download import fetch
from midspan.engine.model import unadapted
from midspan.engine.predictors import whole_sequence
from midspan.engine.presets import adapter_path, find_preset
from midspan.engine.search import LengthSearch
from midspan.engine.self_ending import SelfEnding
from midspan.engine.syntax import count_errors
from midspan.engine.threads import ThreadGovernor
from midspan.engine.window import Layout
from midspan.kernels.linear import PACKERS


@dataclass(frozen=True)
class Options:
    model: str = "small"
    adapter: str = "auto"
    device: str = "auto"
    threads: int = 0
    cache: bool = True
    patches: bool = True
    """Whether a context may be patched from a similar one. Answers then depend on their order."""


def assemble(options: Options, progress: Progress | None = None) -> Denoiser:
    progress = progress or (lambda message, fraction: None)
    preset, device = find_preset(options.model), choose_device(options.device)
    governor = ThreadGovernor(options.threads)
    checkpoint = Checkpoint(preset.denoiser, fetch(preset.denoiser, preset.revision, progress))
    governor.adjust()
    form = "plain"
    if device.type == "cpu":
        form = tuning_for(checkpoint, user_cache_path("midspan", appauthor=False), progress).form
    progress(f"Loading {preset.name}", None)
    model, vocabulary = checkpoint.build(device, PACKERS[form]), checkpoint.vocabulary
    layout = Layout(vocabulary, checkpoint.markers, preset.prefix_tokens, preset.suffix_tokens)

    path = adapter_path(preset, options.adapter)
    adapt = Adapter.load(path, checkpoint, model) if path else unadapted
    contexts: Contexts
    if options.cache:
        contexts = ContextCache(model, adapt, vocabulary.line_break_ids, options.patches)
    else:
        contexts = FreshContexts(model, adapt) if path else WholeSequences(whole_sequence(model))
    decoder = SelfEnding(layout) if path else LengthSearch(layout)
    return Denoiser(layout, contexts, decoder, Chooser(vocabulary, count_errors), governor)
