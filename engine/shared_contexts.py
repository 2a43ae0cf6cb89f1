"""One model's contexts for many clients: a cache each, and one budget of bytes."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import accumulate

import torch

from midspan.engine.context_cache import ContextCache
from midspan.engine.pipeline import Pipeline
from midspan.engine.predictors import Answered, Asked, CachedPredictor, Predictor, ask_packed
from midspan.engine.window import Window

HOST_CACHE_BYTES = 2**30
MAX_PACKED_ROWS = 256
"""By then a pass is bound by arithmetic, so more rows would only make everyone in it wait."""


class SharedContexts:
    """Only the thread that runs the model may call it."""

    def __init__(self, pipeline: Pipeline, max_bytes: int | None = None) -> None:
        self.before_pass = pipeline.before_pass
        self._contexts = pipeline.contexts
        self._template: ContextCache | None = None
        if isinstance(self._contexts, ContextCache):
            self._template = self._contexts
        self._caches: OrderedDict[str, ContextCache] = OrderedDict()
        self._max_bytes = default_budget_bytes(self._template) if max_bytes is None else max_bytes
        self.bytes_held = 0

    def holds(self, client: str, window: Window) -> bool:
        return client in self._caches and window in self._caches[client]

    def needs_refresh(self, client: str, window: Window) -> bool:
        return client in self._caches and self._caches[client].needs_refresh(window)

    def get(
        self, client: str, window: Window, between_layers: Callable[[], None]
    ) -> tuple[Predictor, int]:
        if self._template is None:  # The references keep nothing, so there is nothing to part.
            return self._contexts.get(window)
        cache = self._caches.get(client) or self._template.empty_copy()
        found = cache.get(window, between_layers)
        self._caches[client] = cache
        self._caches.move_to_end(client)
        self._trim()
        return found

    def refresh(self, client: str, window: Window, between_layers: Callable[[], None]) -> int:
        return self._caches[client].refresh(window, between_layers) if client in self._caches else 0

    def ask(self, asks: Sequence[Asked]) -> list[Answered]:
        """One pass, for as many of the leading `asks` as fit in it: the first at least."""
        if isinstance(asks[0].predictor, CachedPredictor):
            answers = ask_packed(asks[: fitting(asks)])
        else:
            predictor, rows, questions = asks[0]
            answers = [predictor.ask(rows, questions)]
        self._trim()  # The rows that a line keeps count too.
        return answers

    def clear(self) -> None:
        self._caches.clear()
        self.bytes_held = 0

    def _trim(self) -> None:
        held = sum(cache.bytes_held for cache in self._caches.values())
        while held > self._max_bytes:
            client, cache = next(iter(self._caches.items()))
            held -= cache.bytes_held
            cache.drop_oldest()
            held += cache.bytes_held
            if cache.is_empty:
                del self._caches[client]
        self.bytes_held = held


def fitting(asks: Sequence[Asked]) -> int:
    if len(asks) == 1:
        return 1
    sizes = (
        len(rows) - predictor.reused_rows(rows, questions)
        for predictor, rows, questions in asks
        if isinstance(predictor, CachedPredictor)
    )
    return max(1, sum(total <= MAX_PACKED_ROWS for total in accumulate(sizes)))


def default_budget_bytes(cache: ContextCache | None) -> int:
    if cache and cache.device.type == "cuda":
        return torch.cuda.mem_get_info(cache.device)[0] // 2
    return HOST_CACHE_BYTES
