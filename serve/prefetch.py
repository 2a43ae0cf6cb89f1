"""Prefilling while a plugin is idle. Our own editors ask for that, but plugins never do."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from midspan.core.completion import Request, Trigger
from midspan.serve.gateway import Gateway
from midspan.serve.limits import MAX_HTTP_IN_FLIGHT, RefusedError

IDLE_AFTER_S = 1.0


class Prefetcher:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._by_salt: dict[str, asyncio.Task[None]] = {}

    def schedule(self, answered: Request, client: str) -> None:
        self.cancel(answered.cache_salt)
        if len(self._by_salt) < MAX_HTTP_IN_FLIGHT:
            request = replace(answered, trigger=Trigger.PREPARE)
            self._by_salt[request.cache_salt] = asyncio.create_task(self._prefill(request, client))

    def cancel(self, cache_salt: str) -> None:
        if task := self._by_salt.pop(cache_salt, None):
            task.cancel()

    async def _prefill(self, request: Request, client: str) -> None:
        await asyncio.sleep(IDLE_AFTER_S)
        with suppress(RefusedError):
            await self._gateway.complete(request, client)
        del self._by_salt[request.cache_salt]
