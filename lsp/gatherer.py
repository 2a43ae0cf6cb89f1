"""Bringing what the project's index knows to a request, and the editor's changes to the index."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from midspan.core.completion import Hints, Snippet
from midspan.core.paths import on_this_system, stamp_of
from midspan.core.project.background import Orders
from midspan.core.project.context import RESTED_TOKENS, as_snippets, context_for
from midspan.core.project.cursor import MAX_SIDE_CHARS, Cursor
from midspan.core.project.hints import hints_for
from midspan.core.project.search import Found, Search
from midspan.core.project.store import File, family_of
from midspan.core.schema import Settings
from midspan.core.source_files import MAX_FILE_BYTES, is_own_source
from midspan.lsp.configuration import Configuration
from midspan.lsp.engine_queue import EngineQueue, Job, Priority, Result
from midspan.lsp.live_index import LiveIndex
from midspan.lsp.logs import log_failure
from midspan.lsp.place import Place
from midspan.lsp.workspace import OpenFile, Workspace

MAX_INDEXES = 4
MAX_OPEN_FILES = 64
RECENT_FILES, RECENT_CHARS = 3, 200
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
    revisions: tuple[tuple[str, int], ...] = ()
    snippets: tuple[Snippet, ...] = ()


class Gatherer:
    """Its methods are called on the event loop. Searches run on the engine's thread."""

    def __init__(
        self, workspace: Workspace, configuration: Configuration, queue: EngineQueue
    ) -> None:
        self._workspace, self._configuration, self._queue = workspace, configuration, queue
        self._privacy = configuration.privacy
        self._indexes: dict[PurePath | None, LiveIndex] = {}
        self._revision = 0
        self._current = ""
        self._context = Context()
        self._gathering: Job[None] | None = None
        self._used_folders: set[str] = set()
        self._prompt_folders: dict[str, set[str]] = {}
        """By document, the folders of any context that the engine may still put in its prompts."""
        self._prompt_files: set[Path] = set()
        """The files on disk that any context came from."""

    def visit(self, file: OpenFile) -> None:
        """The user is in `file`. On coming from another file, the index is told of both."""
        if file.key != self._current and self._is_indexed(self._settings(file)):
            self._current = file.key
            asyncio.get_running_loop().call_soon(self._update, file)

    async def hints(
        self, place: Place, wants_text: bool, reads_context: bool
    ) -> Callable[[], Hints | None]:
        """Call this within a job, and its result on the engine's thread."""
        file = self._workspace.files.get(place.document)
        if file is None or not (settings := self._settings(file)).project:
            return lambda: None
        revision = self._revision
        if reads_context:
            hints = Hints(context=await self._idle_context(place, file), revision=revision)
            return lambda: hints
        if not (wants_text and settings.sends_project):
            return lambda: Hints(revision=revision)
        cursor = self._cursor(place, file)
        search = self._search(file, lambda search: hints_for(search, cursor()), PATIENCE_S)
        return lambda: replace(search() or Hints(), revision=revision)

    def with_snippets(self, place: Place, file: OpenFile, budget_tokens: int) -> Place:
        """For `context_tokens`. The snippets stay the same along a line, since new ones would
        cost both the engine's cache and the remembered answers."""
        if not budget_tokens:
            return place
        is_gathering = self._gathering and self._gathering.is_pending
        if not (is_gathering or self._has_context(place, file, reach_chars=0)):
            job = Job(Priority.IDLE, lambda _: self._gather(place, file, budget_tokens))
            self._gathering = self._queue.add(job, GATHER_AFTER_S)
        return replace(place, snippets=self._snippets(file))

    def pause_indexing(self, is_paused: bool) -> None:
        for index in self._indexes.values():
            index.send({"holds": is_paused})

    def check_sources(self, document: str) -> None:
        """Look at the rules for each snippet's source, so that a change is noticed."""
        self._privacy.look_for_changes(self._prompt_folders.get(document, ()))
        if gone := {path for path in self._prompt_files if not stamp_of(path)}:
            self._prompt_files -= gone
            self._privacy.revision += 1  # They may have moved to where they are private.

    def tick(self) -> None:
        """Remembered answers and the last prompt may hold what a new rule makes private."""
        self._privacy.look_for_changes(self._used_folders)

    def closed(self, document: str) -> None:
        self._current = "" if document == self._current else self._current
        for index in self._indexes.values():
            self._send_buffers(index)

    def reset(self) -> None:
        """The settings or the rules have changed."""
        self._revision += 1
        if self._gathering:
            self._gathering.stop.set()
        self._context = Context()
        self._current, self._used_folders = "", set()
        self._prompt_folders, self._prompt_files = {}, set()
        for root, index in list(self._indexes.items()):
            is_root = root is None or root in self._configuration.roots
            if is_root and self._is_indexed(self._configuration.for_root(root)):
                index.send(self._rules())
                self._send_buffers(index)
            else:
                self._indexes.pop(root).close()

    def _snippets(self, file: OpenFile) -> tuple[Snippet, ...]:
        return self._context.snippets if self._context.document == file.key else ()

    def _has_context(self, place: Place, file: OpenFile, reach_chars: int) -> bool:
        """Whether one was gathered near the cursor, and no recent file has changed since."""
        old, new = self._context, self._empty_context(place, file)
        is_near = abs(old.line_offset - new.line_offset) <= reach_chars
        return is_near and old.revisions == new.revisions and bool(self._snippets(file))

    def _empty_context(self, place: Place, file: OpenFile) -> Context:
        revisions = tuple((each.key, each.revision) for each in self._recent_files(file))
        return Context(file.key, place.offset - len(place.line), revisions)

    async def _idle_context(self, place: Place, file: OpenFile) -> tuple[Snippet, ...]:
        if not (settings := self._settings(file)).sends_project or settings.context_tokens:
            return ()
        self._update(file)
        if not self._has_context(place, file, SAME_CONTEXT_CHARS):
            await self._gather(place, file, RESTED_TOKENS)
        return self._snippets(file)

    async def _gather(self, place: Place, file: OpenFile, budget_tokens: int) -> None:
        self._update(file)
        new = self._empty_context(place, file)
        cursor, recent, revision = self._cursor(place, file), self._recent(file), self._revision

        def gather(search: Search) -> tuple[list[Path], tuple[Snippet, ...]]:
            context = context_for(search, cursor(), recent(), budget_tokens)
            return [Path(source.path) for source, _ in context], as_snippets(search, context)

        paths, snippets = await self._queue.on_thread(self._search(file, gather)) or ([], ())
        if revision == self._revision:
            self._context = new._replace(snippets=snippets)
            folders = self._prompt_folders.setdefault(file.key, set())
            for path in paths:
                folders.update(map(str, (*path.parents, *path.resolve().parents)))
            self._prompt_files.update(filter(stamp_of, paths))

    def _search(
        self, file: OpenFile, ask: Callable[[Search], Result], patience_s: float = math.inf
    ) -> Callable[[], Result | None]:
        """A call for the engine's thread. It gives None if the index is missing, slow or broken."""
        root = self._configuration.root_of(file.path)
        if (index := self._indexes.get(root)) is None:
            return lambda: None
        search, general = index.search, self._configuration.for_root(root)
        search.permission.is_enabled = lambda name: general.for_language(name).enabled

        def run() -> Result | None:
            search.deadline_s = time.monotonic() + patience_s
            try:
                found = ask(search)
            except Exception as error:
                if not isinstance(error, TimeoutError):
                    log_failure("Searching the project", error)
                return None
            # A new set, since the event loop may be reading the old one.
            self._used_folders = self._used_folders | search.permission.folders
            return found

        return run

    def _cursor(self, place: Place, file: OpenFile) -> Callable[[], Cursor]:
        """A place has only the text near the cursor. The rest is copied now, and read later."""
        start, end = place.offset - len(place.prefix), place.offset + len(place.suffix)
        above = file.text.slice(start - MAX_SIDE_CHARS, start) if file.text and start > 0 else ""
        below = file.text.slice(end, end + MAX_SIDE_CHARS) if file.text else ""
        texts = above + place.prefix, place.suffix + below
        return partial(Cursor.at, str(file.path), file.language, *texts)

    def _recent(self, file: OpenFile) -> Callable[[], list[Found]]:
        """The lines around where the user last was in each of the last few files."""
        root = self._configuration.root_of(file.path)
        local_root, visits = on_this_system(root) if root else None, []
        for other in self._recent_files(file):
            if other.text and len(other.text) <= MAX_FILE_BYTES and other.visited_at is not None:
                source = File(str(other.path), other.language)
                visits.append((source, other.text.slice(0, len(other.text)), other.visited_at))
        return lambda: [
            Found(source, lines)
            for source, text, offset in visits
            if is_own_source(local_root, Path(source.path), text)
            if (lines := _lines_around(text, offset)).strip()
        ]

    def _recent_files(self, file: OpenFile) -> Iterator[OpenFile]:
        """A few other open files of the same root and family, the most recently used first."""
        root_of, family = self._configuration.root_of, family_of(file.language)
        others = (
            other
            for other in reversed(self._workspace.files.values())
            if other.path != file.path and family_of(other.language) == family
            if root_of(other.path) == root_of(file.path)
        )
        return islice(others, RECENT_FILES)

    def _settings(self, file: OpenFile) -> Settings:
        configuration = self._configuration
        return configuration.for_root(configuration.root_of(file.path)).for_language(file.language)

    def _is_indexed(self, settings: Settings) -> bool:
        budgets = (each.context_tokens for each in settings.languages.values())
        return settings.enabled and any((settings.sends_project, settings.context_tokens, *budgets))

    def _update(self, file: OpenFile) -> None:
        """Start the index of `file`'s root if need be, and tell it of the open files."""
        root = self._configuration.root_of(file.path)
        index = self._indexes.pop(root, None)
        if index and index.needs_restart:
            index.close()
            index = None
        if index is None:
            try:
                index = LiveIndex(root, self._privacy)
            except (OSError, sqlite3.Error) as error:
                log_failure("Starting the project's index", error)
                return
            index.send({**self._rules(), "near": str(file.path)})
        self._indexes[root] = index
        if len(self._indexes) > MAX_INDEXES:
            self._indexes.pop(next(iter(self._indexes))).close()
        self._send_buffers(index)

    def _rules(self) -> Orders:
        return {
            "roots": list(map(str, self._configuration.roots)),
            "called_secret": list(map(str, self._privacy.called_secret)),
            "editor_settings": dict(self._configuration.from_editor),
        }

    def _send_buffers(self, index: LiveIndex) -> None:
        """Send the open files that changed or closed. A private one never leaves this process."""
        own = (
            file
            for file in reversed(self._workspace.files.values())
            if file.text and len(file.text) <= MAX_FILE_BYTES and not file.notebook
            if self._configuration.root_of(file.path) == index.root
        )
        files = {str(file.path): file for file in islice(own, MAX_OPEN_FILES)}
        revisions = {path: (id(file), file.revision) for path, file in files.items()}
        buffers: list[tuple[str, str, str | None]] = [
            (path, "", None) for path in index.sent_revisions.keys() - files.keys()
        ]
        for path, file in files.items():
            if revisions[path] != index.sent_revisions.get(path) and file.text:
                if self._privacy.why_private(file.path, file.language):
                    del revisions[path]
                else:
                    buffers.append((path, file.language, file.text.slice(0, len(file.text))))
        index.sent_revisions = revisions
        index.search.permission.open_paths = {path: file.path for path, file in files.items()}
        index.send({"buffers": buffers})


def _lines_around(text: str, offset: int) -> str:
    start, stop = max(0, offset - RECENT_CHARS), offset + RECENT_CHARS
    return "\n".join(text[start:stop].splitlines()[start > 0 : -1 if stop < len(text) else None])
