"""`textDocument/copilotInlineEdit`: from the open documents to an offer, in LSP's shapes."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

from pygls.exceptions import JsonRpcInvalidParams

from midspan.arena.contest import Round, new_id
from midspan.core.auditions import read_record
from midspan.core.completion import Completion, Trigger
from midspan.core.edits.line_changes import lines_diff
from midspan.core.edits.page import MAX_FURTHER_FILES, Found
from midspan.core.edits.search import Author, EditRequest, edit_requests
from midspan.core.edits.words import Splice
from midspan.core.schema import Settings
from midspan.lsp.edit_offers import Offer
from midspan.lsp.edit_pages import Pages, read_page
from midspan.lsp.rpc import Json, dig
from midspan.lsp.session import Session
from midspan.lsp.worker import Worker
from midspan.lsp.workspace import OpenFile, document_key

INVOKED = 1


class NextEdits:
    def __init__(self, session: Session, worker: Worker) -> None:
        self.client_dismisses = False
        self._session, self._worker = session, worker
        self._watcher, self._offers = session.edits, session.edits.offers
        self._requests = 0
        self._read_page = lru_cache(MAX_FURTHER_FILES)(read_page)

    async def inline_edit(self, params: Json) -> Json:
        match dig(params, "textDocument", "uri"), dig(params, "position", "line"):
            case str(uri), int(line) if line >= 0:
                file = self._session.workspace.get(uri)
            case _:
                raise JsonRpcInvalidParams("A next edit needs a `textDocument` and a `position`")
        self._requests += 1
        settings, _ = self._session.focus(file)
        is_invoked = dig(params, "context", "triggerKind") == INVOKED
        if not (file and self._watcher.is_watched(file.key)):
            return {"edits": []}
        version = self._watcher.known[file.key].version
        is_current = dig(params, "textDocument", "version") in (None, version)
        if not (is_current and (is_invoked or settings.auto_trigger)):
            return {"edits": []}
        trigger = Trigger.INVOKED if is_invoked else Trigger.AUTOMATIC
        offer = await self._offer(file, line, trigger, _flagged_lines(params), settings)
        return {"edits": [self._shaped(offer)] if offer else []}

    def dismissed(self, params: Json) -> None:
        if self._offers.current and self._offers.current.id == params.get("id"):
            self._offers.dismiss()

    async def _offer(
        self, file: OpenFile, line: int, trigger: Trigger, flagged: set[int], settings: Settings
    ) -> Offer | None:
        session, offers, cursor = self._session, self._offers, (file.key, line)
        if standing := offers.current:
            is_at_hand = cursor in (standing.asked_at, (standing.document, standing.line))
            is_being_made = standing.typed is not None and is_at_hand
            if is_being_made and self._watcher.is_watched(standing.document):
                return standing
            if not (is_at_hand or self.client_dismisses or trigger is Trigger.INVOKED):
                offers.dismiss()  # Such a client asks from elsewhere only once it has cleared it.
        others = self._others(file) if settings.send_project or not settings.is_remote else []
        if self._watcher.history.documents.isdisjoint(one.key for one in (file, *others)):
            return offers.show(None)

        state = self._state([file, *others])
        # The search is Python, and would take turns with a completion's decoder for the GIL.
        await self._worker.wait_for_gap(trigger)
        if self._state([file, *others]) != state:
            return None
        pages = Pages(session, file, others, self._read_page)
        pages.own.cursor, pages.own.flagged = line, flagged
        state = self._state(pages.files.values())

        def is_wanted() -> bool:
            return self._state(pages.files.values()) == state

        answer, found = await self._first_edit(self._search(pages, trigger, settings), is_wanted)
        if not (found and is_wanted()):
            return offers.show(None) if is_wanted() else None
        if not (uri := pages.key_of(found.page)):
            return None
        at, old, new, _ = found.change
        only_adds = new != old and "\n".join(new).startswith("\n".join(old).rstrip())
        if only_adds and self._watcher.history.is_being_typed(uri, at):
            return offers.show(None)  # That is ghost text's place.
        key = uri if uri in session.workspace.files else document_key(uri)
        at, old, new, _ = found.change.narrowed()
        offer = Offer(new_id(), key, found.page, at, old, new, cursor, found.column, uri)
        if isinstance(answer, Round):
            offer.settle = partial(session.ledger.edit_settled, answer, offer.id)
        return offers.show(offer)

    def _others(self, file: OpenFile) -> list[OpenFile]:
        """The project's other open files, the latest first."""
        root_of, files = self._session.configuration.root_of, self._session.workspace.files
        others = [files[key] for key in files if key != file.key and self._watcher.is_watched(key)]
        return [one for one in reversed(others) if root_of(one.path) == root_of(file.path)]

    def _search(self, pages: Pages, trigger: Trigger, settings: Settings) -> Iterator[EditRequest]:
        """A generator, so that all of it runs on the thread that reads it."""
        if settings.sends_project and self._worker.can_answer_now:
            pages.own.others_with = pages.others_with
        may_write = trigger is Trigger.INVOKED or read_record().edit_writers.get(self._worker.model)
        authors = tuple(Author) if may_write else (Author.RULES,)
        history, shown, may_jump = pages.history(), pages.open_pages(), self.client_dismisses
        yield from edit_requests(history, shown, trigger, settings.eagerness, authors, may_jump)

    async def _first_edit(
        self, requests: Iterator[EditRequest], is_wanted: Callable[[], bool]
    ) -> tuple[Completion | None, Found | None]:
        while is_wanted() and (asked := await asyncio.to_thread(next, requests, None)):
            answer = None
            while not answer and self._worker.can_answer_now and is_wanted():
                answer = await self._worker.complete_in_gap(asked.request)
            rewrite = answer and answer.rewrite
            if rewrite and (found := await asyncio.to_thread(asked.read, rewrite)):
                return answer, found
        return None, None

    def _state(self, files: Iterable[OpenFile]) -> list[Any]:
        """It changes once an answer about these files is no longer wanted."""
        self._session.refresh()
        now = self._session.workspace.files
        versions = [(now.get(one.key) is one, one.revision) for one in files]
        return [self._requests, self._session.revisions, versions]

    def _shaped(self, offer: Offer) -> Json:
        """The range is as narrow as whole words allow. `parts` are the word diff, for drawing."""
        known = self._watcher.known.get(offer.document)
        units = self._session.workspace.encoding.units
        old, new, line = "\n".join(offer.lines), "\n".join(offer.new), offer.line

        def position(at: int) -> Json:
            *above, before = old[:at].split("\n")
            return {"line": line + len(above), "character": units(before)}

        def shaped(splice: Splice) -> Json:
            start, end = map(position, splice[:2])
            return {"range": {"start": start, "end": end}, "text": splice.text}

        splices = lines_diff(offer.lines, offer.new) or [Splice(offer.column, offer.column, "")]
        start, stop = splices[0].start, splices[-1].stop
        text = new[start : len(new) - len(old) + stop].replace("\n", offer.page.line_end)
        edit = shaped(Splice(start, stop, text))
        lines = offer.page.lines
        if not offer.new and line + len(offer.old) < len(lines):
            edit["range"]["end"] = {"line": line + len(offer.old), "character": 0}
        elif not offer.new and line:
            edit["range"]["start"] = {"line": line - 1, "character": units(lines[line - 1])}
        document = {"uri": known.uri if known else offer.uri, "version": known and known.version}
        parts = list(map(shaped, splices))
        return edit | {"textDocument": document, "id": offer.id, "parts": parts}


def _flagged_lines(params: Json) -> set[int]:
    diagnostics = dig(params, "context", "diagnostics")
    listed = diagnostics if isinstance(diagnostics, list) else []
    return {at for one in listed if isinstance(at := dig(one, "range", "start", "line"), int)}
