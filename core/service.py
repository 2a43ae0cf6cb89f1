"""An engine that many clients share, as a server sees it and as a client does."""

from concurrent.futures import Future
from dataclasses import dataclass
from threading import Event
from typing import Protocol, runtime_checkable

from midspan.core.completion import Completer, Completion, Request


@dataclass(frozen=True)
class Load:
    waiting: int = 0
    running: int = 0
    cache_bytes: int = 0
    passes: int = 0
    """Since the start. A pass that several requests share counts once."""
    rows: int = 0


class Service(Protocol):
    """Answers many requests at once. Any thread may call it."""

    def submit(self, request: Request, client: str, cancel: Event) -> Future[Completion]:
        """Queue `request`, or raise `BusyError`. Clients take turns.

        A request with no `cache_salt` takes `client` for one, so that clients share no cached text.
        """
        ...

    def load(self) -> Load: ...

    def close(self) -> None:
        """End every request with an empty completion, and stop."""
        ...


@runtime_checkable
class Remote(Completer, Protocol):
    """A completer over one connection. Once that is lost, it raises `UnreachableError`."""

    @property
    def description(self) -> str:
        """The model, and where it runs."""
        ...

    @property
    def is_connected(self) -> bool: ...

    def close(self) -> None: ...
