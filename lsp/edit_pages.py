"""The project's files as next edits read them. The index finds the closed ones."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import islice
from pathlib import Path

from midspan.core.edits.page import MAX_FURTHER_FILES, Finder, Page
from midspan.core.edits.words import lines_of
from midspan.core.errors import MidspanError
from midspan.core.paths import Stamp, stamp_of
from midspan.core.project.indexer import distance
from midspan.core.project.search import Search
from midspan.core.project.store import File, Store, family_of, file_of
from midspan.core.projects import path_in_project
from midspan.core.source_files import hand_written_text
from midspan.lsp.engine_queue import Job, Priority
from midspan.lsp.session import Session
from midspan.lsp.workspace import OpenFile, document_key

MAX_PASSAGES = 1000
INDEX_PATIENCE_S = 2.0


class Pages:
    def __init__(self, session: Session) -> None:
        self._session, self._watcher = session, session.edits
        self._read = lru_cache(MAX_FURTHER_FILES)(_read)

    def of(self, file: OpenFile) -> Page:
        assert file.text is not None
        known, text = self._watcher.known[file.key], file.text.slice(0, len(file.text))
        path = path_in_project(file.path, self._session.configuration.root_of(file.path))
        page = _page(text, file.language, path)
        page.refused = self._watcher.offers.refused_lines(file.key, page.lines)
        if known.page:
            page.parsed, page.undone = known.page.parsed, known.page.undone
        known.page = page
        return page

    def finder(self, file: OpenFile, others: Sequence[OpenFile], pages: dict[str, Page]) -> Finder:
        """For the search's thread. It finds what is not in `pages`, and adds it there by URI."""
        session, loop, given = self._session, asyncio.get_running_loop(), set(pages)
        root, queue = session.configuration.root_of(file.path), session.worker.queue
        opened = {str(one.path): one for one in others}

        async def look_up(name: str) -> dict[str, File]:
            search = session.gatherer.search(file, partial(_files_with, name, file))
            job = queue.add(Job(Priority.NEXT_EDIT, lambda _: queue.on_thread(search)))
            found = {}
            for one in await job.result or ():
                other, path = opened.get(one.path), Path(one.path)
                if other and self._watcher.is_watched(other.key):
                    found[other.key] = one
                    pages[other.key] = pages.get(other.key) or self.of(other)
                elif path.is_absolute() and not session.workspace.get(path.as_uri()):
                    found[path.as_uri()] = one
            return {key: one for key, one in found.items() if key not in given}

        @cache
        def files_with(name: str) -> dict[str, File]:
            answer = asyncio.run_coroutine_threadsafe(look_up(name), loop)
            with suppress(TimeoutError, MidspanError):
                return answer.result(INDEX_PATIENCE_S)
            return {}

        def pages_with(name: str) -> Iterator[Page]:
            for key, one in files_with(name).items():
                if key not in pages:
                    path = Path(one.path)
                    page = self._read(one, path_in_project(path, root), stamp_of(path))
                    page.refused = self._watcher.offers.refused_lines(document_key(key), page.lines)
                    pages[key] = page
                yield pages[key]

        return pages_with


def _files_with(name: str, near: OpenFile, search: Search) -> list[File]:
    """Those that define it come first, and then the nearest. None is private or ignored."""
    search.begin()
    family, own = family_of(near.language), str(near.path)
    definers = {file for file, _ in search.definers(family, name)}
    holders = set(map(file_of, search.ask(Store.passages_with, family, (name,), MAX_PASSAGES)))
    paths = {one: file.path for one in holders for file, _ in search.ask(Store.file, one)}
    ranked = sorted(paths, key=lambda one: (one not in definers, distance(own, paths[one])))
    return list(islice(filter(None, map(search.allowed, ranked)), MAX_FURTHER_FILES))


def _read(file: File, name: str, stamp: Stamp) -> Page:
    """`stamp` is for the cache's key."""
    text = ""
    with suppress(MidspanError, OSError):
        text = hand_written_text(Path(file.path))
    return _page(text, file.language, name)


def _page(text: str, language: str, path: str) -> Page:
    return Page(lines_of(text), 0, language, path, line_end="\r\n" if "\r\n" in text else "\n")
