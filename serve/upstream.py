"""The model on a user's own server: having it loaded, prompting it, and reading what it writes."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from threading import Event

from midspan.core.completion import Request
from midspan.core.errors import MidspanError
from midspan.core.fill_templates import TEMPLATES, Template, template_for
from midspan.core.schema import OwnServer
from midspan.serve.dialects import Chunk, Params, after_typed, chunk_of, request_body, withheld
from midspan.serve.http_connection import (
    CHECK_SETTINGS,
    Connection,
    StatusError,
    SuffixRefusedError,
)

OFFER_SUFFIX_AGAIN_S = 60
"""The server may have been given another model meanwhile."""
LOAD_TIMEOUT_S = 600


class Upstream:
    def __init__(self, server: OwnServer, key: str, timeout_s: float, keep_alive_s: float) -> None:
        """`keep_alive_s` is how long Ollama keeps an idle model loaded. 0 is for ever."""
        self._api, self._timeout_s = server.api, timeout_s
        self._connection = Connection(server, key)
        self.model, self.host = server.model, self._connection.host
        self._keep_alive = {"keep_alive": keep_alive_s or -1} if server.api == "ollama" else {}
        self._loading: asyncio.Task[object] | None = None
        self._suffix_refused_at = -math.inf
        self._template: Template | None = None

    @property
    def reads_suffix(self) -> bool:
        return time.monotonic() - self._suffix_refused_at > OFFER_SUFFIX_AGAIN_S

    @property
    def continues_text(self) -> bool:
        """Mistral's route wraps every prompt in its own markers."""
        return self._api != "mistral"

    def models(self) -> list[str]:
        return self._connection.run(self._listed("/v1/models", "data", "id"), self._timeout_s) or []

    def preload(self) -> None:
        self._connection.run(self._load(), LOAD_TIMEOUT_S)

    def write(
        self,
        request: Request,
        params: Params,
        is_enough: Callable[[Chunk], bool],
        cancel: Event | None,
    ) -> Chunk | None:
        """All that the model wrote, or None if cancelled. It hangs up once that `is_enough`."""
        timeout_s = min(self._timeout_s, request.deadline_s or math.inf)
        return self._connection.run(self._write(request, params, is_enough), timeout_s, cancel)

    def close(self) -> None:
        self._connection.close()

    async def _listed(self, route: str, field: str, name: str) -> list[str]:
        """Empty if the server keeps no such list, or none for this key."""
        with suppress(StatusError, LookupError, TypeError):
            return [str(each[name]) for each in (await self._connection.reply(route))[field]]
        return []

    async def _load(self) -> None:
        """Ollama abandons a load if the request that began it hangs up, as each key's does.

        So an empty request of its own loads the model, and stays open when a key's is cancelled.
        """
        if self._api != "ollama":
            return
        if self._loading:
            await asyncio.wait([self._loading])
        # Another model may have pushed ours out since the last key.
        loaded = await self._listed("/api/ps", "models", "name")
        if not {self.model, f"{self.model}:latest"} & set(loaded):
            body = {"model": self.model, "stream": False, **self._keep_alive}
            self._loading = asyncio.create_task(self._connection.reply("", body))
            await asyncio.shield(self._loading)

    async def _write(
        self, request: Request, params: Params, is_enough: Callable[[Chunk], bool]
    ) -> Chunk:
        await self._load()
        if self.reads_suffix and params.reads_suffix:
            try:
                if self._api == "vllm" and not self._template:
                    self._template = await self._find_template()
                return await self._read(
                    request, replace(params, template=self._template), is_enough
                )
            except SuffixRefusedError:
                self._suffix_refused_at = time.monotonic()
        return await self._read(request, replace(params, reads_suffix=False), is_enough)

    async def _find_template(self) -> Template:
        """vLLM is asked which markers are single tokens, as a local tokenizer would be."""
        named, tokens = {"model": self.model} if self.model else {}, set()
        for marker in sorted({marker for each in TEMPLATES for marker in each.markers}):
            body = named | {"prompt": marker, "add_special_tokens": False}
            match await self._connection.reply("/tokenize", body):
                case {"tokens": [_]}:
                    tokens.add(marker)
        if template := template_for(tokens.__contains__):
            return template
        raise SuffixRefusedError

    async def _read(
        self, request: Request, params: Params, is_enough: Callable[[Chunk], bool]
    ) -> Chunk:
        route = "/completion" if self._api == "llama.cpp" and not params.reads_suffix else ""
        body = request_body(self._api, self.model, request, params) | self._keep_alive
        typed, raw, written = withheld(self._api, request, params), Chunk(""), Chunk("")
        async with aclosing(self._connection.events(route, body)) as events:
            async for event, is_streamed in events:
                if (chunk := chunk_of(event)) is None:
                    raise MidspanError(f"{self.host} sent no completion: {CHECK_SETTINGS}")
                finish = chunk.finish or (raw.finish if is_streamed else "stop")
                if finish == "abort":
                    raise MidspanError(f"{self.host} gave up on its answer")
                raw = Chunk(raw.text + chunk.text, raw.tokens + chunk.tokens, finish)
                text, *beyond = params.control_token.split(re.sub(r"\r\n?", "\n", raw.text), 1)
                if not typed.startswith(text[: len(typed)]):
                    return Chunk("", finish="stop")
                tokens = after_typed(typed, raw.tokens)
                written = Chunk(text[len(typed) :], tokens, "stop" if beyond else finish)
                if beyond or (not finish and is_enough(written)):
                    return written
        if not written.finish:
            raise MidspanError(f"{self.host} broke off before the end of its answer")
        return written
