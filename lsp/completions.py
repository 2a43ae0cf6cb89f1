"""A request for suggestions, from its parameters to its reply, and the events that come back."""

import re
from dataclasses import asdict

from lsprotocol import types
from pydantic.alias_generators import to_camel
from pygls.exceptions import JsonRpcInvalidParams

from midspan.core.completion import Trigger
from midspan.core.editor_config import indent_step
from midspan.lsp.document import Encoding
from midspan.lsp.memory import Suggestion, Suggestions
from midspan.lsp.rpc import InlineParams, Json, dig
from midspan.lsp.session import Session
from midspan.lsp.suggester import Channel
from midspan.lsp.workspace import OpenFile

ACCEPT_COMMAND = "midspan.accept"
PAIR_MARK = "pair"
OVERTAKEN = "The last request was cancelled, or overtaken by typing"
LABEL_CHARS = 80
WORD_CHARS = 200


class Completions:
    def __init__(self, session: Session) -> None:
        self._session, self._suggester = session, session.suggester
        self._ledger, self._outcomes = session.ledger, session.outcomes
        self._last = Suggestions(reason="No suggestion has been asked for yet")

    async def inline(self, params: InlineParams) -> Json:
        is_invoked = params.context.trigger_kind == types.InlineCompletionTriggerKind.Invoked
        trigger = Trigger.INVOKED if is_invoked else Trigger.AUTOMATIC
        replaced, typed = types.Range(start=params.position, end=params.position), ""
        # While the menu is open, ghost text shows only if it continues the highlighted entry.
        if entry := params.context.selected_completion_info:
            replaced, typed = entry.range, entry.text
        uri = params.text_document.uri
        match self._session.workspace.get(uri), params.formatting_options:
            case OpenFile() as file, {"insertSpaces": bool(uses_spaces), **others}:
                file.indent = indent_step(not uses_spaces, others.get("tabSize"))
        found = await self._suggest(uri, replaced, typed, trigger, "ghost text")
        is_pair = self._ledger.is_pair([each.id for each in found])
        items = [
            {"insertText": typed + each.text, "range": replaced, "command": _accept(each, is_pair)}
            for each in found
        ]
        return {"items": items}

    async def _suggest(
        self, uri: str, replaced: types.Range, typed: str, trigger: Trigger, channel: Channel
    ) -> tuple[Suggestion, ...]:
        """Suggestions for the cursor as it would stand with `typed` in place of `replaced`."""
        file = self._session.workspace.get(uri)
        settings, reason = self._session.focus(file)
        self._suggester.supersede(channel)
        if not reason and trigger is Trigger.AUTOMATIC and not settings.auto_trigger:
            reason = "`auto_trigger` is off, so suggestions come only when asked for"
        if file is None or reason:
            self._last = Suggestions(reason=reason or "The editor has not opened this document")
        else:
            place = self._session.place(file, replaced, typed, settings)
            self._last = Suggestions(reason=OVERTAKEN)
            self._last = await self._suggester.suggest(place, trigger, settings, channel)
            self._outcomes.offered(self._last.items, file.language)
        self._ledger.offered(each.id for each in self._last.items)
        return self._last.items

    async def plain(self, params: types.CompletionParams) -> types.CompletionList:
        session, uri, position = self._session, params.text_document.uri, params.position
        settings, _ = session.focus(file := session.workspace.get(uri))
        if not settings.plain_completion:
            return types.CompletionList(is_incomplete=False, items=[])
        # Editors call a menu that opens while typing "invoked" too, so the kind says little.
        trigger = Trigger.AUTOMATIC if settings.auto_trigger else Trigger.INVOKED
        # Editors filter the menu by the word at the cursor, so each entry must start with it.
        word = ""
        if file is not None and file.text is not None:
            offset = file.text.offset_at(position.line, position.character)
            word = re.split(r"\W", file.text.slice(offset - WORD_CHARS, offset))[-1]
        column = max(position.character - session.workspace.encoding.units(word), 0)
        span = types.Range(start=types.Position(line=position.line, character=column), end=position)
        cursor = types.Range(start=position, end=position)
        found = await self._suggest(uri, cursor, "", trigger, "menu")
        items = [_menu_item(word, each, span, rank) for rank, each in enumerate(found)]
        return types.CompletionList(is_incomplete=True, items=items)

    def explain(self, _: Json) -> Json:
        message = self._session.why_unavailable() or self._last.reason
        return {
            "message": message or "The last request got a suggestion",
            "model": self._session.worker.model,
            "source": self._last.source,
            "cost": {to_camel(name): value for name, value in asdict(self._last.cost).items()},
            "outcomes": self._outcomes.totals,
        }

    def shown(self, params: Json) -> None:
        self._outcomes.shown(_item_id(params))
        self._ledger.shown(_item_id(params))

    def partly_accepted(self, params: Json) -> None:
        match _item_id(params), dig(params, "item", "insertText"), params.get("acceptedLength"):
            case key, str(text), int(units) if text and units > 0:
                chars_left = len(text) - Encoding.UTF16.characters(text, units)
                self._outcomes.accepted(key, chars_left, len(text))
                self._suggester.memory.accept(key, chars_left, self._session.text_around)
                self._ledger.partly_accepted(key, chars_left)

    def execute_command(self, params: types.ExecuteCommandParams) -> Json | None:
        if params.command != ACCEPT_COMMAND or not params.arguments:
            raise JsonRpcInvalidParams(f"The one command is {ACCEPT_COMMAND}, with an item's id")
        key = str(params.arguments[0])
        self._outcomes.accepted(key, chars_left=0)
        self._suggester.memory.accept(key, 0, self._session.text_around)
        self._ledger.accepted(key)
        vote = self._ledger.vote(key) if PAIR_MARK in params.arguments[1:] else None
        if vote is None:
            return None
        arms = vote.top, vote.bottom
        return {"chosen": arms[vote.slot], "other": arms[1 - vote.slot]}


def _accept(suggestion: Suggestion, is_in_pair: bool = False) -> types.Command:
    arguments = [suggestion.id, PAIR_MARK] if is_in_pair else [suggestion.id]
    return types.Command(title="Accepted", command=ACCEPT_COMMAND, arguments=arguments)


def _item_id(params: Json) -> str:
    arguments = dig(params, "item", "command", "arguments")
    return str(arguments[0]) if isinstance(arguments, list) and arguments else ""


def _menu_item(
    word: str, suggestion: Suggestion, span: types.Range, rank: int
) -> types.CompletionItem:
    text = word + suggestion.text
    label = text.strip().partition("\n")[0][:LABEL_CHARS]
    return types.CompletionItem(
        label=label if label == text.strip() else f"{label} …",
        kind=types.CompletionItemKind.Text,
        detail="midspan",
        documentation=text,
        filter_text=text.partition("\n")[0],
        sort_text=f"{rank:04}",
        insert_text_format=types.InsertTextFormat.PlainText,
        insert_text_mode=types.InsertTextMode.AsIs,
        text_edit=types.TextEdit(range=span, new_text=text),
        command=_accept(suggestion),
    )
