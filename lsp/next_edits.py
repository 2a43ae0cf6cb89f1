"""`textDocument/copilotInlineEdit`: from the open documents to an offer, in LSP's shapes."""

import asyncio
from collections.abc import Collection
from itertools import islice
from typing import Any

from pygls.exceptions import JsonRpcInvalidParams

from midspan.arena.contest import EditRound, new_id
from midspan.core.completion import Completion, Trigger
from midspan.core.edits.asking import edit_request
from midspan.core.edits.page import Page
from midspan.core.edits.words import Splice, lines_of, word_diff
from midspan.core.projects import path_in_project
from midspan.core.schema import Settings
from midspan.lsp.edit_offers import Offer
from midspan.lsp.rpc import Json, dig
from midspan.lsp.session import Session
from midspan.lsp.worker import Worker
from midspan.lsp.workspace import OpenFile

INVOKED = 1
MAX_OTHER_FILES = 8


class NextEdits:
    def __init__(self, session: Session, worker: Worker) -> None:
        self.client_dismisses = False
        self._session, self._worker = session, worker
        self._watcher, self._offers = session.edits, session.edits.offers
        self._requests = 0

    async def inline_edit(self, params: Json) -> Json:
        match dig(params, "textDocument", "uri"), dig(params, "position", "line"):
            case str(uri), int(line) if line >= 0:
                file = self._session.workspace.get(uri)
            case _:
                raise JsonRpcInvalidParams("A next edit needs a `textDocument` and a `position`")
        self._requests += 1
        settings, _ = self._session.focus(file)
        is_invoked = dig(params, "context", "triggerKind") == INVOKED
        known = self._watcher.known.get(file.key) if file else None
        if not (file and known and self._watcher.is_watched(file.key)):
            return {"edits": []}
        is_current = dig(params, "textDocument", "version") in (None, known.version)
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
            if (
                standing.typed is not None
                and is_at_hand
                and self._watcher.is_watched(standing.document)
            ):
                return standing
            if not (is_at_hand or self.client_dismisses or trigger is Trigger.INVOKED):
                offers.dismiss()  # Such a client asks from elsewhere only once it has cleared it.

        def is_usable(document: str) -> bool:
            may_send = document == file.key or settings.send_project or not settings.is_remote
            return may_send and self._is_related(file, document)

        history = self._watcher.history.edits(is_usable)
        if not history:
            return offers.show(None)
        others = (one for one in reversed(session.workspace.files.values()) if one is not file)
        alike = (o for o in others if o.language == file.language and is_usable(o.key))
        files = [file, *islice(alike, MAX_OTHER_FILES)]
        state = self._state(files)
        # The search is Python, and would take turns with a completion's decoder for the GIL.
        await self._worker.wait_for_gap(trigger)
        if self._state(files) != state:
            return None
        pages = [self._page(file, line, flagged), *map(self._page, files[1:])]
        request, places = await asyncio.to_thread(
            edit_request, history, pages, trigger, settings.eagerness
        )
        answer = Completion("")
        while places and self._worker.can_answer_now and self._state(files) == state:
            if answered := await self._worker.complete_in_gap(request):
                answer = answered
                break
        if self._state(files) != state:
            return None
        if not answer.rewrite or answer.rewrite.site not in range(len(places)):
            return offers.show(None)
        page, at = places[answer.rewrite.site]
        target = files[pages.index(page)]
        only_adds = "\n".join(answer.rewrite.lines).startswith(page.lines[at].rstrip())
        if only_adds and self._watcher.history.is_being_typed(target.key, at):
            return offers.show(None)  # That is ghost text's place.
        offer = Offer(new_id(), target.key, at, page.lines[at], answer.rewrite.lines, cursor)
        if isinstance(answer, EditRound):
            offer.settle = lambda outcome: session.ledger.log.write(answer.event(offer.id, outcome))
        return offers.show(offer)

    def _state(self, files: list[OpenFile]) -> list[Any]:
        """It changes once an answer about these files is no longer wanted."""
        self._session.refresh()
        is_open = [self._session.workspace.files.get(file.key) is file for file in files]
        return [self._requests, self._session.revisions, is_open, [f.revision for f in files]]

    def _is_related(self, file: OpenFile, document: str) -> bool:
        session = self._session
        other, root_of = session.workspace.files.get(document), session.configuration.root_of
        is_near = other is not None and root_of(other.path) == root_of(file.path)
        return is_near and document in self._watcher.known and self._watcher.is_watched(document)

    def _page(self, file: OpenFile, cursor: int = 0, flagged: Collection[int] = ()) -> Page:
        assert file.text is not None
        lines = lines_of(file.text.slice(0, len(file.text)))
        path = path_in_project(file.path, self._session.configuration.root_of(file.path))
        refused = self._offers.refused_lines(file.key, lines)
        return Page(lines, cursor, file.language, path, refused, flagged)

    def _shaped(self, offer: Offer) -> Json:
        """The range is as narrow as whole words allow. `parts` are the word diff, for drawing."""
        known, units = self._watcher.known[offer.document], self._session.workspace.encoding.units
        text = self._session.workspace.files[offer.document].text
        assert text is not None
        old, line = offer.text, offer.line

        def position(line: int, character: int) -> Json:
            return {"line": line, "character": character}

        def shaped(splice: Splice) -> Json:
            start, end = (position(line, units(old[:at])) for at in splice[:2])
            return {"range": {"start": start, "end": end}, "text": splice.text}

        new = "\n".join(offer.new)
        if len(offer.new) > 1 and old in (offer.new[0], offer.new[-1]):
            at = len(old) if old == offer.new[0] else 0
            splices = [Splice(at, at, new.removeprefix(old) if at else new.removesuffix(old))]
        else:
            splices = word_diff(old, new)
        start, stop = splices[0].start, splices[-1].stop
        edit = shaped(Splice(start, stop, new[start : len(new) - len(old) + stop]))
        if not offer.new and line < text.last_line:
            edit["range"]["end"] = position(line + 1, 0)
        elif not offer.new and line:
            above = text.slice(text.offset_at(line - 1, 0), text.offset_at(line, 0)).rstrip("\r\n")
            edit["range"]["start"] = position(line - 1, units(above))
        document = {"uri": known.uri, "version": known.version}
        return edit | {
            "textDocument": document,
            "id": offer.id,
            "parts": list(map(shaped, splices)),
        }


def _flagged_lines(params: Json) -> set[int]:
    diagnostics = dig(params, "context", "diagnostics")
    listed = diagnostics if isinstance(diagnostics, list) else []
    return {at for one in listed if isinstance(at := dig(one, "range", "start", "line"), int)}
