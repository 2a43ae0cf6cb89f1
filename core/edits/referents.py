"""Whether the words on another line mean what the words that the user changed meant."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from midspan.core.edits.lists import callee_of
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.question import Edit
from midspan.core.edits.uses import OWN_RECEIVERS
from midspan.core.edits.words import COMPOUND_NAME, NAME, Hunk, Splice, hunks_of, is_wordlike, split
from midspan.core.scopes import FILE, KEY, MEMBER, VARIABLE, Point, Scope, Scopes, Word

LITERAL = re.compile(r"\d\w*|true|false|null|nil|none|undefined|yes|no|on|off", re.IGNORECASE)
ASSIGNED = re.compile(r"""[^=(]*?(\w+)["'\]]*\s*(:=|[=:](?![=:]))""")
"""The name or key that a line gives a value to."""
SETTING = re.compile(rf"""{ASSIGNED.pattern}\s*(?P<value>[-\w.:#%"']+)[,;]?\s*$""")
"""A line whose value is a single literal or name."""
VARIABLE_KINDS = {"local", "global", "outside"}
SETTLED_LINES = 24
"""A rename that has reached this many lines may have outlived the history of its start."""
MAX_CHECKED_USES = 64
SAME, ALIKE = 1.0, 0.0


class Referent(NamedTuple):
    """What a name stands for, as far as one file tells."""

    kind: str
    """One of `VARIABLE_KINDS`, a `key`, an `own member`, an `imported member` or a `member`."""
    owner: Point | Scope | str | None
    """A variable's declaration, a member's class or receiver, or a keyword's function."""


@dataclass(eq=False)
class Rename:
    """A hunk that puts one name in the place of another."""

    placed: PlacedEdit
    hunk: Hunk
    old: str
    word: Word
    """The new name."""
    history: Sequence[Edit]

    @classmethod
    def of(cls, placed: PlacedEdit, hunk: Hunk, history: Sequence[Edit]) -> "Rename | None":
        if hunk.kind == "rename":
            old = hunk.old[0]
            if LITERAL.fullmatch(old) and _is_literal(_old_words(placed, hunk)[0]):
                return None
        elif hunk.kind == "insert" and NAME.fullmatch(hunk.text.strip(" :=")):
            key = _old_words(placed, hunk)[0]  # `{user}` may have become `{user: account}`.
            if not key.mark("shorthand"):
                return None
            old = key.text
        else:
            return None
        row, column = hunk.moved_to
        words = placed.page.scopes.words_on(placed.line + row)
        word = next(one for one in words if one.at[1] >= column)
        is_name = word.role in (*VARIABLE, *MEMBER, *KEY) and not word.prose
        return cls(placed, hunk, old, word, history) if is_name else None

    @property
    def scopes(self) -> Scopes:
        return self.placed.page.scopes

    @cached_property
    def binding(self) -> Word | None:
        """The declaration, if it renames a variable."""
        return self.scopes.binding(self.word, self.old) if self.word.role in VARIABLE else None

    @cached_property
    def referent(self) -> Referent:
        return _referent(self.scopes, self.word, self.binding)

    @cached_property
    def is_switch(self) -> bool:
        """Whether the new name stood for something already, so that nothing was renamed."""
        return self._is_taken(self.scopes, self.word)

    @property
    def is_certain(self) -> bool:
        """Whether it renames a variable of this file, so that all its uses must follow."""
        binding, new = self.binding, self.word.text
        if not binding or self.is_switch or binding.mark("import") or _is_broken(self.word):
            return False
        # A use that changed along with other words may have become something else altogether.
        is_alone = all(
            one.old in ((self.old,), ()) and one.text.strip(" :=") == new
            for one in hunks_of(self.placed.edit)
        )
        return binding.text == new or (self.referent.kind == "local" and is_alone)

    def made_on(self, line: int) -> Iterator[Splice]:
        """Renames the variable's uses on a line. A shorthand key changes if the user's did."""
        new, renames_keys = self.word.text, self.word.mark("shorthand")
        for use in self.scopes.words_on(line, self.old):
            if use.role in VARIABLE and self.scopes.binding(use, new) == self.binding:
                yield self.scopes.renamed(use._replace(marks=()) if renames_keys else use, new)

    def relation(self, scopes: Scopes, word: Word, renames: Sequence["Rename"]) -> float | None:
        """Whether `word`, which has the old name, is the `SAME` thing, `ALIKE`, or neither."""
        own = self.word
        if self.hunk.kind != "rename" or word.prose:
            return None
        if word.role == "word":  # Such as `int`, where a type's name has taken its place.
            return ALIKE if _old_words(self.placed, self.hunk)[0].role == "word" else None
        if word.mark("shorthand") and not own.mark("shorthand"):
            return None
        if self.is_switch:
            if own.is_written or word.is_written or not scopes.tree:
                return None
        elif word.role in VARIABLE and self._is_taken(scopes, word):
            return None
        binding = scopes.binding(word, own.text) if word.role in VARIABLE else None
        ours, theirs = self.referent, _referent(scopes, word, binding)
        if (_is_broken(own) or _is_broken(word)) and "global" in (ours.kind, theirs.kind):
            return None
        if ours == theirs and (scopes is self.scopes or isinstance(ours.owner, str)):
            return SAME
        # Once the user has made this rename for two things, a third may follow.
        repeated = {
            one.referent
            for one in renames
            if one.scopes is scopes and (one.old, one.word.text) == (self.old, own.text)
        }
        is_habit = sum(one.kind == theirs.kind for one in repeated) > 1
        return ALIKE if is_habit or self._may_mean(theirs, scopes is not self.scopes) else None

    def _may_mean(self, other: Referent, is_in_other_file: bool) -> bool:
        """Whether two referents that differ may yet be one thing, or be meant to change alike."""
        kinds = self.referent.kind, other.kind
        is_compound = bool(COMPOUND_NAME.search(self.old))
        match kinds:
            case "local", "key":
                parameters = self.binding and self.binding.mark("parameters")
                return bool(parameters and callee_of(self.scopes, parameters) == other.owner)
            case (("global" | "outside"), ("global" | "outside")) if is_in_other_file:
                return "outside" in kinds
            case "global", "imported member":
                return is_in_other_file
            case "own member", "member":
                return is_compound or self.word.is_written
            case "own member", "own member":
                return is_compound and is_in_other_file
        if VARIABLE_KINDS.issuperset(kinds):
            return self.is_switch
        return is_compound and VARIABLE_KINDS.isdisjoint(kinds)

    def _is_taken(self, scopes: Scopes, word: Word) -> bool:
        """Whether the new name, at `word`, would mean something that it meant before the rename."""
        old, new = self.old, self.word.text
        made = {
            line
            for edit in self.history
            if edit.old not in edit.new and old in (words := split(edit.old).words)
            for line in edit.new
            if split(line).words.count(new) > words.count(new)
        }

        def is_older(one: Word) -> bool:
            return len(made) < SETTLED_LINES and scopes.lines[one.at[0]] not in made

        if word.role not in VARIABLE:
            own = _referent(scopes, word, None)
            uses = islice(filter(is_older, scopes.occurrences(new)), MAX_CHECKED_USES)
            return own.kind != "key" and any(
                _referent(scopes, one, scopes.binding(one)) == own for one in uses
            )
        named = word._replace(text=new)
        binding, rival = scopes.binding(named, old), scopes.binding(named)
        is_renamed = binding and binding.text == new and not is_older(binding)
        if rival and is_older(rival) and not is_renamed:
            return True
        older = filter(is_older, scopes.occurrences(new, binding.home if binding else FILE))
        return any(
            one.role in VARIABLE and scopes.binding(one, old) == binding
            for one in islice(older, MAX_CHECKED_USES)
        )


def relation(
    renames: Sequence[Rename], placed: PlacedEdit, page: Page, line: int, hunk: Hunk, at: int
) -> float | None:
    """How the words of one of `placed`'s hunks relate to those at index `at` of another line.

    They stand for the `SAME` thing or are only `ALIKE`. None if the change must not be made there.
    """
    scopes, text = page.scopes, page.lines[line]
    theirs = [scopes.word_at(line, column) for column in split(text).starts(at, len(hunk.old))]
    rename = next((one for one in renames if one.placed is placed and one.hunk == hunk), None)
    own_key, other_key = ASSIGNED.match(placed.edit.old), ASSIGNED.match(text)
    has_other_key = own_key and other_key and own_key[1] != other_key[1]
    if has_other_key and SETTING.match(text) and _is_new_setting(hunk, rename):
        return None
    if rename:
        return rename.relation(scopes, theirs[0], renames)
    ours = _old_words(placed, hunk)
    if [one.prose for one in ours] != [one.prose for one in theirs]:
        return None
    names = [(a, b) for a, b in zip(ours, theirs, strict=True) if hunk.old and is_wordlike(a.text)]
    if not names or ours[0].prose == "comment":
        return ALIKE
    if any(a.role != b.role and not {a.role, b.role} <= {*VARIABLE} for a, b in names):
        return None
    own, other = names[0]
    is_literal = all(_is_literal(word) for word, _ in names)
    if (string := own.mark("string")) and own.role == "string":
        is_whole = split(placed.before.text_of(string.node).strip("\"'`")).words[1:-1] == hunk.old
        return None if has_other_key and (is_whole or is_literal) else ALIKE
    if is_literal:
        subject = _subject(placed.before, own)
        return (
            SAME if subject and subject == _subject(scopes, other) and not has_other_key else None
        )
    return ALIKE


def _is_new_setting(hunk: Hunk, rename: Rename | None) -> bool:
    """Whether a name or key got another plain value, and not that value another name."""
    found = SETTING.match(hunk.source.line)
    if not found or hunk.source.spans[hunk.start][0] < found.start("value"):
        return False
    if hunk.source.words[hunk.stop] == "." and found["value"][0] not in "\"'":
        return False  # As from `old.user` to `new.user`, which changes where a value is kept.
    is_own = rename and (rename.binding or rename.referent.kind == "own member")
    return not (rename and is_own and not rename.is_switch)


def _old_words(placed: PlacedEdit, hunk: Hunk) -> list[Word]:
    columns = hunk.source.starts(hunk.start, len(hunk.old))
    return [placed.before.word_at(placed.line, column) for column in columns]


def _is_literal(word: Word) -> bool:
    return bool(LITERAL.fullmatch(word.text)) and not (word.role in VARIABLE and word.mark("name"))


def _is_broken(word: Word) -> bool:
    """Whether a syntax error hides the function that it is in."""
    mark = word.mark("error", "function")
    return mark is not None and "error" in mark.tags


def _referent(scopes: Scopes, word: Word, binding: Word | None) -> Referent:
    if word.role in KEY:
        call = word.mark("arguments")
        return Referent("key", callee_of(scopes, call) if call else "")
    if word.role in MEMBER:
        if word.receiver in OWN_RECEIVERS:
            classes = (one for one in word.scopes if "class" in one.tags)
            return Referent("own member", next(classes, FILE))
        kind = "imported member" if scopes.is_modules_member(word) else "member"
        return Referent(kind, word.receiver)
    if not binding or binding.mark("import"):
        return Referent("outside", None)
    if "class" in binding.home.tags:
        return Referent("own member", binding.home)
    return Referent("global" if binding.home == FILE else "local", binding.at)


def _subject(scopes: Scopes, literal: Word) -> str:
    """What a literal is the value of: the function that it is passed to, or the name before it."""
    call = literal.mark("arguments")
    if call and literal.before.rstrip(" -").endswith((",", "(")):
        return callee_of(scopes, call)
    before = (one for one in scopes.words_on(literal.at[0]) if one.at < literal.at)
    return "".join([one.text for one in before if one.role not in ("word", "string")][-1:])
