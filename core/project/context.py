"""The code that is prefilled while the user is idle, in front of the cursor's window."""

from collections.abc import Iterable, Iterator
from itertools import islice

from midspan.core.completion import Snippet
from midspan.core.project.cursor import TOKEN, Cursor
from midspan.core.project.modules import OWN_FILE
from midspan.core.project.resolver import Resolver
from midspan.core.project.search import Found, Search
from midspan.core.project.signatures import Kind
from midspan.core.project.store import File, Store, family_of

CHARS_PER_TOKEN = 3
IDLE_CONTEXT_TOKENS, FIRST_TOKENS = 2048, 400
"""A model on a card may read it all. Others read the first part, so that is chosen on its own."""
WINDOW_CHARS = 3000
"""About what the longer window holds on a CPU. The file's own lines are added from above it."""
MAX_IMPORTS_CHARS = 300
MAX_SIGNATURES, MAX_SIGNATURE_CHARS = 6, 240
MAX_TYPES, MAX_TYPE_CHARS, TYPED_CHARS = 2, 360, 300
"""So many types are outlined, of the variables within the last `TYPED_CHARS`."""
SIMILAR_PASSAGES, MAX_PASSAGES = 2, 24


def context_for(
    search: Search,
    cursor: Cursor,
    recent: Iterable[Found],
    budget_tokens: int = IDLE_CONTEXT_TOKENS,
) -> list[tuple[File, str]]:
    """The most useful first. `recent` is code that was lately edited or visited, newest first."""
    search.begin()
    recent = [one for one in recent if search.permission.allows(one.file)]
    similar = list(islice(search.passages(cursor, search.passage_scores(cursor)), MAX_PASSAGES))
    parts = [
        *_own_outline(cursor),
        *similar[:1],
        *islice(_type_outlines(search, cursor), MAX_TYPES),
        *islice(_signatures(search, cursor), MAX_SIGNATURES),
        *recent[:1],
        *similar[1:SIMILAR_PASSAGES],
        *recent[1:],
        *similar[SIMILAR_PASSAGES : 2 * SIMILAR_PASSAGES],
    ]
    first = _by_file(search, parts, min(budget_tokens, FIRST_TOKENS))
    rest = [(file, text) for file, text in (*parts, *similar) if text not in first.get(file, "")]
    return [*first.items(), *_by_file(search, rest, budget_tokens - FIRST_TOKENS).items()]


def _by_file(
    search: Search, parts: Iterable[tuple[File, str]], budget_tokens: int
) -> dict[File, str]:
    by_file: dict[File, str] = {}
    room_chars = budget_tokens * CHARS_PER_TOKEN
    for file, text in parts:
        held = by_file.get(file, "")
        chars = len(text) + (0 if held else len(search.permission.name_of(file)))
        if chars <= room_chars and text not in held:
            by_file[file], room_chars = f"{held}{text}\n", room_chars - chars
    return by_file


def as_snippets(search: Search, context: Iterable[tuple[File, str]]) -> tuple[Snippet, ...]:
    return tuple(Snippet(search.permission.name_of(file), text) for file, text in context)


def _own_outline(cursor: Cursor) -> Iterator[Found]:
    """The imports that the near code uses, and the headers of the blocks around the cursor."""
    far = cursor.above[:-WINDOW_CHARS]
    lines = [line for each in cursor.imports if each in far for line in each.split("\n")]
    imports = "\n".join(lines)
    if len(imports) > MAX_IMPORTS_CHARS:
        used = (line for line in lines if any(word in line for word in cursor.near_words))
        imports = "\n".join([*used, ""])[:MAX_IMPORTS_CHARS].rpartition("\n")[0]
    headers = [line for distance, line in cursor.headers() if distance > WINDOW_CHARS]
    if text := "\n".join(filter(None, [imports, *reversed(headers)])):
        yield Found(File(cursor.path, cursor.language), text)


def _type_outlines(search: Search, cursor: Cursor) -> Iterator[Found]:
    """The members of the nearest variables' types that other files declare, the public first."""
    symbols = Resolver.at(search, cursor).symbols
    words = dict.fromkeys(reversed(TOKEN.findall(cursor.above[-TYPED_CHARS:] + cursor.head)))
    for owner in dict.fromkeys(symbols.type_of(symbols.here(word)) for word in words):
        if not (owner and owner.is_sure and owner.kind is Kind.TYPE and owner.file != OWN_FILE):
            continue
        name = owner.declaration.name
        members, _ = symbols.modules.members_of(name, owner.file)
        members.sort(key=lambda row: row[1].name.startswith("_"))
        rows = [*symbols.modules.outermost(name), *members]
        lines = dict.fromkeys(one.signature for file, one in rows if file == owner.file)
        text = "\n".join([*lines, ""])[:MAX_TYPE_CHARS].rpartition("\n")[0]
        if text and (file := search.allowed(owner.file)):
            yield Found(file, text)


def _signatures(search: Search, cursor: Cursor) -> Iterator[Found]:
    """The signatures of the words near the cursor that only one or two files define."""
    family, own = family_of(cursor.language), search.ask(Store.id_of, cursor.path)
    window = cursor.above[-WINDOW_CHARS:]
    for word in cursor.near_words:
        definers = search.definers(family, word)
        for number, one in definers[:1] if len(definers) <= 2 else ():
            is_news = one.signature not in window and (number != own or cursor.has(one.signature))
            if is_news and (file := search.allowed(number)):
                yield Found(file, one.signature[:MAX_SIGNATURE_CHARS])
