"""Requests to someone else's server: one deadline, a bounded reply, and errors that say why."""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, Awaitable
from http import HTTPStatus
from threading import Event
from typing import Any, TypeVar

import httpx2

from midspan.core.errors import BusyError, MidspanError, TimedOutError, UnreachableError
from midspan.core.schema import OwnServer
from midspan.serve.access import is_loopback
from midspan.serve.cancelling import unless_cancelled
from midspan.serve.dialects import endpoint_url

Result = TypeVar("Result")

MAX_REPLY_BYTES = 1 << 20
DEFAULT_BACK_OFF_S = 1
MAX_BACK_OFF_S = 60

SUFFIX_REFUSED = re.compile(rb"does not support insert|suffix is not currently supported")
CHECK_KEY = "check the key"
CHECK_SETTINGS = "check its address, its kind and the model's name"
STATUS_HINTS = {400: CHECK_SETTINGS, 401: CHECK_KEY, 403: CHECK_KEY, 404: CHECK_SETTINGS}


class StatusError(MidspanError):
    """The server is there, but refuses the request."""


class SuffixRefusedError(MidspanError):
    """The model cannot fill in the middle."""


class Connection:
    """Failures raise MidspanError. None quotes the server's reply, which may quote the code."""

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
            wait_s = (
                float(asked) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked) else DEFAULT_BACK_OFF_S
            )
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
