"""Parameters that were added, removed or moved, and what the function's calls become."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from midspan.core.edits.calls import KEYWORD_ARGUMENT, edited_calls, keyword_of, may_reshape_a_list
from midspan.core.edits.hunks import hunks_of
from midspan.core.edits.lists import Listed, lists_named, lists_on, lists_opened_on
from midspan.core.edits.page import Finder, Page, PlacedEdit
from midspan.core.edits.question import MAX_EDITS, Edit
from midspan.core.edits.referents import COMPOUND_NAME
from midspan.core.edits.uses import CONSTRUCTORS, Definition, owner_of
from midspan.core.edits.words import NAME, Rewritten, shared_length, words_in
from midspan.core.scopes import DECLARING, Point

NOT_PASSED = re.compile(r"&?('\w+ )?(mut )?(self|cls|this)\b|(void|/)$")
VARIADIC = re.compile(r"^\*|\.\.\.|^(params|vararg) ")
OPTIONAL = re.compile(r"=(?!>)|^\w+\?|^\w+: (nil|true|false|\d|['\":\[{])")
THIS = ("java", "csharp", "kotlin", "typescript", "cpp")
KEYWORD_FORMS = {"python": "=", "kotlin": " = "} | dict.fromkeys(
    ("csharp", "php", "swift", "ruby"), ": "
)


class Parameter(NamedTuple):
    name: str
    type: str
    """Its other words, up to any default."""
    is_optional: bool
    is_variadic: bool
    keyword: str
    """What calls must name it, if they cannot pass it by position."""


def parameters_of(listed: Listed) -> list[Parameter]:
    found: list[Parameter] = []
    for text, (start, end) in zip(listed.items, listed.spans, strict=True):
        words = [one for one in listed.scopes.words_on(start[0]) if start <= one.at < end]
        name = next((one.text for one in words if one.role in DECLARING), text)
        name = text[0] if text[0] in "{[" and text[-1] in "}]" else name
        is_variadic, language = bool(VARIADIC.search(text)), listed.scopes.language
        is_named = language == "swift" or (language == "ruby" and bool(keyword_of(text)))
        is_named |= any(one.is_variadic for one in found)
        keyword = words[0].text.strip("_") if words and is_named else ""
        kind = " ".join(one for one in words_in(text.split("=")[:1]) if one not in (name, ":"))
        if not NOT_PASSED.match(text):
            is_optional = is_variadic or bool(OPTIONAL.search(text))
            found.append(Parameter(name, kind, is_optional, is_variadic, keyword))
    return found


def bound(parameters: Sequence[Parameter], arguments: Sequence[str]) -> list[str] | None:
    """The name of each argument's parameter. None if the call does not fit."""
    by_keyword = {one.keyword or one.name: one.name for one in parameters}
    by_position = [one for one in parameters if not one.keyword]
    names = []
    for at, argument in enumerate(arguments):
        if (keyword := keyword_of(argument)) or argument.startswith("**"):
            names.append(by_keyword.get(keyword, "**"))
        elif at < len(by_position) or (by_position and by_position[-1].is_variadic):
            names.append(by_position[min(at, len(by_position) - 1)].name)
        else:
            return None
    is_whole = all(one.is_optional or one.name in names for one in parameters)
    is_known = all(
        name != "**" or not keyword_of(a) for name, a in zip(names, arguments, strict=True)
    )
    takes_more = is_known or any(one.is_variadic for one in parameters)
    return names if is_whole and takes_more else None


