"""The user's last edits, each read in the file that it was made in."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

from midspan.core.edits.calls import ArgumentChange, argument_change
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.question import MAX_EDITS, Edit
from midspan.core.edits.referents import Rename
from midspan.core.edits.signature_changes import SignatureChange, signature_changes
from midspan.core.edits.uses import Target
from midspan.core.edits.words import hunks_of


class RecentEdits:
    def __init__(self, history: Sequence[Edit], pages: Sequence[Page]) -> None:
        """`history` has the oldest edit first, and the cursor is in the first page."""
        self._history, self.edits = history, history[-MAX_EDITS:]
        self.pages, self.page = pages, pages[0]
        self.placed = [PlacedEdit.among(pages, edit) for edit in self.edits]
        self.hunks = [(one, hunk) for one in self.placed for hunk in hunks_of(one.edit)]
        self.renames = [*filter(None, (Rename.of(*one, history) for one in self.hunks))]

    def pages_with(self, name: str) -> Iterator[Page]:
        # Most files that hold a name's letters need no parse to be ruled out.
        holds = re.compile(rf"{re.escape(name)}\b").search
        pages = chain(self.pages, self.page.others_with(name))
        return (one for one in pages if holds("\n".join(one.lines)))

    @cached_property
    def signatures(self) -> list[SignatureChange]:
        return list(signature_changes(self._history, self.placed, self.pages))

    @cached_property
    def argument_changes(self) -> dict[PlacedEdit, ArgumentChange]:
        return {one: change for one in self.placed if (change := argument_change(one))}

    def renamed_definitions(self) -> list[tuple[str, Target]]:
        """Each with its old name. It reads the whole history, as a rename may have many uses."""
        names = {
            (one.old, one.word.text)
            for one in self.renames
            if not one.is_switch and one.referent.kind != "local"
        }
        found: dict[str, Target] = {}
        for edit in self._history if names else ():
            for hunk in hunks_of(edit):
                old = "".join(hunk.old)
                if (old, hunk.text) in names and old not in found:
                    one = Rename.of(PlacedEdit.among(self.pages, edit), hunk, self._history)
                    if one and one.word.is_definition and not one.word.mark("import"):
                        found[old] = Target.at(one.placed.page, one.word)
        return list(found.items())[::-1]
