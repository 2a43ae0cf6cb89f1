"""The runner of causal models: from trees of tokens to a batch, through the one KV cache."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from midspan.engine.runner.batch import QUERY_FIELDS, Backend, Batch, Segment
from midspan.engine.runner.kv_cache import KVCache, Parent, last_parent
from midspan.engine.runner.steps import Meter, Step, Steps

Tokens = tuple[int, ...]
ANY_RANK = range(2**31 - 1)
PREDICTIONS_PER_SLOT = 4

TIMES_DECAY = 0.99
"""How much of the record is left after each pass."""
MAX_TIMED_ROWS = 96
"""Longer passes are prefills, and say little of the passes that drafts ride in."""
OUTLIER_FACTOR = 2.0
PRIOR_ROW_COST = 0.1
PRIOR_SPREAD = 200.0
"""The weight of PRIOR_ROW_COST in the regression, in squared deviations of row counts."""
ROW_COSTS = (0.001, 0.5)


class Query(NamedTuple):
    """What follows the prompt and `path`, among the tokens that are allowed?"""

    path: Tokens = ()
    ranks: range = ANY_RANK
    banned_kinds: int = 0
    target: int = 0
    """A token whose probability is wanted too."""


class Prediction(NamedTuple):
    """One query's share of `Logprobs`."""

    tokens: list[int]
    logprobs: list[float]
    allowed_logprob: float
    target_logprob: float


def masks(count: int) -> Tokens:
    """A block of masks to end a path with. All the masks after one path see each other."""
    return tuple(range(-1, -1 - count, -1))


@dataclass(frozen=True, eq=False)
class TreeStep(Step):
    prompt: Tokens
    queries: Sequence[Query]
    cache_salt: str = ""


