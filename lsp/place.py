"""A cursor and the text around it: all that an answer depends on."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from midspan.core.completion import Request, Snippet, Trigger
from midspan.lsp.document import LINE_END

WINDOW_CHARS = 16_000
# The window's start moves in steps, so that a keystroke does not shift what the engine cached.
WINDOW_STEP_CHARS = 4_000
# Two windows can start a step apart, so only this much of each side is compared.
COMPARED_CHARS = WINDOW_CHARS - WINDOW_STEP_CHARS

BLOCK_OPENERS = (":", "{", "(", "[", " then", " do")
CLOSERS = {"(": ")", "[": "]", "{": "}", '"': '"', "'": "'", "`": "`"}


@dataclass(frozen=True)
class Place:
    """The text keeps the document's own line ends, so that it agrees with `offset`."""

    document: str
    offset: int
    prefix: str
    suffix: str
    language: str = ""
    snippets: tuple[Snippet, ...] = ()
    eagerness: float = Request.eagerness
    max_lines: int = Request.max_lines
    path: str = ""
    indent: str = ""

    @property
    def line(self) -> str:
        """The cursor's line, as far as the cursor."""
        return self.prefix[max(self.prefix.rfind("\n"), self.prefix.rfind("\r")) + 1 :]

    def request(self, trigger: Trigger, max_lines: int) -> Request:
        return Request(
            self.prefix,
            self.suffix,
            self.language,
            trigger,
            self.snippets,
            eagerness=self.eagerness,
            max_lines=max_lines,
            path=self.path,
            indent=self.indent,
            wants_prompt=trigger is not Trigger.PREPARE,
        )

    def typed_since(self, earlier: "Place") -> str | None:
        """What was typed at `earlier` to get here. None if more has changed before the cursor."""
        count = self.offset - earlier.offset
        if not 0 <= count <= min(len(self.prefix), WINDOW_STEP_CHARS):
            return None
        if (self.document, self.language) != (earlier.document, earlier.language):
            return None
        cut = len(self.prefix) - count
        before = self.prefix[max(cut - COMPARED_CHARS, 0) : cut]
        is_unchanged = before == earlier.prefix[-COMPARED_CHARS:]
        return LINE_END.sub("\n", self.prefix[cut:]) if is_unchanged else None

    def inserted_since(self, earlier: "Place", limit: int) -> str | None:
        """Up to `limit` characters that the suffix has gained in front. None if it changed more."""
        before = earlier.suffix[:COMPARED_CHARS]
        for count in range(min(limit, len(self.suffix)) + 1):
            if self.suffix[count : count + COMPARED_CHARS] == before:
                return self.suffix[:count]
        return None

    def is_same(self, other: "Place") -> bool:
        has_same_text = self.typed_since(other) == "" and self.inserted_since(other, limit=0) == ""
        return has_same_text and self.snippets == other.snippets

    def after_typing(self, text: str) -> "Place":
        line_end = LINE_END.search(self.suffix) or LINE_END.search(self.prefix)
        text = text.replace("\n", line_end[0] if line_end else "\n")
        return replace(self, offset=self.offset + len(text), prefix=self.prefix + text)

    def closer_for(self, key: str) -> str:
        """What an editor that closes brackets and quotes would add to `key` here."""
        closer = CLOSERS.get(key, "")
        is_end_quote = closer == key and (self.prefix[-1:].isalnum() or self.suffix[:1] == key)
        return "" if is_end_quote or re.match(r"\w", self.suffix) else closer

    def after_key(self, key: str, closed: Collection[str]) -> "Place | None":
        """The editor closes the openers in `closed`, and steps over a closer that is typed."""
        if key == "\n":
            return self.after_enter()
        suffix = self.suffix
        if suffix.startswith(key) and key in map(CLOSERS.get, closed):
            suffix = suffix[1:]
        elif key in closed:
            suffix = self.closer_for(key) + suffix
        return replace(self.after_typing(key), suffix=suffix)

    def after_enter(self) -> "Place | None":
        """Where Enter would lead, with a guess at the editor's indentation. None in mid-line."""
        line = self.line
        if not line.strip() or self.suffix[:1] not in ("", "\r", "\n"):
            return None
        indent = line[: len(line) - len(line.lstrip(" \t"))]
        if line.endswith(BLOCK_OPENERS):
            indent += self._indent_step()
        return self.after_typing("\n" + indent)

    def _indent_step(self) -> str:
        """The file's first indentation under a line that opens a block, else four spaces."""
        nested = re.search(r"^([ \t]*)\S.*[:{]\r?\n\1([ \t]+)\S", self.prefix, re.MULTILINE)
        return nested[2] if nested else "    "
