"""Bringing what the project's index knows to a request, and the editor's changes to the index."""

import asyncio
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from midspan.core.completion import Hints, Snippet
from midspan.core.paths import folders_of, stamp_of
from midspan.core.project.context import IDLE_CONTEXT_TOKENS, context_for
from midspan.core.project.cursor import MAX_SIDE_CHARS, Cursor
from midspan.core.project.messages import Orders
from midspan.core.project.passages import Found
from midspan.core.project.search import Search
from midspan.core.schema import Settings
from midspan.lsp.configuration import Configuration
from midspan.lsp.engine_queue import REPLY_S, EngineQueue, Job, Priority, Result
from midspan.lsp.live_index import LiveIndex
from midspan.lsp.place import WINDOW_CHARS, Place
from midspan.lsp.workspace import OpenFile, Workspace

MAX_INDEXES = 4
PATIENCE_S = 0.1
"""A keystroke goes on without the index after this long."""
SAME_CONTEXT_CHARS = 600
"""The engine must prefill its whole window after a new context, so one is kept for this far."""
GATHER_AFTER_S = 0.01
"""The request that makes snippets due is answered first."""


class Context(NamedTuple):
    """Code from other files, and what it was gathered for."""

    document: str = ""
    line_offset: int = 0
    recent: Sequence[Found] = ()
    snippets: tuple[Snippet, ...] = ()


