"""Choosing this CPU's fastest form of the weights that still gives the model's answers."""

import contextlib
import hashlib
import json
import platform
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
import torch

from midspan.core.completion import Progress
from midspan.engine.checkpoint import Checkpoint
from midspan.engine.model import Model
from midspan.engine.predictors import whole_sequence
from midspan.kernels.linear import PACKERS
from midspan.kernels.linear_timing import time_forms, works

FORMAT_VERSION = 1
LOSSY_FORMS = ("int8",)
MIN_AGREEMENT = 0.97
SAMPLE_TOKENS = 256
SAMPLE_COUNT = 6
MASK_EVERY = 5


@dataclass(frozen=True)
class Tuning:
    form: str
    seconds: dict[str, float]
    agreement: dict[str, float]
    """For each lossy form that was tried, the share of masks where its top token was fp32's."""


def tuning_for(checkpoint: Checkpoint, cache_folder: Path, progress: Progress) -> Tuning:
    """Timed once for each machine, torch and model, then remembered."""
    machine = (platform.machine(), torch.backends.cpu.get_cpu_capability(), psutil.cpu_count())
    key = repr(
        (FORMAT_VERSION, machine, platform.node(), torch.__version__, checkpoint.fingerprint)
    )
    path = cache_folder / f"cpu-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        remembered = Tuning(**json.loads(path.read_bytes()))
        if works(PACKERS[remembered.form]):
            return remembered

    progress("Timing this CPU, once", None)
    tuning = tune(checkpoint)
    with contextlib.suppress(OSError):  # A read-only home costs a timing on each start, no more.
        cache_folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(tuning)))
    return tuning


def tune(checkpoint: Checkpoint) -> Tuning:
    cpu = torch.device("cpu")
    reference = checkpoint.build(cpu)
    seconds = time_forms(list(reference.projection_shapes.values()))
    agreement = {}
    for form in seconds:
        if form in LOSSY_FORMS:
            agreement[form] = agreement_with(
                reference, checkpoint.build(cpu, PACKERS[form]), checkpoint
            )
        if agreement.get(form, 1.0) >= MIN_AGREEMENT:
            break
    return Tuning(form, seconds, agreement)


def agreement_with(reference: Model, model: Model, checkpoint: Checkpoint) -> float:
    """On masked pieces of this file's neighbours. It stops once the bar is out of reach."""
    markers = checkpoint.markers
    places = range(MASK_EVERY, SAMPLE_TOKENS, MASK_EVERY)
    sources = sorted(Path(__file__).parent.glob("*.py"), key=lambda path: -path.stat().st_size)
    seen = missed = 0
    for source in sources[:SAMPLE_COUNT]:
        tokens = checkpoint.vocabulary.encode(source.read_text(encoding="utf-8"))[-SAMPLE_TOKENS:]
        ids = [*markers.start, *tokens, *markers.end]
        for place in places:
            ids[place] = markers.mask
        expected, found = (whole_sequence(m)(ids, places).argmax(-1) for m in (reference, model))
        seen, missed = seen + len(places), missed + int((expected != found).sum())
        if missed > (1 - MIN_AGREEMENT) * SAMPLE_COUNT * len(places):
            break
    return 1 - missed / seen
