"""A server as an arm of the arena. It writes one line, which is fitted as a local model's is."""

from dataclasses import replace
from threading import Event

from midspan.arena.arms import ArmError
from midspan.cli.own_engine import OwnEngine
from midspan.core.completion import Completion, Request
from midspan.core.remote import TimedOutError
from midspan.core.service import BusyError


class RemoteArm(OwnEngine):
    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        try:
            return super().complete(replace(request, max_lines=1), cancel)
        except TimedOutError as error:
            raise ArmError("timeout", str(error)) from None
        except BusyError as error:
            raise ArmError("rate_limited", str(error)) from None
