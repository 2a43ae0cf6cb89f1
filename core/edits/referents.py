"""Whether the words on another line mean what the words that the user changed meant."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from midspan.core.edits.hunks import Hunk, hunks_of
from midspan.core.edits.lists import callee_of
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.question import Edit
from midspan.core.edits.words import NAME, Words, is_wordlike, split
from midspan.core.scopes import DECLARING, FILE, VARIABLE, Point, Scope, Scopes, Word

MEMBER, KEY = ("member", "field"), ("key", "keyword")
LITERAL = re.compile(r"\d\w*|true|false|null|nil|none|undefined|yes|no|on|off", re.IGNORECASE)
TARGET = re.compile(r"""[^=(]*?(\w+)["'\]]*\s*(:=|[=:](?![=:]))""")
"""The name or key that a line gives a value to."""
SETTING = re.compile(rf"""{TARGET.pattern}\s*(?P<value>[-\w.:#%"']+)[,;]?\s*$""")
"""A line whose value is a single literal or name."""
RECEIVER = re.compile(r"([\w$@]+|[)\]])[?!]?(\.|->|::|:)\$?$")
OWN_RECEIVERS = ("", "self", "this", "$this", "cls", "Self")
COMPOUND_NAME = re.compile(r"[a-z\d][A-Z]|[^\W_]_[^\W_]")
SETTLED_LINES = 24
"""A rename that has reached this many lines may have outlived the history of its start."""
MAX_CHECKED_USES = 64


class Referent(NamedTuple):
    """What a name stands for, as far as one file tells."""

    kind: str
    """A variable is `local`, `global` or from `outside`. The rest are a `key` and the members."""
    owner: Point | Scope | str | None
    """A variable's declaration, a member's class or receiver, or a keyword's function."""


@dataclass(eq=False)
class Change:
    """One hunk of an edit, read in its file."""

    placed: PlacedEdit
    hunk: Hunk
    history: Sequence[Edit]

    @cached_property
    def rename(self) -> tuple[str, Word] | None:
        """The old name, and the word that stands for it now."""
        hunk, line = self.hunk, self.placed.line + self.hunk.moved_to[0]
        is_name_added = hunk.kind == "insert" and NAME.fullmatch(hunk.text.strip(" :="))
        if is_name_added and self._old_words[0].mark("shorthand"):
            old = self._old_words[0].text
        elif hunk.kind == "rename" and not (
            LITERAL.fullmatch(hunk.old[0]) and _is_literal(self._old_words[0])
        ):
            old = hunk.old[0]
        else:
            return None
        words = self.placed.page.scopes.words_on(line)
        word = next(one for one in words if one.at[1] >= hunk.moved_to[1])
        is_name = word.role in (*VARIABLE, *MEMBER, *KEY) and not kind_of_text(word)
        return (old, word) if is_name else None

    @cached_property
    def _old_words(self) -> list[Word]:
        placed, hunk = self.placed, self.hunk
        return _words(placed.before, placed.line, hunk.source, hunk.start, len(hunk.old))

    @cached_property
    def binding(self) -> Word | None:
        """The declaration of a renamed variable."""
        if self.rename and self.rename[1].role in VARIABLE:
            return self.placed.page.scopes.binding(self.rename[1], self.rename[0])
        return None

    @cached_property
    def is_switch(self) -> bool:
        """Whether the new name stood for something already, so that nothing was renamed."""
        return self.rename is not None and self._is_taken(self.placed.page.scopes, self.rename[1])

    @property
    def is_certain(self) -> bool:
        """Whether it renames a variable of this file, so that all its uses must follow."""
        if not (self.rename and self.binding) or self.is_switch or self.binding.mark("import"):
            return False
        old, word = self.rename
        # A use that changed along with other words may have become something else altogether.
        is_alone = all(
            one.old in ((old,), ()) and one.text.strip(" :=") == word.text
            for one in hunks_of(self.placed.edit)
        )
        is_local = self.binding.home.tags.isdisjoint(("file", "class"))
        return (self.binding.text == word.text or (is_local and is_alone)) and not _is_broken(word)

    @property
    def _is_new_setting(self) -> bool:
        """Whether a name or key got another plain value, and not that value another name."""
        found = SETTING.match(self.placed.edit.old)
        is_value = found and self.hunk.source.spans[self.hunk.start][0] >= found.start("value")
        own = self.rename and _referent(self.placed.page.scopes, self.rename[1], self.binding)
        is_renamed = own and (self.binding or own.kind == "own member") and not self.is_switch
        return bool(is_value and not is_renamed)

    def relation(self, page: Page, line: int, at: int, recent: Sequence["Change"]) -> float | None:
        """How the hunk's words relate to those at index `at` of another line.

        It is 1 if they stand for the same thing, 0 if they are only alike, and None if the change
        must not be made there.
        """
        scopes, words = page.scopes, split(page.lines[line])
        theirs = _words(scopes, line, words, at, len(self.hunk.old))
        if (
            self._is_new_setting
            and SETTING.match(words.line)
            and self._has_other_target(words.line)
        ):
            return None
        if self.rename:
            if self.hunk.kind != "rename" or kind_of_text(theirs[0]):
                return None
            return self._renamed(scopes, theirs[0], recent)
        hunk, before, ours = self.hunk, self.placed.before, self._old_words
        if [*map(kind_of_text, ours)] != [*map(kind_of_text, theirs)]:
            return None
        names = [
            (a, b) for a, b in zip(ours, theirs, strict=True) if hunk.old and is_wordlike(a.text)
        ]
        if not names or kind_of_text(ours[0]) == "comment":
            return 0.0
        if any(_part(a) != _part(b) for a, b in names):
            return None
        own, other = names[0]
        is_literal = all(_is_literal(word) for word, _ in names)
        if (string := own.mark("string")) and own.role == "string":
            is_whole = split(before.text_of(string.node).strip("\"'`")).words[1:-1] == hunk.old
            return None if (is_whole or is_literal) and self._has_other_target(words.line) else 0.0
        if is_literal:
            subject = _subject(before, own)
            is_same = subject and subject == _subject(scopes, other)
            return 1.0 if is_same and not self._has_other_target(words.line) else None
        return 0.0

    def _renamed(self, scopes: Scopes, word: Word, recent: Sequence["Change"]) -> float | None:
        assert self.rename
        (old, own), home = self.rename, self.placed.page.scopes
        if word.role == "word":  # Such as `int`, where a type's name has taken its place.
            return 0.0 if self._old_words[0].role == "word" else None
        if word.mark("shorthand") and not own.mark("shorthand"):
            return None
        if self.is_switch:
            if is_written(home, own) or is_written(scopes, word) or not scopes.tree:
                return None
        elif word.role in VARIABLE and self._is_taken(scopes, word):
            return None
        binding = scopes.binding(word, own.text) if word.role in VARIABLE else None
        ours, theirs = _referent(home, own, self.binding), _referent(scopes, word, binding)
        if (_is_broken(own) or _is_broken(word)) and "global" in (ours.kind, theirs.kind):
            return None
        if ours == theirs and (scopes is home or isinstance(ours.owner, str)):
            return 1.0
        # Once the user has made this rename for two things, a third may follow.
        repeated = {
            _referent(scopes, one.rename[1], one.binding)
            for one in recent
            if one.rename and one.placed.page.scopes is scopes
            if (one.rename[0], one.rename[1].text) == (old, own.text)
        }
        is_habit = sum(one.kind == theirs.kind for one in repeated) > 1
        is_special = bool(COMPOUND_NAME.search(old))
        match ours.kind, theirs.kind:
            case "local", "key":
                listed = self.binding and self.binding.mark("parameters")
                is_related = bool(listed and callee_of(home, listed) == theirs.owner)
            case (("global" | "outside"), ("global" | "outside")) if scopes is not home:
                is_related = "outside" in (ours.kind, theirs.kind)
            case (("local" | "global" | "outside"), ("local" | "global" | "outside")):
                is_related = self.is_switch
            case "global", "imported member":
                is_related = scopes is not home
            case "own member", "member":
                is_related = is_special or is_written(home, own)
            case "own member", "own member":
                is_related = is_special and scopes is not home
            case kinds:
                is_related = is_special and not {"local", "global", "outside"} & {*kinds}
        return 0.0 if is_habit or is_related else None

    def _is_taken(self, scopes: Scopes, word: Word) -> bool:
        """Whether the new name, at `word`, would mean something that it meant before the rename."""
        assert self.rename
        old, new = self.rename[0], self.rename[1].text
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

    def _has_other_target(self, line: str) -> bool:
        ours, theirs = TARGET.match(self.placed.edit.old), TARGET.match(line)
        return bool(ours and theirs and ours[1] != theirs[1])


def kind_of_text(word: Word) -> str:
    """`string`, `comment`, or nothing for code. A key in quotes is a string."""
    if word.role == "key" and (string := word.mark("string")):
        return "string" * (string.node.type != "string_scalar")
    return word.role * (word.role in ("string", "comment"))


def is_written(scopes: Scopes, word: Word) -> bool:
    """Whether a name is declared or assigned to here."""
    rest = scopes.lines[word.at[0]][word.at[1] + len(word.text) :]
    is_type = re.search(r"\w: [\w.:]*$", scopes.lines[word.at[0]][: word.at[1]])
    is_assigned = word.role not in KEY and not is_type and re.match(r"(: [^=]*)?\s*=(?![=>])", rest)
    return word.role in (*DECLARING, "field") or bool(is_assigned)


def receiver_of(scopes: Scopes, word: Word) -> str:
    """The name or bracket before a member's dot, or the dot if it starts its line."""
    before = scopes.lines[word.at[0]][: word.at[1]]
    return found[1] if (found := RECEIVER.search(before)) else "." * before.endswith(".")


def receivers_binding(scopes: Scopes, word: Word) -> Word | None:
    found = RECEIVER.search(scopes.lines[word.at[0]], 0, word.at[1])
    return scopes.binding(scopes.word_at(word.at[0], found.start())) if found else None


def _words(scopes: Scopes, line: int, words: Words, at: int, count: int) -> list[Word]:
    """For an insertion, which replaces none, the word before it."""
    spans = words.spans[at : at + count] or [words.spans[at - 1]]
    return [scopes.word_at(line, start) for start, _ in spans]


def _is_literal(word: Word) -> bool:
    return bool(LITERAL.fullmatch(word.text)) and not (word.role in VARIABLE and word.mark("name"))


def _is_broken(word: Word) -> bool:
    """Whether a syntax error hides the function that it is in."""
    mark = word.mark("error", "function")
    return mark is not None and "error" in mark.tags


def _part(word: Word) -> str:
    return "use" if word.role in VARIABLE else word.role


def _referent(scopes: Scopes, word: Word, binding: Word | None) -> Referent:
    if word.role in KEY:
        call = word.mark("arguments")
        return Referent("key", callee_of(scopes, call) if call else "")
    if word.role in MEMBER:
        if (receiver := receiver_of(scopes, word)) in OWN_RECEIVERS:
            classes = (one for one in word.scopes if "class" in one.tags)
            return Referent("own member", next(classes, FILE))
        module = receivers_binding(scopes, word)
        is_imported = module and module.mark("import")
        return Referent("imported member" if is_imported else "member", receiver)
    if not binding or binding.mark("import"):
        return Referent("outside", None)
    if "class" in binding.home.tags:
        return Referent("own member", binding.home)
    return Referent("global" if binding.home == FILE else "local", binding.at)


def _subject(scopes: Scopes, literal: Word) -> str:
    """What a literal is the value of: the function that it is passed to, or the name before it."""
    line, column = literal.at
    call = literal.mark("arguments")
    if call and scopes.lines[line][:column].rstrip(" -").endswith((",", "(")):
        return callee_of(scopes, call)
    before = (one for one in scopes.words_on(line) if one.at < literal.at)
    return "".join([one.text for one in before if one.role not in ("word", "string")][-1:])
