"""Throughput and latency as more clients type at once. Every side and level gets the same work."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from operator import itemgetter
from statistics import median

from midspan.bench.timing import BASELINE, Sample, Timed, alternate, collect, timed
from midspan.core.completion import Completion
from midspan.core.estimates import Figures, percentile

BATCHED, UNBATCHED = "batching on", "batching off"
CLIENTS = (1, 4, 16)
COLD_CLIENTS = 4
"""The most that open a file at once. More would measure little but the queue."""
HEAD_START_S = 0.02
"""A neighbour opens its file this much earlier, so that the key finds its prompt being read."""

Typist = Callable[[int], Completion]
"""A client with a file of its own. Given how many keys it has typed, it waits for the answer."""
Side = Sequence[Typist]
"""The clients of one server."""


def sweep(
    start: Callable[[bool], AbstractContextManager[Side]],
    levels: Iterable[int],
    keys: int,
    baseline: Side | None = None,
) -> list[Figures]:
    """For each number of clients, each typist opens its file and then types `keys` keys.

    `start` is told whether to batch. It runs for each level, since a repeated key needs no pass.
    """
    cold, warm = {}, {}
    starts = {BATCHED: lambda: start(True), UNBATCHED: lambda: start(False)}
    if baseline:
        starts[BASELINE] = lambda: nullcontext(baseline)
    for name, clients in alternate(starts, levels):
        with starts[name]() as side:
            cold[name] = measure(name, side, min(COLD_CLIENTS, clients), range(1))
            warm[name, clients] = measure(name, side, clients, range(1, 1 + keys))
    cells = sorted([*warm.values(), *cold.values()], key=itemgetter("is_cold", "clients", "side"))
    for cell in cells:
        unbatched = cold[UNBATCHED] if cell["is_cold"] else warm[UNBATCHED, cell["clients"]]
        cell["times_unbatched"] = cell["requests_per_s"] / unbatched["requests_per_s"]
    return cells


def measure(name: str, side: Side, clients: int, keys: range) -> Figures:
    """`clients` of the typists are at work at any time, and each asks again as soon as it can."""

    def type_keys(typist: Typist) -> list[Sample]:
        return [timed(typist, typed) for typed in keys]

    began_s = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        samples = [sample for own in threads.map(type_keys, side) for sample in own]
    wall_s = time.perf_counter() - began_s

    times_ms = [one.elapsed_ms for one in samples]
    # For a lone client, the time that the engine did not spend on its request is all overhead.
    waits_ms = [one.elapsed_ms - one.cost.elapsed_ms for one in samples if one.cost.elapsed_ms]
    return {
        "side": name,
        "clients": clients,
        "is_cold": 0 in keys,
        "requests": len(samples),
        "requests_per_s": len(samples) / wall_s,
        "tokens_per_s": sum(one.cost.tokens for one in samples) / wall_s,
        "p50_ms": percentile(times_ms, 50),
        "p95_ms": percentile(times_ms, 95),
        "waited_p50_ms": percentile(waits_ms, 50) if waits_ms else None,
        "waited_p95_ms": percentile(waits_ms, 95) if waits_ms else None,
    }


def measure_neighbour(calm: Side, crowded: Side) -> Figures:
    """The same typists on two like servers. In `crowded`, each types as the next opens a file."""

    def alone(typist: int) -> Timed:
        yield "key", timed(calm[typist], 1)
        calm[typist + 1](0)

    def beside(typist: int) -> Timed:
        with ThreadPoolExecutor(1) as neighbour:
            opened = neighbour.submit(crowded[typist + 1], 0)
            time.sleep(HEAD_START_S)
            yield "key", timed(crowded[typist], 1)
            opened.result()

    calm[0](0)
    crowded[0](0)
    sides = collect({"alone": alone, "beside": beside}, range(len(calm) - 1))
    alone_ms, beside_ms = ([one.elapsed_ms for one in side["key"]] for side in sides.values())
    ratios = [slow / fast for fast, slow in zip(alone_ms, beside_ms, strict=True)]
    return {
        "keys": len(ratios),
        "alone_p50_ms": median(alone_ms),
        "beside_p50_ms": median(beside_ms),
        "ratio_p50": median(ratios),
        "ratio_max": max(ratios),
    }
