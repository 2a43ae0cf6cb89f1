"""Times the CPU's native pass by its rows."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from midspan.bench.estimates import Figures
from midspan.engine.loading.download import fetch_checkpoint
from midspan.engine.loading.presets import find_preset
from midspan.engine.models.causal_adapter import Adapters, CausalAdapter
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.batch import Backend, Batch, Segment
from midspan.engine.runner.causal_runner import ANY_RANK, masks
from midspan.engine.runner.native import NativeBackend

PROMPT_TOKENS = 400


def chain(cached: int, rows: int, queries: int, mask_rows: int = 0) -> Batch:
    """Rows that follow `cached` tokens. The last are masks, and the last are asked about."""
    keys = np.arange(cached + rows, dtype=np.int32)
    tokens = np.array([*keys[cached : len(keys) - mask_rows] % 400, *masks(mask_rows)], np.int32)
    asked = [(slot, 0, ANY_RANK.stop, 0, 0) for slot in keys[len(keys) - queries :]]
    segment = Segment(range(rows), keys, np.tri(rows, dtype=np.bool_))
    slots = keys[cached:]
    return Batch(tokens, slots, slots, [segment], np.array(asked, np.int32).reshape(-1, 5))


def prefill(tokens: int, chunk_rows: int) -> list[Batch]:
    starts = range(0, tokens, chunk_rows)
    return [chain(start, min(chunk_rows, tokens - start), 0) for start in starts]


def random_drafter(checkpoint: Checkpoint, rank: int) -> CausalAdapter:
    """A pass takes the same time whatever the adapter has learnt."""
    generator = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return generator.standard_normal(shape, np.float32) / 50

    shapes = checkpoint.projection_shapes.items()
    factors = {name: (normal(i, rank), normal(rank, o)) for name, (o, i) in shapes}
    embeddings = normal(2, checkpoint.config["hidden_size"])
    return CausalAdapter.quantised("drafting", embeddings, factors, {})


def time_ms(backend: Backend, batches: list[Batch]) -> float:
    began_s = time.perf_counter()
    for batch in batches:
        backend.run(batch)
    return 1000 * (time.perf_counter() - began_s)


def measure(model: str, threads: int, cached: int, rank: int, repeats: int) -> Figures:
    """Each case's times, under the name of the instruction set."""
    checkpoint = fetch_checkpoint(find_preset(model), lambda message, fraction: None)
    adapters = Adapters(random_drafter(checkpoint, rank))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        slots = cached + PROMPT_TOKENS
        backend = NativeBackend(checkpoint, adapters, slots, Path(folder), lambda: threads)
        time_ms(backend, prefill(cached, 64))
        cases = {f"{n} rows": [chain(cached, n, n)] for n in (1, 2, 4, 8, 12, 16, 32, 64, 100)}
        cases |= {f"{n} rows, 2 of them masks": [chain(cached, n, n, 2)] for n in (4, 8)}
        cases["1 query, no rows"] = [replace(chain(1, 0, 1), segments=[])]
        for rows in (32, 64, 128, PROMPT_TOKENS):
            cases[f"{PROMPT_TOKENS} tokens, {rows} a pass"] = prefill(PROMPT_TOKENS, rows)
        rounds = [[time_ms(backend, case) for case in cases.values()] for _ in range(repeats)]
    times_ms = zip(cases, zip(*rounds, strict=True), strict=True)
    figures = {name: {"median_ms": median(some), "least_ms": min(some)} for name, some in times_ms}
    return {backend.target.name: figures}