class Gatherer:
    """Its methods are called on the event loop. Searches run on the engine's thread."""

    def __init__(
        self, workspace: Workspace, configuration: Configuration, queue: EngineQueue
    ) -> None:
        self._workspace, self._configuration, self._queue = workspace, configuration, queue
        self._indexes: dict[PurePath | None, LiveIndex] = {}
        self._revision, self._is_paused, self._current = 0, False, ""
        self._context = Context()
        self._gathering: Job[None] | None = None
        self._preparing: Job[None] | None = None
        self._prompt_folders: dict[str, set[str]] = {}
        """By document, the folders of any context that the engine may still put in its prompts."""
        self._prompt_files: set[str] = set()
        """The files on disk that any context came from."""

    def visit(self, file: OpenFile) -> None:
        """The user is in `file`. On coming from another file, the index is told of both."""
        if file.key != self._current and _is_indexed(self._settings(file)):
            self._current = file.key
            asyncio.get_running_loop().call_soon(self._update, file)

    async def hints(self, place: Place, reads_context: bool) -> Hints | None:
        """What a request carries without `hint_search`. Call this within a job."""
        file, revision = self._workspace.files.get(place.document), self._revision
        if file is None or not (settings := self._settings(file)).project:
            return None
        if not reads_context:
            return Hints(revision=revision)
        if settings.context_tokens or not settings.sends_project:
            return Hints(context=(), revision=revision)
        self._update(file)
        if not self._has_context(place, file, SAME_CONTEXT_CHARS):
            await self._gather(place, file, IDLE_CONTEXT_TOKENS)
        return Hints(context=self._snippets(file), revision=revision)

    def hint_search(self, place: Place, is_key: bool) -> Callable[[], Hints | None] | None:
        """A search for the names and passages that fit `place`, to run on the engine's thread."""
        file, revision = self._workspace.files.get(place.document), self._revision
        if file is None or not (settings := self._settings(file)).sends_project:
            return None
        cursor = _cursor(place, file)

        def hints(search: Search) -> Hints:
            found = search.hints(cursor, is_key)
            # An arena's arms have threads of their own, which must not share the search.
            resolutions = found.resolutions if settings.arena == "off" else {**found.resolutions}
            return replace(found, resolutions=resolutions, revision=revision)

        return self.search(file, hints, PATIENCE_S)

    def prepare(self, place: Place) -> None:
        """Search now for the key that will follow at `place`, whichever that is."""

        async def work(job: Job[None]) -> None:
            await asyncio.sleep(REPLY_S)
            file = self._workspace.files.get(place.document)
            if file and job.is_pending and self._settings(file).sends_project:
                cursor, after_enter = _cursor(place, file), place.after_enter()
                next_line = _cursor(after_enter, file) if after_enter else None
                search = self.search(file, lambda one: one.prepare(cursor, next_line), PATIENCE_S)
                await self._queue.on_thread(search)

        if self._preparing:
            self._preparing.stop.set()
        self._preparing = self._queue.add(Job(Priority.IDLE, work))

    def search(
        self, file: OpenFile, ask: Callable[[Search], Result], patience_s: float = math.inf
    ) -> Callable[[], Result | None]:
        """A call for the engine's thread. It gives None if the index is missing, slow or broken."""
        index = self._indexes.get(self._configuration.root_of(file.path))
        return lambda: index.search(ask, patience_s) if index else None

    def with_snippets(self, place: Place, file: OpenFile, budget_tokens: int) -> Place:
        """For `context_tokens`. The snippets stay the same along a line, since new ones would
        cost both the engine's cache and the remembered answers."""
        is_gathering = self._gathering and self._gathering.is_pending
        if not (is_gathering or self._has_context(place, file, reach_chars=0)):
            job = Job(Priority.IDLE, lambda _: self._gather(place, file, budget_tokens))
            self._gathering = self._queue.add(job, GATHER_AFTER_S)
        return replace(place, snippets=self._snippets(file))

    def problem(self, root: PurePath | None) -> str:
        return self._indexes[root].saved.problem if root in self._indexes else ""

    def pause_indexing(self, is_paused: bool) -> None:
        if is_paused != self._is_paused:
            self._is_paused = is_paused
            for index in self._indexes.values():
                index.send(Orders(holds=is_paused))

    def check_sources(self, document: str) -> None:
        """Look at the rules for each snippet's source, so that a change is noticed."""
        privacy = self._configuration.privacy
        privacy.look_for_changes(self._prompt_folders.get(document, ()))
        if gone := {path for path in self._prompt_files if not stamp_of(path)}:
            self._prompt_files -= gone
            privacy.revision += 1  # They may have moved to where they are private.

    def closed(self, document: str) -> None:
        self._current = "" if document == self._current else self._current
        for index in self._indexes.values():
            index.follow()

    def reset(self) -> None:
        """The settings or the rules have changed."""
        self._revision += 1
        if self._gathering:
            self._gathering.stop.set()
        self._context, self._current = Context(), ""
        self._prompt_folders, self._prompt_files = {}, set()
        for root, index in list(self._indexes.items()):
            settings = self._configuration.for_root(root)
            if root in (None, *self._configuration.roots) and _is_indexed(settings):
                index.take_rules()
            else:
                self._indexes.pop(root).close(discards=not settings.project)

    def _snippets(self, file: OpenFile) -> tuple[Snippet, ...]:
        return self._context.snippets if self._context.document == file.key else ()

    def _has_context(self, place: Place, file: OpenFile, reach_chars: int) -> bool:
        """Whether one was gathered near the cursor, and no recent file has changed since."""
        context, index = self._context, self._indexes.get(self._configuration.root_of(file.path))
        is_near = abs(context.line_offset - (place.offset - len(place.line))) <= reach_chars
        if not (index and is_near and self._snippets(file)):
            return False
        return context.recent == index.recent(file)

    async def _gather(self, place: Place, file: OpenFile, budget_tokens: int) -> None:
        cursor, recent = _cursor(place, file), self._update(file).recent(file)
        revision = self._revision
        search = self.search(file, lambda one: context_for(one, cursor, recent, budget_tokens))
        sources = await self._queue.on_thread(search) or {}
        if revision == self._revision:
            self._context = Context(
                file.key, place.offset - len(place.line), recent, tuple(sources)
            )
            paths = [source.path for source in sources.values()]
            folders = self._prompt_folders.setdefault(file.key, set())
            for path in paths:
                folders |= folders_of(path) | folders_of(os.path.realpath(path))
            self._prompt_files.update(filter(stamp_of, paths))

    def _settings(self, file: OpenFile) -> Settings:
        configuration = self._configuration
        return configuration.for_root(configuration.root_of(file.path)).for_language(file.language)

    def _update(self, file: OpenFile) -> LiveIndex:
        """Start the index of `file`'s root if need be, and tell it of the open files."""
        root = self._configuration.root_of(file.path)
        index = self._indexes.pop(root, None)
        if index and index.needs_restart:
            index.close()
            index = None
        index = index or LiveIndex(file.path, self._workspace, self._configuration)
        self._indexes[root] = index
        if len(self._indexes) > MAX_INDEXES:
            self._indexes.pop(next(iter(self._indexes))).close()
        index.follow()
        return index


def _is_indexed(settings: Settings) -> bool:
    budgets = (each.context_tokens for each in settings.languages.values())
    return settings.enabled and any((settings.sends_project, settings.context_tokens, *budgets))


def _cursor(place: Place, file: OpenFile) -> Cursor:
    """A place has only the text near the cursor, and the index is asked about more."""
    start, above, below = place.offset - len(place.prefix), "", ""
    if file.text and start > 0:
        above = file.text.slice(start - MAX_SIDE_CHARS, start)
    if file.text and len(place.suffix) >= WINDOW_CHARS:
        # The offset cannot tell where the suffix ends, since it may count keys yet to be typed.
        below = file.text.slice(start, place.offset + MAX_SIDE_CHARS).partition(place.suffix)[2]
    return Cursor.at(str(file.path), file.language, above + place.prefix, place.suffix + below)
