"""`textDocument/copilotInlineEdit`: from the open documents to an offer, in LSP's shapes."""

import asyncio
import time
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pygls.exceptions import JsonRpcInvalidParams

from midspan.arena.contest import EditRound, new_id
from midspan.core.completion import Completion, Trigger
from midspan.core.credentials import credential_lines
from midspan.core.edits.asking import Author, EditRequest, edit_requests
from midspan.core.edits.proven_writers import proven_writers
from midspan.core.edits.question import Edit, Lines
from midspan.core.edits.words import Splice, lines_diff
from midspan.core.paths import on_this_system
from midspan.core.project.store import family_of
from midspan.core.schema import Settings
from midspan.core.source_files import is_passed_over
from midspan.lsp.edit_offers import Offer
from midspan.lsp.edit_pages import Pages
from midspan.lsp.edit_watcher import Known
from midspan.lsp.rpc import Json, dig
from midspan.lsp.session import Session
from midspan.lsp.worker import Worker
from midspan.lsp.workspace import OpenFile, document_key

if TYPE_CHECKING:
    from midspan.core.edits.sites import Found

INVOKED = 1
MAX_OTHER_FILES = 8
GIT_ANSWER_LIFE_S = 5.0


class NextEdits:
    def __init__(self, session: Session, worker: Worker) -> None:
        self.client_dismisses = False
        self._session, self._worker = session, worker
        self._watcher, self._offers = session.edits, session.edits.offers
        self._requests = 0
        self._pages, self._holds_credential = Pages(session), lru_cache(256)(_holds_credential)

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

        edited = self._watcher.history.documents
        others = [one for one in reversed(session.workspace.files.values()) if one is not file]
        may_send = settings.send_project or not settings.is_remote
        others = [one for one in others if may_send and self._is_related(file, one)]
        kin = [one for one in others if family_of(one.language) == family_of(file.language)]
        files = [
            file,
            *(one for one in others if one.key in edited or one in kin[:MAX_OTHER_FILES]),
        ]
        if edited.isdisjoint(one.key for one in files):
            return offers.show(None)
        state = self._state(files)
        # The search is Python, and would take turns with a completion's decoder for the GIL.
        await self._worker.wait_for_gap(trigger)
        if self._state(files) != state:
            return None
        pages = {one.key: self._pages.of(one) for one in files if one is file or one in kin}
        find, revisions = self._pages.finder(file, kin, pages), {o.key: o.revision for o in kin}
        pages[file.key].cursor, pages[file.key].flagged = line, flagged
        edits = self._watcher.history.edits({one.key for one in files}.__contains__)
        known = {one.key: self._watcher.known[one.key] for one in files}

        languages = {one.key: one.language for one in files}

        def search() -> Iterator[EditRequest]:
            @cache
            def is_ignored(document: str) -> bool:
                return self._is_ignored(
                    next(f for f in files if f.key == document), known[document]
                )

            def stays(document: str, edit: Edit) -> bool:
                """An edit stays in its file if git ignores that, or if it holds a credential."""
                return is_ignored(document) or self._holds_credential(edit, languages[document])

            history = [edit for key, edit in edits if key == file.key or not stays(key, edit)]
            may_leave = cache(lambda: not any(stays(*one) for one in edits if one[0] == file.key))
            open_to = [
                key for key in pages if key == file.key or (may_leave() and not is_ignored(key))
            ]
            if settings.sends_project and self._worker.can_answer_now:
                pages[file.key].others_with = lambda name: (
                    one for one in find(name) if may_leave()
                )
            may_write = trigger is Trigger.INVOKED or self._worker.model in proven_writers()
            yield from edit_requests(
                history,
                [pages[key] for key in open_to],
                trigger,
                settings.eagerness,
                tuple(Author) if may_write else (Author.RULES,),
                self.client_dismisses,
            )

        answer, edit = await self._first_edit(search(), lambda: self._state(files) == state)
        if self._state(files) != state:
            return None
        if not edit:
            return offers.show(None)
        (page, at, site, column), new = edit
        target = next(key for key in pages if pages[key] is page)
        other = session.workspace.files.get(target)
        if target in revisions and not (other and other.revision == revisions[target]):
            return None
        only_adds = new != site.old and "\n".join(new).startswith("\n".join(site.old).rstrip())
        if only_adds and self._watcher.history.is_being_typed(target, at):
            return offers.show(None)  # That is ghost text's place.
        key = target if other else document_key(target)
        offer = Offer(new_id(), key, page, at, site.old, new, cursor, column=column, uri=target)
        if isinstance(answer, EditRound):
            offer.settle = lambda outcome: session.ledger.log.write(answer.event(offer.id, outcome))
        return offers.show(offer)

    async def _first_edit(
        self, requests: Iterator[EditRequest], is_wanted: Callable[[], bool]
    ) -> tuple[Completion | None, tuple["Found", Lines] | None]:
        while is_wanted() and (asked := await asyncio.to_thread(next, requests, None)):
            answer = None
            while not answer and self._worker.can_answer_now and is_wanted():
                answer = await self._worker.complete_in_gap(asked.request)
            rewrite = answer and answer.rewrite
            if rewrite and (edit := await asyncio.to_thread(asked.read, rewrite)):
                return answer, edit
        return None, None

    def _state(self, files: list[OpenFile]) -> list[Any]:
        """It changes once an answer about these files is no longer wanted."""
        self._session.refresh()
        is_open = [self._session.workspace.files.get(file.key) is file for file in files]
        return [self._requests, self._session.revisions, is_open, [f.revision for f in files]]

    def _is_related(self, file: OpenFile, other: OpenFile) -> bool:
        root_of = self._session.configuration.root_of
        is_near = root_of(other.path) == root_of(file.path)
        return is_near and other.key in self._watcher.known and self._watcher.is_watched(other.key)

    def _is_ignored(self, file: OpenFile, known: Known) -> bool:
        """Git's answer is kept for a while, since this is asked at every key."""
        if time.monotonic() - known.git_asked_at_s > GIT_ANSWER_LIFE_S:
            path = on_this_system(file.path)
            root = self._session.configuration.root_of(file.path) or file.path.parent
            known.is_ignored = bool(path and is_passed_over(Path(root), path))
            known.git_asked_at_s = time.monotonic()
        return known.is_ignored

    def _shaped(self, offer: Offer) -> Json:
        """The range is as narrow as whole words allow. `parts` are the word diff, for drawing."""
        known, units = (
            self._watcher.known.get(offer.document),
            self._session.workspace.encoding.units,
        )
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
        return edit | {
            "textDocument": document,
            "id": offer.id,
            "parts": list(map(shaped, splices)),
        }


def _holds_credential(edit: Edit, language: str) -> bool:
    texts = ("\n".join((*edit.above, *lines)) for lines in ((edit.old,), edit.new))
    return any(credential_lines(text, language) for text in texts)


def _flagged_lines(params: Json) -> set[int]:
    diagnostics = dig(params, "context", "diagnostics")
    listed = diagnostics if isinstance(diagnostics, list) else []
    return {at for one in listed if isinstance(at := dig(one, "range", "start", "line"), int)}
