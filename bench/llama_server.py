"""The baseline: a llama.cpp server that continues a prefix to the end of its line."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from typing import Any

import httpx2

from midspan.core.completion import Completion, Cost, Request
from midspan.core.errors import MidspanError

PREFIX_CHARS = 900
MAX_TOKENS = 48
TIMEOUT_S = 120


class LlamaServer:
    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise MidspanError(f"`{url}` should be an address such as http://127.0.0.1:8080")
        self._url = url.rstrip("/").removesuffix("/completion")
        self._client = httpx2.Client(timeout=TIMEOUT_S, trust_env=False)  # A proxy would add time.

    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        """The window's start stays put while a line is typed, so that the server's cache serves."""
        start = max(0, request.prefix.rfind("\n") - PREFIX_CHARS)
        return self.continue_line(request.prefix[start:], reuse_cache=True)

    def continue_line(self, prefix: str, reuse_cache: bool, slot: int = 0) -> Completion:
        """Greedy. Without `reuse_cache` all of `prefix` is read, and is cached afterwards."""
        body = {
            "prompt": prefix,
            "cache_prompt": reuse_cache,
            "n_predict": MAX_TOKENS,
            "stop": ["\n"],
            "temperature": 0,
            "id_slot": slot,
        }
        with self._json("POST", "/completion", body) as reply:
            timings, written = reply["timings"], reply["timings"]["predicted_n"]
            model_ms = timings["prompt_ms"] + timings["predicted_ms"]
            cost = Cost(timings["prompt_n"], written, written, written, model_ms=model_ms)
            return Completion(reply["content"], cost=cost)

    def count_slots(self) -> int:
        with self._json("GET", "/props") as reply:
            return int(reply["total_slots"])

    @contextmanager
    def _json(self, method: str, route: str, body: object = None) -> Iterator[Any]:
        """The reply. A field that the caller finds missing is reported as a wrong address."""
        url = self._url + route
        try:
            yield self._client.request(method, url, json=body).raise_for_status().json()
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise MidspanError(f"no llama.cpp server answered at {url}: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise MidspanError(f"{url} is not a llama.cpp server's address") from None
