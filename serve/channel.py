"""The server's end of one msgpack connection."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.websockets import WebSocket, WebSocketDisconnect

from midspan.core.completion import Completion
from midspan.serve import wire
from midspan.serve.gateway import Gateway
from midspan.serve.guard import client_of
from midspan.serve.limits import MAX_MESSAGE_BYTES, Cause, RefusedError
from midspan.serve.metrics import Metrics

STATUS_EVERY_S = 0.1
API = "msgpack"


@dataclass
class _Turn:
    asked: wire.Complete
    arrived_at: float = field(default_factory=time.perf_counter)
    abandoned: asyncio.Future[None] = field(default_factory=asyncio.Future)

    def abandon(self) -> None:
        if not self.abandoned.done():
            self.abandoned.set_result(None)


class Channel:
    """One request is with the engine and at most one waits, however fast the client types."""

    def __init__(self, socket: WebSocket, gateway: Gateway, metrics: Metrics) -> None:
        self._socket, self._gateway, self._metrics = socket, gateway, metrics
        self._client = client_of(socket)
        self._running: _Turn | None = None
        self._waiting: _Turn | None = None
        self._has_work = asyncio.Event()
        self._told: wire.Status | None = None

    async def run(self) -> None:
        await self._socket.accept()
        answering = asyncio.create_task(self._answer_all())
        try:
            await self._tell_status()
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                await self._take(frame.get("bytes"))
        finally:
            answering.cancel()

    async def _take(self, data: bytes | None) -> None:
        fields = {}
        try:
            if data and len(data) > MAX_MESSAGE_BYTES:  # Ray's proxy lets larger frames through.
                raise RefusedError(Cause.TOO_LARGE, "The message is over 1 MiB")
            fields = wire.unpack(data)
            message = wire.validate(fields, wire.FROM_CLIENT)
        except RefusedError as error:
            has_id = type(fields.get("id")) is int and 0 <= fields["id"] < 1 << 53
            await self._send(self._refusal(fields["id"] if has_id else None, error))
            return
        is_new = isinstance(message, wire.Complete)
        if self._running and (is_new or self._running.asked.id == message.id):
            self._running.abandon()
        dropped = None
        if self._waiting and (is_new or self._waiting.asked.id == message.id):
            dropped, self._waiting = self._waiting, None
        if isinstance(message, wire.Complete):
            self._waiting = _Turn(message)
            self._has_work.set()
        if dropped:
            self._metrics.count(API, "cancelled")
            cancelled = Completion("", "the request was cancelled")
            await self._send(wire.Answer(id=dropped.asked.id, completion=cancelled))

    async def _answer_all(self) -> None:
        while self._gateway.status.state == "loading":
            await self._answer_next(patience_s=STATUS_EVERY_S)
            await self._tell_status()
        await self._tell_status()
        while True:
            await self._answer_next(patience_s=None)

    async def _answer_next(self, patience_s: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                await self._has_work.wait()
        self._has_work.clear()
        turn = self._running = self._waiting
        self._waiting = None
        if turn is None:
            return
        telling = asyncio.create_task(self._keep_telling_status())
        try:
            reply = await self._reply_to(turn)
        finally:
            telling.cancel()
        await self._send(reply)

    async def _reply_to(self, turn: _Turn) -> wire.Message:
        try:
            completion = await self._gateway.complete(
                turn.asked.request, self._client, turn.abandoned
            )
        except RefusedError as error:
            return self._refusal(turn.asked.id, error)
        if turn.abandoned.done():
            self._metrics.count(API, "cancelled")
        else:
            self._metrics.count(API, "answered", time.perf_counter() - turn.arrived_at)
        return wire.Answer(id=turn.asked.id, completion=completion)

    def _refusal(self, request_id: int | None, error: RefusedError) -> wire.Refusal:
        self._metrics.count(API, error.cause)
        return wire.Refusal(id=request_id, cause=error.cause, message=error.message)

    async def _keep_telling_status(self) -> None:
        """Only while the client waits. At other times it is not reading."""
        while True:
            await asyncio.sleep(STATUS_EVERY_S)
            await self._tell_status()

    async def _tell_status(self) -> None:
        if (status := self._gateway.status) != self._told:
            self._told = status
            await self._send(status)

    async def _send(self, message: wire.Message) -> None:
        # If the client has gone, `run` hears of it next.
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_bytes(wire.encode(message))
