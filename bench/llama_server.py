"""The baseline: a llama.cpp server that continues a prefix to the end of its line."""

import http.client
import json
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from midspan.core.completion import Completion, Cost
from midspan.core.errors import MidspanError

MAX_TOKENS = 48
TIMEOUT_S = 120


class LlamaServer:
    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise MidspanError(f"`{url}` should be an address such as http://127.0.0.1:8080")
        self._url = url.rstrip("/").removesuffix("/completion")
        # A proxy would add its own time.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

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
        with self._answer("/completion", json.dumps(body).encode()) as answer:
            read, written = answer["timings"]["prompt_n"], answer["timings"]["predicted_n"]
            return Completion(answer["content"], cost=Cost(read, written, written, written))

    def count_slots(self) -> int:
        with self._answer("/props") as answer:
            return int(answer["total_slots"])

    @contextmanager
    def _answer(self, route: str, body: bytes | None = None) -> Iterator[Any]:
        """Its JSON. A field that turns out to be missing is reported too."""
        url = self._url + route
        try:
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            with self._opener.open(request, timeout=TIMEOUT_S) as response:
                yield json.load(response)
        except (OSError, http.client.HTTPException) as error:
            raise MidspanError(f"no llama.cpp server answered at {url}: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise MidspanError(f"{url} is not a llama.cpp server's address") from None
