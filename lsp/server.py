"""The language server: its methods, its capabilities, and its life from start to exit."""

import asyncio
import gc
import importlib.metadata
import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BufferedReader, BufferedWriter
from pathlib import PurePath
from typing import Any, NoReturn

import psutil
from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.io_ import StdoutWriter
from pygls.lsp.server import LanguageServer

from midspan.core.logs import log, log_failure, start_logging
from midspan.lsp.completions import ACCEPT_COMMAND, Completions
from midspan.lsp.document import Encoding
from midspan.lsp.next_edits import NextEdits
from midspan.lsp.rpc import Handler, Json, Protocol, dig
from midspan.lsp.session import Session
from midspan.lsp.status import State, Status
from midspan.lsp.sync import Sync
from midspan.lsp.upgrades import Upgrades
from midspan.lsp.watchdog import Watchdog
from midspan.lsp.worker import CompleterFactory, Worker
from midspan.lsp.workspace import path_of

WATCHDOG_EXIT_CODE = 70
GC_AFTER_OBJECTS = 20_000
"""A request makes fewer, so young objects are collected at each tick, and seldom during a key."""
TICK_S = 1
TICKS_PER_BATTERY_CHECK = 30
MENU_OPTIONS = {"triggerCharacters": [".", "(", "[", ",", " ", "="]}


def serve(
    streams: tuple[BufferedReader, BufferedWriter],
    factory: CompleterFactory,
    flags: Mapping[str, Any] | None = None,
    upgrade_command: Sequence[str] = (),
) -> NoReturn:
    """Serve one editor, then end the process. `factory` is called on the engine's thread."""

    async def run() -> NoReturn:
        # An orderly exit would wait for the threads that are reading, decoding or stuck.
        os._exit(await Server(factory, flags or {}, upgrade_command).run(*streams))

    start_logging()
    # By default a busy engine thread may keep the GIL from an answer for 5 ms at a time.
    sys.setswitchinterval(0.0001)
    gc.set_threshold(GC_AFTER_OBJECTS)
    asyncio.run(run())


