"""The model on a user's own server: having it loaded, prompting it, and reading what it writes."""

import asyncio
import json
import math
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from http import HTTPStatus
from threading import Event
from typing import Any, TypeVar

import httpx2

from midspan.core.completion import Progress, Request
from midspan.core.errors import BusyError, MidspanError, TimedOutError, UnreachableError
from midspan.core.fill_templates import TEMPLATES, Template, template_for
from midspan.core.schema import OwnServer
from midspan.core.source_text import with_lf
from midspan.serve.access import is_loopback
from midspan.serve.cancelling import unless_cancelled
from midspan.serve.dialects import (
    Chunk,
    Params,
    after_typed,
    chunk_of,
    endpoint_url,
    request_body,
    withheld,
)

Result = TypeVar("Result")

OFFER_SUFFIX_AGAIN_S = 60
"""The server may have been given another model meanwhile."""
LOAD_TIMEOUT_S = 600

MAX_MODELS_NAMED = 12
MAX_REPLY_BYTES = 1 << 20
DEFAULT_BACK_OFF_S = 1
MAX_BACK_OFF_S = 60

SUFFIX_REFUSED = re.compile(rb"does not support insert|suffix is not currently supported")
CHECK_KEY = "check the key"
CHECK_SETTINGS = "check its address, its kind and the model's name"
STATUS_HINTS = {400: CHECK_SETTINGS, 401: CHECK_KEY, 403: CHECK_KEY, 404: CHECK_SETTINGS}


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

    def start(self, model_setting: str, progress: Progress) -> None:
        """Checks that the server is there, chooses its model, and waits until that is loaded."""
        try:
            listed = self._connection.run(self._listed("/v1/models", "data", "id"), self._timeout_s)
            self.model = self.model or _chosen_model(model_setting, listed or [])
            progress(f"Loading the model at {self.host}", None)
            self._connection.run(self._load(), LOAD_TIMEOUT_S)
        except MidspanError:
            self.close()
            raise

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
                templated = replace(params, template=self._template)
                return await self._read(request, templated, is_enough)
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
                text, *beyond = params.control_token.split(with_lf(raw.text), 1)
                if not typed.startswith(text[: len(typed)]):
                    return Chunk("", finish="stop")
                tokens = after_typed(typed, raw.tokens)
                written = Chunk(text[len(typed) :], tokens, "stop" if beyond else finish)
                if beyond or (not finish and is_enough(written)):
                    return written
        if not written.finish:
            raise MidspanError(f"{self.host} broke off before the end of its answer")
        return written


def _chosen_model(setting: str, listed: list[str]) -> str:
    """The `model` setting may be meant for the commands, which run a model of our own."""
    if setting in listed or f"{setting}:latest" in listed:
        return setting
    if len(listed) > 1:
        raise MidspanError(
            "the server has several models, so end the `engine` setting with `#` and one of "
            + ", ".join(listed[:MAX_MODELS_NAMED])
        )
    if listed:
        return listed[0]
    return "" if setting == "auto" else setting


class StatusError(MidspanError):
    """The server is there, but refuses the request."""


class SuffixRefusedError(MidspanError):
    """The model cannot fill in the middle."""


class Connection:
    """Requests with one deadline and a bounded reply.

    Failures raise MidspanError. None quotes the server's reply, which may quote the code.
    """

    def __init__(self, server: OwnServer, key: str) -> None:
        self._server = server
        try:
            url = httpx2.URL(endpoint_url(server.api, server.url))
        except httpx2.InvalidURL as error:
            raise MidspanError(f"`url` is not valid: {error}") from None
        self.host = url.netloc.decode()
        # Redirects are not followed: code and key go to the named server and nowhere else.
        self._client = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=None,
            # Code for a server on this machine must not take a detour through $HTTP_PROXY.
            trust_env=not is_loopback(url.host),
        )
        # Only an asynchronous request can be broken off at any point, or held to one deadline.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._quiet_until = 0.0

    def close(self) -> None:
        with self._runner:
            for task in asyncio.all_tasks(self._runner.get_loop()):
                task.cancel()
            self._runner.run(self._client.aclose())

    def run(
        self, work: Awaitable[Result], timeout_s: float, cancel: Event | None = None
    ) -> Result | None:
        """None if cancelled. That closes the connection, which stops the server generating."""
        cancellable = unless_cancelled(work, cancel or Event())
        try:
            return self._runner.run(asyncio.wait_for(cancellable, timeout_s))
        except TimeoutError:
            raise TimedOutError(f"{self.host} did not answer within {timeout_s:g} s") from None

    async def reply(self, route: str, body: dict[str, Any] | None = None) -> Any:
        return next(iter([event async for event, _ in self.events(route, body)]), None)

    async def events(
        self, route: str, body: dict[str, Any] | None
    ) -> AsyncGenerator[tuple[object, bool]]:
        """The reply's JSON or each event's (None if it is invalid), and whether it is a stream."""
        if time.monotonic() < self._quiet_until:
            raise BusyError(f"{self.host} asked for fewer requests")
        url = endpoint_url(self._server.api, self._server.url, route)
        unread, size_bytes = b"", 0
        try:
            async with self._client.stream("POST" if body else "GET", url, json=body) as response:
                await self._check_status(response)
                kind = response.headers.get("content-type", "")
                is_stream = "event-stream" in kind or "ndjson" in kind
                async for chunk in response.aiter_bytes():
                    unread, size_bytes = unread + chunk, size_bytes + len(chunk)
                    if size_bytes > MAX_REPLY_BYTES:
                        raise MidspanError(f"{self.host} sent over {MAX_REPLY_BYTES >> 20} MB")
                    if is_stream:
                        *lines, unread = unread.split(b"\n")
                        for data in filter(None, map(_event_data, lines)):
                            yield _parsed(data), is_stream
                if not is_stream or (unread := _event_data(unread)):
                    yield _parsed(unread), is_stream
        except httpx2.ConnectError as error:
            raise UnreachableError(f"{self.host} cannot be reached: {error}") from None
        except httpx2.HTTPError as error:
            raise MidspanError(f"{self.host} broke off: {type(error).__name__}") from None

    async def _check_status(self, response: httpx2.Response) -> None:
        if response.is_success:
            return
        status = response.status_code
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            asked = response.headers.get("retry-after", "")
            is_number = re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked)
            wait_s = float(asked) if is_number else DEFAULT_BACK_OFF_S
            self._quiet_until = time.monotonic() + min(wait_s, MAX_BACK_OFF_S)
            raise BusyError(f"{self.host} asked for fewer requests")
        hint = f": {STATUS_HINTS[status]}" if status in STATUS_HINTS else ""
        message = f"{self.host} answered with status {status}{hint}"
        said = await anext(response.aiter_bytes(), b"") if status == HTTPStatus.BAD_REQUEST else b""
        if SUFFIX_REFUSED.search(said) or (self._server.api, status) == ("llama.cpp", 501):
            raise SuffixRefusedError(message)
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            raise UnreachableError(message)
        raise StatusError(message)


def _event_data(line: bytes) -> bytes:
    """The JSON in a server-sent event or a line of Ollama's. Empty for comments and `[DONE]`."""
    data = line.removeprefix(b"data:").strip()
    return data if data.startswith(b"{") else b""


def _parsed(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None
