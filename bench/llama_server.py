"""The baseline: a llama.cpp server that continues a prefix to the end of its line."""

import http.client
import json
import urllib.request

from midspan.core.completion import Completion, Cost
from midspan.core.errors import MidspanError

MAX_TOKENS = 48
TIMEOUT_S = 120


class LlamaServer:
    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise MidspanError(f"`{url}` should be an address such as http://127.0.0.1:8080")
        self._url = url.rstrip("/").removesuffix("/completion") + "/completion"
        # A proxy would add its own time.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def continue_line(self, prefix: str, reuse_cache: bool) -> Completion:
        """Greedy. Without `reuse_cache` all of `prefix` is read, and is cached afterwards."""
        body = {
            "prompt": prefix,
            "cache_prompt": reuse_cache,
            "n_predict": MAX_TOKENS,
            "stop": ["\n"],
            "temperature": 0,
            "id_slot": 0,
        }
        headers = {"Content-Type": "application/json"}
        try:
            request = urllib.request.Request(self._url, json.dumps(body).encode(), headers)
            with self._opener.open(request, timeout=TIMEOUT_S) as response:
                answer = json.load(response)
            read, written = answer["timings"]["prompt_n"], answer["timings"]["predicted_n"]
            return Completion(answer["content"], cost=Cost(read, written, written, written))
        except (OSError, http.client.HTTPException) as error:
            raise MidspanError(f"no llama.cpp server answered at {self._url}: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise MidspanError(f"{self._url} is not a llama.cpp server's address") from None