@dataclass(eq=False)
class SignatureChange:
    definition: Definition
    before: Listed
    after: Listed
    since: Sequence[Edit]
    """The edits after which a call needs no mending."""
    recent: Sequence[PlacedEdit]

    @cached_property
    def new(self) -> list[Parameter]:
        return parameters_of(self.after)

    @cached_property
    def old(self) -> list[Parameter]:
        """One that was only renamed has its new name."""
        old = parameters_of(self.before)
        kept = {one.name for one in old} & {one.name for one in self.new}
        for at, (one, now) in enumerate(zip(old, self.new, strict=False)):
            is_alike = one.type == now.type and (len(old) == len(self.new) or one.type)
            if is_alike and kept.isdisjoint((one.name, now.name)):
                old[at] = one._replace(name=now.name, keyword=one.keyword and now.keyword)
        return old

    @cached_property
    def added(self) -> list[Parameter]:
        olds = {one.name for one in self.old}
        return [one for one in self.new if one.name not in olds and not one.is_variadic]

    @property
    def is_real(self) -> bool:
        return [one.name for one in self.old] != [one.name for one in self.new]

    @property
    def is_move(self) -> bool:
        olds, news = ([one.name for one in side] for side in (self.old, self.new))
        return [one for one in olds if one in news] != [one for one in news if one in olds]

    def mended(self, page: Page, listed: Listed) -> Iterator[Rewritten | Point]:
        """What a list of the function's name may become, likeliest first.

        Last comes the place of a change that only the user can make.
        """
        arguments, word = listed.items, page.scopes.word_at(*listed.name_at)
        if not listed.is_call:
            if self._is_twin(page, listed):
                yield listed.with_text(self.after.text)
            return
        names = bound(self.old, arguments)
        if names is None or any(page.has(edit.new, listed.rows) for edit in self.since):
            return
        if any(bound(one, arguments) is not None for one in self._overloads):
            return
        if not self.definition.is_meant_by(page, word, is_call=True):
            return
        choices = [[*self._values(one, listed), ""] for one in self.added]
        for rank in range(max(map(len, choices), default=1)):
            values = {
                one.name: own[min(rank, max(0, len(own) - 1 - (not one.is_optional)))]
                for one, own in zip(self.added, choices, strict=True)
            }
            items = self._arranged(listed, names, values)
            if items is not None and [text for _, text in items] == arguments:
                return
            if items is not None:
                yield listed.with_items(items)
        first = shared_length(*([one.name for one in side] for side in (self.old, self.new)))
        yield [listed.start, *(end for _, end in listed.spans)][min(first, len(arguments))]

    def _arranged(
        self, call: Listed, names: list[str], values: dict[str, str]
    ) -> list[tuple[int | None, str]] | None:
        arguments, form = call.items, KEYWORD_FORMS.get(call.scopes.language)
        is_named = [bool(keyword_of(one)) or one.startswith("**") for one in arguments]
        items: list[tuple[int | None, str]] = []
        added: list[tuple[int | None, str]] = []
        has_gap, is_in_order = False, call.scopes.language == "swift"
        for one in self.new:
            own: list[tuple[int | None, str]] = [
                (at, arguments[at])
                for at, name in enumerate(names)
                if name == one.name and (is_in_order or not is_named[at])
            ]
            if value := values.get(one.name):
                own = [(None, value)]
            elif one.name in values and not one.is_optional:
                return None
            wants_name = bool(value and (one.keyword or keyword_of(value)))
            wants_name |= bool(value and one.is_optional and form == "=")
            has_gap = not is_in_order and (has_gap or not own or wants_name)
            if own and (has_gap or wants_name):
                if not form or one.is_variadic:
                    return None
                at, text = own[0]
                own = [(at, text if keyword_of(text) else f"{one.keyword or one.name}{form}{text}")]
            (added if has_gap and value else items).extend(own)
        wanted = {"**", *(one.name for one in self.new)}
        named = [(at, one) for at, one in enumerate(arguments) if is_named[at] and not is_in_order]
        items += [(at, one) for at, one in named if names[at] in wanted]
        last = len(items) - bool(items and items[-1][1].startswith("**"))
        return [*items[:last], *added, *items[last:]]

    def _values(self, parameter: Parameter, call: Listed) -> Iterator[str]:
        """A variable of its name, what the user passed last, or another that suits."""
        name, scopes = parameter.name, call.scopes
        place, arguments = scopes.word_at(*call.name_at), call.items

        def is_defined(variable: str) -> bool:
            is_own = variable == "this" and any("class" in one.tags for one in place.scopes)
            declared = scopes.binding(use := place._replace(text=variable, role="use")) or use
            is_result = declared.at[0] == call.start[0] and not declared.mark("parameters")
            is_result = is_result and "{" not in scopes.between(declared.at, call.start)
            return is_own or (scopes.is_defined(use) and not is_result)

        variable = "$" * (scopes.language == "php") + name
        if is_defined(name) and variable not in arguments:
            declared = scopes.binding(place._replace(text=name, role="use")) or place
            is_reference = "&" in scopes.lines[declared.at[0]][declared.at[1] :].partition(",")[0]
            yield (
                "&" * (scopes.language == "rust" and "&" in parameter.type and not is_reference)
                + variable
            )
        yield from self._passed.get(name, [])[:1]
        if not NAME.fullmatch(name):
            return
        member = re.compile(rf"(?<![\w.$])\$?(\w+)(\.|->)(?i:_?{name})\b(?!\()")
        near = sorted(range(len(scopes.lines)), key=lambda line: abs(line - call.start[0]))
        found = (member.search(scopes.lines[at]) for at in near[:400])
        yield from [one[0] for one in found if one and is_defined(one[1])][:1]
        if owner_of(scopes, place) in parameter.type.split()[:2] and scopes.language in THIS:
            yield "this"
        function = place.mark("function") if parameter.type != parameter.type.lower() else None
        for listed in lists_opened_on(scopes, function.start[0]) if function else ():
            alike = [one.name for one in parameters_of(listed) if one.type == parameter.type]
            yield from (one for one in alike[:1] if not listed.is_call and one not in arguments)

    @cached_property
    def _passed(self) -> dict[str, list[str]]:
        """What the user has given each parameter, newest first."""
        passed: dict[str, list[str]] = {}
        for placed in reversed(self.recent):
            for call in lists_on(placed.page.scopes, placed.rows[-1]):
                is_own = call.is_call and call.name == self.definition.name
                names = bound(self.new, call.items) if is_own else None
                for name, text, span in zip(names or (), call.items, call.spans, strict=False):
                    if span[0][0] in placed.rows and span[1][0] in placed.rows:
                        passed.setdefault(name, []).append(text)
        return passed

    @cached_property
    def _overloads(self) -> list[list[Parameter]]:
        page = self.definition.page
        return [
            parameters_of(one)
            for one in lists_named(page.scopes, self.after.name)
            if not one.is_call and one != self.after and not self._is_twin(page, one)
            if Definition.at(page, word := page.scopes.word_at(*one.name_at))[2:]
            == self.definition[2:]
            if word.home == self.definition.word.home
            if words_in(one.items) != words_in(self.after.items)
        ]

    def _is_twin(self, page: Page, listed: Listed) -> bool:
        """Whether it declares the same function, as a prototype or an override does."""
        own, other = self.definition, Definition.at(page, page.scopes.word_at(*listed.name_at))
        if words_in(listed.items) != words_in(self.before.items) or other.name != own.name:
            return False
        if other.owner == own.owner:
            is_static = page.lines[listed.start[0]].startswith("static ") and page is not own.page
            return page.language in ("c", "cpp") and not is_static
        is_kin = own.is_known_to(page) or other.is_known_to(own.page)
        return bool(own.owner and other.owner and is_kin and COMPOUND_NAME.search(own.name))


