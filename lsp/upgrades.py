"""A better model for `auto`. A process of its own gets it ready, and the user is asked once.

That process reads the privacy rules and then the user's answer, and writes `question`s, progress
and a last `note`, all as lines of JSON. It ends once nobody reads them, and resumes next time.
"""

import asyncio
import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from midspan.core.auditions import read_record, typing_path
from midspan.core.schema import ENGINE_KEYS
from midspan.lsp.rpc import dig
from midspan.lsp.session import Session
from midspan.lsp.status import Status, Task

TYPING_S = 2
IDLE_S = 5
"""Neither a question nor a change of model interrupts the user."""
FAILED = "Preparing a better model failed; `midspan models use auto` shows why"


class Upgrades:
    def __init__(
        self, server: LanguageServer, session: Session, status: Status, command: Sequence[str]
    ) -> None:
        self.client_can_ask = False
        self._server, self._session, self._status, self._command = server, session, status, command
        self._serving = read_record().serving
        self._preparing: asyncio.Task[None] | None = None

    @property
    def _is_wanted(self) -> bool:
        settings = self._session.settings
        is_local = not settings.engine_host and settings.arena == "off"
        return is_local and settings.model == "auto" and settings.enabled

    def tick(self) -> None:
        worker = self._session.worker
        if worker.idle_s < TYPING_S:
            with suppress(OSError):  # It is there only once a model has been prepared.
                os.utime(typing_path())
        if not self._is_wanted:
            self._status.update(note="")
        elif worker.model and worker.idle_s > IDLE_S:
            if (serving := read_record().serving) != self._serving:
                self._serving = serving
                worker.unload("Changing the model")
                worker.load()
            may_start = self.client_can_ask and self._command and not self._preparing
            if may_start and not self._session.on_battery:
                self._preparing = asyncio.create_task(self._prepare())

    async def _prepare(self) -> None:
        configuration, note = self._session.configuration, FAILED
        orders = {
            "settings": self._session.settings.model_dump(include=set(ENGINE_KEYS)),
            "roots": list(map(str, configuration.roots)),
            "called_secret": list(map(str, configuration.privacy.called_secret)),
            "editor_settings": configuration.from_editor,
        }
        with suppress(OSError):
            pipe, flags = subprocess.PIPE, getattr(subprocess, "CREATE_NO_WINDOW", 0)
            child = subprocess.Popen(
                self._command,
                stdin=pipe,
                stdout=pipe,
                stderr=subprocess.DEVNULL,
                process_group=0,  # In a session of its own, Linux would ignore its priority.
                creationflags=flags,
            )
            assert child.stdin and child.stdout
            with child.stdin, child.stdout:
                send(child.stdin, orders)
                while self._is_wanted and (line := await asyncio.to_thread(child.stdout.readline)):
                    match json.loads(line):
                        case {"question": question, "answers": answers}:
                            self._status.update(task=None)
                            send(child.stdin, await self._ask(question, answers))
                        case {"message": message, "fraction": fraction}:
                            self._status.update(task=Task.of(message, fraction))
                        case {"note": note, "is_news": is_news}:
                            if is_news:
                                self._status.alert(note, types.MessageType.Info)
        self._status.update(task=None, note=note if self._is_wanted else "")

    async def _ask(self, question: str, answers: list[str]) -> Any:
        actions = [types.MessageActionItem(title=answer) for answer in answers]
        params = types.ShowMessageRequestParams(
            type=types.MessageType.Info, message=f"midspan: {question}", actions=actions
        )
        with suppress(JsonRpcException):
            return dig(await self._server.window_show_message_request_async(params), "title")
        return None


def send(stream: IO[bytes], value: object) -> None:
    stream.write(f"{json.dumps(value)}\n".encode())
    stream.flush()
