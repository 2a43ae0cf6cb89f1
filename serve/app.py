"""The ASGI application: every route, for one process and for Ray Serve alike."""

import asyncio
import importlib.metadata
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import PurePosixPath
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from midspan.core.completion import Completion, Request, Trigger
from midspan.core.logs import log
from midspan.core.secrets import is_secret
from midspan.serve import limits, replies, wire
from midspan.serve.bodies import Body, InfillBody, PromptBody, TabbyBody
from midspan.serve.channel import Channel
from midspan.serve.gateway import Gateway
from midspan.serve.guard import HEALTH_ROUTE, MIN_SECRET_CHARS, Guard, identify
from midspan.serve.limits import Cause, RefusedError
from midspan.serve.metrics import Metrics
from midspan.serve.replies import json_response, refusal_response

CLIENT_CLOSED = 499
PREFILL_AFTER_S = 1.0
NO_SECRET = (
    "A plugin sends no secret of its own, so its file is read again at every key. Set its API key "
    f"to KEY:SECRET, where SECRET is {MIN_SECRET_CHARS} or more random characters"
)


class HttpApi(NamedTuple):
    name: str
    body: type[Body]
    reply: Callable[[replies.Result], Response]


OPENAI = HttpApi("openai", PromptBody, replies.openai)
TABBY = HttpApi("tabby", TabbyBody, replies.tabby)
APIS = {
    "/infill": HttpApi("llama.cpp", InfillBody, replies.llama_cpp),
    "/completion": HttpApi("llama.cpp", PromptBody, replies.llama_cpp),
    "/v1/completions": OPENAI,
    "/beta/completions": OPENAI,
    "/v1/fim/completions": HttpApi("mistral", PromptBody, replies.mistral),
}


