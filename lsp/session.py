"""One editor's session: which files get suggestions, under which settings, and why not."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from lsprotocol import types

from midspan.arena.ledger import SEARCHED_CHARS, Ledger
from midspan.arena.log import EventLog, log_folder
from midspan.core.completion import CURSOR
from midspan.core.editor_config import configured_indent
from midspan.core.logs import log
from midspan.core.projects import path_in_project
from midspan.core.schema import Settings
from midspan.core.stats import StatsWriter, stats_folder
from midspan.lsp.configuration import Configuration
from midspan.lsp.edit_watcher import EditWatcher
from midspan.lsp.engine_queue import Priority
from midspan.lsp.gatherer import Gatherer
from midspan.lsp.outcomes import Outcomes
from midspan.lsp.place import Place
from midspan.lsp.status import Status, without_links
from midspan.lsp.suggester import Suggester
from midspan.lsp.worker import Worker
from midspan.lsp.workspace import MAX_DOCUMENT_CHARS, OpenFile, Workspace

SWITCHED_OFF = "midspan is switched off by the `enabled` setting"
INDENTED_LINE = re.compile(r"[\r\n](\t|  )[ \t]*\S")
INDENT_SEARCH_CHARS = 1000
BATTERY_DEBOUNCE_MS = 150


class Session:
    def __init__(self, worker: Worker, status: Status, flags: Mapping[str, Any]) -> None:
        self.workspace = Workspace()
        self.configuration = Configuration(flags, on_problem=status.alert)
        self.ledger = Ledger(EventLog(log_folder()))
        self.client_shows_pairs = self.on_battery = False
        self.gatherer = Gatherer(self.workspace, self.configuration, worker.queue)
        self.suggester = Suggester(worker, status, self.ledger, self.gatherer)
        self.edits = EditWatcher(self.workspace, self._has_next_edits)
        self.revisions = (0, 0)
        """The revisions of the settings and of the ignore rules that are in force."""
        self.outcomes = Outcomes(StatsWriter(stats_folder()))
        self.settings = Settings()
        """The settings that hold for the whole server."""
        self.worker, self._status = worker, status
        self._privacy = self.configuration.privacy
        self._current = ""

    def focus(self, file: OpenFile | None) -> tuple[Settings, str]:
        """Make `file` the current one. Returns its settings and, if it is off, why."""
        self._current = file.key if file else ""
        if file is not None:
            self.workspace.touch(file)
        settings, off_reason = self.refresh()
        if file is not None and not off_reason:
            self.gatherer.visit(file)
        if self.on_battery and settings.battery_saver:
            debounce_ms = max(settings.debounce_ms, BATTERY_DEBOUNCE_MS)
            settings = settings.model_copy(update={"prefetch": False, "debounce_ms": debounce_ms})
        return settings, off_reason

    def refresh(self) -> tuple[Settings, str]:
        """Take up changed settings and ignore files. Returns the current file's verdict."""
        server_settings = self.configuration.for_server()
        file = self.workspace.files.get(self._current)
        root = self.configuration.root_of(file.path) if file else self.configuration.main_root
        settings, off_reason = self._verdict(file, root)
        self.gatherer.check_sources(self._current)
        if server_settings is not self.settings:
            self.settings = server_settings
            log.setLevel(server_settings.log_level.upper())
            self._configure(server_settings)
        revisions = (self.configuration.revision, self._privacy.revision)
        if revisions != self.revisions:
            self.revisions = revisions
            self.worker.queue.stop(Priority.NEXT_EDIT)
            self.edits.forget(lambda document: not self.edits.is_watched(document))
            self.suggester.reset("The settings or the ignore rules have changed")
            self.gatherer.reset()
            self.ledger.forget_code()
            by_root = map(self.configuration.for_root, self.configuration.roots)
            if not any(each.enabled for each in (server_settings, *by_root)):
                self.worker.unload("The model loads when it is next needed")
        problem = self.configuration.first_problem(root) or self.ledger.log.problem
        problem = without_links(problem or self.gatherer.problem(root))
        enabled = self.configuration.for_root(root).enabled if off_reason else True
        self._status.update(off_reason=off_reason, enabled=enabled, problem=problem)
        return settings, off_reason

    def place(self, file: OpenFile, replaced: types.Range, typed: str, settings: Settings) -> Place:
        """The cursor as it would stand with `typed` in place of `replaced`."""
        place = self.workspace.place(file, replaced, typed)
        shows_indent = INDENTED_LINE.search(place.prefix[-INDENT_SEARCH_CHARS:])
        place = replace(
            place,
            eagerness=settings.eagerness,
            max_lines=settings.max_lines,
            path=path_in_project(file.path, self.configuration.root_of(file.path)),
            indent="" if shows_indent else file.indent or configured_indent(file.path),
        )
        budget_tokens = settings.context_tokens
        return self.gatherer.with_snippets(place, file, budget_tokens) if budget_tokens else place

    def text_around(self, document: str, offset: int) -> str | None:
        file = self.workspace.files.get(document)
        if file is None or file.text is None or self._privacy.why_private(file.path):
            return None
        return file.text.slice(offset - SEARCHED_CHARS, offset + SEARCHED_CHARS)

    def why_unavailable(self) -> str:
        _, off_reason = self.refresh()
        if off_reason or not self.worker.can_answer_now:
            return off_reason or self._status.facts.message
        return "The model is still working on it" if self._status.facts.busy else ""

    def last_prompt(self) -> str:
        place = self.suggester.last_asked
        if place and (file := self.workspace.files.get(place.document)):
            # This notices any ignore rule made since, which makes `refresh` forget the prompt.
            self._verdict(file, self.configuration.root_of(file.path))
        self._privacy.look_again()
        self.refresh()
        place = self.suggester.last_asked
        if place is None or self.suggester.last_prompt:
            return self.suggester.last_prompt
        others = "".join(f"<|file: {each.name}|>\n{each.text}\n\n" for each in place.snippets)
        heading = "<|this file|>\n" if others else ""
        return f"{others}{heading}{place.prefix}{CURSOR}{place.suffix}"

    def _configure(self, settings: Settings) -> None:
        if settings.arena == "pair" and not self.client_shows_pairs:
            settings = settings.model_copy(update={"arena": "blind"})
        self.worker.configure(settings)
        self.ledger.logs_code = settings.arena_log_code
        hosts = {arm.host for arm in settings.arms.values() if arm.url and settings.arena != "off"}
        self._status.update(remote_hosts=tuple(sorted(hosts)), engine_host=settings.engine_host)

    def _verdict(self, file: OpenFile | None, root: PurePath | None) -> tuple[Settings, str]:
        general = self.configuration.for_root(root)
        if file is None:
            return general, "" if general.enabled else SWITCHED_OFF
        settings = general.for_language(file.language)
        if reason := self._privacy.why_private(file.path, file.language):
            return settings, without_links(reason)
        if not general.enabled:
            return settings, SWITCHED_OFF
        if not settings.enabled:
            return settings, f"midspan is switched off by `languages.{file.language}.enabled`"
        if file.text is None:
            return settings, (
                f"{file.path.name} is too large: the limit is {MAX_DOCUMENT_CHARS:,} characters. "
                "If it has shrunk since, open it again"
            )
        return settings, ""

    def _has_next_edits(self, file: OpenFile) -> bool:
        settings, off_reason = self._verdict(file, self.configuration.root_of(file.path))
        return settings.next_edits and not off_reason
