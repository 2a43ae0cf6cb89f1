"""One editor's session: which files get suggestions, under which settings, and why not."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from lsprotocol import types

from midspan.arena.ledger import SEARCHED_CHARS, Ledger
from midspan.arena.log import EventLog, log_folder
from midspan.core.completion import CURSOR, Trigger
from midspan.core.projects import path_in_project
from midspan.core.schema import Settings
from midspan.core.stats import StatsWriter, stats_folder
from midspan.lsp.configuration import Configuration
from midspan.lsp.edit_watcher import EditWatcher
from midspan.lsp.gatherer import Gatherer
from midspan.lsp.logs import log
from midspan.lsp.memory import Answer
from midspan.lsp.outcomes import Outcome, Outcomes
from midspan.lsp.place import Place
from midspan.lsp.status import Status, without_links
from midspan.lsp.suggester import Suggester
from midspan.lsp.tally import Tally
from midspan.lsp.worker import Worker
from midspan.lsp.workspace import MAX_DOCUMENT_CHARS, OpenFile, Workspace

SWITCHED_OFF = "midspan is switched off by the `enabled` setting"


class Session:
    def __init__(self, worker: Worker, status: Status, flags: Mapping[str, Any]) -> None:
        self.workspace = Workspace()
        self.configuration = Configuration(flags, on_problem=status.alert)
        self.ledger = Ledger(EventLog(log_folder()))
        self.client_shows_pairs = False
        self.gatherer = Gatherer(self.workspace, self.configuration)
        self.suggester = Suggester(worker, status, self.ledger, self.gatherer)
        self.edits = EditWatcher(self.workspace, self._has_next_edits)
        self.right_of_way = worker.right_of_way
        self.revisions = (0, 0)
        """Of the settings and of the ignore rules."""
        self.outcomes = Outcomes()
        self.tally = Tally(StatsWriter(stats_folder()))
        self.settings = Settings()
        """Those that hold for the whole server."""
        self.last_answer = Answer(reason="No suggestion has been asked for yet")
        self._worker = worker
        self._status = status
        self._privacy = self.configuration.privacy
        self._current = ""

    async def answer(
        self, uri: str, replaced: types.Range, typed: str, trigger: Trigger, channel: str
    ) -> Answer:
        """Suggestions for the cursor as it would stand with `typed` in place of `replaced`."""
        file = self.workspace.get(uri)
        settings, reason = self.focus(file)
        if not reason and trigger is Trigger.AUTOMATIC and not settings.auto_trigger:
            reason = "`auto_trigger` is off, so suggestions come only when asked for"
        if file is None or reason:
            self.suggester.supersede(channel)
            answer = Answer(reason=reason or "The editor has not opened this document")
        else:
            self.last_answer = Answer(
                reason="The last request was cancelled, or overtaken by typing"
            )
            place = self._place(file, replaced, typed, settings)
            with self.right_of_way.held():
                answer = await self.suggester.suggest(place, trigger, settings, channel)
            self.tally.offered(answer.suggestions, file.language)
        self.last_answer = answer
        self.ledger.offered(suggestion.id for suggestion in answer.suggestions)
        for suggestion in answer.suggestions:
            self.outcomes.record(Outcome.OFFERED, suggestion.id)
        return answer

    def rest(self, uri: str, position: types.Position) -> None:
        file = self.workspace.get(uri)
        settings, off_reason = self.focus(file)
        if file is not None and not off_reason and settings.auto_trigger:
            cursor = types.Range(start=position, end=position)
            self.suggester.rest(self._place(file, cursor, "", settings), settings)

    def opened(self, file: OpenFile) -> None:
        self._privacy.take_editor_language(file.path, file.language)
        self.suggester.forget(file.key)
        settings, off_reason = self.focus(file)
        if not off_reason and settings.auto_trigger:
            self._worker.load()

    def closed(self, key: str) -> None:
        self.suggester.forget(key)
        self.gatherer.closed(key)
        self.edits.closed(key)

    def focus(self, file: OpenFile | None) -> tuple[Settings, str]:
        """Make `file` the current one. Returns its settings and, if it is off, why."""
        self._current = file.key if file else ""
        if file is not None:
            self.workspace.touch(file)
        settings, off_reason = self.refresh()
        if file is not None and not off_reason:
            self.gatherer.visit(file)
        return settings, off_reason

    def refresh(self) -> tuple[Settings, str]:
        """Take up changed settings and ignore files. Returns what `focus` does."""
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
            self.right_of_way.interrupt()
            self.edits.forget(lambda document: not self.edits.is_watched(document))
            self.suggester.reset("The settings or the ignore rules have changed")
            self.gatherer.reset()
            self.ledger.forget_code()
            by_root = map(self.configuration.for_root, self.configuration.roots)
            if not any(each.enabled for each in (server_settings, *by_root)):
                self._worker.unload("The model loads when it is next needed")
        problem = self.configuration.first_problem(root) or self.ledger.log.problem
        enabled = self.configuration.for_root(root).enabled if off_reason else True
        self._status.update(
            off_reason=off_reason, enabled=enabled, settings_warning=without_links(problem)
        )
        return settings, off_reason

    def unload_if_idle(self) -> None:
        limit_s, worker = self.settings.unload_after_s, self._worker
        is_idle = not worker.is_in_use and time.monotonic() - worker.used_at > limit_s
        if limit_s and worker.is_ready and is_idle:
            worker.unload("The model was idle and is unloaded; it loads again when needed")

    def text_around(self, document: str, offset: int) -> str | None:
        file = self.workspace.files.get(document)
        if file is None or file.text is None or self._privacy.why_private(file.path):
            return None
        return file.text.slice(offset - SEARCHED_CHARS, offset + SEARCHED_CHARS)

    def explain(self) -> str:
        _, off_reason = self.refresh()
        facts = self._status.facts
        if off_reason:
            return off_reason
        if not self._worker.can_answer_now:
            return facts.message
        if facts.busy:
            return "The model is still working on it"
        return self.last_answer.reason or "The last request got a suggestion"

    def last_prompt(self) -> str:
        place = self.suggester.last_asked
        if place and (file := self.workspace.files.get(place.document)):
            # Finds any ignore rule made since, which makes `refresh` forget the prompt.
            self._verdict(file, self.configuration.root_of(file.path))
        self.gatherer.tick()
        self.refresh()
        place = self.suggester.last_asked
        if place is None or self.suggester.last_prompt:
            return self.suggester.last_prompt if place else ""
        others = "".join(f"<|file: {each.name}|>\n{each.text}\n\n" for each in place.snippets)
        heading = "<|this file|>\n" if others else ""
        return f"{others}{heading}{place.prefix}{CURSOR}{place.suffix}"

    def _configure(self, settings: Settings) -> None:
        if settings.arena == "pair" and not self.client_shows_pairs:
            settings = settings.model_copy(update={"arena": "blind"})
        self._worker.configure(settings)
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

    def _place(
        self, file: OpenFile, replaced: types.Range, typed: str, settings: Settings
    ) -> Place:
        place = replace(
            self.workspace.place(file, replaced, typed),
            eagerness=settings.eagerness,
            max_lines=settings.max_lines,
            path=path_in_project(file.path, self.configuration.root_of(file.path)),
        )
        if not settings.context_tokens:
            return place
        return self.gatherer.with_snippets(place, file, replaced.start.line, settings)