class Routes:
    def __init__(
        self, gateway: Gateway, key: str, defaults: Request, trusts_own_account: bool
    ) -> None:
        """`defaults` holds what an HTTP request cannot say, such as whether it was asked for."""
        self._gateway, self._defaults = gateway, defaults
        self._identify = partial(identify, key=key, trusts_own_account=trusts_own_account)
        self._metrics = Metrics(gateway)
        self._prefills: dict[str, asyncio.Task[None]] = {}
        """By cache salt."""
        self._started_at = int(time.time())
        self._warn_once = cache(log.warning)
        routes = [
            *(Route(path, self._complete, methods=["POST"]) for path in APIS),
            WebSocketRoute(wire.ROUTE, self._channel),
            Route(HEALTH_ROUTE, self._health),
            Route("/metrics", self._show_metrics),
            Route("/v1/models", self._models),
            Route("/v1/health", self._tabby_health, methods=["GET", "POST"]),
            Route("/v1/events", lambda _: Response(), methods=["POST"]),  # Tabby's are not kept.
        ]
        handlers = dict.fromkeys((404, 405, RefusedError), _refuse)
        self.app = Guard(Starlette(routes=routes, exception_handlers=handlers), key, self._metrics)

    async def _complete(self, http: HttpRequest) -> Response:
        api, arrived_at = APIS[http.scope["route"].path], time.perf_counter()
        try:
            fields = await _read_json(http)
            if api is OPENAI and isinstance(fields, dict) and "segments" in fields:
                api = TABBY
            body = limits.validated(api.body.model_validate, fields)
            self._gateway.ready_service()
            completion = await self._ask(http, body) if body.token_limit else Completion("")
        except RefusedError as error:
            self._metrics.count(api.name, error.cause.label)
            raise
        except ClientDisconnect:
            self._metrics.count(api.name, "cancelled")
            return Response(status_code=CLIENT_CLOSED)
        self._metrics.count(api.name, "answered" if body.token_limit else "warm_up", arrived_at)
        return api.reply(replies.result_of(completion, body, self._gateway.status.model))

    async def _ask(self, http: HttpRequest, body: Body) -> Completion:
        async def until_hung_up() -> None:
            while (await http.receive())["type"] != "http.disconnect":
                pass

        # Scanning other files for credentials would hold up the event loop.
        given = await asyncio.to_thread(body.request, self._defaults)
        client = self._identify(http, name=body.sender)
        if is_secret(PurePosixPath(given.path)):
            return Completion("")
        request = client.salted(given)
        self._cancel_prefill(salt := request.cache_salt)
        hung_up = asyncio.create_task(until_hung_up())
        try:
            completion = await self._gateway.complete(request, client.label, hung_up)
            if hung_up.done():
                raise ClientDisconnect
        finally:
            hung_up.cancel()
        self._cancel_prefill(salt)  # A request that ran beside this one may have left one.
        if not client.can_cache(given):
            self._warn_once(NO_SECRET)
        elif len(self._prefills) < limits.MAX_HTTP_IN_FLIGHT:
            self._prefills[salt] = asyncio.create_task(self._prefill(request, client.label))
        return completion

    async def _prefill(self, answered: Request, client: str) -> None:
        """Our own editors ask for this while they are idle, but plugins never do."""
        await asyncio.sleep(PREFILL_AFTER_S)
        with suppress(RefusedError):
            await self._gateway.complete(replace(answered, trigger=Trigger.PREPARE), client)
        del self._prefills[answered.cache_salt]

    def _cancel_prefill(self, cache_salt: str) -> None:
        if prefill := self._prefills.pop(cache_salt, None):
            prefill.cancel()

    async def _channel(self, socket: WebSocket) -> None:
        await Channel(socket, self._identify(socket), self._gateway, self._metrics).run()

    async def _health(self, _: HttpRequest) -> Response:
        """This route needs no key, so it gives the state and nothing more."""
        if (state := self._gateway.status.state) == "ready":
            return json_response({"status": "ok"})
        return json_response({"status": state}, 503)

    async def _show_metrics(self, _: HttpRequest) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _models(self, _: HttpRequest) -> Response:
        self._gateway.ready_service()  # Until then, nobody knows which model `auto` will be.
        name = self._gateway.status.model
        model = {"id": name, "object": "model", "created": self._started_at, "owned_by": "midspan"}
        return json_response({"object": "list", "data": [model]})

    async def _tabby_health(self, _: HttpRequest) -> Response:
        self._gateway.ready_service()
        version = {"git_describe": f"midspan {importlib.metadata.version('midspan')}"}
        return json_response({"model": self._gateway.status.model, "version": version})


async def _read_json(http: HttpRequest) -> object:
    declared = http.headers.get("content-length", "")
    limits.check_size(float(declared) if declared.isdecimal() else 0)
    content = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_TIMEOUT_S):
            async for chunk in http.stream():
                content += chunk
                limits.check_size(len(content))
        # Vim sends a buffer's bytes as they are, whatever their encoding.
        fields = json.loads(content.decode("utf-8-sig", "replace"))
    except TimeoutError:
        message = f"The body did not arrive within {limits.BODY_TIMEOUT_S} s"
        raise RefusedError(Cause.TOO_SLOW, message) from None
    except RecursionError:
        raise RefusedError(Cause.INVALID, limits.TOO_DEEP) from None
    except ValueError:
        raise RefusedError(Cause.INVALID, "The body is not valid JSON") from None
    limits.check_nesting(fields)
    return fields


async def _refuse(http: HttpRequest, error: Exception) -> Response:
    """`error` is one of our refusals, or the router's 404 or 405."""
    if isinstance(error, RefusedError):
        return refusal_response(error)
    if allowed := (getattr(error, "headers", None) or {}).get("Allow"):
        refusal = RefusedError(Cause.WRONG_METHOD, f"This route takes {allowed}")
        return refusal_response(refusal, {"Allow": allowed})
    message = f"No such route. midspan only completes code, at {', '.join(APIS)}"
    return refusal_response(RefusedError(Cause.NOT_FOUND, message))
