"""Someone else's completion server as a completer."""

import asyncio
import json
import re
import time
from dataclasses import dataclass
from http import HTTPStatus
from threading import Event
from typing import Any

import httpx2

from midspan.core.completion import Completion, Cost, Request, Trigger
from midspan.core.errors import MidspanError
from midspan.serve.access import is_loopback, key_in
from midspan.serve.dialects import Api, endpoint_url, reply_text, request_body

MAX_REPLY_BYTES = 1 << 20
CANCEL_POLL_S = 0.005
DEFAULT_BACK_OFF_S = 1
MAX_BACK_OFF_S = 60

END_MARKER = re.compile(r"<\|(?:endoftext|fim_\w+|file_sep|im_end)\|>|<EOT>")
STATUS_HINTS = {
    401: "check the key",
    403: "check the key",
    404: "check `url`, `api` and `model`",
    501: "its model may have no fill-in-the-middle tokens",
}


class TimedOutError(MidspanError):
    pass


class RateLimitedError(MidspanError):
    pass


@dataclass(frozen=True)
class Endpoint:
    api: Api
    url: str
    model: str = ""
    key_env: str = ""
    """The environment variable that holds the key."""
    max_tokens: int = 64
    stop: tuple[str, ...] = ()
    timeout_s: float = 5


class HttpCompleter:
    """Failures raise MidspanError. None quotes the server's reply, which may quote the code."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        try:
            self._url = httpx2.URL(endpoint_url(endpoint.api, endpoint.url))
        except httpx2.InvalidURL as error:
            raise MidspanError(f"`url` is not valid: {error}") from None
        self._host = self._url.netloc.decode()
        # Redirects are not followed: code and key go to the named server and nowhere else.
        self._client = httpx2.AsyncClient(
            headers=_authorisation(endpoint.key_env),
            timeout=None,
            # Code for a server on this machine must not take a detour through $HTTP_PROXY.
            trust_env=not is_loopback(self._url.host),
        )
        # Only an asynchronous request can be broken off at any point, or held to one deadline.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._quiet_until = 0.0

    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        if request.trigger is Trigger.PREPARE:
            return Completion("", reason="A remote server needs no preparing")
        started = time.monotonic()
        if started < self._quiet_until:
            raise RateLimitedError(f"{self._host} asked for fewer requests")
        endpoint = self._endpoint
        body = request_body(endpoint.api, request, endpoint.model, endpoint.max_tokens)
        body |= {"stop": endpoint.stop} if endpoint.stop else {}
        timeout_s = min(endpoint.timeout_s, request.deadline_s or endpoint.timeout_s)
        text = self._runner.run(self._post_unless_cancelled(body, timeout_s, cancel or Event()))
        if text is None:
            return Completion("", reason="Cancelled")
        text = END_MARKER.split(text, maxsplit=1)[0]
        cost = Cost(elapsed_ms=1000 * (time.monotonic() - started))
        return Completion(text, "" if text else "The server had nothing to add", cost=cost)

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._client.aclose())

    async def _post_unless_cancelled(
        self, body: dict[str, Any], timeout_s: float, cancel: Event
    ) -> str | None:
        deadline = time.monotonic() + timeout_s
        post = asyncio.create_task(self._post(body))
        while not cancel.is_set() and time.monotonic() < deadline:
            await asyncio.wait([post], timeout=CANCEL_POLL_S)
            if post.done():
                return post.result()
        # This closes the connection, which tells the server to stop generating.
        post.cancel()
        await asyncio.gather(post, return_exceptions=True)
        if not cancel.is_set():
            raise TimedOutError(f"{self._host} did not answer within {timeout_s:g} s")
        return None

    async def _post(self, body: dict[str, Any]) -> str:
        content = bytearray()
        try:
            async with self._client.stream("POST", self._url, json=body) as response:
                self._check_status(response)
                async for chunk in response.aiter_bytes():
                    content += chunk
                    if len(content) > MAX_REPLY_BYTES:
                        raise MidspanError(f"{self._host} sent over {MAX_REPLY_BYTES >> 20} MB")
        except httpx2.ConnectError as error:
            raise MidspanError(f"{self._host} cannot be reached: {error}") from None
        except httpx2.HTTPError as error:
            raise MidspanError(f"{self._host} broke off: {type(error).__name__}") from None
        try:
            text = reply_text(json.loads(content))
        except (ValueError, RecursionError):
            text = None
        if text is None:
            raise MidspanError(f"{self._host} sent no completion: {STATUS_HINTS[404]}")
        return text

    def _check_status(self, response: httpx2.Response) -> None:
        status = response.status_code
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            asked = response.headers.get("retry-after", "")
            wait_s = (
                float(asked) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked) else DEFAULT_BACK_OFF_S
            )
            self._quiet_until = time.monotonic() + min(wait_s, MAX_BACK_OFF_S)
            raise RateLimitedError(f"{self._host} asked for fewer requests")
        if not response.is_success:
            hint = f": {STATUS_HINTS[status]}" if status in STATUS_HINTS else ""
            raise MidspanError(f"{self._host} answered with status {status}{hint}")


def _authorisation(key_env: str) -> dict[str, str]:
    if not key_env:
        return {}
    key = key_in(key_env)
    if not key:
        raise MidspanError(f"the environment variable {key_env} is not set")
    return {"Authorization": f"Bearer {key}"}
