"""Bringing what the project's index knows to a request, and the editor's changes to the index."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from midspan.core.completion import Hints, Snippet
from midspan.core.logs import log_failure
from midspan.core.paths import stamp_of
from midspan.core.project.context import IDLE_CONTEXT_TOKENS, as_snippets, context_for
from midspan.core.project.cursor import MAX_SIDE_CHARS, Cursor
from midspan.core.project.hints import hints_for
from midspan.core.project.search import Found, Search
from midspan.core.project.store import family_of
from midspan.core.schema import Settings
from midspan.lsp.configuration import Configuration
from midspan.lsp.engine_queue import EngineQueue, Job, Priority, Result
from midspan.lsp.live_index import LiveIndex
from midspan.lsp.place import Place
from midspan.lsp.workspace import OpenFile, Workspace

MAX_INDEXES = 4
RECENT_FILES = 3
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
        self._privacy = configuration.privacy
        self._indexes: dict[PurePath | None, LiveIndex] = {}
        self._revision, self._is_paused = 0, False
        self._current = self._searched = ""
        self._context = Context()
        self._gathering: Job[None] | None = None
        self._used_folders: set[str] = set()
        self._prompt_folders: dict[str, set[str]] = {}
        """By document, the folders of any context that the engine may still put in its prompts."""
        self._prompt_files: set[Path] = set()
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
        """A search for the names and passages that fit `place`, to run on the engine's thread.

        A key in the file that was searched last leaves the index's changes to idle time.
        """
        file, revision = self._workspace.files.get(place.document), self._revision
        if file is None or not self._settings(file).sends_project:
            return None
        settings, cursor = self._settings(file), _cursor(place, file)
        may_lag, self._searched = is_key and file.key == self._searched, file.key

        def hints(search: Search) -> Hints:
            search.may_lag = may_lag
            found = hints_for(search, cursor)
            # An arena's arms have threads of their own, which must not share the search.
            resolutions = found.resolutions if settings.arena == "off" else {**found.resolutions}
            return replace(found, resolutions=resolutions, revision=revision)

        return self.search(file, hints, PATIENCE_S)

    def with_snippets(self, place: Place, file: OpenFile, budget_tokens: int) -> Place:
        """For `context_tokens`. The snippets stay the same along a line, since new ones would
        cost both the engine's cache and the remembered answers."""
        is_gathering = self._gathering and self._gathering.is_pending
        if not (is_gathering or self._has_context(place, file, reach_chars=0)):
            job = Job(Priority.IDLE, lambda _: self._gather(place, file, budget_tokens))
            self._gathering = self._queue.add(job, GATHER_AFTER_S)
        return replace(place, snippets=self._snippets(file))

    def problem(self, root: PurePath | None) -> str:
        index = self._indexes.get(root)
        return index.problem.message if index and index.problem else ""

    def pause_indexing(self, is_paused: bool) -> None:
        if is_paused != self._is_paused:
            self._is_paused = is_paused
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
        for index in self._indexes.values():
            self._used_folders = self._used_folders | index.search.permission.folders
        self._privacy.look_for_changes(self._used_folders)

    def closed(self, document: str) -> None:
        self._current = "" if document == self._current else self._current
        for root, index in self._indexes.items():
            index.follow(self._files_of(root))

    def reset(self) -> None:
        """The settings or the rules have changed."""
        self._revision += 1
        if self._gathering:
            self._gathering.stop.set()
        self._context = Context()
        self._current, self._searched, self._used_folders = "", "", set()
        self._prompt_folders, self._prompt_files = {}, set()
        for root, index in list(self._indexes.items()):
            settings = self._configuration.for_root(root)
            if root in (None, *self._configuration.roots) and _is_indexed(settings):
                index.take_rules(self._configuration.from_editor)
                index.follow(self._files_of(root))
            else:
                if not settings.project:
                    index.discard()
                self._indexes.pop(root).close()

    def _snippets(self, file: OpenFile) -> tuple[Snippet, ...]:
        return self._context.snippets if self._context.document == file.key else ()

    def _has_context(self, place: Place, file: OpenFile, reach_chars: int) -> bool:
        """Whether one was gathered near the cursor, and no recent file has changed since."""
        context = self._context
        is_near = abs(context.line_offset - (place.offset - len(place.line))) <= reach_chars
        return is_near and bool(self._snippets(file)) and context.recent == self._recent(file)

    async def _gather(self, place: Place, file: OpenFile, budget_tokens: int) -> None:
        self._update(file)
        cursor, recent, revision = _cursor(place, file), self._recent(file), self._revision

        def gather(search: Search) -> tuple[list[Path], tuple[Snippet, ...]]:
            context = context_for(search, cursor, recent, budget_tokens)
            return [Path(source.path) for source, _ in context], as_snippets(search, context)

        found = await self._queue.on_thread(self.search(file, gather))
        paths, snippets = found or ([], ())
        if revision == self._revision:
            self._context = Context(file.key, place.offset - len(place.line), recent, snippets)
            folders = self._prompt_folders.setdefault(file.key, set())
            for path in paths:
                folders.update(map(str, (*path.parents, *path.resolve().parents)))
            self._prompt_files.update(filter(stamp_of, paths))

    def search(
        self, file: OpenFile, ask: Callable[[Search], Result], patience_s: float = math.inf
    ) -> Callable[[], Result | None]:
        """A call for the engine's thread. It gives None if the index is missing, slow or broken."""
        root = self._configuration.root_of(file.path)
        if (index := self._indexes.get(root)) is None:
            return lambda: None
        search, general = index.search, self._configuration.for_root(root)
        search.permission.is_enabled = lambda name: general.for_language(name).enabled

        def run() -> Result | None:
            search.deadline_s, search.may_lag = time.monotonic() + patience_s, False
            try:
                found = ask(search)
            except Exception as error:
                if not isinstance(error, TimeoutError):
                    log_failure("Searching the project", error)
                return None
            finally:
                search.deadline_s = math.inf  # The engine goes on to resolve what it writes.
            # A new set, since the event loop may be reading the old one.
            self._used_folders = self._used_folders | search.permission.folders
            return found

        return run

    def _recent(self, file: OpenFile) -> list[Found]:
        """Where the user last was in a few other files whose languages share names with this."""
        root, family = self._configuration.root_of(file.path), family_of(file.language)
        others = (each for each in self._files_of(root) if each.path != file.path)
        related = (each for each in others if family_of(each.language) == family)
        index = self._indexes.get(root)
        return index.recent(islice(related, RECENT_FILES)) if index else []

    def _files_of(self, root: PurePath | None) -> Iterator[OpenFile]:
        """The open ones, the most recently used first."""
        files = reversed(self._workspace.files.values())
        return (file for file in files if self._configuration.root_of(file.path) == root)

    def _settings(self, file: OpenFile) -> Settings:
        configuration = self._configuration
        return configuration.for_root(configuration.root_of(file.path)).for_language(file.language)

    def _update(self, file: OpenFile) -> None:
        """Start the index of `file`'s root if need be, and tell it of the open files."""
        root = self._configuration.root_of(file.path)
        index = self._indexes.pop(root, None)
        if index is None or index.needs_restart:
            if index:
                index.close()
            index = LiveIndex(root, self._privacy)
            index.send({"near": str(file.path)})
            index.take_rules(self._configuration.from_editor)
        self._indexes[root] = index
        if len(self._indexes) > MAX_INDEXES:
            self._indexes.pop(next(iter(self._indexes))).close()
        index.follow(self._files_of(root))


def _is_indexed(settings: Settings) -> bool:
    budgets = (each.context_tokens for each in settings.languages.values())
    return settings.enabled and any((settings.sends_project, settings.context_tokens, *budgets))


def _cursor(place: Place, file: OpenFile) -> Cursor:
    """A place has only the text near the cursor, and the index is asked about more."""
    start, end = place.offset - len(place.prefix), place.offset + len(place.suffix)
    above = file.text.slice(start - MAX_SIDE_CHARS, start) if file.text and start > 0 else ""
    below = file.text.slice(end, end + MAX_SIDE_CHARS) if file.text else ""
    return Cursor.at(str(file.path), file.language, above + place.prefix, place.suffix + below)