def signature_changes(
    edits: Sequence[Edit], recent: Sequence[PlacedEdit], pages: Sequence[Page]
) -> Iterator[SignatureChange]:
    """The newest first. Mending calls does not push their cause out of the history."""
    seen, others = set(), 0
    for age, edit in enumerate(reversed(edits)):
        others += not may_reshape_a_list(edit)
        if age >= len(recent) and (others > MAX_EDITS or not may_reshape_a_list(edit)):
            continue
        placed = recent[-1 - age] if age < len(recent) else PlacedEdit.among(pages, edit)
        page, count = placed.page, len(edits) - age
        rows = {placed.rows[0], placed.rows[-1]} if page in pages else ()
        for after in (one for row in rows for one in lists_on(page.scopes, row)):
            if after.is_call or (page, after.start) in seen:
                continue
            seen.add((page, after.start))
            if before := _before(after, placed, edits[: count - 1]):
                definition = Definition.at(page, page.scopes.word_at(*after.name_at))
                change = SignatureChange(definition, before, after, edits[count:], recent)
                # Nothing else shows that a call has had its arguments moved already.
                change.since = edits if change.is_move else change.since
                if change.is_real:
                    yield change


def _before(after: Listed, newest: PlacedEdit, earlier: Sequence[Edit]) -> Listed | None:
    """A list without any of the edits that were made in it."""
    first, scopes = after.start[0], after.scopes
    lines = list(scopes.lines[first : after.end[0] + 1])
    for edit in (newest.edit, *reversed(earlier)):
        above = scopes.lines[max(0, first - len(edit.above)) : first]
        at = Page([*above, *lines]).find(edit.new, edit.above)
        if at is None or at < len(above):
            continue
        is_there = (*above, *lines)[:at][at - len(edit.above) :] == edit.above
        if (is_there or edit is newest.edit) and (at > len(above) or after.name in edit.old):
            lines[at - len(above) : at - len(above) + len(edit.new)] = [edit.old]
    old = scopes.replaced(first, after.end[0] + 1, lines)
    lists = (one for one in lists_opened_on(old, first) if not one.is_call)
    return next((one for one in lists if after.name == one.name), None)


