"""Telling the editor what the server is doing: `didChangeStatus` and `$/progress`."""

import asyncio
import uuid
from enum import StrEnum
from typing import Any, NamedTuple, Self

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from midspan.core.logs import log

MAX_ALERT_CHARS = 2000


class State(StrEnum):
    IDLE = "idle"
    DOWNLOADING = "downloading"
    LOADING = "loading"
    READY = "ready"
    OFF = "off"
    ERROR = "error"


class Task(NamedTuple):
    """A slow step."""

    message: str
    percentage: int | None

    @classmethod
    def of(cls, message: str, fraction: float | None) -> Self:
        return cls(message, None if fraction is None else int(100 * max(0.0, min(1.0, fraction))))

    def __str__(self) -> str:
        return self.message if self.percentage is None else f"{self.message} ({self.percentage}%)"


class Facts(NamedTuple):
    state: State = State.IDLE
    """The model's state, whatever the file."""
    message: str = "The model loads when it is first needed"
    fraction: float | None = None
    off_reason: str = ""
    """Why the current file gets no suggestions."""
    enabled: bool = True
    """The value of the `enabled` setting."""
    engine_warning: str = ""
    problem: str = ""
    """With the settings, the arena's log or the project's index."""
    busy: bool = False
    latency_ms: int | None = None
    remote_hosts: tuple[str, ...] = ()
    """Where the arena sends code."""
    engine_host: str = ""
    """The server that the `engine` setting names."""
    task: Task | None = None
    """What is being done in the background, to get a better model ready."""
    note: str = ""
    """Why a better model does not answer."""

    @property
    def is_loading(self) -> bool:
        return self.state in (State.DOWNLOADING, State.LOADING)

    @property
    def slow_step(self) -> Task | None:
        return Task.of(self.message, self.fraction) if self.is_loading else self.task


class Status:
    def __init__(self, server: LanguageServer) -> None:
        self.facts = Facts()
        self.client_wants_status = self.client_wants_progress = False
        self._server = server
        self._sent: dict[str, Any] = {}
        self._alerted: set[str] = set()
        self._changed = asyncio.Event()
        self._progress: asyncio.Task[None] | None = None

    def update(self, **changes: Any) -> None:
        self.facts = self.facts._replace(**changes)
        self._changed.set()
        if self.client_wants_status and (params := _describe(self.facts)) != self._sent:
            self._sent = params
            self._server.protocol.notify("didChangeStatus", params)
        if self.client_wants_progress and not self._progress and (step := self.facts.slow_step):
            self._progress = asyncio.create_task(self._show_progress(step))

    def show(self, state: State, message: str, fraction: float | None = None, **more: Any) -> None:
        self.update(state=state, message=message, fraction=fraction, **more)

    def alert(self, message: str, kind: types.MessageType = types.MessageType.Warning) -> None:
        """For what the user must mend: it shows in every editor, with or without a plugin."""
        # The same problem comes up whenever settings are read or a model is loaded again.
        if message in self._alerted:
            return
        self._alerted.add(message)
        log.warning("%s", message)
        text = without_links(message[:MAX_ALERT_CHARS])
        params = types.ShowMessageParams(type=kind, message=f"midspan: {text}")
        self._server.window_show_message(params)

    async def _show_progress(self, shown: Task) -> None:
        progress, token = self._server.work_done_progress, str(uuid.uuid4())
        try:
            await progress.create_async(token)
        except JsonRpcException:
            return
        progress.begin(token, types.WorkDoneProgressBegin(title="midspan", **shown._asdict()))
        while step := self.facts.slow_step:
            if step != shown:
                progress.report(token, types.WorkDoneProgressReport(**step._asdict()))
                shown = step
            self._changed.clear()
            await self._changed.wait()
        progress.end(token, types.WorkDoneProgressEnd(message=self.facts.message))
        self._progress = None


def without_links(message: str) -> str:
    """A message may quote a workspace's file, and VS Code runs `[text](command:...)` links."""
    return message.replace("](", "] (")


def _describe(facts: Facts) -> dict[str, Any]:
    state, kind, message = facts.state, "Normal", facts.message
    if facts.off_reason:
        state, kind, message = State.OFF, "Inactive", facts.off_reason
    elif state is State.ERROR:
        kind = "Error"
    elif facts.is_loading:
        message = str(facts.slow_step)
    elif warning := facts.engine_warning or facts.problem:
        kind, message = "Warning", warning
    elif facts.task or facts.note:
        message += f". {facts.task or facts.note}"
    if facts.remote_hosts and not facts.off_reason:
        message += f". The arena sends code to {', '.join(facts.remote_hosts)}"
    is_remote = (facts.remote_hosts or facts.engine_host) and not facts.off_reason
    params = {
        "state": state.value,
        "kind": kind,
        "message": message,
        "busy": facts.busy or facts.is_loading,
        "latencyMs": facts.latency_ms,
        "enabled": None if facts.enabled else False,
        "remote": True if is_remote else None,
        "preparing": True if facts.task else None,
    }
    return {name: value for name, value in params.items() if value is not None}