@dataclass
class Rows:
    """A batch under construction."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    queries: list[tuple[int, ...]] = field(default_factory=list)

    def batch(self) -> Batch:
        columns = (self.tokens, self.positions, self.slots, self.queries)
        tokens, positions, slots, queries = (np.array(column, np.int32) for column in columns)
        return Batch(
            tokens, positions, slots, self.segments, queries.reshape(-1, len(QUERY_FIELDS))
        )


class CausalRunner:
    """Computes only the tokens that its cache lacks. Masks never stay in it."""

    def __init__(
        self, backend: Backend, chunk_rows: int, before_pass: Callable[[], None] = lambda: None
    ) -> None:
        self.backend, self.chunk_rows, self._before_pass = backend, chunk_rows, before_pass
        self.cache = KVCache(backend.slots)
        self.times = PassTimes()
        self._logprob_cache: dict[int, dict[tuple[int, ...], Prediction]] = {}
        """By slot, and then by row of `Batch.queries`. Writing to a slot empties its entry."""
        self._sharers = 1

    @property
    def row_cost(self) -> float:
        """A row's time, divided by one request's share of a pass's fixed time."""
        return self.times.row_cost * self._sharers

    def cached_predictions(
        self, prompt: Tokens, cache_salt: str = ""
    ) -> Callable[[Query], Prediction | None]:
        """Looks queries up in the logprob cache. The result is valid until the next pass."""
        context = self.cache.match(prompt, cache_salt)
        self.cache.pin(context, is_prompt=True)
        last = last_parent(context, cache_salt)

        def prediction(query: Query) -> Prediction | None:
            slots = self.cache.walk(query.path, last)
            if len(context) + len(slots) < len(prompt) + len(query.path):
                return None
            slot = slots[-1] if slots else int(last)
            return self._logprob_cache.get(slot, {}).get(query_row(slot, query))

        return prediction

    def predict(
        self, meter: Meter, prompt: Tokens, queries: Sequence[Query] = (), cache_salt: str = ""
    ) -> Steps[list[Prediction]]:
        """For a decoder to `yield from`. With no queries, it only prefills."""
        predictions: list[Prediction] = yield TreeStep(self, meter, prompt, queries, cache_salt)
        return predictions

    @property
    def cache_bytes(self) -> int:
        return self.cache.held_slots * self.backend.slot_bytes

    def prefill_rows(self, step: TreeStep) -> int:
        return len(step.prompt) - len(self.cache.match(step.prompt, step.cache_salt))

    def run(
        self, steps: Sequence[TreeStep], max_prefill_rows: int
    ) -> list[list[Prediction] | None]:
        self._before_pass()
        self.cache.begin_pass()
        rows, asked, served = Rows(), [], []
        try:
            for index, step in enumerate(steps):
                first_query = len(rows.queries)
                prefilled, is_whole = self._add(step, rows, max(max_prefill_rows, index == 0))
                asked.append(slice(first_query, len(rows.queries)) if is_whole else None)
                max_prefill_rows -= prefilled
                served += [step.meter] if prefilled or is_whole else []
                if not (index or prefilled or is_whole):
                    raise ValueError(f"a pass does not fit in {self.backend.slots} cache slots")
            predictions = self._predictions(rows, served) if rows.tokens or rows.queries else []
        except BaseException:
            self.cache.release(rows.slots)
            raise
        self._remember(rows, predictions)
        self.cache.release(
            [s for s, token in zip(rows.slots, rows.tokens, strict=True) if token < 0]
        )
        return [span and predictions[span] for span in asked]

    def _predictions(self, rows: Rows, meters: Sequence[Meter]) -> list[Prediction]:
        batch, began_s = rows.batch(), time.perf_counter()
        logprobs = self.backend.run(batch)
        seconds = time.perf_counter() - began_s
        for meter in meters:
            meter.model_ms += 1000 * seconds
        if rows.tokens and rows.queries:
            self.times.add(len(rows.tokens), seconds)
            self._sharers = len(rows.segments)
        return list(map(Prediction, *(column.tolist() for column in logprobs)))

    def _remember(self, rows: Rows, predictions: Sequence[Prediction]) -> None:
        for slot in rows.slots:
            self._logprob_cache.pop(slot, None)
        for query, prediction in zip(rows.queries, predictions, strict=True):
            cached = self._logprob_cache.setdefault(query[0], {})
            cached[query] = prediction
            if len(cached) > PREDICTIONS_PER_SLOT:
                del cached[next(iter(cached))]

    def _add(self, step: TreeStep, rows: Rows, max_prefill_rows: int) -> tuple[int, bool]:
        """How many of the prompt's tokens were added, and whether all of the step was."""
        cache, prompt = self.cache, step.prompt
        context = cache.match(prompt, step.cache_salt)
        cache.pin(context, is_prompt=True)
        chunk = prompt[len(context) :][:max_prefill_rows]
        last = last_parent(context, step.cache_salt)
        is_whole = len(context) + len(chunk) == len(prompt)
        nodes = tree_nodes(step.queries if is_whole else ())
        held = self._held(nodes, last) if is_whole and not chunk else {}
        new_nodes = [node for node in nodes if node not in held]
        if not (chunk or is_whole) or (new := cache.reserve(len(chunk) + len(new_nodes))) is None:
            return 0, False

        own, node_slots = new[: len(chunk)], new[len(chunk) :]
        slots = {(): int([last, *own][-1])} | held | dict(zip(new_nodes, node_slots, strict=True))
        if new:
            tokens = [*chunk, *(node[-1] for node in new_nodes)]
            parents = [last, *own][:-1] + [slots[node[:-1]] for node in new_nodes]
            positions = list(range(len(context), len(context) + len(chunk)))
            positions += (len(prompt) + len(node) - 1 for node in new_nodes)
            cache.add(new, zip(parents, tokens, strict=True), positions)
            cache.pin(own, is_prompt=True)
            keys = np.concatenate([context, own + [slots[node] for node in nodes]], dtype=np.int32)
            visible = visibility(len(chunk), list(nodes), new_nodes)
            first_row = len(rows.tokens)
            rows.segments.append(Segment(range(first_row, first_row + len(new)), keys, visible))
            rows.tokens += tokens
            rows.positions += positions
            rows.slots += new
        if is_whole:
            rows.queries += [query_row(slots[query.path], query) for query in step.queries]
        step.meter.context_rows += len(chunk)
        step.meter.rows += len(new_nodes)
        step.meter.passes += is_whole and bool(step.queries)
        return len(chunk), is_whole

    def _held(self, nodes: dict[Tokens, None], last: Parent) -> dict[Tokens, int]:
        """The slots of those `nodes` that are in the cache after `last`, pinned."""
        paths = {node: self.cache.walk(node, last) for node in nodes}
        held = {node: slots[-1] for node, slots in paths.items() if len(slots) == len(node)}
        self.cache.pin(list(held.values()), is_prompt=False)
        return held


