"""The server's end of one msgpack connection."""

import asyncio
import time
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from midspan.core.completion import Completion
from midspan.serve import wire
from midspan.serve.gateway import Gateway
from midspan.serve.guard import Client
from midspan.serve.limits import RefusedError, validated
from midspan.serve.metrics import Metrics

STATUS_EVERY_S = 0.1
API = "msgpack"


class Channel:
    """One request is with the engine and at most one waits, however fast the client types."""

    def __init__(
        self, socket: WebSocket, client: Client, gateway: Gateway, metrics: Metrics
    ) -> None:
        self._socket, self._client, self._gateway, self._metrics = socket, client, gateway, metrics
        self._waiting: asyncio.Queue[tuple[wire.Complete, float]] = asyncio.Queue(1)
        """A request, and when it arrived."""
        self._newest_id: int | None = None
        self._abandoned: asyncio.Future[None] = asyncio.Future()
        """Done once the request that is with the engine is no longer wanted."""

    async def run(self) -> None:
        await self._socket.accept()
        await self._send(status := self._gateway.status)
        answering = asyncio.create_task(self._answer_all())
        telling = asyncio.create_task(self._tell_until_loaded(status))
        try:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                await self._take(frame.get("bytes"))
        finally:
            answering.cancel()
            telling.cancel()

    async def _take(self, data: bytes | None) -> None:
        fields = {}
        try:
            fields = wire.unpack(data)
            message = validated(wire.FROM_CLIENT.validate_python, fields)
        except RefusedError as error:
            has_id = type(fields.get("id")) is int and 0 <= fields["id"] < wire.ID_LIMIT
            await self._refuse(fields["id"] if has_id else None, error)
            return
        if isinstance(message, wire.Cancel) and message.id != self._newest_id:
            return  # A newer request has cancelled it already.
        if not self._abandoned.done():
            self._abandoned.set_result(None)
        if self._waiting.full():
            dropped, _ = self._waiting.get_nowait()
            self._metrics.count(API, "cancelled")
            cancelled = Completion("", "the request was cancelled")
            await self._send(wire.Completed(id=dropped.id, completion=cancelled))
        if isinstance(message, wire.Complete):
            self._newest_id = message.id
            self._waiting.put_nowait((message, time.perf_counter()))

    async def _answer_all(self) -> None:
        while True:
            asked, arrived_at = await self._waiting.get()
            request, self._abandoned = self._client.salted(asked.request), asyncio.Future()
            try:
                answer = await self._gateway.complete(request, self._client.label, self._abandoned)
            except RefusedError as error:
                await self._refuse(asked.id, error)
            else:
                outcome = "cancelled" if self._abandoned.done() else "answered"
                self._metrics.count(API, outcome, arrived_at)
                await self._send(wire.Completed(id=asked.id, completion=answer))

    async def _refuse(self, request_id: int | None, error: RefusedError) -> None:
        self._metrics.count(API, error.cause.label)
        await self._send(wire.Refusal(id=request_id, cause=error.cause.label, message=str(error)))

    async def _tell_until_loaded(self, told: wire.Status) -> None:
        while told.state == "loading":
            await asyncio.sleep(STATUS_EVERY_S)
            if self._gateway.status != told:
                await self._send(told := self._gateway.status)

    async def _send(self, message: wire.Message) -> None:
        # If the client has gone, `run` hears of it next.
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_bytes(wire.encode(message))