def named_alike(
    placed: PlacedEdit, pages_with: Finder, pages: Sequence[Page]
) -> Iterator[tuple[Page, Rewritten]]:
    """After one argument got its keyword: those behind it, and then the same in other calls."""
    is_plausible = any(hunk.text.strip().endswith(("=", ":")) for hunk in hunks_of(placed.edit))
    for old, new in edited_calls(placed) if is_plausible else ():
        pairs = enumerate(zip(old.items, new.items, strict=False))
        named = [(at, KEYWORD_ARGUMENT.match(b)) for at, (a, b) in pairs if not keyword_of(a)]
        at, keyword = next((one for one in named if one[1]), (0, None))
        for definition, parameters in _definitions(new.name, pages_with) if keyword else ():
            if not keyword or (bound(parameters, old.items) or [""] * (at + 1))[at] != keyword[1]:
                continue
            others = ((page, one) for page in pages for one in lists_named(page.scopes, new.name))
            for page, call in ((placed.page, new), *others):
                names = bound(parameters, call.items) if call.is_call else None
                if not names or any(one.is_variadic and one.name in names for one in parameters):
                    continue
                form = keyword[0].removeprefix(keyword[1])
                texts = [
                    text if index < at or keyword_of(text) or text[0] == "*" else name + form + text
                    for index, (name, text) in enumerate(zip(names, call.items, strict=True))
                ]
                word = page.scopes.word_at(*call.name_at)
                if texts != call.items and (
                    call is new or definition.is_meant_by(page, word, True)
                ):
                    yield page, call.with_items(list(enumerate(texts)))
            return


def _definitions(name: str, pages_with: Finder) -> Iterator[tuple[Definition, list[Parameter]]]:
    for page in pages_with(name):
        for listed in (
            one for own in (name, *CONSTRUCTORS) for one in lists_named(page.scopes, own)
        ):
            definition = Definition.at(page, page.scopes.word_at(*listed.name_at))
            if not listed.is_call and definition.name == name:
                yield definition, parameters_of(listed)
