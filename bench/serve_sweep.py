"""Throughput and latency as more clients type at once. Every side and level gets the same work."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from midspan.bench.estimates import Figures, percentile
from midspan.bench.timing import Sample, Timed, alternate, collect, latency_of, timed
from midspan.core.completion import Completion

BATCHED, UNBATCHED = "batching on", "batching off"
CLIENTS = (1, 4, 16)
COLD_CLIENTS = 4
"""More would measure little but the queue."""
HEAD_START_S = 0.02
"""A neighbour opens its file this much earlier, so that the key finds its prompt being read."""

Typist = Callable[[int], Completion]
"""A client with a file of its own. Given how many keys it has typed, it waits for the answer."""


@dataclass(frozen=True)
class Side:
    typists: Sequence[Typist]
    count_passes: Callable[[], int] = field(default=lambda: 0)
    """How many passes the engine has run so far, or 0 if it does not say."""
    model: str = ""


@dataclass(frozen=True)
class Cell:
    side: str
    clients: int
    is_cold: bool
    requests: int
    requests_per_s: float
    tokens_per_s: float
    p50_ms: float
    p95_ms: float
    ms_per_row: float
    rows_per_pass: float | None
    waited_p50_ms: float | None
    """The client's time less the engine's work on that request. Alone, it is all overhead."""
    waited_p95_ms: float | None


def sweep(sides: Mapping[str, Side], clients: int, keys: int) -> list[Cell]:
    """Each typist opens its file, and then types `keys` keys. Sides must not have seen those."""
    stages = (min(COLD_CLIENTS, clients), range(1)), (clients, range(1, 1 + keys))
    return [measure(name, sides[name], *stage) for name, stage in alternate(sides, stages)]


def measure(name: str, side: Side, clients: int, keys: range) -> Cell:
    """`clients` of the typists are at work at any time, and each asks again as soon as it can."""

    def type_keys(typist: Typist) -> list[Sample]:
        return [timed(partial(typist, typed)) for typed in keys]

    passes_before, began_s = side.count_passes(), time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        samples = [sample for own in threads.map(type_keys, side.typists) for sample in own]
    wall_s = time.perf_counter() - began_s
    passes = side.count_passes() - passes_before

    latency = latency_of(samples)
    waits_ms = [one.elapsed_ms - one.cost.elapsed_ms for one in samples if one.cost.elapsed_ms]
    rows = sum(one.cost.context_rows + one.cost.rows for one in samples)
    return Cell(
        side=name,
        clients=clients,
        is_cold=0 in keys,
        requests=len(samples),
        requests_per_s=len(samples) / wall_s,
        tokens_per_s=sum(one.cost.tokens for one in samples) / wall_s,
        p50_ms=latency["p50_ms"],
        p95_ms=latency["p95_ms"],
        ms_per_row=1000 * wall_s / max(rows, 1),
        rows_per_pass=rows / passes if passes else None,
        waited_p50_ms=percentile(waits_ms, 50) if waits_ms else None,
        waited_p95_ms=percentile(waits_ms, 95) if waits_ms else None,
    )


def measure_neighbour(calm: Sequence[Typist], crowded: Sequence[Typist]) -> Figures:
    """The same typists on two like servers. In `crowded`, each types as the next opens a file."""

    def alone(typist: int) -> Timed:
        yield "key", timed(partial(calm[typist], 1))
        calm[typist + 1](0)

    def beside(typist: int) -> Timed:
        with ThreadPoolExecutor(1) as neighbour:
            opened = neighbour.submit(crowded[typist + 1], 0)
            time.sleep(HEAD_START_S)
            yield "key", timed(partial(crowded[typist], 1))
            opened.result()

    calm[0](0)
    crowded[0](0)
    sides = collect({"alone": alone, "beside": beside}, range(len(calm) - 1), warm_up_rounds=0)
    alone_ms, beside_ms = ([one.elapsed_ms for one in side["key"]] for side in sides.values())
    ratios = [slow / fast for fast, slow in zip(alone_ms, beside_ms, strict=True)]
    return {
        "keys": len(ratios),
        "alone_p50_ms": median(alone_ms),
        "beside_p50_ms": median(beside_ms),
        "ratio_p50": median(ratios),
        "ratio_max": max(ratios),
    }


def describe_sweep(cells: Sequence[Cell]) -> Iterator[str]:
    def line(title: str, *values: str) -> str:
        return f"{title:32}{''.join(value.rjust(10) for value in values)}".rstrip()

    yield line("", "answers/s", "x off", "tokens/s", "p50 ms", "p95 ms", "rows/pass", "ms/row")
    unbatched = {(cell.is_cold, cell.clients): cell for cell in cells if cell.side == UNBATCHED}
    sides = list(dict.fromkeys(cell.side for cell in cells))
    for cell in sorted(cells, key=lambda one: (one.is_cold, one.clients, sides.index(one.side))):
        situation = "new file" if cell.is_cold else "next key"
        yield line(
            f"{situation}, {cell.clients:2}, {cell.side}",
            f"{cell.requests_per_s:.2f}",
            f"{cell.requests_per_s / unbatched[cell.is_cold, cell.clients].requests_per_s:.2f}",
            *(f"{value:.1f}" for value in (cell.tokens_per_s, cell.p50_ms, cell.p95_ms)),
            f"{cell.rows_per_pass:.1f}" if cell.rows_per_pass else "",
            f"{cell.ms_per_row:.3f}",
        )
    for cell in cells:
        if (cell.side, cell.clients, cell.is_cold) == (BATCHED, 1, False) and cell.waited_p50_ms:
            yield (
                f"\nA lone client pays {cell.waited_p50_ms:.2f} ms over in-process "
                f"(p95 {cell.waited_p95_ms:.2f} ms, {cell.requests} requests)."
            )