def query_row(slot: int, query: Query) -> tuple[int, ...]:
    return slot, query.ranks.start, query.ranks.stop, query.banned_kinds, query.target


def tree_nodes(queries: Sequence[Query]) -> dict[Tokens, None]:
    """Every start of every path, each after its parent."""
    nodes: dict[Tokens, None] = {}
    for path, *_ in queries:
        known = len(path)
        while known and path[:known] not in nodes:
            known -= 1
        for length in range(known + 1, len(path) + 1):
            nodes[path[:length]] = None
    return nodes


def visibility(chunk: int, nodes: Sequence[Tokens], new_nodes: Sequence[Tokens]) -> np.ndarray:
    """returns: bool [chunk + new nodes, chunk + nodes]"""
    seen: dict[Tokens, int] = {(): (1 << chunk) - 1}  # A bit for each key.
    blocks = {}
    for place, node in enumerate(nodes, chunk):
        seen[node] = bits = seen[node[:-1]] | 1 << place
        if node[-1] < 0:
            blocks[node[: node[-1]]] = bits
    rows = [(2 << place) - 1 for place in range(chunk)]
    rows += [blocks[node[: node[-1]]] if node[-1] < 0 else seen[node] for node in new_nodes]
    keys = chunk + len(nodes)
    packed = b"".join([bits.to_bytes(keys // 8 + 1, "little") for bits in rows])
    octets = np.frombuffer(packed, np.uint8).reshape(len(rows), -1)
    return np.unpackbits(octets, 1, keys, "little").view(np.bool_)


class PassTimes:
    """What one more row costs here, by a least-squares line through recent passes' times."""

    def __init__(self) -> None:
        self._weight = self._mean_rows = self._mean_s = self._spread = self._covariation = 0.0

    def add(self, rows: int, seconds: float) -> None:
        if rows > MAX_TIMED_ROWS:
            return
        if self._weight:  # A pass that lost its core, or compiled a kernel, is no guide.
            seconds = min(seconds, OUTLIER_FACTOR * self.seconds(rows))
        self._weight = TIMES_DECAY * self._weight + 1
        more_rows = rows - self._mean_rows
        self._mean_rows += more_rows / self._weight
        self._mean_s += (seconds - self._mean_s) / self._weight
        self._spread = TIMES_DECAY * self._spread + more_rows * (rows - self._mean_rows)
        self._covariation = TIMES_DECAY * self._covariation + more_rows * (seconds - self._mean_s)

    def seconds(self, rows: int) -> float:
        return self._mean_s * (1 + self.row_cost * rows) / (1 + self.row_cost * self._mean_rows)

    @property
    def row_cost(self) -> float:
        """As a share of a pass's fixed time: about 0.1 on a CPU, and next to nothing on a GPU."""
        if not self._mean_s:
            return PRIOR_ROW_COST
        prior_s = self._mean_s * PRIOR_ROW_COST / (1 + PRIOR_ROW_COST * self._mean_rows)
        row_s = (self._covariation + PRIOR_SPREAD * prior_s) / (self._spread + PRIOR_SPREAD)
        fixed_s = max(self._mean_s - row_s * self._mean_rows, 1e-9)
        return min(max(row_s / fixed_s, ROW_COSTS[0]), ROW_COSTS[1])
