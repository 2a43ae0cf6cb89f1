"""The code that is prefilled while the user is idle, in front of the cursor's window."""

from collections.abc import Iterable, Iterator
from itertools import islice

from midspan.core.completion import Snippet
from midspan.core.project.cursor import Cursor
from midspan.core.project.definitions import OWN_FILE
from midspan.core.project.index import MAX_DEFINERS, Index
from midspan.core.project.passages import Found, Passages
from midspan.core.project.search import Search
from midspan.core.project.store import File

CHARS_PER_TOKEN = 3
IDLE_CONTEXT_TOKENS, FIRST_TOKENS = 2048, 400
"""A model on a card may read it all. Others read the first part, so that is chosen on its own."""
WINDOW_CHARS = 3000
"""About what the longer window holds on a CPU. The file's own lines are added from above it."""
MAX_IMPORTS_CHARS = 300
MAX_SIGNATURES, MAX_SIGNATURE_CHARS = 6, 240
MAX_TYPES, MAX_TYPE_CHARS = 2, 360
SIMILAR_PASSAGES, MAX_PASSAGES = 2, 24


def context_for(
    search: Search,
    cursor: Cursor,
    recent: Iterable[Found] = (),
    budget_tokens: int = IDLE_CONTEXT_TOKENS,
) -> dict[Snippet, File]:
    """Each with its source, the most useful first.

    `recent` is code that was lately edited or visited, newest first.
    """
    index = search.index
    index.begin()
    recent = [one for one in recent if index.allows(one.file)]
    similar = Passages(index, cursor).best(MAX_PASSAGES)
    parts = [
        *_own_outline(cursor),
        *similar[:1],
        *islice(_type_outlines(search, cursor), MAX_TYPES),
        *islice(_signatures(index, cursor), MAX_SIGNATURES),
        *recent[:1],
        *similar[1:SIMILAR_PASSAGES],
        *recent[1:],
        *similar[SIMILAR_PASSAGES : 2 * SIMILAR_PASSAGES],
    ]
    first = _by_file(index, parts, min(budget_tokens, FIRST_TOKENS))
    rest = [one for one in (*parts, *similar) if one.text not in first.get(one.file, "")]
    texts = [*first.items(), *_by_file(index, rest, budget_tokens - FIRST_TOKENS).items()]
    return {Snippet(index.name_of(file), text): file for file, text in texts}


def _by_file(index: Index, parts: Iterable[Found], budget_tokens: int) -> dict[File, str]:
    by_file: dict[File, str] = {}
    room_chars = budget_tokens * CHARS_PER_TOKEN
    for file, text in parts:
        held = by_file.get(file, "")
        chars = len(text) + (0 if held else len(index.name_of(file)))
        if chars <= room_chars and text not in held:
            by_file[file], room_chars = f"{held}{text}\n", room_chars - chars
    return by_file


def _own_outline(cursor: Cursor) -> Iterator[Found]:
    """The imports that the near code uses, and the headers of the blocks around the cursor."""
    far = cursor.above[:-WINDOW_CHARS]
    lines = [line for each in cursor.imports if each in far for line in each.split("\n")]
    imports = "\n".join(lines)
    if len(imports) > MAX_IMPORTS_CHARS:
        used = (line for line in lines if any(word in line for word in cursor.near_words))
        imports = "\n".join([*used, ""])[:MAX_IMPORTS_CHARS].rpartition("\n")[0]
    headers = [line for distance, line in cursor.headers if distance > WINDOW_CHARS]
    if text := "\n".join(filter(None, [imports, *reversed(headers)])):
        yield Found(File(cursor.path, cursor.language), text)


def _type_outlines(search: Search, cursor: Cursor) -> Iterator[Found]:
    """The members of the nearest variables' types that other files declare, the public first."""
    resolver = search.resolver(cursor)
    modules = resolver.symbols.modules
    for owner in (one for one in resolver.near_types(cursor.head) if one.file != OWN_FILE):
        by_name = modules.members_of(owner.name, owner.file)
        members = sorted(by_name.values(), key=lambda one: one.name.startswith("_"))
        outline = [*modules.outermost(owner.name), *members]
        lines = dict.fromkeys(one.signature for one in outline if one.file == owner.file)
        text = "\n".join([*filter(None, lines), ""])[:MAX_TYPE_CHARS].rpartition("\n")[0]
        if text and (file := search.index.allowed(owner.file)):
            yield Found(file, text)


def _signatures(index: Index, cursor: Cursor) -> Iterator[Found]:
    """The signatures of the words near the cursor that only one or two files define."""
    own_id, window = index.id_of(cursor.path), cursor.above[-WINDOW_CHARS:]
    for word in cursor.near_words:
        definers = index.definitions_with("name", word, cursor.family, MAX_DEFINERS)
        for one in definers[:1] if len(definers) <= 2 else ():
            # The index may be behind the editor.
            is_true = one.file != own_id or one.signature in cursor.above + cursor.below
            if is_true and one.signature not in window and (file := index.allowed(one.file)):
                yield Found(file, one.signature[:MAX_SIGNATURE_CHARS])
