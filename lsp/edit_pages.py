"""What one search for the next edit may read: the open files, and closed ones from the index."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path

from midspan.core.credentials import credential_lines
from midspan.core.edits.page import MAX_FURTHER_FILES, Page
from midspan.core.edits.question import Edit
from midspan.core.edits.words import lines_of
from midspan.core.errors import MidspanError
from midspan.core.paths import Stamp, on_this_system, stamp_of
from midspan.core.project.store import File, family_of
from midspan.core.projects import path_in_project
from midspan.core.source_files import hand_written_text, is_passed_over
from midspan.lsp.engine_queue import Job, Priority
from midspan.lsp.session import Session
from midspan.lsp.workspace import OpenFile, document_key

MAX_OTHER_FILES = 8
INDEX_PATIENCE_S = 2.0
GIT_ANSWER_LIFE_S = 5.0


class Pages:
    """Open files are read on the event loop. The rest is left to the search's thread."""

    def __init__(
        self,
        session: Session,
        file: OpenFile,
        others: Sequence[OpenFile],
        read: Callable[[File, str, Stamp], Page],
    ) -> None:
        """`others` are the project's open files, latest first. `read` is `read_page`, cached."""
        self._session, self._watcher, self._file, self._read = session, session.edits, file, read
        self._root, self._loop = (
            session.configuration.root_of(file.path),
            asyncio.get_running_loop(),
        )
        self._kin = [one for one in others if family_of(one.language) == family_of(file.language)]
        wanted = self._watcher.history.documents | {one.key for one in self._kin[:MAX_OTHER_FILES]}
        self.files = {one.key: one for one in (file, *others) if one is file or one.key in wanted}
        self._known = {key: self._watcher.known[key] for key in self.files}
        self._edits = self._watcher.history.edits(self.files.__contains__)
        self._revisions = {one.key: one.revision for one in self._kin}
        self._pages = {
            key: self._page_of(one) for key, one in self.files.items() if one in (file, *self._kin)
        }
        """By their keys, or for closed files by their URIs."""
        self.own, self._holders = self._pages[file.key], cache(self._ask_index)

    def history(self) -> list[Edit]:
        own = self._file.key
        return [edit for key, edit in self._edits if key == own or self._may_leave(key, edit)]

    def open_pages(self) -> list[Page]:
        _, *others = self._pages
        shown = (key for key in others if self._may_go_elsewhere and not self._is_ignored(key))
        return [self.own, *(self._pages[key] for key in shown)]

    def others_with(self, name: str) -> Iterator[Page]:
        for key, file in self._holders(name).items() if self._may_go_elsewhere else ():
            if key not in self._pages:
                path = Path(file.path)
                page = self._read(file, path_in_project(path, self._root), stamp_of(path))
                page.refused = self._watcher.offers.refused_lines(document_key(key), page.lines)
                self._pages[key] = page
            yield self._pages[key]

    def key_of(self, page: Page) -> str | None:
        """None if its file has been changed or closed since the search began."""
        key = next(key for key, one in self._pages.items() if one is page)
        file = self._session.workspace.files.get(key)
        is_stale = key in self._revisions and not (file and file.revision == self._revisions[key])
        return None if is_stale else key

    @cached_property
    def _may_go_elsewhere(self) -> bool:
        """Whether the edits of the cursor's file may be carried to another."""
        return all(self._may_leave(key, edit) for key, edit in self._edits if key == self._file.key)

    def _may_leave(self, key: str, edit: Edit) -> bool:
        return not (self._is_ignored(key) or _holds_credential(edit, self.files[key].language))

    def _is_ignored(self, key: str) -> bool:
        """Git's answer is kept for a while, since this is asked at every key."""
        file, known = self.files[key], self._known[key]
        if time.monotonic() - known.git_asked_at_s > GIT_ANSWER_LIFE_S:
            path, root = on_this_system(file.path), Path(self._root or file.path.parent)
            known.is_ignored = bool(path and is_passed_over(root, path))
            known.git_asked_at_s = time.monotonic()
        return known.is_ignored

    def _page_of(self, file: OpenFile) -> Page:
        assert file.text is not None
        known, text = self._watcher.known[file.key], file.text.slice(0, len(file.text))
        page = _page(text, file.language, path_in_project(file.path, self._root))
        page.refused = self._watcher.offers.refused_lines(file.key, page.lines)
        if known.page:
            page.parsed, page.undone = known.page.parsed, known.page.undone
        known.page = page
        return page

    def _ask_index(self, name: str) -> dict[str, File]:
        answer = asyncio.run_coroutine_threadsafe(self._look_up(name), self._loop)
        with suppress(TimeoutError, MidspanError):
            return answer.result(INDEX_PATIENCE_S)
        return {}

    async def _look_up(self, name: str) -> dict[str, File]:
        session, queue, file = self._session, self._session.worker.queue, self._file
        near = File(str(file.path), file.language)
        search = session.gatherer.search(
            file, lambda one: one.files_with(name, near, MAX_FURTHER_FILES)
        )
        job = queue.add(Job(Priority.NEXT_EDIT, lambda _: queue.on_thread(search)))
        found, opened = {}, {str(one.path): one for one in self._kin}
        for one in await job.result or ():
            other, path = opened.get(one.path), Path(one.path)
            if other and other.key not in self.files and self._watcher.is_watched(other.key):
                found[other.key] = one
                self._pages[other.key] = self._pages.get(other.key) or self._page_of(other)
            elif not other and path.is_absolute() and not session.workspace.get(path.as_uri()):
                found[path.as_uri()] = one
        return found


@lru_cache(maxsize=256)
def _holds_credential(edit: Edit, language: str) -> bool:
    texts = ("\n".join((*edit.above, *lines)) for lines in ((edit.old,), edit.new))
    return any(credential_lines(text, language) for text in texts)


def read_page(file: File, name: str, stamp: Stamp) -> Page:
    """`stamp` is for the cache's key."""
    text = ""
    with suppress(MidspanError, OSError):
        text = hand_written_text(Path(file.path))
    return _page(text, file.language, name)


def _page(text: str, language: str, path: str) -> Page:
    return Page(lines_of(text), 0, language, path, line_end="\r\n" if "\r\n" in text else "\n")
