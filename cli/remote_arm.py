"""A server as an arm of the arena. It writes one line, which is fitted as a local model's is."""

from dataclasses import replace
from threading import Event

from midspan.cli.own_engine import OwnEngine
from midspan.core.completion import Completion, Request


class RemoteArm(OwnEngine):
    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        return super().complete(replace(request, max_lines=1), cancel)
