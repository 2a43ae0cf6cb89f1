"""What the language server needs to know of an engine in another process."""

from typing import Protocol, runtime_checkable

from midspan.core.completion import Completer
from midspan.core.errors import MidspanError


class UnreachableError(MidspanError):
    """The engine has gone away, or is not there yet. Connecting again may mend it."""


class TimedOutError(MidspanError):
    """A server gave no answer in time."""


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