class Server(LanguageServer):
    protocol: Protocol

    def __init__(
        self, factory: CompleterFactory, flags: Mapping[str, Any], upgrade_command: Sequence[str]
    ) -> None:
        super().__init__("midspan", importlib.metadata.version("midspan"), protocol_cls=Protocol)
        self._status = Status(self)
        self._watchdog = Watchdog(on_fatal=self._give_up)
        self._worker = Worker(factory, self._status, self._watchdog)
        self._session = Session(self._worker, self._status, flags)
        self._exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._editor: psutil.Process | None = None
        self._capabilities: object = None
        self._offers_menu = False
        self._next_edits = NextEdits(self._session, self._worker)
        self._upgrades = Upgrades(self, self._session, self._status, upgrade_command)

        sync, completions = Sync(self._session), Completions(self._session)
        self.protocol.on_lost_text = sync.lost_text
        handlers: dict[str, Handler] = {
            types.INITIALIZE: self._initialize,
            types.INITIALIZED: self._initialized,
            types.SHUTDOWN: self._shut_down,
            types.EXIT: lambda _: self._exit(0 if self.protocol.is_shut_down else 1),
            types.WORKSPACE_DID_CHANGE_CONFIGURATION: self._did_change_configuration,
            types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: sync.did_change_folders,
            types.TEXT_DOCUMENT_DID_OPEN: sync.did_open,
            types.TEXT_DOCUMENT_DID_CHANGE: sync.did_change,
            types.TEXT_DOCUMENT_DID_CLOSE: sync.did_close,
            types.NOTEBOOK_DOCUMENT_DID_OPEN: sync.did_open_notebook,
            types.NOTEBOOK_DOCUMENT_DID_CHANGE: sync.did_change_notebook,
            types.NOTEBOOK_DOCUMENT_DID_CLOSE: sync.did_close_notebook,
            "textDocument/didFocus": sync.did_focus,
            "midspan/cursorRested": sync.cursor_rested,
            types.TEXT_DOCUMENT_INLINE_COMPLETION: completions.inline,
            types.TEXT_DOCUMENT_COMPLETION: completions.plain,
            "textDocument/didShowCompletion": completions.shown,
            "textDocument/didPartiallyAcceptCompletion": completions.partly_accepted,
            types.WORKSPACE_EXECUTE_COMMAND: completions.execute_command,
            "textDocument/copilotInlineEdit": self._next_edits.inline_edit,
            "midspan/editDismissed": self._next_edits.dismissed,
            "midspan/explain": completions.explain,
            "midspan/lastPrompt": lambda _: {"text": self._session.last_prompt()},
        }
        self.protocol.use_only(handlers)

    async def run(self, from_editor: BufferedReader, to_editor: BufferedWriter) -> int:
        self.protocol.set_writer(StdoutWriter(to_editor))
        tasks = list(map(asyncio.create_task, (self.protocol.read(from_editor), self._tick())))
        for task in tasks:
            task.add_done_callback(self._exit_with)
        exit_code = await self._exit_code
        await self.protocol.finish_replies(timeout_s=1)
        if exit_code != WATCHDOG_EXIT_CODE:
            self._watchdog.close()
        return exit_code

    def report_server_error(self, error: Exception, source: object) -> None:
        """pygls calls this as it handles an exception, and would show the user its message."""
        if (cause := sys.exception()) and not isinstance(cause, JsonRpcException):
            log_failure("Handling a message", cause)

    async def _tick(self) -> None:
        """Ends when the editor's process does."""
        for tick in itertools.count():
            if tick % TICKS_PER_BATTERY_CHECK == 0:
                self._session.on_battery = await asyncio.to_thread(is_on_battery)
            await asyncio.sleep(TICK_S)
            gc.collect(0)
            if self._editor is not None and _has_ended(self._editor):
                return
            if self.protocol.initialized and not self.protocol.is_shut_down:
                self._session.configuration.privacy.look_again()
                self._refresh()
                self._worker.tick()
                self._upgrades.tick()
                self._session.ledger.tick(self._session.text_around)
                if self._session.outcomes.writer.has_news:
                    await asyncio.to_thread(self._session.outcomes.save)

    def _initialize(self, params: Json) -> Json:
        self._capabilities = params.get("capabilities")
        self._session.client_shows_pairs = self._client_has("experimental", "midspanPair")
        self._next_edits.client_dismisses = self._client_has("experimental", "midspanEditDismissed")
        if isinstance(process_id := params.get("processId"), int) and process_id > 0:
            with suppress(psutil.Error, OverflowError):  # A container cannot see the editor.
                self._editor = psutil.Process(process_id)
        offered = dig(self._capabilities, "general", "positionEncodings")
        known = [name for name in _as_list(offered) if name in list(Encoding)]
        self._session.workspace.encoding = Encoding(known[0]) if known else Encoding.UTF16
        configuration = self._session.configuration
        configuration.set_roots(_roots(params))
        options = params.get("initializationOptions")
        nested = dig(options, "midspan")
        self._take_settings(options if nested is None else nested)
        self._offers_menu = configuration.for_server().plain_completion
        self.protocol.initialized = True
        return {
            "serverInfo": {"name": self.name, "version": self.version},
            "capabilities": {
                "positionEncoding": self._session.workspace.encoding.value,
                "textDocumentSync": {"openClose": True, "change": 2},
                "notebookDocumentSync": {"notebookSelector": [{"notebook": "*"}]},
                "inlineCompletionProvider": True,
                **({"completionProvider": MENU_OPTIONS} if self._offers_menu else {}),
                "executeCommandProvider": {"commands": [ACCEPT_COMMAND]},
                "workspace": {"workspaceFolders": {"supported": True, "changeNotifications": True}},
            },
        }

    def _initialized(self, _: Json) -> None:
        self._status.client_wants_status = self._client_has("experimental", "midspanStatus")
        self._status.client_wants_progress = self._client_has("window", "workDoneProgress")
        self._upgrades.client_can_ask = dig(self._capabilities, "window", "showMessage") is not None
        self._refresh()

    def _did_change_configuration(self, params: Json) -> None:
        if (settings := dig(params, "settings", "midspan")) is not None:
            self._take_settings(settings)
        self._refresh()

    def _take_settings(self, settings: Any) -> None:
        # Lua cannot tell an empty table from an empty list.
        if isinstance(settings, dict) or settings in (None, []):
            self._session.configuration.take_editor_settings(settings or {})
        else:
            self._status.alert("The editor's settings should be an object; they are ignored")

    def _refresh(self) -> None:
        self._session.refresh()
        can_register = self._client_has("textDocument", "completion", "dynamicRegistration")
        if self._session.settings.plain_completion and can_register and not self._offers_menu:
            self._offers_menu = True
            menu = types.Registration(
                id="menu",
                method=types.TEXT_DOCUMENT_COMPLETION,
                register_options={"documentSelector": None, **MENU_OPTIONS},
            )
            self.client_register_capability(types.RegistrationParams(registrations=[menu]))

    def _client_has(self, *capability: str) -> bool:
        return dig(self._capabilities, *capability) is True

    def _shut_down(self, _: Json) -> None:
        self.protocol.is_shut_down = True
        self._session.suggester.reset("The server is shutting down")
        self._session.ledger.close()
        self._session.outcomes.save()

    def _give_up(self, reason: str) -> None:
        """Only a new process can mend this, and the editor will start one."""
        log.error("%s; exiting", reason)
        self._watchdog.record_crash(reason)
        self._exit(WATCHDOG_EXIT_CODE)
        self._status.show(State.ERROR, f"{reason}; the server is exiting")

    def _exit_with(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, BrokenPipeError):
            log_failure("The server", error)
        self._exit(0 if error is None else 1)

    def _exit(self, exit_code: int) -> None:
        if not self._exit_code.done():
            self._exit_code.set_result(exit_code)
            self._shut_down({})


def _has_ended(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def is_on_battery() -> bool:
    try:
        battery = psutil.sensors_battery()
    except Exception:  # It is missing on some systems, and fails in many ways on odd drivers.
        return False
    return battery is not None and battery.power_plugged is False


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _roots(params: Json) -> list[PurePath]:
    uris = [dig(folder, "uri") for folder in _as_list(params.get("workspaceFolders"))]
    return [path_of(uri) for uri in uris or [params.get("rootUri")] if isinstance(uri, str)]
