"""The server as a Ray Serve application: stateless fronts, and one engine replica per GPU.

A front runs the same ASGI application as a single server does. Ray's consistent-hash router sends
each client to one replica, which therefore holds the caches of that client's documents.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import astuple
from threading import Event
from typing import Any

from ray import serve
from ray.exceptions import RayActorError
from ray.serve.config import RequestRouterConfig
from ray.serve.exceptions import BackPressureError, RayServeException
from starlette.types import ASGIApp

from midspan.core.completion import Completion, Request
from midspan.core.errors import BusyError, MidspanError
from midspan.core.service import Load
from midspan.serve.app import Routes
from midspan.serve.cancelling import unless_cancelled
from midspan.serve.gateway import Gateway
from midspan.serve.limits import MAX_CHANNELS, MAX_HTTP_IN_FLIGHT, RefusedError
from midspan.serve.server import Options, ServiceFactory

ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
# This is below an engine's own queue, so that work spills to the next replica before one refuses.
REQUESTS_PER_REPLICA = 48
QUEUED_PER_FRONT = 64
POLL_S = 1
LOAD_EVERY_S = 10


def application(
    factory: ServiceFactory,
    options_here: Callable[[], Options],
    replicas: int,
    gpus_per_replica: float,
    fronts: int,
) -> Any:
    """Both callables run in the replicas, so the key is read there and is in no Ray config."""
    engines = serve.deployment(
        Replica,
        name="engine",
        num_replicas=replicas,
        ray_actor_options={"num_gpus": gpus_per_replica},
        max_ongoing_requests=REQUESTS_PER_REPLICA,
        max_queued_requests=QUEUED_PER_FRONT,
        health_check_period_s=POLL_S,
        request_router_config=RequestRouterConfig(request_router_class=ROUTER),
        logging_config={"enable_access_log": False},
    )
    front = serve.deployment(
        serve.ingress()(Front),
        name="front",
        num_replicas=fronts,
        # This is above a server's own limits, so that a front refuses before Ray queues.
        max_ongoing_requests=2 * (MAX_CHANNELS + MAX_HTTP_IN_FLIGHT),
        logging_config={"enable_access_log": False},
    )
    return front.bind(engines.bind(factory, options_here), options_here)


class Replica:
    """Ray sends it nothing until it is built, and replaces it once it is unhealthy."""

    async def __init__(self, factory: ServiceFactory, options_here: Callable[[], Options]) -> None:  # type: ignore[misc]
        options = options_here()
        self._gateway = Gateway(options.model, options.timeout_s)
        self._gateway.open(await asyncio.to_thread(factory, self._gateway.report))

    async def complete(self, request: Request, client: str) -> Completion | RefusedError:
        """A refusal is returned, since Ray would log a raised one with its stack."""
        try:
            return await self._gateway.complete(request, client)
        except RefusedError as error:
            return error

    async def model_and_load(self) -> tuple[str, Load]:
        return self._gateway.status.model, self._gateway.load()

    async def check_health(self) -> None:
        self._gateway.check_not_stuck()
        self._gateway.ready_service()

    def __del__(self) -> None:
        self._gateway.close()


class Front:
    async def __init__(self, engines: Any, options_here: Callable[[], Options]) -> None:  # type: ignore[misc]
        options = options_here()
        gateway = Gateway(options.model, options.timeout_s)
        # The peer's socket may be on another node, so its account cannot be looked up.
        self._routes = Routes(gateway, options.key, options.http_defaults, trusts_own_account=False)
        self._watching = asyncio.create_task(Replicas(engines).watch(gateway))

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return self._routes.app


class Replicas:
    """All the engine replicas as one `Service`, for a front's event loop."""

    def __init__(self, handle: Any) -> None:
        self._handle, self._loop = handle, asyncio.get_running_loop()
        self._load = Load()
        self.description = ""

    def submit(self, request: Request, client: str, cancel: Event) -> Future[Completion]:
        return asyncio.run_coroutine_threadsafe(self._ask(request, client, cancel), self._loop)

    def load(self) -> Load:
        return self._load

    def close(self) -> None:
        """The replicas are Ray's to stop."""

    async def watch(self, gateway: Gateway) -> None:
        while True:
            await self.poll(gateway)
            await asyncio.sleep(LOAD_EVERY_S if gateway.status.state == "ready" else POLL_S)

    async def poll(self, gateway: Gateway) -> None:
        """Sum the replicas' loads, and keep `gateway` open only while some replica is up."""
        try:
            replies = await self._handle.broadcast("model_and_load").results_async(
                timeout_s=LOAD_EVERY_S, return_exceptions=True
            )
        except TimeoutError:  # One slow replica says nothing of the others.
            return
        except (RayServeException, RuntimeError):
            replies = []
        answered = [reply for reply in replies if isinstance(reply, tuple)]
        loads = [astuple(load) for _, load in answered]
        # Each replica decides for itself what `auto` is.
        self.description = " or ".join(sorted({model for model, _ in answered}))
        self._load = Load(*map(sum, zip(*loads, strict=True)))
        if loads:
            gateway.open(self)
        else:
            gateway.close("No replica has loaded the model yet")

    async def _ask(self, request: Request, client: str, cancel: Event) -> Completion:
        """A completion has no side effect, so one that died with its replica is asked again."""
        for _ in range(2):
            try:
                response = self._handle.options(session_id=client).complete.remote(request, client)
                outcome = await unless_cancelled(response, cancel)
            except BackPressureError:
                raise BusyError("Every replica is busy: try again in a moment") from None
            except RayActorError:
                continue
            if outcome is None:
                response.cancel()
            elif isinstance(outcome, RefusedError):
                raise outcome
            return outcome or Completion("", "the request was cancelled")
        raise MidspanError("Two replicas in a row went away under this request")
